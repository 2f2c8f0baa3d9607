"""Cuts sound into frames of one length."""

from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np

import sensorline as sl
from sensorline.nodes.arguments import one_of, whole
from sensorline.nodes.signal.stream import Hops, Stream


class Frame:
    """Cuts a stream of sound into frames of one length, however it was chunked.

    Chunks are joined end to end. After a gap in their stamps, which is counted under `discontinuities`, the frames'
    stamps follow the new times.

    Args:
        audio: The sound.
        size: Samples in a frame, not counting `context`.
        hop: Samples from one frame to the next. By default it is `size`, so that frames do not overlap.
        context: Earlier samples put in front of each frame, zeros at the start. Silero takes 64 with a size of 512.
        tail: What becomes of the last samples, too few for a frame: `pad` fills one up with zeros, and `drop` counts
            them under `samples_dropped`.

    Returns:
        float32 [channels, context + size], stamped at the first sample after the context. `meta` has `sample_rate`,
        and `samples`, which is `size` less any padding.
    """

    def __init__(
        self, *, size: int, hop: int | None = None, context: int = 0, tail: Literal["pad", "drop"] = "pad"
    ) -> None:
        one_of("tail", tail, ("pad", "drop"))
        self._size, self._context, self._pad = whole("size", size), whole("context", context, 0), tail == "pad"
        self._hops = Hops(self._size if hop is None else whole("hop", hop))
        self._stream = Stream()

    @staticmethod
    def ports(size: int, hop: int | None, context: int, upstream: Mapping[str, sl.Port]) -> sl.Ports:
        Frame(size=size, hop=hop, context=context)
        facts = upstream.get("audio", sl.Port()).facts
        shape = (facts.get("channels"), context + size)
        return sl.Ports(outputs={"out": sl.Port(np.ndarray, dtype="float32", shape=shape, facts=facts)})

    def __call__(self, audio: sl.Message[sl.Audio], ctx: sl.Context | None = None) -> Iterator[sl.Message[sl.Array]]:
        ctx = ctx or sl.Context()
        self._stream.add(audio, ctx)
        for start in self._hops.up_to(self._stream.clock.received - self._size):
            yield self._cut(start, ctx)

    def flush(self, ctx: sl.Context | None = None) -> Iterator[sl.Message[sl.Array]]:
        ctx = ctx or sl.Context()
        start, end = self._hops.next, self._stream.clock.received
        left = end - max(start, start - self._hops.hop + self._size if start else 0)
        if left > 0 and self._pad:
            yield self._cut(next(self._hops.up_to(start)), ctx)
        elif left > 0:
            ctx.count("samples_dropped", left)

    def _cut(self, start: int, ctx: sl.Context) -> sl.Message[sl.Array]:
        stream = self._stream
        out = stream.read(start - self._context, ctx.empty((stream.channels, self._context + self._size), np.float32))
        stream.release(self._hops.next - self._context)
        samples = min(self._size, stream.clock.received - start)
        meta = {**stream.meta, "sample_rate": stream.clock.rate, "samples": samples}
        return sl.Message(out, stream.clock.stamp(start), meta)
