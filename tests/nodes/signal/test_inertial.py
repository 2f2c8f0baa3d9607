import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import sensorline as sl
from sensorline.graph.check import load
from sensorline.nodes.signal import orientation, to_imu

UP = np.array([0, 0, 9.80665])
XIO = {"acceleration": [3, 4, 5], "angular_velocity": [0, 1, 2], "acceleration_unit": "g"}


def estimates(node, times, forces, rates):
    samples = zip(times, forces, rates, strict=True)
    messages = [sl.Message(sl.Imu(a, angular_velocity=w), round(t * 1e9)) for t, a, w in samples]
    return Rotation.from_quat([node(message).orientation for message in messages])


def tilt(rotations, forces):
    sky = rotations.apply(forces)
    return np.degrees(np.arctan2(np.linalg.norm(sky[..., :2], axis=-1), sky[..., 2]))


def test_columns_and_units_become_si():
    imu = to_imu(np.array([180.0, 0, -90, 0, 0.5, 1]), **XIO, angular_velocity_unit="deg/s")
    np.testing.assert_allclose(imu.acceleration, [0, 4.903325, 9.80665])
    np.testing.assert_allclose(imu.angular_velocity, [np.pi, 0, -np.pi / 2])
    assert imu.orientation is None
    assert to_imu(np.arange(10.0), orientation=(7, 8, 9, 6)).orientation.tolist() == [7, 8, 9, 6]


def test_a_short_row_is_refused():
    with pytest.raises(sl.SettingError, match=r"angular_velocity.*row of 5"):
        to_imu(np.zeros(5))


@pytest.mark.parametrize(
    ("settings", "doubt"),
    [({}, "reads the column 'Gyroscope X"), (XIO, "Set it to deg/s"), ({**XIO, "angular_velocity_unit": "deg/s"}, "")],
)
def test_the_check_warns_where_headings_contradict_the_settings(settings, doubt, data):
    table = {"uses": "csv", "with": {"path": str(data / "imu/xio/sensor_data.csv"), "time": "Time (s)"}}
    nodes = {"table": table, "imu": {"uses": "to_imu", "inputs": "table", "with": settings}}
    warnings = load({"version": 1, "nodes": nodes, "outputs": {"imu": "imu"}}).warnings
    assert any(doubt in warning for warning in warnings) if doubt else not warnings


def test_a_tumbling_sensor_is_followed_at_uneven_steps():
    times = np.cumsum(np.random.default_rng(0).uniform(0.002, 0.008, 2000))

    def truth(t):
        t = t - times[0]
        return Rotation.from_euler("ZYX", np.c_[1.1 * t, 0.4 + np.sin(t), 2 * t - 1])

    rates = (truth(times - 1e-5).inv() * truth(times + 1e-5)).as_rotvec() / 2e-5
    got = estimates(orientation(), times, truth(times).inv().apply(UP), rates)
    assert np.degrees((got.inv() * truth(times)).magnitude()).max() < 0.05


def test_a_biased_gyroscope_is_learnt():
    times = np.arange(3000) * 0.1
    samples = times, np.tile(UP, (3000, 1)), np.tile([0.02, -0.01, 0], (3000, 1))
    assert tilt(estimates(orientation(bias_gain=0), *samples)[-1], UP) > 2
    assert tilt(estimates(orientation(), *samples)[-1], UP) < 0.05


def test_a_shove_is_not_taken_for_a_tilt():
    forces = np.tile(UP, (200, 1))
    forces[50:150, 0] = 6
    assert tilt(estimates(orientation(), np.arange(200) * 0.01, forces, np.zeros((200, 3))), UP).max() < 1e-6


def test_bad_samples_and_gaps_do_no_lasting_harm():
    forces, rates = np.array([UP, UP * np.nan, UP, -UP]), [[0, 0, 0], [0, 0, 0], [np.inf, 0, 0], [5, 0, 0]]
    got = estimates(orientation(), [0, 0.01, 0.02, 60], forces, rates)
    assert tilt(got[:3], UP).max() < 1e-6
    assert tilt(got[3], -UP) < 1e-6


def test_a_real_sensor_agrees_with_gravity_whenever_it_rests(data):
    rows = np.loadtxt(data / "imu/xio/sensor_data.csv", delimiter=",", skiprows=1)
    forces, rates = rows[:, 4:7] * 9.80665, np.radians(rows[:, 1:4])
    errors = tilt(estimates(orientation(), rows[:, 0], forces, rates), forces)
    moving = (np.linalg.norm(rates, axis=1) > 0.1) | (np.linalg.norm(np.gradient(forces, axis=0), axis=1) > 0.2)
    resting = np.convolve(moving, np.ones(50), "same") == 0
    assert tilt(Rotation.identity(), forces[resting]).max() > 45
    assert np.median(errors[resting]) < 0.5
    assert np.percentile(errors[resting], 99) < 3
