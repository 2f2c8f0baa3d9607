import time

import numpy as np

import sensorline as sl

MS = 10**6


def test_a_clock_a_throttle_and_a_gate():
    nodes = {
        "tick": {"uses": "clock", "with": {"rate": 100, "count": 20}},
        "slow": {"uses": "throttle", "inputs": "tick", "with": {"period": "30ms"}},
        "gate": {"uses": "gate", "inputs": {"value": "slow", "open": "inputs/open"}, "with": {"open": False}},
    }
    graph = {"inputs": {"open": "ndarray"}, "nodes": nodes, "outputs": {"passed": "gate"}}
    scores = [sl.Message(np.array([score]), at * MS) for at, score in ((25, 0.9), (90, 0.1), (150, 0.6))]
    out = sl.run(graph, inputs={"open": scores}, placement="single")
    assert [(message.value, message.stamp // MS) for message in out["passed"]] == [
        (3, 30),
        (6, 60),
        (15, 150),
        (18, 180),
    ]
    assert out.stats["nodes"]["slow"]["counters"] == {"throttled": 13}
    assert out.stats["nodes"]["gate"]["counters"] == {"gated": 3}


def test_a_live_clock_is_on_the_wall_clock():
    before = time.time_ns()
    graph = {"nodes": {"tick": {"uses": "clock", "with": {"period": "5ms"}}}, "outputs": {"ticks": "tick"}}
    with sl.Pipeline(graph, placement="single") as pipeline:
        first, second = (pipeline.output("ticks").get(60) for _ in range(2))
    assert before <= first.stamp < second.stamp <= time.time_ns()
    assert second.stamp - first.stamp == (second.value - first.value) * 5 * MS


def test_a_camera_that_falls_silent_is_masked_out_and_rejoins(placement):
    sides = {name: {"from": f"inputs/{name}", "match": "latest", "within": "5ms"} for name in ("left", "right")}
    graph = {
        "inputs": dict.fromkeys(sides, "ndarray"),
        "nodes": {
            "tick": {"uses": "clock", "with": {"period": "10ms", "count": 4}},
            "all": {"uses": "stack", "inputs": {"trigger": "tick", **sides}},
            "each": {"uses": "unstack", "inputs": "all/batch", "process": "other"},
        },
        "outputs": {"mask": "all/mask", "left": "each/left", "right": "each/right"},
    }
    inputs = {
        name: [sl.Message(np.full((1, 500), seed + at), at * MS, {"frame": name}) for at in times]
        for name, seed, times in (("left", 100, (0, 30)), ("right", 200, (0, 10, 20, 30)))
    }
    out = sl.run(graph, inputs=inputs, placement=placement)
    assert [message.value.tolist() for message in out["mask"]] == [[1, 1], [0, 1], [0, 1], [1, 1]]
    for name, sent in inputs.items():
        for got, expected in zip(out[name], sent, strict=True):
            assert (got.stamp, got.meta["frame"]) == (expected.stamp, name)
            assert np.array_equal(got.value, expected.value)
    assert all(edge["bytes_copied"] == 0 for edge in out.stats["edges"] if edge["from"].startswith("each/"))
