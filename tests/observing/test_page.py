"""docs/observing.md against the product."""

import json
import shlex
from pathlib import Path

import sensorline as sl
from sensorline.runtime.counters import REASONS

PAGE = "docs/observing.md"


def test_the_commands_work(doc_blocks, command, launch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ticks.yaml").write_text(doc_blocks(PAGE, "yaml")[0])
    lines = [shlex.split(line, comments=True)[1:] for block in doc_blocks(PAGE, "sh") for line in block.splitlines()]
    with sl.Pipeline("ticks.yaml", placement="single"):
        for words in (words for words in lines if words[0] != "run"):
            status, out, err = command(*words)
            assert status == 0 and out, err
    for words in (words for words in lines if words[0] == "run"):
        child = launch(*(word.replace(":9464", ":0") for word in words))
        assert child.wait(120) == 0, child.stderr.read()
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


def test_every_key_of_the_statistics_is_described(chain):
    page = (Path(__file__).parents[2] / PAGE).read_text()
    stats = sl.run(chain(("file", "numbers", {"count": 1}), output=True), placement="single").stats
    keys = {*stats, "inputs", "taps", *stats["nodes"]["file"], *stats["edges"][0], *REASONS}
    assert [key for key in keys if f"`{key}`" not in page] == []
