import numpy as np
import pytest

import sensorline as sl
from sensorline.nodes.signal import frame


@pytest.mark.parametrize("seed", range(40))
def test_frames_are_slices_of_the_whole_however_it_was_chunked(seed, chunked, drive, start):
    rng = np.random.default_rng(seed)
    size, hop, context = (int(n) for n in rng.integers([1, 1, 0], [600, 700, 90]))
    samples = rng.normal(size=(rng.integers(1, 4000), rng.integers(1, 4))).astype(np.float32)
    starts = list(range(0, len(samples) - size + 1, hop))
    following = starts[-1] + hop if starts else 0
    if len(samples) > max(following, starts[-1] + size if starts else 0):
        starts.append(following)
    padded = np.pad(samples, ((context, size), (0, 0))).T
    for chunks in chunked(samples, 44100, seed=seed), chunked(samples, 44100, len(samples)):
        got = drive(frame(size=size, hop=hop, context=context), chunks)
        assert [m.stamp for m in got] == [start + round(at * 10**9 / 44100) for at in starts]
        assert [m.meta["samples"] for m in got] == [min(size, len(samples) - at) for at in starts]
        for message, at in zip(got, starts, strict=True):
            np.testing.assert_array_equal(message.value, padded[:, at : at + context + size])


def test_a_dropped_tail_is_counted(chunked):
    counts, ctx, node = {}, sl.Context(), frame(size=100, tail="drop")
    ctx.count = counts.__setitem__
    assert len([m for chunk in chunked(np.ones(250), 8000) for m in node(chunk)]) == 2
    assert not list(node.flush(ctx))
    assert counts == {"samples_dropped": 50}


def test_stamps_follow_the_source_after_a_gap(drive):
    chunks = [sl.Message(sl.Audio(np.ones(150), sample_rate=1000), stamp) for stamp in (0, 5 * 10**9)]
    assert [m.stamp for m in drive(frame(size=100), chunks)] == [0, 100_000_000, 5_050_000_000]


def test_stamps_still_rise_when_chunks_overlap(drive):
    chunks = [sl.Message(sl.Audio(np.ones(300), sample_rate=1000), stamp) for stamp in (0, 1000)]
    assert np.all(np.diff([m.stamp for m in drive(frame(size=100), chunks)]) > 0)


def test_an_empty_stream_gives_nothing(drive):
    assert drive(frame(size=8), [sl.Message(sl.Audio(np.zeros(0), sample_rate=8000), 0)]) == []


def test_a_change_of_format_is_refused(drive):
    chunks = [sl.Message(sl.Audio(np.ones(10), sample_rate=rate), rate) for rate in (8000, 16000)]
    with pytest.raises(sl.InputError, match=r"8000 Hz to 1 at 16000 Hz"):
        drive(frame(size=8), chunks)


@pytest.mark.parametrize("bad", [{"size": 0}, {"hop": 0}, {"context": -1}, {"size": 2**40}, {"tail": "keep"}])
def test_bad_settings_are_named(bad):
    with pytest.raises(sl.SettingError, match=next(iter(bad))):
        frame(**{"size": 8, **bad})
