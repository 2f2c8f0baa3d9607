"""What goes into a recording, and `sl.read`."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest
import rig
from rosbags.highlevel import AnyReader

import sensorline as sl
from sensorline.formats import digest

KEPT = Path(__file__).parent / "format1"


def test_outputs_and_sources_are_read_by_name_as_sequences(chain_recording):
    with sl.read(chain_recording) as recording:
        assert list(recording) == ["total", "source/out", "total/out"]
        totals = recording["total"]
        assert [message.value for message in totals] == [*((i + 1) ** 2 for i in range(20)), -400]
        assert [totals[i].value for i in (3, 3, 4, 0, -1)] == [16, 16, 25, 1, -400]
        assert [message.value for message in totals[4:1:-1]] == [25, 16, 9]
        assert recording["source/out"][7].meta == {"index": 7}
        assert (recording.complete, recording.warnings, recording.stats["nodes"]["scale"]["calls"]) == (True, [], 20)
        assert "scale/out" not in recording and recording.get("scale/out") is None
        with pytest.raises(sl.InputError, match="--record-port scale/out"):
            recording["scale/out"]
        with pytest.raises(KeyError, match="Did you mean 'total'"):
            recording["totl"]
        with pytest.raises(IndexError):
            totals[21]


def test_messages_outlive_their_recording_and_then_release_the_file(chain_recording):
    def descriptors():
        return [name for name in Path("/proc/self/fd").iterdir() if os.path.realpath(name) == str(chain_recording)]

    messages = sl.read(chain_recording)["total"]
    gc.collect()
    assert len(list(messages)) == 21
    del messages
    gc.collect()
    assert not descriptors()


def test_further_ports_are_kept_in_full_and_then_show_the_size_of_an_error(tmp_path):
    sl.run(rig.chain(), placement="single", record=tmp_path / "run.mcap", record_ports=["scale"])
    assert sl.read(tmp_path / "run.mcap")["scale/out"][2].value.tolist() == [4, 4, 4]
    assert sl.replay(rig.chain(), tmp_path / "run.mcap", {"gain": 3}, placement="single").differences[0].error == 19
    with pytest.raises(sl.InputError, match="Did you mean 'scale/out'"):
        sl.run(rig.chain(), placement="single", record=tmp_path / "other.mcap", record_ports=["scale/output"])
    assert not (tmp_path / "other.mcap").exists()


def test_a_file_is_replaced_only_on_request_and_never_if_the_graph_uses_it(tmp_path):
    path = tmp_path / "run.mcap"
    path.write_text("precious")
    with pytest.raises(sl.InputError, match="already exists"):
        sl.run(rig.chain(), placement="single", record=path)
    using = rig.chain(sink={"uses": rig.note, "inputs": "total", "with": {"path": path}})
    with pytest.raises(sl.InputError, match="is the 'path' of node 'sink'"):
        sl.run(using, placement="single", record=path, overwrite=True)
    assert path.read_text() == "precious"
    sl.run(rig.chain(), placement="single", record=path, overwrite=True)
    assert len(sl.read(path)["total"]) == 21


def test_a_password_in_an_address_is_not_recorded(tmp_path):
    def node(x, *, url: str):
        return x

    graph = rig.chain(shift={"uses": node, "inputs": "scale", "with": {"url": "${url}"}}) | {
        "params": {"gain": 1, "url": ""}
    }
    sl.run(graph, {"url": "rtsp://admin:hunter2@camera.invalid/1"}, placement="single", record=tmp_path / "run.mcap")
    content = (tmp_path / "run.mcap").read_bytes()
    assert b"camera.invalid" in content and b"hunter2" not in content


def test_every_kind_of_value_comes_back_bit_for_bit_and_rosbags_reads_the_file(tmp_path):
    pixels = np.arange(200 * 100 * 3, dtype=np.uint8).reshape(200, 100, 3)
    values = [
        sl.Image(pixels[::2], encoding="bgr8", camera=sl.CameraInfo((100, 100), K=np.eye(3))),
        sl.PointCloud([[0, np.nan, -0.0]], fields={"ring": np.uint16([7])}),
        sl.Imu([0, 0, 9.8], angular_velocity=[1, 2, 3]),
        sl.Pose([1, 2, 3], parent="map", child="base"),
        {"reading": rig.Reading("oil", float("nan")), "big": 2**80, "parts": (b"\0", [None])},
    ]
    messages = [sl.Message(value, i, {"frame": "base", "K": np.eye(2)}) for i, value in enumerate(values)]
    graph = rig.graph({"same": {"uses": rig.same, "inputs": "inputs/x"}}, inputs={"x": "Any"}, outputs={"y": "same"})
    sl.run(graph, inputs={"x": messages}, record=tmp_path / "run.mcap")
    for name in ("y", "inputs/x"):
        found = list(sl.read(tmp_path / "run.mcap")[name])
        assert [digest(m.value, m.meta) for m in found] == [digest(m.value, m.meta) for m in messages]
    assert sl.replay(graph, tmp_path / "run.mcap").compared == 5
    with AnyReader([tmp_path / "run.mcap"]) as bag:
        seen = [(link.topic, bag.deserialize(data, link.msgtype)) for link, _, data in bag.messages()]
    assert dict(seen)["/same/out"].data.tobytes() == pixels[::2].tobytes()


def test_the_kept_recording_of_format_1_still_reads_and_replays():
    """Made once by `sensorline run graph.yaml --record run.mcap`. It must never be made again."""
    recording = sl.read(KEPT / "run.mcap")
    assert recording.complete
    frames = list(recording["sensors/image"])
    assert [(m.stamp, m.value.data[0, 0, 0], m.meta["frame"]) for m in frames] == [
        (i * 10**7, i, "eye") for i in range(24)
    ]
    assert (frames[0].value.encoding, frames[0].value.camera.K[0, 0]) == ("rgb8", 8)
    assert recording["sensors/imu"][5].value.acceleration.tolist() == [0, 0, 5]
    assert recording["sensors/cloud"][0].value.fields["ring"].tolist() == [0, 1]
    edges = recording.stats["edges"]
    assert any(edge["dropped"].get("overflow") for edge in edges) and any(edge["timeouts"] for edge in edges)
    assert recording.stats["nodes"]["count"]["restarts"] == 1
    report = sl.replay(KEPT / "graph.yaml", KEPT / "run.mcap", placement="single")
    assert report.ok and report.compared == len(recording["found"]) + recording.stats["nodes"]["count"]["calls"] - 1, (
        str(report)
    )
    assert not sl.replay(KEPT / "graph.yaml", KEPT / "run.mcap", lossless=True, placement="single").ok
