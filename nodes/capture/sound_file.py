"""The `audio` source."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import sensorline as sl
from sensorline.nodes.arguments import whole
from sensorline.nodes.capture.cells import UNITS, exact_stamp
from sensorline.nodes.capture.files import blaming, frame_meta, input_file, positive, tick
from sensorline.nodes.capture.media import first_stamp, nanoseconds, open_stream, packets, reason

MAX_CHUNK = 2**24
MAX_RATE = 2**22
_BLOCK = 2**14
_SNDFILE = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"fLaC", b".snd", b"caff", b"NIST")


class _Track(NamedTuple):
    rate: int
    samples: int | None
    start: int
    blocks: Iterator[sl.Array]  # float32 [samples, channels]


def _damaged(path: str | Path, cause: object) -> sl.InputError:
    return sl.InputError(f"{path} is damaged or cut short ({cause}). Copy it again, or convert it to mend it")


@contextlib.contextmanager
def _with_sndfile(file: Path) -> Iterator[_Track]:
    import soundfile

    def blocks() -> Iterator[sl.Array]:
        count = 0
        while len(block := sound.read(_BLOCK, "float32", always_2d=True)):
            count += len(block)
            yield block
        if known and count < sound.frames:
            raise _damaged(file, f"it holds {count:,} of its {sound.frames:,} samples")

    try:
        with soundfile.SoundFile(os.fsencode(file)) as sound:
            # The library shortens the claim to fit the file, and says so only in its log.
            claims = re.findall(r"(?:data|SSND|Data Size) *: (\d+) \(should be (\d+)\)", sound.extra_info)
            for claimed, held in claims:
                if int(held) < int(claimed) < 0x7FFF0000:  # more than that marks a stream of unknown length
                    raise _damaged(file, f"its last {int(claimed) - int(held):,} bytes are missing")
            known = sound.frames < 2**62
            start = first_stamp({"comment": sound.comment})
            yield _Track(sound.samplerate, sound.frames if known else None, start, blocks())
    except soundfile.LibsndfileError as error:
        raise _damaged(file, error.error_string.rstrip(".")) from None


def interleaved(frame: Any) -> sl.Array:
    """One of FFmpeg's packed float frames as [samples, channels]."""
    samples: sl.Array = frame.to_ndarray().reshape(frame.samples, -1)
    return samples


@contextlib.contextmanager
def _with_ffmpeg(file: Path) -> Iterator[_Track]:
    with open_stream(file, "audio") as stream:
        av = sl.require("av", "video")
        try:
            frames = (f for packet in itertools.chain(packets(stream), [None]) for f in stream.decode(packet))
            if (first := next(frames, None)) is None:
                raise _damaged(file, "it holds no sound")
            packer = av.AudioResampler("flt")
            blocks = (interleaved(f) for frame in itertools.chain([first], frames) for f in packer.resample(frame))
            # Beside a picture the track keeps the file's clock. Alone, its first time is only the encoder's delay.
            timed = first.pts is not None and stream.container.streams.video and stream.container.format.name != "mp3"
            start = first_stamp(stream.container.metadata) + (nanoseconds(first.pts, stream.time_base) if timed else 0)
            yield _Track(first.sample_rate, None, start, blocks)
        except sl.SensorlineError:
            raise
        except (av.FFmpegError, EOFError, ValueError) as error:
            raise _damaged(file, reason(error)) from None


@contextlib.contextmanager
def _open(path: str | Path) -> Iterator[_Track]:
    file = input_file(path)
    with file.open("rb") as stream:
        magic = stream.read(12)
    plain = magic.startswith(_SNDFILE) and not magic.endswith(b"AVI ")
    with _with_sndfile(file) if plain else _with_ffmpeg(file) as track:
        if not 0 < track.rate <= MAX_RATE:
            raise _damaged(file, f"it claims {track.rate:,} samples per second, and the limit is {MAX_RATE:,}")
        yield track


