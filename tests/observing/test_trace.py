import itertools
import json
import resource
import signal

import pytest


def calls_by_node(path):
    """Each track's slices, once the file is seen to keep the format's rules."""
    events = json.loads(path.read_text())["traceEvents"]
    tracks = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert {e["pid"] for e in events} <= {e["pid"] for e in events if e["name"] == "process_name"}
    calls = {name: [] for name in tracks.values()}
    for event in events:
        if event["ph"] == "X":
            calls[tracks[event["pid"], event["tid"]]].append(event)
    for slices in calls.values():
        assert all(e["ts"] >= 0 and e["dur"] >= 0 for e in slices)
        assert all(a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in itertools.pairwise(slices))
    return calls


def stamps(slices):
    return [int(event["args"]["stamp"]) for event in slices]


def test_every_call_is_there_from_the_first_on_one_clock(chain, command, tmp_path, placement):
    graph = chain(("file", "numbers", {"count": 40}), ("model", "slow", {"seconds": 0.002}), ("save", "sink", {}))
    trace = tmp_path / "new" / "trace.json"
    status, _, err = command("run", graph, "--placement", placement, "--trace", trace)
    calls = calls_by_node(trace)
    assert (status, err) == (0, "")
    assert all(stamps(calls[node]) == list(range(0, 40_000, 1000)) for node in ("file", "model", "save"))
    for read, model, save in zip(calls["file"], calls["model"], calls["save"], strict=True):
        assert read["ts"] < model["ts"] and model["dur"] >= 2000 and model["ts"] + model["dur"] <= save["ts"]


def test_it_is_whole_after_ctrl_c(chain, launch, until, tmp_path):
    trace, stats = tmp_path / "trace.json", tmp_path / "stats.json"
    graph = chain(("file", "numbers", {}), ("model", "slow", {"seconds": 0.001}))
    child = launch("run", graph, "--trace", trace, "--stats", stats)
    until(lambda: trace.exists() and '"depth"' in trace.read_text())
    child.send_signal(signal.SIGINT)
    assert child.wait(60) == 0
    counted = {name: node["calls"] for name, node in json.loads(stats.read_text())["nodes"].items()}
    assert {name: len(slices) for name, slices in calls_by_node(trace).items()} == counted


def test_it_leads_up_to_a_failure(chain, command, tmp_path):
    graph = chain(("file", "numbers", {}), ("model", "fails", {"at": 20}))
    assert command("run", graph, "--trace", tmp_path / "trace.json")[0] == 1
    assert stamps(calls_by_node(tmp_path / "trace.json")["model"]) == list(range(0, 20_000, 1000))


def test_it_shows_the_call_in_which_a_process_died(chain, command, tmp_path):
    graph = chain(("file", "numbers", {}), ("model", "crashes_once", {"at": 20, "marker": "marker"}))
    status, _, err = command("run", graph, "--trace", tmp_path / "trace.json")
    *before, last = calls_by_node(tmp_path / "trace.json")["model"]
    assert status == 1 and last["args"] == {"stamp": "20000", "unfinished": True}
    assert len(before) == 20 or f"{20 - len(before)} of model" in err


def test_it_goes_on_after_a_restart(chain, command, tmp_path):
    crash = "model", "crashes_once", {"at": 3, "marker": "marker"}, {"restart": 1}
    assert command("run", chain(("file", "numbers", {"count": 50}), crash), "--trace", tmp_path / "trace.json")[0] == 0
    assert stamps(calls_by_node(tmp_path / "trace.json")["model"])[-30:] == list(range(20_000, 50_000, 1000))


def test_a_full_disk_leaves_a_shorter_trace_and_fails_the_run_at_its_end(chain, launch, until, tmp_path):
    trace = tmp_path / "trace.json"
    graph = chain(("file", "numbers", {}), ("model", "slow", {"seconds": 0.001}))
    child = launch("run", graph, "--placement", "single", "--trace", trace)
    if not hasattr(resource, "prlimit"):
        pytest.skip("this system cannot limit the file size of a running process")
    until(lambda: trace.exists() and '"stamp"' in trace.read_text())
    resource.prlimit(child.pid, resource.RLIMIT_FSIZE, (trace.stat().st_size + 50_000,) * 2)
    assert "the run goes on" in child.stderr.readline()
    child.send_signal(signal.SIGINT)
    assert child.wait(60) == 1 and f"cannot write the trace {trace}" in child.stderr.read()
    assert calls_by_node(trace)["file"]


def test_a_path_that_cannot_be_written_stops_the_launch(chain, command, tmp_path):
    status, _, err = command("run", chain(("file", "numbers", {"count": 1})), "--trace", tmp_path)
    assert status == 2 and "cannot write the trace" in err
