"""The graphs in docs/capture.md, and each source and sink inside a running graph."""

import json

import numpy as np
import pytest

import sensorline as sl
from sensorline.nodes.capture import audio, clouds, csv, images, video


@pytest.fixture
def example(doc_blocks, tmp_path):
    def write(number):
        (tmp_path / "graph.yaml").write_text(doc_blocks("docs/capture.md", "yaml")[number])
        return tmp_path / "graph.yaml"

    return write


def test_an_imu_log_becomes_si_units(example, data, tmp_path):
    lines = (data / "imu/xio/sensor_data.csv").read_text().splitlines()[:500]
    (tmp_path / "sensor_data.csv").write_text("\n".join(lines))
    sl.run(example(0), placement="single")
    table = np.loadtxt(lines, delimiter=",", skiprows=1)
    expected = np.hstack([table[:, 4:7] * 9.80665, np.radians(table[:, 1:4])])
    np.testing.assert_allclose([m.value for m in csv(path=tmp_path / "imu.csv")], expected, rtol=1e-12)


def test_depth_images_become_cloud_files(example, data, tmp_path):
    depth = data / "rgbd/tum_fr1/depth"
    (tmp_path / "camera.yaml").write_text(
        "resolution: [640, 480]\nintrinsics: [517.3, 516.5, 318.6, 255.3]\ndistortion_model: none\n"
    )
    sl.run(example(1), params={"depth": depth}, placement="single")
    for cloud, image in zip(clouds(path=tmp_path / "clouds"), images(path=depth), strict=True):
        assert cloud.stamp == image.stamp
        np.testing.assert_allclose(cloud.value.xyz[:, 2], image.value.data[image.value.data > 0] / 5000, rtol=1e-6)


def test_the_check_opens_no_device_and_creates_no_file(example, cli, tmp_path):
    graph = example(2)
    done = cli("check", graph, "--set", f"source={tmp_path}/video0", "--set", f"result={tmp_path}/new/a.mp4")
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.iterdir()) == [graph]


def test_sources_feed_sinks_across_processes(data, tmp_path):
    clip, sound = data / "video/androidx/sample_android_slow_motion.mp4", data / "audio/gtcrn_mix.wav"

    def node(uses, path, inputs=None, **settings):
        return {"uses": uses, "with": {"path": str(path), **settings}} | ({"inputs": inputs} if inputs else {})

    nodes = {
        "clip": node("video", clip, frame="cam"),
        "lens": node("calibration", data / "calib/ros/test_calibration.yaml"),
        "sound": node("audio", sound, chunk=16000),
        "scan": node("clouds", data / "lidar/pcl/milk_color.pcd"),
        "movie": node("write_video", tmp_path / "a.mkv", "clip", lossless=True, preset="ultrafast"),
        "stills": node("write_images", tmp_path / "stills", "clip", format="tiff"),
        "wav": node("write_audio", tmp_path / "a.wav", "sound"),
        "pcd": node("write_clouds", tmp_path / "scans", "scan"),
        "log": node("write_jsonl", tmp_path / "a.jsonl", {"s": "scan", "lens": {"from": "lens", "match": "latest"}}),
    }
    stats = sl.run({"version": 1, "nodes": nodes}).stats
    assert not any(edge["dropped"] or edge["bytes_copied"] > 1000 for edge in stats["edges"])
    assert list(images(path=tmp_path / "stills")) == list(video(path=clip))
    assert [m.value for m in video(path=tmp_path / "a.mkv")] == [m.value for m in video(path=clip)]
    assert list(audio(path=tmp_path / "a.wav")) == list(audio(path=sound))
    assert list(clouds(path=tmp_path / "scans")) == list(clouds(path=data / "lidar/pcl/milk_color.pcd"))
    assert json.loads((tmp_path / "a.jsonl").read_text())["lens"]["size"] == [640, 480]
