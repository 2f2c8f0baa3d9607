"""The `video` source."""

import collections
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import sensorline as sl
from sensorline.nodes.capture.calibration_files import optional_calibration
from sensorline.nodes.capture.files import MAX_PIXELS, blaming, frame_meta, positive, tick
from sensorline.nodes.capture.media import first_stamp, missing_bytes, nanoseconds, open_stream, packets, reason
from sensorline.nodes.capture.pictures import Converter, Encoding


class _Frames:
    """A stream's sound frames in display order, with their stamps."""

    def __init__(
        self, stream: Any, path: str | Path, fps: float | None, threads: int, damaged: str, ctx: sl.Context
    ) -> None:
        self._stream, self._path, self._fps, self._skip, self._ctx = stream, path, fps, damaged == "skip", ctx
        self._failure = sl.require("av", "video").FFmpegError
        codec = stream.codec_context
        # With several frames in flight, which of them follow a damaged one would depend on the number of threads.
        codec.thread_count, codec.thread_type = 1 if self._skip else threads, "FRAME"
        codec.options = {"max_pixels": str(MAX_PIXELS), "err_detect": "crccheck+explode"}
        # AVI stores only the order of decoding, so the nth frame shown takes the nth time.
        self._avi = stream.container.format.name == "avi"
        self._times: collections.deque[int] = collections.deque()
        self._given, self._faults, self._early = 0, 0, 0
        self._needs_key = True

    def _report(self, fault: str) -> None:
        where = f"{self._path} is damaged after {self._given} frames: {fault}"
        if not self._skip:
            raise sl.InputError(f"{where}. Copy it again, or set 'damaged: skip' to take the frames that are sound")
        if not self._faults:
            self._ctx.log.warning("%s. Such frames, and those that depend on them, are skipped and counted", where)
        self._ctx.count("damaged")
        self._faults, self._needs_key = self._faults + 1, True

    def _decode(self, packet: Any) -> Iterator[Any]:
        try:
            frames = self._stream.codec_context.decode(packet)
        except self._failure as error:
            self._report(f"a frame cannot be decoded ({reason(error)})")
            return
        if self._avi and packet is not None:
            self._times.append(packet.dts)
        for frame in frames:
            if self._times:
                frame.pts = self._times.popleft()
            if frame.is_corrupt:
                self._report("a frame is corrupt")
            else:
                yield frame

    def _pictures(self) -> Iterator[Any]:
        fault = ""
        try:
            for packet in packets(self._stream):
                if packet.is_corrupt:
                    self._report("a frame is incomplete")
                elif packet.is_keyframe or not self._needs_key:
                    self._needs_key = False
                    yield from self._decode(packet)
                elif self._faults:
                    self._report("a frame depends on a damaged one")
                else:  # as in any recording of a stream that was already running
                    if not self._early:
                        self._ctx.log.warning("%s begins before a key frame, so its first frames are lost", self._path)
                    self._ctx.count("before_key_frame")
                    self._early += 1
        except self._failure as error:
            fault = f"the rest cannot be read ({reason(error)})"
        except EOFError as error:
            fault = f"it is cut short: {error}"
        yield from self._decode(None)
        if fault:
            self._report(fault)

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        stream = self._stream
        base, zero = stream.time_base, first_stamp(stream.container.metadata)
        rate, anchor = Fraction(stream.guessed_rate or 25), 0
        for frame in self._pictures():
            index = self._given + self._faults
            if self._fps is not None:
                stamp = tick(index, self._fps)
            elif frame.pts is not None:
                stamp = zero + nanoseconds(frame.pts, base)
                anchor = stamp - nanoseconds(index, 1 / rate)
            else:  # a bare stream has only the rate that its encoder wrote
                stamp = anchor + tick(index, rate)
            self._given += 1
            yield frame, stamp
        if not self._given:
            raise sl.InputError(f"{self._path} holds no frame that can be decoded. Copy or record it again")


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
        frame, _ = next(iter(_Frames(stream, path, fps, 1, damaged, sl.Context())))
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
        for picture, stamp in _Frames(stream, path, fps, threads, damaged, ctx):
            yield sl.Message(convert(picture), stamp, meta)
