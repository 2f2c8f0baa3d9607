import numpy as np
import pytest
import scipy.signal

import sensorline as sl
from sensorline.nodes.signal import resample

RATES = [(48000, 16000), (44100, 16000), (8000, 44100), (16000, 48000), (48000, 44100)]


def joined(messages):
    return np.concatenate([m.value.data for m in messages])


def tone(hz, rate, count):
    return np.sin(2 * np.pi * hz * np.arange(count) / rate + 0.3)


@pytest.mark.parametrize(("old", "new"), RATES)
def test_samples_and_stamps_do_not_depend_on_chunking(old, new, chunked, drive, start):
    samples = np.random.default_rng(old).normal(size=(3001, 2)).astype(np.float32)
    whole = joined(drive(resample(sample_rate=new), chunked(samples, old, len(samples))))
    assert whole.shape == (-(-3001 * new // old), 2)
    for size in (None, 7):
        got = drive(resample(sample_rate=new), chunked(samples, old, size))
        np.testing.assert_array_equal(joined(got), whole)
        firsts = np.cumsum([0, *(len(m.value.data) for m in got[:-1])]).tolist()
        assert [m.stamp for m in got] == [start + round(at * 10**9 / new) for at in firsts]


@pytest.mark.parametrize(("old", "new"), RATES)
@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
def test_a_tone_keeps_its_size_and_phase(old, new, share, chunked, drive):
    hz = share * min(old, new) / 2
    got = joined(drive(resample(sample_rate=new), chunked(tone(hz, old, old // 5), old)))[:, 0]
    np.testing.assert_allclose(got[500:-500], tone(hz, new, len(got))[500:-500], atol=3e-5)


@pytest.mark.parametrize("hz", [8000, 8050, 9000, 21000])
def test_aliases_are_95_db_down(hz, chunked, drive):
    got = joined(drive(resample(sample_rate=16000), chunked(tone(hz, 44100, 9000), 44100)))
    assert np.abs(got[200:-200]).max() < 10 ** (-95 / 20)


def test_speech_matches_scipy(speech, chunked, drive):
    got = joined(drive(resample(sample_rate=24000), chunked(speech, 16000)))
    taps = scipy.signal.firwin(2 * 68 * 3 + 1, 0.951 / 3, window=("kaiser", 10.3))
    np.testing.assert_allclose(got, scipy.signal.resample_poly(speech, 3, 2, window=taps), atol=2e-5)


def test_the_same_rate_changes_nothing(chunked, drive):
    chunks = chunked(np.random.default_rng(0).normal(size=2000), 16000)
    assert drive(resample(sample_rate=16000), chunks) == chunks


def test_a_stream_shorter_than_the_filter_still_comes_out(chunked, drive):
    assert len(joined(drive(resample(sample_rate=16000), chunked(np.ones(4), 48000)))) == 2
    assert drive(resample(sample_rate=16000), []) == []


def test_an_unwieldy_ratio_is_refused(chunked, drive):
    with pytest.raises(sl.SettingError, match="rounder"):
        drive(resample(sample_rate=192001), chunked(np.ones(4), 48000))
