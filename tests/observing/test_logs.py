import logging

import pytest

import sensorline as sl

LEVELS = ["debug", "info", "warning", "error"]


@pytest.fixture
def graph(chain):
    return chain(("file", "numbers", {"count": 1}), ("talker", "talks", {}))


@pytest.mark.parametrize("where", ["single", "declared"])
@pytest.mark.parametrize(("flags", "levels"), [([], LEVELS[1:]), (["-v"], LEVELS), (["-q"], LEVELS[3:])])
def test_lines_are_tagged_with_the_node_and_follow_the_flags(graph, command, where, flags, levels):
    status, out, err = command("run", graph, "--placement", where, *flags)
    lines = [line for line in err.splitlines() if "about" in line]
    assert status == 0 and lines == [f"{level}: [talker] {level} about 0, 100% [red]" for level in levels]
    assert bool(out) == (flags != ["-q"])


def test_an_application_gets_a_workers_records_through_logging(graph, caplog):
    with caplog.at_level(logging.INFO, "sensorline"):
        stats = sl.run(graph).stats
    records = [record for record in caplog.records if record.name == "sensorline.node.talker"]
    assert [record.levelname.lower() for record in records] == LEVELS[1:]
    assert {record.process for record in records} == {stats["nodes"]["talker"]["pid"]}
