"""Whole runs are recorded, and replayed through the same graph."""

from collections.abc import Iterator

import numpy as np
import pytest
import rig
from rig import MS

import sensorline as sl


def agrees(graph, path, **options):
    report = sl.replay(graph, path, **{"placement": "single", **options})
    assert report.ok, str(report)
    return report


def test_a_live_run_with_drops_timeouts_and_state_replays_exactly(placement, tmp_path):
    out = sl.run(rig.live(), placement=placement, record=tmp_path / "run.mcap")
    rig.assert_eventful(out.stats)
    report = agrees(rig.live(), tmp_path / "run.mcap", placement=placement)
    assert (report.compared, report.changes, report.warnings) == (2 * len(out["fused"]), [], [])


def test_one_changed_setting_is_caught_at_its_node_and_then_at_the_output(live_recording):
    report = sl.replay(rig.live(), live_recording, {"memory": 0.8}, placement="single")
    second = sl.read(live_recording)["fused"][1].stamp  # the first call has nothing to remember
    assert [(d.node, d.output, d.stamp) for d in report.differences] == [
        ("fuse", None, second),
        ("scale", "fused", second),
    ]
    assert report.changes == ["node 'fuse': the setting 'memory' was 0.9, and is now 0.8"]
    assert not report


def test_lossless_ignores_the_drops_so_a_stateful_node_differs_and_a_stateless_one_does_not(live_recording, tmp_path):
    assert sl.replay(rig.live(), live_recording, lossless=True, placement="single").differences[0].node == "fuse"
    graph = rig.live(imu=None, fuse={"uses": rig.scale, "inputs": rig.NEWEST, "with": {"pause": 0.006}})
    kept = len(sl.run(graph, placement="single", record=tmp_path / "run.mcap")["fused"])
    (warning,) = agrees(graph, tmp_path / "run.mcap", lossless=True).warnings
    assert f"{60 - kept} more results" in warning


@pytest.mark.parametrize(("placement", "kill"), [("single", False), ("declared", True)])
def test_a_restart_is_recorded_and_replays(placement, kill, tmp_path):
    total = {"uses": rig.Total, "inputs": "shift", "with": {"die_at": 70 * MS, "kill": kill}, "process": "own"}
    graph = rig.chain(total=total | {"restart": {"times": 1, "backoff": "1ms"}})
    out = sl.run(graph, placement=placement, record=tmp_path / "run.mcap")
    assert out.stats["nodes"]["total"]["restarts"] == 1
    assert out["total"][-1].value != -400  # what it would be with no restart
    agrees(graph, tmp_path / "run.mcap", placement="single")


def test_graph_inputs_and_wired_settings_replay(tmp_path):
    nodes = {"scale": {"uses": rig.scale, "inputs": {"x": "inputs/x", "gain": "inputs/gain"}}}
    inputs = {"x": {"type": "ndarray", "live": True}, "gain": {"type": "float", "live": True}, "unused": "Any"}
    graph = rig.graph(nodes, inputs=inputs, outputs={"y": "scale", "echo": "inputs/x"})
    with sl.Pipeline(graph, placement="single", record=tmp_path / "run.mcap") as pipeline:
        for i in range(30):
            pipeline.input("x").send(np.ones(2), stamp=i)
            if i % 10 == 5:
                pipeline.input("gain").send(float(i), stamp=i)
    assert agrees(graph, tmp_path / "run.mcap", placement="declared").compared == 60
    assert [m.value for m in sl.read(tmp_path / "run.mcap")["inputs/gain"]] == [5, 15, 25]


def two_ports():
    def ports():
        return sl.Ports(outputs={"a": np.ndarray, "b": np.ndarray, "spare": int, "silent": int})

    @sl.declare(ports=ports)
    def source() -> Iterator[dict]:
        yield {"spare": sl.Message(1, -(2**31) * 10**9)}
        for i in range(300):
            yield {
                "a": sl.Message(np.full(2, i), i),
                "b": sl.Message(np.ones(2), i) if i % 100 == 0 else sl.Progress(i + 1),
            }
        yield {"a": sl.Progress(5000)}

    nodes = {
        "source": {"uses": source},
        "add": {"uses": rig.add, "inputs": {"x": "source/a", "y": {"from": "source/b", "match": "latest"}}},
        "total": {"uses": rig.Total, "inputs": "add"},
        "unread": {"uses": rig.shift, "inputs": "source/b"},
    }
    return rig.graph(nodes, outputs={"total": "total", "raw": "source/b"})


