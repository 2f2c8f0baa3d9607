"""The shipped sound graphs on real speech, against plain ONNX Runtime and a model author's own output."""

from importlib.resources import files

import numpy as np
import onnxruntime
import scipy.signal
import soundfile

import sensorline as sl

GRAPHS = files("sensorline.graphs")
READING = "audio/librivox/sense_and_sensibility_01_austen_64kb-0870.wav"


def speech_in(path, data, placement="single"):
    params = {"audio": str(path), "model": str(data / "models/silero/silero_vad.onnx")}
    return sl.run(GRAPHS / "voice.yaml", params=params, placement=placement)["speech"]


def test_voice_matches_a_plain_loop_and_tells_speech_from_silence(data, tmp_path):
    samples = np.r_[np.zeros(32 * 512, np.float32), soundfile.read(data / READING, dtype="float32")[0]]
    soundfile.write(tmp_path / "in.wav", samples, 16000, "FLOAT")
    got = speech_in(tmp_path / "in.wav", data, "declared")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(data / "models/silero/silero_vad.onnx", options)
    padded, state, wanted = np.pad(samples, (64, 512))[None], np.zeros((2, 1, 128), np.float32), []
    for at in range(0, len(samples), 512):
        chance, state = model.run(None, {"input": padded[:, at : at + 576], "state": state, "sr": np.array(16000)})
        wanted.append(chance.item())
    chances = np.array([message.value.item() for message in got])
    np.testing.assert_allclose(chances, wanted, atol=1e-6)
    assert [message.stamp for message in got] == [k * 32_000_000 for k in range(len(wanted))]
    assert chances[:32].max() < 0.05
    assert np.mean(chances[32:] > 0.5) > 0.9


def test_voice_hears_the_same_in_stereo_at_another_rate(data, tmp_path):
    faster = scipy.signal.resample_poly(soundfile.read(data / READING)[0], 441, 160)
    soundfile.write(tmp_path / "in.flac", np.c_[faster, faster], 44100)
    plain, other = ([m.value.item() > 0.5 for m in speech_in(p, data)] for p in (data / READING, tmp_path / "in.flac"))
    assert np.mean(np.equal(plain, other)) > 0.98


def test_denoise_matches_the_authors_output_to_55_db(data, tmp_path):
    noisy, model = data / "audio/gtcrn_mix.wav", data / "models/gtcrn/gtcrn_simple.onnx"
    params = {"audio": str(noisy), "model": str(model), "output": str(tmp_path / "clean.wav")}
    chunks = sl.run(GRAPHS / "denoise.yaml", params=params)["audio"]
    ours, rate = soundfile.read(tmp_path / "clean.wav")
    theirs = soundfile.read(data / "audio/gtcrn_enh_stream.wav")[0]
    assert (rate, len(ours)) == (16000, soundfile.info(noisy).frames)
    assert 10 * np.log10(np.sum(theirs**2) / np.sum((ours[: len(theirs)] - theirs) ** 2)) >= 55
    assert np.abs(ours[len(theirs) :]).max() < 0.01  # no click where the file ends
    assert [chunk.stamp for chunk in chunks] == [k * 16_000_000 for k in range(len(chunks))]
