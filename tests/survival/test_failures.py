"""Nodes that raise, crash and hang."""

import pytest


def chain(bench, source=None, relay=None, source_keys=None, **relay_keys):
    return {
        "source": bench.node("Frames", None, source, **(source_keys or {})),
        "relay": bench.node("relay", "source", relay, **{"process": "middle"} | relay_keys),
        "sink": bench.node("Inspector", "relay"),
    }


@pytest.mark.parametrize(
    ("how", "words"),
    [("raise", "RuntimeError: on purpose"), ("exit", "SystemExit"), ("segfault", "SIGSEGV"), ("kill", "SIGKILL")],
)
def test_a_failure_ends_the_run_names_the_node_and_closes_the_others(bench, how, words):
    bench.start(chain(bench, relay={"at": 7, "how": how}))
    assert bench.finish() == 1
    assert "node 'relay' failed at stamp 7" in bench.log and words in bench.log
    assert how == "kill" or "in misbehave" in bench.log
    assert {"source closed", "inspector closed"} <= set(bench.lines) and "inspector flushed" not in bench.lines
    assert bench.stats["nodes"]["relay"]["calls"] == 7


@pytest.mark.parametrize("how", ["raise", "kill", "stop", "hang"])
def test_a_restart_loses_only_what_it_counts(bench, how):
    bench.start(chain(bench, relay={"at": 7, "how": how}, restart=2, **({"deadline": "2s"} if how == "hang" else {})))
    assert bench.finish() == 0, bench.log
    stats = bench.stats
    assert [node["restarts"] for node in stats["nodes"].values()] == [0, 1, 0]
    assert bench.got == sorted(set(bench.got)) and 7 not in bench.got and bench.got[-1] == 29
    assert len(bench.got) + sum(edge["dropped"].get("crash", 0) for edge in stats["edges"]) == 29, (
        "all but the one call"
    )


def test_in_the_applications_process_a_restart_rebuilds_the_node(bench):
    source = {"at": 3, "how": "raise"}
    bench.start(chain(bench, source, {"at": 7, "how": "raise"}, {"restart": 1}, restart=1), "--placement", "single")
    assert bench.finish() == 0, bench.log
    assert bench.got == [index for index in range(30) if index != 7]
    assert [node["restarts"] for node in bench.stats["nodes"].values()] == [1, 1, 0]


def test_a_restarted_file_source_resumes_after_its_last_stamp(bench):
    bench.start(chain(bench, {"at": 12}, source_keys={"restart": 1}))
    assert bench.finish() == 0, bench.log
    assert bench.got == sorted(set(bench.got)) and bench.got[-18:] == list(range(12, 30))
    assert bench.stats["edges"][0]["sent"] == 30 and set(bench.stats["edges"][0]["dropped"]) <= {"crash"}


def test_a_restarted_sink_does_not_replace_what_it_had_written(bench):
    log = {"uses": "write_jsonl", "inputs": "source", "with": {"path": "log.jsonl"}, "process": "middle"}
    bench.start(chain(bench, {"count": 12}, {"at": 5}, restart=1) | {"log": log})
    assert bench.finish() == 0, bench.log
    before, after = ((bench.folder / name).read_text().splitlines() for name in ("log.jsonl", "log.restart1.jsonl"))
    assert before[0].startswith('{"stamp":0,') and after[-1].startswith('{"stamp":11,')


def test_the_budget_is_finite_and_the_wait_doubles(bench):
    bench.start(chain(bench, relay={"at": 0, "how": "raise", "always": True}, restart={"times": 2, "backoff": "50ms"}))
    assert bench.finish() == 1
    assert "in 50 ms (1 of 2)" in bench.log and "in 100 ms (2 of 2)" in bench.log
    assert bench.lines.count("relay misbehaves") == 3 and bench.stats["nodes"]["relay"]["restarts"] == 2


def test_on_error_skips_a_call_or_ends_a_source(bench):
    nodes = chain(bench, {"at": 10, "how": "raise"}, {"at": 4, "how": "raise"}, {"on_error": "end"}, on_error="skip")
    bench.start(nodes)
    assert bench.finish() == 0, bench.log
    assert bench.got == [0, 1, 2, 3, 5, 6, 7, 8, 9] and "inspector flushed" in bench.lines
    assert [node["errors"] for node in bench.stats["nodes"].values()] == [1, 1, 0]
    assert "[relay] skipped a call" in bench.log and "[source] ended early" in bench.log