def test_a_source_with_unused_ports_and_a_late_last_progress_replays_with_no_queue_growing(tmp_path, caplog):
    out = sl.run(two_ports(), placement="single", record=tmp_path / "run.mcap")
    assert out["total"][-1].stamp == 5000
    caplog.clear()
    assert agrees(two_ports(), tmp_path / "run.mcap").compared == 300 + 301 + 3 + 3
    assert not caplog.records


def test_a_cycle_replays_and_a_change_on_it_is_blamed_on_the_right_node(tmp_path):
    def loop(gain):
        add = {"uses": rig.add, "inputs": {"x": "source", "y": {"from": "scale", "match": "previous"}}}
        scale = {"uses": rig.scale, "inputs": "add", "with": {"gain": gain}}
        return rig.graph({"source": {"uses": rig.numbers}, "add": add, "scale": scale}, outputs={"y": "add"})

    sl.run(loop(0.5), placement="single", record=tmp_path / "run.mcap")
    agrees(loop(0.5), tmp_path / "run.mcap")
    found = sl.replay(loop(0.6), tmp_path / "run.mcap", placement="single").differences
    assert [(d.node, d.stamp) for d in found] == [("scale", 10 * MS), ("add", 20 * MS)]


def test_replay_needs_no_source_file_runs_no_sink_and_still_compares_what_the_sink_would_get(tmp_path):
    (tmp_path / "device.py").write_text("from rig import numbers, note")
    nodes = {
        "source": {"uses": f"{tmp_path}/device.py:numbers"},
        "scale": {"uses": rig.scale, "inputs": "source", "with": {"gain": "${gain}"}},
        "sink": {"uses": f"{tmp_path}/device.py:note", "inputs": "scale", "with": {"path": "${log}"}},
    }
    graph = rig.graph(nodes, params={"gain": 2, "log": {"required": True}})
    sl.run(graph, {"log": tmp_path / "log"}, placement="single", record=tmp_path / "run.mcap")
    (tmp_path / "device.py").unlink()
    (tmp_path / "log").unlink()
    assert agrees(graph, tmp_path / "run.mcap").compared == 20
    for tolerance in ({}, {"atol": 100}):  # with only digests, there is nothing to apply it to
        (found,) = sl.replay(graph, tmp_path / "run.mcap", {"gain": 3}, placement="single", **tolerance).differences
        assert (found.node, found.stamp, found.count, found.total) == ("scale", 10 * MS, 19, 20)
    nodes["new"] = {"uses": rig.note, "inputs": "source", "with": {"path": tmp_path / "log"}}
    assert agrees(graph, tmp_path / "run.mcap").changes == ["node 'new' was added"]
    assert not (tmp_path / "log").exists()


def test_with_a_tolerance_only_outputs_count_and_without_one_every_port_does(chain_recording, tmp_path):
    nearly = {"gain": 2 + 1e-9}
    agrees(rig.chain(), chain_recording, params=nearly, atol=1e-6)
    agrees(rig.chain(), chain_recording, params=nearly, rtol={"total": 1e-8})
    began, output = sl.replay(rig.chain(), chain_recording, nearly, atol=1e-7, placement="single").differences
    assert (began.node, began.stamp, output.stamp) == ("scale", 10 * MS, 140 * MS)
    assert output.error == pytest.approx(190e-9, rel=1e-3)

    coarse = rig.chain(total={"uses": rig.sign, "inputs": "scale"}, shift=None)
    sl.run(coarse, placement="single", record=tmp_path / "run.mcap")
    agrees(coarse, tmp_path / "run.mcap", params=nearly, atol=0)
    (found,) = sl.replay(coarse, tmp_path / "run.mcap", nearly, placement="single").differences
    assert (found.node, found.stamp) == ("scale", 10 * MS)


