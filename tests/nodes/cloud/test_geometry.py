import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import sensorline as sl
from sensorline.nodes.cloud import deskew, scan_to_cloud, transform

STAMP = 1_700_000_000_123_456_789
MOUNT = Rotation.from_euler("xyz", [2.0, -0.4, 1.0])


def test_a_scan_keeps_its_valid_beams():
    ranges = [1, np.nan, 2, np.inf, 0.05, 40, 3, 0]
    scan = sl.LaserScan(
        ranges,
        angle_min=-np.pi / 2,
        angle_increment=np.pi / 4,
        range_min=0.1,
        range_max=30,
        time_increment=0.5,
        intensities=np.arange(8),
    )
    got = scan_to_cloud(scan)
    np.testing.assert_allclose(got.xyz, [[0, -1, 0], [2, 0, 0], [-3, 0, 0]], atol=1e-6)
    assert {name: field.tolist() for name, field in got.fields.items()} == {"intensity": [0, 2, 6], "time": [0, 1, 3]}
    assert scan_to_cloud(sl.LaserScan([], angle_min=0, angle_increment=1)) == sl.PointCloud([])


@pytest.mark.parametrize("seed", range(6))
def test_the_fixed_placement_comes_before_the_pose(seed, messy):
    cloud, turn = messy(seed), Rotation.random(rng=seed)
    pose = sl.Pose([10, 20, 30], rotation=turn.as_quat(), parent="map", child="base")
    message = sl.Message(cloud, STAMP, {"frame": "lidar", "other": 1})
    got = transform(message, pose, translation=(1, 2, 3), rotation=MOUNT.as_quat())
    sane = (np.abs(cloud.xyz) < 1e6).all(axis=1)
    wanted = turn.apply(MOUNT.apply(cloud.xyz[sane].astype(float)) + np.array([1, 2, 3])) + np.array([10, 20, 30])
    np.testing.assert_allclose(got.value.xyz[sane], wanted, atol=1e-5)
    assert not np.isfinite(got.value.xyz[np.isnan(cloud.xyz).any(axis=1)]).any()
    assert (got.stamp, got.meta) == (STAMP, {"frame": "map", "other": 1})
    assert got.value.fields["row"] is cloud.fields["row"]


def test_normals_turn_but_do_not_move():
    fields = {"normal": np.float32([[1, 0, 0]]), "nx": [1.0], "ny": [0.0], "nz": [0.0]}
    got = transform(sl.PointCloud([[0, 0, 0]], fields=fields), translation=(5, 5, 5), rotation=MOUNT.as_quat()).fields
    for normal in got["normal"][0], np.r_[got["nx"], got["ny"], got["nz"]]:
        np.testing.assert_allclose(normal, MOUNT.apply([1, 0, 0]), atol=1e-6)


def test_a_moved_cloud_never_keeps_its_old_frames_name():
    message = sl.Message(sl.PointCloud([]), 0, {"frame": "lidar"})
    assert transform(message, translation=(1, 0, 0)).meta["frame"] == ""
    assert transform(message, translation=(1, 0, 0), frame="base").meta["frame"] == "base"


def test_a_pose_from_another_frame_or_a_false_quaternion_is_refused():
    message = sl.Message(sl.PointCloud([]), 0, {"frame": "lidar"})
    with pytest.raises(sl.InputError, match=r"'lidar'.*from 'camera' to 'map'"):
        transform(message, sl.Pose([0, 0, 0], parent="map", child="camera"))
    with pytest.raises(sl.SettingError, match="unit quaternion"):
        transform(message, rotation=(0, 0, 90, 1))


def attitude(seconds):
    """A sensor whose axis of rotation keeps changing."""
    return Rotation.from_euler("ZYX", np.c_[2 * seconds, np.sin(8 * seconds) / 4, 5 * seconds**2])


def gyroscope(first, last):
    seconds = np.arange(first, last, 0.0025)
    rates = MOUNT.inv().apply((attitude(seconds - 1e-5).inv() * attitude(seconds + 1e-5)).as_rotvec() / 2e-5)
    return [
        sl.Message(sl.Imu([0, 0, 9.8], angular_velocity=rate), STAMP + round(t * 1e9))
        for t, rate in zip(seconds, rates, strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "first", "written", "settings"),
    [
        ("t", 0.0, lambda s: np.round(s * 1e9).astype(np.uint32), {}),
        ("time", -0.1, np.float32, {}),
        ("timestamp", -0.05, lambda s: s + STAMP / 1e9, {}),
        ("timestamp", 0.0, lambda s: np.round(s * 1e9).astype(np.uint64) + np.uint64(STAMP), {}),
        ("curvature", 0.0, lambda s: s * 1e3, {"time_field": "curvature", "time_unit": "ms"}),
    ],
)
def test_a_smeared_sweep_becomes_the_still_scene(name, first, written, settings):
    rng = np.random.default_rng(0)
    scene, seconds, velocity = rng.uniform(-30, 30, (2000, 3)), rng.uniform(first, first + 0.1, 2000), (10, -2, 0)
    seen = attitude(seconds).inv().apply(scene - seconds[:, None] * velocity)
    assert np.abs(seen - scene).max() > 2
    cloud = sl.Message(sl.PointCloud(seen, fields={name: written(seconds)}), STAMP, {"frame": "lidar"})
    got = deskew(rotation=MOUNT.as_quat(), **settings)(cloud, gyroscope(-0.12, 0.12), velocity=velocity)
    assert np.abs(got.value.xyz - scene).max() < 1e-3
    assert got.meta == {"frame": "lidar", "deskewed": True}


def test_samples_from_an_earlier_window_still_count():
    cloud = sl.PointCloud(np.ones((3, 3)), fields={"time": [-0.1, -0.05, 0.0]})
    samples, node = gyroscope(-0.2, 0.01), deskew()
    node(sl.Message(cloud, STAMP - 10**8), samples[:70])
    assert node(sl.Message(cloud, STAMP), samples[70:]) == deskew()(sl.Message(cloud, STAMP), samples)


@pytest.mark.parametrize("samples", [[], gyroscope(-0.1, 0.01), gyroscope(-0.04, -0.03) + gyroscope(0.13, 0.14)])
def test_a_sweep_that_the_gyroscope_missed_is_marked_counted_and_warned_of(samples, ctx, caplog):
    cloud = sl.PointCloud(np.ones((2, 3)), fields={"time": [0, 0.1]})
    got = deskew()(sl.Message(cloud, STAMP), samples, ctx)
    assert (got.value, got.meta["deskewed"], ctx.counts) == (cloud, False, {"not_deskewed": 1})
    assert "offset" in caplog.text


def test_points_with_no_echo_or_no_time_stay_as_they_are():
    cloud = sl.PointCloud([[0, 0, 0], [np.nan, 1, 1], [1, 2, 3]], fields={"time": [0.05, 0.05, np.nan]})
    got = deskew()(sl.Message(cloud, STAMP), gyroscope(0, 0.1), velocity=(5, 0, 0))
    np.testing.assert_array_equal(got.value.xyz, cloud.xyz)
    assert len(deskew()(sl.Message(sl.PointCloud([]), STAMP), []).value) == 0


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [({"ring": [1]}, "time_field.*ring"), ({"time": [99.0]}, "time_unit"), ({"time": [np.inf]}, "no sweep")],
)
def test_unusable_times_are_refused(fields, complaint):
    with pytest.raises(sl.InputError, match=complaint):
        deskew()(sl.Message(sl.PointCloud([[1, 1, 1]], fields=fields), STAMP), gyroscope(0, 0.1))
