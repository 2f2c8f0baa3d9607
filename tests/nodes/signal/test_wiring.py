"""The nodes inside real graphs."""

import numpy as np

import sensorline as sl
from sensorline.nodes.signal import mel, resample, stft


def test_a_mel_spectrogram_in_a_graph_is_the_one_made_by_direct_calls(speech, chunked, drive):
    chunks = chunked(speech[:9000], 44100)
    nodes = {
        "slower": {"uses": "resample", "inputs": "inputs/sound", "with": {"sample_rate": 16000}},
        "spectrum": {"uses": "stft", "inputs": "slower", "with": {"size": 400, "hop": 80}},
        "bands": {"uses": "mel", "inputs": "spectrum", "with": {"log": "log10"}},
    }
    graph = {"version": 1, "inputs": {"sound": "Audio"}, "nodes": nodes, "outputs": {"bands": "bands"}}
    got = sl.run(graph, inputs={"sound": chunks}, placement="single")["bands"]
    spectra = drive(stft(size=400, hop=80), drive(resample(sample_rate=16000), chunks))
    assert [m.stamp for m in got] == [m.stamp for m in spectra]
    np.testing.assert_array_equal([m.value for m in got], [mel(m, log="log10") for m in spectra])


def test_a_csv_file_becomes_orientations(tmp_path):
    rows = "".join(f"{k / 100},0,0,1,0,0,90\n" for k in range(101))
    (tmp_path / "imu.csv").write_text(f"time,ax,ay,az,gx,gy,gz\n{rows}")
    units = {"acceleration_unit": "g", "angular_velocity_unit": "deg/s"}
    nodes = {
        "table": {"uses": "csv", "with": {"path": str(tmp_path / "imu.csv"), "time": "time", "time_unit": "s"}},
        "imu": {"uses": "to_imu", "inputs": "table", "with": units},
        "filter": {"uses": "orientation", "inputs": "imu"},
    }
    got = sl.run({"version": 1, "nodes": nodes, "outputs": {"imu": "filter"}}, placement="single")["imu"]
    np.testing.assert_allclose(got[-1].value.orientation, [0, 0, 0.5**0.5, 0.5**0.5], atol=1e-9)
