"""The nodes inside real graphs, where ports, matching and shared memory come into play."""

import numpy as np
import pytest

import sensorline as sl
from sensorline.nodes.cloud import (
    crop_box,
    deskew,
    pillarize,
    project_to_image,
    range_image,
    transform,
    voxel_downsample,
)

LENS = {"intrinsics": [100, 100, 80, 60], "size": [160, 120], "rotation": [0.5, -0.5, 0.5, 0.5]}


def run(nodes, outputs, types, inputs, placement="single"):
    graph = {"version": 1, "inputs": types, "nodes": nodes, "outputs": outputs}
    return sl.run(graph, inputs=inputs, placement=placement)


@pytest.mark.parametrize("placement", ["single", "declared"])
def test_a_graph_gives_what_direct_calls_give(placement):
    rng = np.random.default_rng(0)
    fields = {"intensity": rng.random(9000, np.float32), "time": rng.uniform(0, 0.1, 9000)}
    cloud = sl.Message(sl.PointCloud(rng.normal(0, 5, (9000, 3)), fields=fields), 10**9, {"frame": "lidar"})
    imu = [sl.Message(sl.Imu([0, 0, 9.8], angular_velocity=[0, 0, 1]), 10**9 + k * 10**7) for k in range(11)]
    pose = sl.Pose([1, 0, 0], parent="base", child="lidar")
    nodes = {
        "still": {
            "uses": "deskew",
            "inputs": {"cloud": "inputs/cloud", "imu": {"from": "inputs/imu", "match": "window", "offset": "100ms"}},
        },
        "moved": {
            "uses": "transform",
            "inputs": {"cloud": "still", "pose": {"from": "inputs/pose", "match": "latest"}},
        },
        "pillars": {"uses": "pillarize", "inputs": "moved"},
        "ranges": {"uses": "range_image", "inputs": "moved"},
        "seen": {"uses": "project_to_image", "inputs": "moved", "with": LENS},
    }
    outputs = {"moved": "moved", "pillars": "pillars/pillars", "ranges": "ranges/tensor", "depth": "seen/depth"}
    early = sl.Message(cloud.value, 1, cloud.meta)  # before any pose, so it must not come out
    inputs = {"cloud": [early, cloud], "imu": imu, "pose": [sl.Message(pose, 2)]}
    out = run(nodes, outputs, {"cloud": "PointCloud", "imu": "Imu", "pose": "Pose"}, inputs, placement)

    moved = transform(deskew()(cloud, imu), pose)
    (got,) = out["moved"]
    assert (got.value, got.stamp, dict(got.meta)) == (moved.value, 10**9, {"frame": "base", "deskewed": True})
    np.testing.assert_array_equal(out["pillars"][0].value, pillarize(moved.value).pillars)
    np.testing.assert_array_equal(out["ranges"][0].value, range_image(moved.value).tensor)
    assert out["depth"][0].value == project_to_image(moved, **LENS).depth.value


def test_a_realsense_bag_becomes_clouds_with_no_settings_and_no_copies(data):
    topics = {
        "depth": {
            "topic": "/device_0/sensor_0/Depth_0/image/data",
            "info": "/device_0/sensor_0/Depth_0/info/camera_info",
        }
    }
    nodes = {
        "bag": {"uses": "bag", "with": {"path": str(data / "bags/derived/realsense_mcap"), "topics": topics}},
        "cloud": {"uses": "depth_to_cloud", "inputs": "bag/depth"},
        "thin": {"uses": "voxel_downsample", "inputs": "cloud", "with": {"size": 0.05}, "process": "other"},
    }
    out = run(nodes, {"depth": "bag/depth", "cloud": "cloud", "thin": "thin"}, {}, {}, "declared")
    assert len(out["thin"]) == len(out["depth"]) > 0
    for depth, cloud in zip(out["depth"], out["cloud"], strict=True):
        pixels = depth.value.data
        np.testing.assert_allclose(cloud.value.xyz[:, 2], pixels[pixels > 0] / 1000, rtol=1e-6)
    assert [edge["bytes_copied"] for edge in out.stats["edges"] if edge["to"] == "thin/cloud"] == [0]


def test_the_check_lists_bad_settings_before_anything_runs():
    bad = {"voxel_downsample": {"size": 0}, "remove_ground": {"max_tilt": 15}, "project_to_image": {}}
    nodes = {name: {"uses": name, "inputs": "inputs/cloud", "with": settings} for name, settings in bad.items()}
    with pytest.raises(sl.GraphError) as raised:
        run(nodes, {}, {"cloud": "PointCloud"}, {"cloud": []})
    assert all(word in str(raised.value) for word in ("size", "radians", "intrinsics"))


def test_depth_that_is_projected_into_another_camera_is_in_its_frame_and_in_metres():
    lens = {"intrinsics": [8, 8, 3.5, 3.5]}
    wires = {"cloud": "points", "pose": "inputs/pose"}
    nodes = {
        "points": {"uses": "depth_to_cloud", "inputs": "inputs/depth", "with": lens},
        "seen": {"uses": "project_to_image", "inputs": wires, "with": {**lens, "size": [8, 8]}},
        "again": {"uses": "depth_to_cloud", "inputs": "seen/depth", "with": lens},
    }
    wall = sl.Image(np.full((8, 8), 2000, np.uint16), encoding="16UC1")
    inputs = {
        "depth": [sl.Message(wall, 0, {"frame": "left", "depth_scale": 0.001})],
        "pose": [sl.Message(sl.Pose([0, 0, 1], parent="right", child="left"), 0)],
    }
    out = run(nodes, {"points": "seen/points", "again": "again"}, {"depth": "Image", "pose": "Pose"}, inputs)
    assert [out[name][0].meta["frame"] for name in ("points", "again")] == ["left", "right"]
    assert set(out["again"][0].value.xyz[:, 2]) == {3}


def test_a_filter_takes_a_message_as_a_source_yields_it(messy):
    cloud = messy(0)
    assert crop_box(sl.Message(cloud, 5)) == crop_box(cloud)
    assert voxel_downsample(sl.Message(cloud, 5), size=1) == voxel_downsample(cloud, size=1)
