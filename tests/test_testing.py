"""The pytest plugin and its helpers."""

import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pytest

import sensorline as sl
from sensorline.testing import assert_replays, run_node


def noise(ctx: sl.Context) -> Iterator[sl.Message[float]]:
    for i in range(30):
        ctx.wait(0.004 * (i % 3 == 0))
        yield sl.Message(np.random.default_rng().random(), i)


class Total:
    def __init__(self, *, gain: float = 1.0) -> None:
        self.total, self.gain = 0.0, gain

    def __call__(self, x: float, ctx: sl.Context) -> float:
        ctx.wait(0.002)
        self.total += x / self.gain
        return self.total

    def flush(self) -> float:
        return -self.total


def graph(gain):
    total = {"uses": Total, "inputs": {"from": "noise", "queue": 1}, "with": {"gain": gain}}
    return {"version": 1, "nodes": {"noise": {"uses": noise, "live": True}, "total": total}, "outputs": {"y": "total"}}


def test_updating_keeps_the_sources_and_the_drops_and_replaces_the_results(tmp_path):
    path = tmp_path / "new" / "run.mcap"
    with pytest.raises(AssertionError, match="does not exist"):
        assert_replays(graph(1), path, update=False, placement="single")
    assert_replays(graph(1), path, update=True, placement="single")
    before, content = {name: list(messages) for name, messages in sl.read(path).items()}, path.read_bytes()
    assert len(before["y"]) < 30
    with pytest.raises(AssertionError, match=r"(?s)node 'total'.*'gain' was 1, and is now 2.*--update-recordings"):
        assert_replays(graph(2), path, update=False, placement="single")
    assert_replays(graph(1), path, update=True, placement="single")
    assert path.read_bytes() == content
    assert_replays(graph(2), path, update=True, placement="single")
    after = sl.read(path)
    assert list(after["noise/out"]) == before["noise/out"]
    assert [(m.stamp, m.value * 2) for m in after["y"]] == [(m.stamp, m.value) for m in before["y"]]
    assert assert_replays(graph(2), path, update=False, placement="single").changes == []


def test_an_update_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "run.mcap"
    with pytest.raises(sl.RunError, match="ZeroDivisionError"):
        assert_replays(graph(0), path, update=True, placement="single")
    assert not list(tmp_path.iterdir())
    sl.run(graph(1), placement="single", record=path)
    content = path.read_bytes()
    with pytest.raises(sl.RunError, match="ZeroDivisionError"):
        assert_replays(graph(0), path, update=True, placement="single")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (content, [path])


def test_pytest_has_the_flag_and_loading_the_plugin_loads_no_engine(tmp_path):
    (tmp_path / "test_it.py").write_text("""
import sys
from sensorline.testing import assert_replays

def test_it():
    assert not {"sensorline.runtime", "sensorline.graph", "zmq", "numba", "onnxruntime"} & set(sys.modules)
    nodes = {"tick": {"uses": "clock", "with": {"rate": 10, "count": 3}}}
    assert_replays({"version": 1, "nodes": nodes, "outputs": {"y": "tick"}}, "run.mcap", placement="single")
""")
    for words, status, said in (([], 1, "run.mcap does not exist"), (["--update-recordings"], 0, "updated run.mcap")):
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *words],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status and said in done.stdout, done.stdout


def test_one_node_gets_bare_values_and_is_flushed():
    out = run_node(Total, [1.0, sl.Message(2.0, 10), 3.0], settings={"gain": 0.5})
    assert [(m.stamp, m.value) for m in out["out"]] == [(0, 2), (10, 6), (11, 12), (12, -12)]
    assert out.stats["nodes"]["node"]["calls"] == 3


class Split(NamedTuple):
    count: int
    total: int


def test_side_inputs_are_matched_by_the_real_scheduler():
    def gather(tick: int, samples: list[int]) -> Split:
        return Split(len(samples), sum(samples))

    inputs = {"tick": [sl.Message(0, 2), sl.Message(0, 4)], "samples": range(9)}
    out = run_node(gather, inputs, edges={"samples": {"match": "window"}})
    assert {name: [m.value for m in messages] for name, messages in out.items()} == {"count": [3, 2], "total": [3, 7]}


def test_a_source_a_catalogue_node_and_an_array_of_values_need_no_more_words():
    assert len(run_node("clock", settings={"rate": 10, "count": 4})["out"]) == 4
    assert [m.value for m in run_node("throttle", np.arange(5), settings={"every": 2})["out"]] == [0, 2, 4]


def test_mistakes_and_failures_are_those_of_a_real_run():
    def writes(x: np.ndarray) -> None:
        x[0] = 1

    with pytest.raises(sl.RunError, match="read-only"):
        run_node(writes, [np.zeros(1)])
    with pytest.raises(sl.GraphError, match="Did you mean 'gain'"):
        run_node(Total, [1.0], settings={"gian": 1})
    with pytest.raises(sl.InputError, match="edges names 'y'"):
        run_node(Total, {"x": [1.0]}, edges={"y": {"match": "latest"}})