@pytest.mark.parametrize("placement", ["single", "declared"])
def test_a_deadline_catches_a_hung_node_and_its_neighbour_still_closes(bench, placement):
    bench.start(chain(bench, relay={"at": 3, "how": "hang"}, deadline="1s", process="main"), "--placement", placement)
    assert bench.finish() == 1
    assert "node 'relay' failed at stamp 3: it hung" in bench.log and "inspector closed" in bench.lines
    assert placement == "single" or "in misbehave" in bench.log


def test_start_up_has_a_time_limit_of_its_own(bench):
    nodes = {"source": bench.node("Frames"), "slow": bench.node("SlowStart", "source", {"seconds": 1.5}, deadline="1s")}
    bench.start(nodes)
    assert bench.finish() == 0, bench.log
    nodes["slow"]["with"]["seconds"] = 1000
    bench.start(nodes, "--placement", "single", startup="1s")
    assert bench.finish() == 1 and "raise 'startup'" in bench.log


def test_a_stall_is_explained(bench):
    bench.start(chain(bench, relay={"at": 3, "how": "hang"}))
    bench.until(lambda: "sink waits for a message from relay/out" in bench.log)
    assert "source waits for room on source/out -> relay/x" in bench.log
    assert "relay has been in its call for stamp 3" in bench.log


@pytest.mark.parametrize(("where", "count"), [("call", 5), ("close", 1)])
def test_a_node_that_is_busy_when_another_process_fails_is_still_closed(bench, where, count):
    nodes = {
        "source": bench.node("Frames", None, {"count": count}),
        "busy": bench.node("Lingering", "source", {"where": where}),
        "other": bench.node("fails_later", process="other"),
    }
    bench.start(nodes)
    assert bench.finish() == 1 and "lingerer closed" in bench.lines


@pytest.mark.parametrize("where", ["flush", "close"])
def test_a_failure_in_the_last_steps_is_not_restarted_into_a_wrong_result(bench, where):
    node = bench.node("Lingering", "source", {"where": f"{where} fails"}, restart=3)
    bench.start({"source": bench.node("Frames"), "last": node})
    assert bench.finish() == 1 and bench.stats["nodes"]["last"]["restarts"] == 0


def test_a_process_with_an_ended_node_restarts_and_says_what_it_lost(bench):
    nodes = {
        "source": bench.node("Frames", None, {"pause": 0.02}),
        "once": bench.node("Frames", None, {"count": 1}),
        "gain": bench.node("keep_last", "once"),
        "user": bench.node("scaled", {"x": "source", "gain": {"from": "gain", "match": "latest"}}, restart=1),
    }
    bench.start(nodes)
    assert bench.finish() == 0, bench.log
    assert "gain/out -> user/gain lies inside the process" in bench.log


@pytest.mark.parametrize("placement", ["single", "declared"])
def test_a_device_that_comes_back_late_and_behind_is_retried_and_its_old_stamps_counted(bench, placement):
    log = {"uses": "write_jsonl", "inputs": "device", "with": {"path": "log.jsonl"}}
    bench.start({"device": bench.node("Device", live=True, restart=3), "log": log}, "--placement", placement)
    assert bench.finish() == 0, bench.log
    assert bench.stats["nodes"]["device"]["restarts"] == 2 and bench.stats["edges"][0]["dropped"] == {"out_of_order": 2}
    assert bench.stats["edges"][0]["delivered"] == 4


@pytest.mark.parametrize("placement", ["single", "declared"])
def test_a_stop_does_not_sit_out_a_backoff(bench, placement):
    nodes = chain(bench, relay={"at": 2, "how": "raise"}, restart={"times": 1, "backoff": "1h"})
    process = bench.start(nodes, "--placement", placement)
    bench.until(lambda: "restarting" in bench.log)
    process.terminate()
    assert bench.finish() == 0 and "inspector flushed" in bench.lines


@pytest.mark.parametrize("placement", ["single", "declared"])
def test_a_node_may_terminate_a_child_that_it_forked(bench, placement):
    nodes = {
        "source": bench.node("Frames"),
        "forks": bench.node("forks", "source"),
        "sink": bench.node("Inspector", "forks"),
    }
    bench.start(nodes, "--placement", placement)
    assert bench.finish() == 0 and bench.got == list(range(30))