def test_a_tolerance_excuses_no_branch_that_leads_only_to_a_sink(tmp_path):
    def branched(by):
        sink = {"uses": rig.note, "inputs": "other", "with": {"path": tmp_path / "log"}}
        return rig.chain(other={"uses": rig.shift, "inputs": "scale", "with": {"by": by}}, sink=sink)

    sl.run(branched(1), placement="single", record=tmp_path / "run.mcap")
    assert [d.node for d in sl.replay(branched(2), tmp_path / "run.mcap", atol=9, placement="single").differences] == [
        "other"
    ]
    (warning,) = agrees(branched(1), tmp_path / "run.mcap", params={"gain": 2 + 1e-9}, atol=1e-6).warnings
    assert "--record-port other/out" in warning


def test_messages_that_are_missing_or_new_are_differences(tmp_path):
    def limited(limit):
        return rig.chain(total={"uses": rig.only_below, "inputs": "source", "with": {"limit": limit}})

    sl.run(limited(10), placement="single", record=tmp_path / "run.mcap")
    for limit, stamp, words in ((8, 80, "did not come"), (12, 100, "does not have")):
        (found,) = sl.replay(limited(limit), tmp_path / "run.mcap", atol=99, placement="single").differences
        assert (found.stamp, found.count) == (stamp * MS, 2) and words in found.detail


def test_comparing_nothing_is_a_failure(chain_recording, tmp_path):
    empty = rig.chain(source={"uses": rig.numbers, "with": {"count": 0}}, total={"uses": rig.sign, "inputs": "shift"})
    sl.run(empty, placement="single", record=tmp_path / "empty.mcap")
    no_outputs = rig.chain(total=None) | {"outputs": {}}
    strangers = rig.graph(
        {"source": {"uses": rig.numbers}, "b": {"uses": rig.sign, "inputs": "source"}}, outputs={"b": "b"}
    )
    for graph, path in ((empty, tmp_path / "empty.mcap"), (no_outputs, chain_recording), (strangers, chain_recording)):
        assert [d.kind for d in sl.replay(graph, path, placement="single").differences] == ["nothing"]


@pytest.mark.parametrize(
    "options", [{"atol": -1}, {"rtol": float("nan")}, {"iou": 0}, {"atol": "1"}, {"atol": {"totl": 1}}, {"params": 3}]
)
def test_a_bad_option_is_refused(options, chain_recording):
    with pytest.raises(sl.InputError, match=next(iter(options))):
        sl.replay(rig.chain(), chain_recording, placement="single", **options)


def test_a_real_detector_replays_and_a_swapped_model_is_judged_by_overlap(data, tmp_path):
    from importlib.resources import files

    import av
    from PIL import Image

    with av.open(str(data / "video/intel/person.mp4")) as video:
        frame = next(f for n, f in enumerate(video.decode(video=0)) if n == 30).to_ndarray(format="rgb24")
    graph = {
        "version": 1,
        "params": {"detector": "yolox", "model": {"required": True}, "threshold": None},
        "inputs": {"frames": "Image"},
        "nodes": {
            "detect": {
                "uses": f"{files('sensorline.graphs')}/detectors/${{detector}}.yaml",
                "inputs": {"image": "inputs/frames"},
                "with": {"model": "${model}", "threshold": "${threshold}"},
            }
        },
        "outputs": {"found": "detect"},
    }
    yolox, path = {"model": data / "models/yolox/yolox_nano.onnx", "threshold": 0.6}, tmp_path / "run.mcap"
    sl.run(graph, yolox, {"frames": [sl.Message(sl.Image(frame, encoding="rgb8"), 0)]}, placement="single", record=path)
    agrees(graph, path, params=yolox)
    other = {"model": data / "models/fastestdet/FastestDet.onnx", "detector": "fastestdet", "threshold": 0.85}
    assert any("hash changed" in line for line in agrees(graph, path, params=other, iou=0.7).changes)
    found = sl.replay(graph, path, other, iou=0.99, pictures=tmp_path / "seen", placement="single").differences[-1]
    picture = np.asarray(Image.open(found.picture))
    assert picture.shape[1] > 2 * frame.shape[1]
    assert (picture[-50:, :50] == frame[-50:, :50]).all()  # drawn over the recorded frame
