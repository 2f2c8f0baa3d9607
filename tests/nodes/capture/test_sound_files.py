import wave

import av
import numpy as np
import pytest
import scipy.io.wavfile
import soundfile

import sensorline as sl
from sensorline.nodes.capture import audio


def tone(rate, seconds=1.0):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(round(rate * seconds)) / rate)).astype(np.float32)


def joined(messages):
    return np.concatenate([m.value.data for m in messages])


def test_a_real_recording_equals_the_standard_librarys_reading(data):
    with wave.open(str(path := data / "audio/gtcrn_mix.wav")) as file:
        expected = np.frombuffer(file.readframes(-1), "<i2")[:, None] / 32768
    messages = list(audio(path=path, chunk=512, frame="mic"))
    assert np.array_equal(joined(messages), expected)
    assert [m.stamp for m in messages] == [32_000_000 * i for i in range(len(messages))]
    assert {len(m.value.data) for m in messages[:-1]} == {512} and messages[0].meta == {"frame": "mic"}
    port = audio.ports(path=path, sample_rate=None, chunk=512, mono=False, speed=None).outputs["out"]
    assert (port.count, port.facts) == (len(messages), {"sample_rate": 16000, "channels": 1})


@pytest.mark.parametrize("name", ["É.WAV", "a.flac", "a.aiff"])
def test_channels_stay_apart_unless_mixed(tmp_path, name):
    stereo = np.column_stack([tone(8000), np.zeros(8000)])
    soundfile.write(tmp_path / name, stereo, 8000, "PCM_24")
    np.testing.assert_allclose(joined(audio(path=tmp_path / name)), stereo, atol=1e-6)
    np.testing.assert_allclose(joined(audio(path=tmp_path / name, mono=True)), stereo[:, :1] / 2, atol=1e-6)


def test_resampling_keeps_length_pitch_and_time(tmp_path):
    scipy.io.wavfile.write(tmp_path / "a.wav", 44100, tone(44100))
    messages = list(audio(path=tmp_path / "a.wav", sample_rate=16000, chunk=160))
    assert [(m.stamp, m.value.sample_rate) for m in messages] == [(10_000_000 * i, 16000) for i in range(100)]
    np.testing.assert_allclose(joined(messages)[100:-100, 0], tone(16000)[100:-100], atol=2e-3)


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.mp3", "mp3"), ("a.ogg", "libopus")])
def test_compressed_sound(tmp_path, name, codec):
    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream(codec, rate=48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone(48000)[None], "flt", "mono")
        frame.sample_rate, frame.pts = 48000, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    messages = list(audio(path=tmp_path / name))
    assert messages[0].stamp == 0
    assert np.std(joined(messages)[:48000, 0] - tone(48000)) < 0.03


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.aiff"])
def test_a_cut_file_is_never_a_silent_short_read(tmp_path, name):
    soundfile.write(path := tmp_path / name, tone(16000, 2), 16000)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(sl.InputError, match="cut short"):
        list(audio(path=path))


def test_bad_files_and_settings(tmp_path, data):
    (tmp_path / "a.wav").write_text("not sound" * 50)
    for settings, message in (
        ({"path": tmp_path / "a.wav"}, "cannot be read as audio"),
        ({"path": data / "video/intel/person.mp4"}, "holds no audio"),
        ({"path": data / "audio/gtcrn_mix.wav", "chunk": 0}, "chunk: .* not 0"),
    ):
        with pytest.raises(sl.InputError, match=message):
            next(audio(**settings))


def test_a_chunk_may_be_a_duration(tmp_path):
    scipy.io.wavfile.write(path := tmp_path / "tone.wav", 44100, tone(44100, 0.05))
    assert [len(m.value.data) for m in audio(path=path, chunk="20ms")] == [882, 882, 441]
    assert len(next(audio(path=path, chunk="0.032s", sample_rate=16000)).value.data) == 512
    for wrong in ("20", "1ns", 0, 0.5):
        with pytest.raises(sl.SettingError, match="chunk"):
            next(audio(path=path, chunk=wrong))


def test_stereo_sound_into_a_model_of_one_channel_is_caught_before_launch(tmp_path, data):
    scipy.io.wavfile.write(path := tmp_path / "stereo.wav", 16000, np.zeros((1024, 2), np.float32))
    model = {"model": str(data / "models/gtcrn/gtcrn_simple.onnx")}
    model["state"] = {f"{name}_cache": f"{name}_cache_out" for name in ("conv", "tra", "inter")}
    nodes = {
        "sound": {"uses": "audio", "with": {"path": str(path)}},
        "spectrum": {"uses": "stft", "inputs": "sound"},
        "model": {"uses": "onnx", "inputs": {"mix": "spectrum"}, "with": model},
    }
    with pytest.raises(sl.GraphError, match=r"\[2, 257, 1, 2\]"):
        sl.run({"version": 1, "nodes": nodes}, placement="single")