def rechunk(blocks: Iterable[sl.Array], size: int, ctx: sl.Context) -> Iterator[sl.Array]:
    """Blocks of any lengths as chunks of `size` samples in the context's memory. The last may be shorter."""
    out, filled = np.empty(0), 0
    for block in blocks:
        while len(block):
            if not filled:
                out = ctx.empty((size, block.shape[1]), np.float32)
            taken = min(size - filled, len(block))
            out[filled : filled + taken], block = block[:taken], block[taken:]
            filled = (filled + taken) % size
            if not filled:
                yield out
    if filled:
        yield out[:filled]


def _resampled(blocks: Iterable[sl.Array], old: int, new: int) -> Iterator[sl.Array]:
    from sensorline.nodes.signal import resample

    node, count = resample(sample_rate=new), 0
    for block in blocks:
        yield from (out.value.data for out in node(sl.Message(sl.Audio(block, sample_rate=old), tick(count, old))))
        count += len(block)
    yield from (out.value.data for out in node.flush())


def chunk_samples(chunk: int | str, sample_rate: int) -> int:
    """A `chunk` setting, which is samples or a duration, as the nearest number of samples. It checks the rate too."""
    whole("sample_rate", sample_rate, most=MAX_RATE)
    if isinstance(chunk, str):
        found = re.fullmatch(rf"([0-9]{{1,9}}(?:\.[0-9]+)?) ?({'|'.join(UNITS)})", chunk)
        if found is None:
            raise sl.SettingError("chunk", f"{chunk!r} is no length", "Give samples, or a duration such as 20ms")
        chunk = (exact_stamp(found[1], found[2]) * sample_rate + 500_000_000) // 10**9
    return whole("chunk", chunk, most=MAX_CHUNK)


def _ports(path: str | Path, sample_rate: int | None, chunk: int | str, mono: bool, speed: float | None) -> sl.Ports:
    positive("speed", speed)
    with blaming("path"), _open(path) as track:
        if (first := next(track.blocks, None)) is None:
            raise sl.InputError(f"{path} holds no sound. Record it again")
    rate = track.rate if sample_rate is None else sample_rate
    chunk = chunk_samples(chunk, rate)
    count = None if track.samples is None else -(-track.samples * rate // (track.rate * chunk))
    facts = {"sample_rate": rate, "channels": 1 if mono else first.shape[1]}
    port = sl.Port(sl.Audio, memory="shared", facts=facts, count=count)
    return sl.Ports(outputs={"out": port}, speed=speed)


def _warm(path: str | Path, sample_rate: int | None) -> None:
    with _open(path) as track:
        if sample_rate not in (None, track.rate):
            list(_resampled(itertools.islice(track.blocks, 1), track.rate, sample_rate or 0))


@sl.declare(ports=_ports, warm=_warm)
def audio(
    *,
    path: str | Path,
    sample_rate: int | None = None,
    chunk: int | str = 1024,
    mono: bool = False,
    speed: float | None = None,
    frame: str | None = None,
    ctx: sl.Context | None = None,
) -> Iterator[sl.Message[sl.Audio]]:
    """Reads sound from a file, in chunks that are stamped by counting samples.

    Args:
        path: A WAV, FLAC, AIFF or CAF file. With the `video` extra, also MP3, AAC, Ogg or a video's sound.
        sample_rate: Resamples to this many samples per second. Unset, the file's own rate.
        chunk: Samples per message, or a duration such as `20ms`. The last may have fewer.
        mono: Averages the channels into one.
        speed: Plays at this multiple of real time, as a live source. Unset, it goes as fast as the graph does.
        frame: The microphone's coordinate frame, for `meta["frame"]`.

    Returns:
        Audio, in which whole-number samples are scaled to lie from -1 to 1.
    """
    ctx, meta = ctx or sl.Context(), frame_meta(frame)
    with _open(path) as track:
        blocks, rate = track.blocks, track.rate if sample_rate is None else sample_rate
        chunk = chunk_samples(chunk, rate)
        if mono:
            blocks = (block.mean(axis=1, keepdims=True) for block in blocks)
        if rate != track.rate:
            blocks = _resampled(blocks, track.rate, rate)
        for index, data in enumerate(rechunk(blocks, chunk, ctx)):
            yield sl.Message(sl.Audio(data, sample_rate=rate), track.start + tick(index * chunk, rate), meta)
