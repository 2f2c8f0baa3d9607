"""The `video` source."""

import collections
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import sensorline as sl
from sensorline.nodes.capture.files import MAX_PIXELS, blaming, frame_meta, positive, tick
from sensorline.nodes.capture.intrinsics import optional_calibration
from sensorline.nodes.capture.media import first_stamp, missing_bytes, nanoseconds, open_stream, packets, reason
from sensorline.nodes.capture.pictures import Converter, Encoding


def _decode(stream: Any, threads: int, report: Callable[[str], None]) -> Iterator[Any]:
    """Every sound frame in display order. Whatever is wrong is passed to `report`, which may raise."""
    av = sl.require("av", "video")
    codec = stream.codec_context
    codec.thread_count, codec.thread_type = threads, "FRAME"
    codec.options = {"max_pixels": str(MAX_PIXELS), "err_detect": "crccheck+explode"}
    # AVI stores only the order of decoding, so the nth frame shown takes the nth time.
    times: collections.deque[int] | None = collections.deque() if stream.container.format.name == "avi" else None

    def frames(packet: Any) -> Iterator[Any]:
        try:
            decoded = codec.decode(packet)
        except av.FFmpegError as error:
            report(f"a frame cannot be decoded ({reason(error)})")
            if times:
                times.popleft()
            return
        for frame in decoded:
            if times:
                frame.pts = times.popleft()
            if frame.is_corrupt:
                report("a frame is corrupt")
            else:
                yield frame

    fault = ""
    try:
        for packet in packets(stream):
            if packet.is_corrupt:
                report("a frame is incomplete")
                continue
            if times is not None:
                times.append(packet.dts)
            yield from frames(packet)
    except av.FFmpegError as error:
        fault = f"the rest cannot be read ({reason(error)})"
    except EOFError as error:
        fault = f"it is cut short: {error}"
    yield from frames(None)
    if fault:
        report(fault)


def _read(
    stream: Any, path: str | Path, fps: float | None, threads: int, damaged: str, ctx: sl.Context
) -> Iterator[tuple[Any, int]]:
    """Frames with their stamps."""
    count, faults, last = 0, 0, None
    base, zero, rate = stream.time_base, first_stamp(stream.container.metadata), stream.guessed_rate or 25

    def report(fault: str) -> None:
        nonlocal faults
        where = f"{path} is damaged after {count} frames: {fault}"
        if damaged != "skip":
            raise sl.InputError(f"{where}. Copy it again, or set 'damaged: skip' to take the frames that are sound")
        ctx.count("damaged")
        if not faults:
            ctx.log.warning("%s. Such frames are skipped and counted", where)
        faults += 1

    for frame in _decode(stream, threads, report):
        if fps is not None:
            stamp = tick(count + faults, fps)
        elif frame.pts is not None:
            stamp = zero + nanoseconds(frame.pts, base)
        else:  # a bare stream has only the rate that its encoder wrote
            stamp = 0 if last is None else last + tick(count, rate) - tick(count - 1, rate)
        count, last = count + 1, stamp
        yield frame, stamp
    if not count:
        raise sl.InputError(f"{path} holds no frame that can be decoded. Copy or record it again")


def _ports(
    path: str | Path,
    encoding: str,
    speed: float | None,
    calibration: str | Path | None,
    fps: float | None,
    threads: int,
    damaged: str,
) -> sl.Ports:
    for setting, value in (("speed", speed), ("fps", fps), ("threads", threads)):
        positive(setting, value)
    convert = Converter(encoding, optional_calibration(calibration), sl.Context())
    with blaming("path"), open_stream(path, "video") as stream:
        if damaged != "skip" and (short := missing_bytes(stream)):
            raise sl.SettingError(
                "path",
                f"{path} is cut short: its last {short:,} bytes are missing",
                "Copy it again, or set 'damaged: skip' to take the frames that are there",
            )
        frame, _ = next(_read(stream, path, fps, 1, damaged, sl.Context()))
        facts: dict[str, Any] = {"encoding": encoding, "size": list(convert(frame).size)}
        if rate := fps or stream.average_rate or stream.guessed_rate:
            facts["fps"] = float(rate)
        count = stream.frames or None
        if count and stream.container.format.name.startswith("mov"):
            count = sum(not entry.is_discard for entry in stream.index_entries)
    return sl.Ports(outputs={"out": sl.Port(sl.Image, memory="shared", facts=facts, count=count)}, speed=speed)


@sl.declare(ports=_ports)
def video(
    *,
    path: str | Path,
    encoding: Encoding = "rgb8",
    speed: float | None = None,
    frame: str | None = None,
    calibration: str | Path | None = None,
    fps: float | None = None,
    threads: int = 1,
    damaged: Literal["fail", "skip"] = "fail",
    ctx: sl.Context | None = None,
) -> Iterator[sl.Message[sl.Image]]:
    """Reads a video file, with each frame upright and stamped with its own time.

    Rotation, reflection, colour range and colour matrix are taken from the file. Needs the `video` extra.

    Args:
        path: A file in any format that FFmpeg reads.
        encoding: `yuv420p` keeps the decoder's planes, which `image_to_tensor` reads directly, and is the fastest.
            `rgb16` and `mono16` keep the precision of 10-bit and 16-bit video.
        speed: Plays at this multiple of real time, as a live source. Unset, it goes as fast as the graph does.
        frame: The camera's coordinate frame, for `meta["frame"]`.
        calibration: A ROS, OpenCV or Kalibr YAML file for the upright image, attached as `Image.camera`.
        fps: Ignores the file's times, and stamps frames from 0 at this many per second.
        threads: Decoding threads. More raise the frame rate only while cores are idle.
        damaged: Whether a corrupt frame or a missing end fails the run, or is skipped, warned of and counted.

    Returns:
        An Image per frame.
    """
    ctx = ctx or sl.Context()
    positive("fps", fps)
    positive("threads", threads)
    convert, meta = Converter(encoding, optional_calibration(calibration), ctx), frame_meta(frame)
    with open_stream(path, "video") as stream:
        for picture, stamp in _read(stream, path, fps, threads, damaged, ctx):
            yield sl.Message(convert(picture), stamp, meta)
