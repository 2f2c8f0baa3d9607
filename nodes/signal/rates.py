"""Changes the sample rate with a polyphase filter."""

import functools
import math
from collections.abc import Iterator, Mapping

import numpy as np

import sensorline as sl
from sensorline.kernel import kernel
from sensorline.nodes.arguments import whole
from sensorline.nodes.signal.stream import Stream

# A Kaiser-windowed sinc that is flat to 90% of the lower Nyquist frequency and 100 dB down from that frequency on.
_REACH = 68  # samples at the lower rate, to either side
_CUTOFF = 0.951
_BETA = 10.3
_MAX_PHASES = 2**16
_MAX_RATE = 2**22


@kernel("const f4[:, ::1], const f4[:, ::1], i8, i8, f4[:, ::1]", fastmath={"reassoc", "contract"})
def _filter(samples: sl.Array, taps: sl.Array, phase: int, down: int, out: sl.Array) -> None:
    up, width = taps.shape
    for i in range(len(out)):
        start, row = divmod(phase + i * down, up)
        weights = taps[row]
        for channel in range(len(samples)):
            near = samples[channel, start : start + width]
            total = np.float32(0)
            for k in range(len(near)):
                total += near[k] * weights[k]
            out[i, channel] = total


def _ratio(source: int, target: int) -> tuple[int, int]:
    common = math.gcd(source, target)
    up, down = target // common, source // common
    if max(up, down) > _MAX_PHASES:
        cause = f"{source} Hz to {target} Hz is a ratio of {up}/{down}, and its terms may not pass {_MAX_PHASES}"
        raise sl.SettingError("sample_rate", cause, "Choose a rounder rate.")
    return up, down


@functools.lru_cache(maxsize=8)
def _design(up: int, down: int) -> sl.Array:
    """[up, width]: row p makes the output that lies p / up after input sample width / 2 - 1."""
    stretch = max(1.0, down / up)
    half = math.ceil(_REACH * stretch)
    apart = (np.arange(1 - half, half + 1) - np.arange(up)[:, None] / up) / stretch
    window = np.i0(_BETA * np.sqrt(np.maximum(1 - (apart / _REACH) ** 2, 0))) * (np.abs(apart) <= _REACH)
    taps = np.sinc(_CUTOFF * apart) * window
    return np.ascontiguousarray(taps / taps.sum(axis=1, keepdims=True), np.float32)


class Resample:
    """Changes the sample rate of a stream of sound, with the same samples however it was chunked.

    The filter is flat up to 90% of the lower Nyquist frequency, and keeps aliases 95 dB down. It shifts nothing in
    time, but has to wait for 68 samples at the lower rate. Sound that has the rate already passes untouched.

    Args:
        audio: The sound.
        sample_rate: The new rate, in Hz.

    Returns:
        Sound at the new rate, each chunk stamped at its first sample. N samples in give ⌈N × new / old⌉ in all.
    """

    def __init__(self, *, sample_rate: int) -> None:
        self._rate = whole("sample_rate", sample_rate, most=_MAX_RATE)
        self._stream = Stream()
        self._made = 0

    @staticmethod
    def ports(sample_rate: int, upstream: Mapping[str, sl.Port]) -> sl.Ports:
        facts = upstream.get("audio", sl.Port()).facts
        _ratio(facts.get("sample_rate") or sample_rate, whole("sample_rate", sample_rate, most=_MAX_RATE))
        return sl.Ports(outputs={"out": sl.Port(sl.Audio, facts={**facts, "sample_rate": sample_rate})})

    def __call__(self, audio: sl.Message[sl.Audio], ctx: sl.Context | None = None) -> Iterator[sl.Message[sl.Audio]]:
        ctx = ctx or sl.Context()
        self._stream.add(audio, ctx)
        yield from self._drain(ctx, ended=False)

    def flush(self, ctx: sl.Context | None = None) -> Iterator[sl.Message[sl.Audio]]:
        yield from self._drain(ctx or sl.Context(), ended=True)

    def _drain(self, ctx: sl.Context, *, ended: bool) -> Iterator[sl.Message[sl.Audio]]:
        stream, clock = self._stream, self._stream.clock
        if not clock.rate:
            return
        up, down = _ratio(clock.rate, self._rate)
        taps = np.ones((1, 1), np.float32) if up == down else _design(up, down)
        width = taps.shape[1]
        ahead = width // 2
        behind = width - 1 - ahead
        ready = -((0 if ended else ahead) - clock.received) * up
        count = -(-ready // down) - self._made
        if count <= 0:
            return
        position = self._made * down
        start, phase = divmod(position, up)
        span = (phase + (count - 1) * down) // up + width
        samples = stream.read(start - behind, np.empty((stream.channels, span), np.float32))
        out = ctx.empty((count, stream.channels), np.float32)
        _filter(samples, taps, phase, down, out)
        self._made += count
        stream.release(self._made * down // up - behind)
        yield sl.Message(sl.Audio(out, sample_rate=self._rate), clock.stamp(position, up), stream.meta)
