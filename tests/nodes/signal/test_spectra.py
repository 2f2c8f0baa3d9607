import numpy as np
import pytest
import scipy.signal

import sensorline as sl
from sensorline.nodes.signal import istft, mel, stft

WINDOWS = {"hann": "hann", "hamming": "hamming", "blackman": "blackman", "rectangular": "boxcar"}


def complex_of(messages):
    parts = np.concatenate([m.value for m in messages], axis=2)
    return parts[..., 0] + 1j * parts[..., 1]


@pytest.mark.parametrize(("pad", "padding"), [("reflect", "even"), ("zeros", "zeros")])
@pytest.mark.parametrize("window", WINDOWS)
def test_speech_matches_scipy(window, pad, padding, speech, chunked, drive, start):
    got = drive(stft(size=512, hop=160, window=window, pad=pad), chunked(speech, 16000))
    oracle = scipy.signal.ShortTimeFFT(scipy.signal.get_window(WINDOWS[window], 512), 160, 16000, phase_shift=None)
    wanted = oracle.stft(speech[:, 0].astype(float), p0=0, p1=1 + len(speech) // 160, padding=padding)
    np.testing.assert_allclose(complex_of(got)[0], wanted, atol=1e-5)
    assert [m.stamp for m in got] == [start + k * 10**7 for k in range(len(got))]


@pytest.mark.parametrize("seed", range(60))
def test_any_shape_matches_padding_the_whole(seed, chunked, drive):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(4, 200))
    hop, length, center = int(rng.integers(1, size + 1)), int(rng.integers(2, size + 1)), bool(seed % 3)
    samples = rng.normal(size=(rng.integers(1, 900 if seed % 2 else 120), 2)).astype(np.float32)
    padded = np.pad(samples, ((size // 2 * center,) * 2, (0, 0)), "reflect").T
    window = np.zeros(size)
    window[(size - length) // 2 :][:length] = scipy.signal.get_window("hann", length)
    wanted = [np.fft.rfft(padded[:, at : at + size] * window) for at in range(0, padded.shape[1] - size + 1, hop)]
    for chunk in (1, None):
        got = drive(stft(size=size, hop=hop, length=length, center=center), chunked(samples, 8000, chunk, seed))
        assert len(got) == len(wanted)
        if got:
            np.testing.assert_allclose(complex_of(got), np.stack(wanted, axis=2), atol=1e-5)


@pytest.mark.parametrize("count", [1, 100, 1024, 3001])
@pytest.mark.parametrize(
    "settings",
    [
        {"size": 512, "hop": 256, "window": "sqrt_hann", "tail": "cover"},
        {"size": 512, "hop": 160, "length": 400, "pad": "zeros"},
        {"size": 101, "hop": 25, "tail": "cover"},
        {"size": 64, "hop": 16},
        {"size": 64, "hop": 48, "window": "hamming", "center": False, "tail": "cover"},
    ],
)
def test_the_inverse_gives_back_every_sample_and_its_stamp(settings, count, chunked, drive, start):
    samples = np.random.default_rng(count).normal(size=(count, 2)).astype(np.float32)
    got = drive(istft(), drive(stft(**settings), chunked(samples, 44100)))
    np.testing.assert_allclose(np.concatenate([m.value.data for m in got]), samples, atol=1e-5)
    firsts = np.cumsum([0, *(len(m.value.data) for m in got[:-1])]).tolist()
    assert [m.stamp for m in got] == [start + round(at * 10**9 / 44100) for at in firsts]
    assert {m.value.sample_rate for m in got} == {44100}


def test_a_second_transform_is_not_misled_by_the_meta_of_the_first(speech, chunked, drive):
    chunks = chunked(speech[:3001], 16000)
    for size in 512, 64:
        chunks = drive(istft(), drive(stft(size=size, tail="cover"), chunks))
    np.testing.assert_allclose(np.concatenate([m.value.data for m in chunks]), speech[:3001], atol=1e-6)


def test_spectra_from_elsewhere_need_settings_and_may_come_in_blocks(speech, chunked, drive):
    block = np.concatenate([m.value for m in drive(stft(size=256, hop=64), chunked(speech[:6400], 16000))], axis=2)
    with pytest.raises(sl.SettingError, match="sample_rate"):
        drive(istft(), [sl.Message(block, 0)])
    got = drive(istft(sample_rate=16000, hop=64, window="hann"), [sl.Message(block, 0)])
    np.testing.assert_allclose(np.concatenate([m.value.data for m in got]), speech[:6400], atol=1e-6)


def test_a_spectrum_of_another_shape_is_refused(drive):
    with pytest.raises(sl.InputError, match="channels, bins, frames, 2"):
        drive(istft(), [sl.Message(np.zeros((257, 2), np.float32), 0)])
    with pytest.raises(sl.InputError, match="size"):
        drive(istft(sample_rate=8000, size=64, hop=16, window="hann"), [sl.Message(np.zeros((1, 9, 1, 2)), 0)])


def slaney(hz):
    return hz * 3 / 200 if hz < 1000 else 15 + 27 * np.log(hz / 1000) / np.log(6.4)


@pytest.mark.parametrize(("scale", "to_mel"), [("slaney", slaney), ("htk", lambda hz: 2595 * np.log10(1 + hz / 700))])
@pytest.mark.parametrize("normalize", [True, False])
def test_mel_bands_are_triangles_evenly_spaced_in_mels(scale, to_mel, normalize, speech, chunked, drive):
    spectrum = drive(stft(size=400, hop=160), chunked(speech, 16000))[100]
    hz = np.linspace(0, 8000, 80001)
    edges = np.interp(np.linspace(to_mel(50), to_mel(7600), 42), [to_mel(f) for f in hz], hz)
    energy = np.abs(complex_of([spectrum])[0, :, 0]) ** 2
    wanted = [
        np.interp(np.arange(201) * 40, edges[b : b + 3], [0, 2 / (edges[b + 2] - edges[b]) if normalize else 1, 0])
        @ energy
        for b in range(40)
    ]
    settings = {"bands": 40, "min_frequency": 50, "max_frequency": 7600, "scale": scale, "normalize": normalize}
    np.testing.assert_allclose(mel(spectrum, **settings)[0, :, 0], wanted, rtol=1e-4)
    np.testing.assert_allclose(mel(spectrum, **settings, log="db")[0, :, 0], 10 * np.log10(wanted), atol=1e-3)


def test_mel_of_silence_rests_on_the_floor():
    assert np.all(mel(np.zeros((2, 201, 3, 2), np.float32), sample_rate=16000, log="log10") == np.full((2, 80, 3), -10))


def test_mel_refuses_bands_that_the_sound_cannot_hold():
    with pytest.raises(sl.SettingError, match="max_frequency"):
        mel(np.zeros((1, 201, 1, 2), np.float32), sample_rate=8000, max_frequency=8000)
