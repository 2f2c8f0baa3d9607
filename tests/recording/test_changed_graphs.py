"""The graph, or its folder, is no longer what was recorded."""

import shutil

import pytest
import rig

import sensorline as sl


def replayed(graph, path, params=None, **options):
    return sl.replay(graph, path, params, placement="single", **options)


def test_renamed_nodes_keep_their_drops_and_timeouts(live_recording):
    graph = rig.live()
    nodes = graph["nodes"]
    nodes["eye"], nodes["filter"] = nodes.pop("camera"), nodes.pop("fuse")
    nodes["filter"]["inputs"]["frame"]["from"], nodes["scale"]["inputs"] = "eye", "filter"
    report = replayed(graph, live_recording)
    assert report.ok, str(report)
    assert report.changes == ["node 'camera' is now called 'eye'", "node 'fuse' is now called 'filter'"]


def test_a_node_put_before_the_one_that_dropped_changes_nothing(live_recording):
    graph = rig.live(extra={"uses": rig.same, "inputs": "camera"})
    graph["nodes"]["fuse"]["inputs"]["frame"]["from"] = "extra"
    report = replayed(graph, live_recording)
    assert report.ok, str(report)
    assert report.changes == [
        "node 'extra' was added",
        "node 'fuse': the input 'frame' came from camera/out, and now comes from extra/out",
    ]


def test_a_removed_node_is_named_and_its_effect_is_caught(chain_recording):
    report = replayed(rig.chain(shift=None, total={"uses": rig.Total, "inputs": "scale"}), chain_recording)
    assert [(d.node, d.stamp, d.error) for d in report.differences] == [("total", 0, 20)]
    assert report.changes[0] == "node 'shift' was removed"


def test_an_output_is_followed_to_another_node_and_to_another_name(chain_recording):
    moved = rig.chain(last={"uses": rig.shift, "inputs": "total"}) | {"outputs": {"total": "last"}}
    moved["nodes"]["last"]["uses"] = lambda x: x + 1
    assert [(d.node, d.output, d.error) for d in replayed(moved, chain_recording).differences] == [("last", "total", 1)]
    report = replayed(rig.chain() | {"outputs": {"sum": "total"}}, chain_recording, {"gain": 3})
    assert report.differences[-1].output == "sum"
    assert report.changes[1:] == ["the output 'total' was removed", "the output 'sum' was added"]


@pytest.mark.parametrize(("recorded", "today"), [(3, 1), (1, 2), (2, 2)])
def test_drops_are_repeated_whatever_the_number_of_replicas(recorded, today, tmp_path):
    def graph(replicas):
        fuse = {"uses": rig.scale, "inputs": rig.NEWEST, "with": {"pause": 0.01}, "replicas": replicas}
        return rig.live(frames=30, imu=None, fuse=fuse, scale={"uses": rig.Total, "inputs": "fuse"})

    assert len(sl.run(graph(recorded), placement="single", record=tmp_path / "run.mcap")["fused"]) < 30
    report = sl.replay(graph(today), tmp_path / "run.mcap", placement="declared" if today == 1 else "single")
    assert report.ok, str(report)
    assert len(report.changes) == (recorded != today)


def test_a_source_or_input_that_was_not_recorded_is_refused(chain_recording):
    for graph in (rig.chain(second={"uses": rig.numbers}), rig.chain() | {"inputs": {"second": "Any"}}):
        with pytest.raises(sl.InputError, match=r"nothing to feed the \w+ 'second'.*source/out"):
            replayed(graph, chain_recording)


def test_given_parameters_are_reused_but_a_changed_default_is_caught(chain_recording, tmp_path):
    edited = rig.chain() | {"params": {"gain": 5.0}}
    assert replayed(edited, chain_recording).differences[0].node == "scale"
    sl.run(rig.chain(), {"gain": 3}, placement="single", record=tmp_path / "run.mcap")
    assert replayed(edited, tmp_path / "run.mcap").ok
    assert not replayed(edited, tmp_path / "run.mcap", {"gain": 2}).ok
    fixed = rig.chain(scale={"uses": rig.scale, "inputs": "source", "with": {"gain": 3}}) | {"params": {}}
    assert replayed(fixed, tmp_path / "run.mcap").ok


NODES = """
from pathlib import Path
import numpy as np
import sensorline as sl
from rig import numbers

@sl.declare(ports=lambda table: sl.Ports(files=[table]))
def look_up(x: np.ndarray, *, table: Path) -> np.ndarray:
    return x * float(table.read_text())
"""
GRAPH = """
version: 1
params: {table: table.txt, count: 5}
nodes:
  source: {uses: "tables.py:numbers", with: {count: "${count}"}}
  look_up: {uses: "tables.py:look_up", inputs: source, with: {table: "${table}"}}
outputs: {y: look_up}
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "robot").mkdir()
    for name, text in (("tables.py", NODES), ("graph.yaml", GRAPH), ("table.txt", "2"), ("other.txt", "3")):
        (tmp_path / "robot" / name).write_text(text)
    return tmp_path / "robot"


def test_a_project_that_has_moved_replays_and_edits_to_its_files_are_named(project, tmp_path):
    sl.run(project / "graph.yaml", placement="single", record=tmp_path / "run.mcap")
    assert str(tmp_path).encode() not in (tmp_path / "run.mcap").read_bytes()
    desk = shutil.move(project, tmp_path / "desk")
    report = replayed(desk / "graph.yaml", tmp_path / "run.mcap")
    assert (report.ok, report.changes, report.warnings) == (True, [], [])
    (desk / "table.txt").write_text("2.5")
    (desk / "tables.py").write_text(NODES + "# edited\n")
    report = replayed(desk / "graph.yaml", tmp_path / "run.mcap", {"count": 7})
    assert report.differences[0].error == 2
    assert (
        "was edited" in report.changes[0]
        and "hash changed: it read table.txt (SHA-256 d4735e3a265e)" in report.changes[1]
    )
    assert report.warnings == ["the parameter 'count' has no effect, as a replay runs no source and no sink"]


def test_a_recorded_path_is_shown_but_must_be_given_again(project, tmp_path):
    other, path = {"table": project / "other.txt"}, tmp_path / "run.mcap"
    sl.run(project / "graph.yaml", other, placement="single", record=path)
    assert replayed(project / "graph.yaml", path, other).ok
    report = replayed(project / "graph.yaml", path)
    assert not report.ok and 'table = "./other.txt"' in report.warnings[0] and "--set table=" in report.warnings[0]
    (project / "graph.yaml").write_text(GRAPH.replace("table.txt", "{required: true}"))
    with pytest.raises(sl.GraphError, match=r"(?s)'table' is required.*recorded with table = \"./other.txt\""):
        replayed(project / "graph.yaml", path)


def test_another_version_is_named(chain_recording, tmp_path):
    older = rig.rewrite(chain_recording, tmp_path / "old.mcap", header=lambda h: h | {"versions": {"numpy": "1.26.4"}})
    (change,) = replayed(rig.chain(), older).changes
    assert change.startswith("numpy was 1.26.4, and is now 2.")
