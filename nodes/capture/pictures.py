"""Turns FFmpeg's decoded frames into upright Images."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

import sensorline as sl
from sensorline.nodes.arguments import one_of
from sensorline.nodes.capture.calibration_files import fitting

Encoding: TypeAlias = Literal["rgb8", "bgr8", "mono8", "yuv420p", "rgb16", "mono16"]

_FORMATS = {
    "rgb8": "rgb24",
    "bgr8": "bgr24",
    "mono8": "gray",
    "yuv420p": "yuv420p",
    "rgb16": "rgb48le",
    "mono16": "gray16le",
}
_MATRICES = {1: "bt709", 7: "bt709", 9: "bt2020", 10: "bt2020"}  # by their numbers in ITU-T H.273
_LIMITED, _FULL = 1, 2


class Turn(NamedTuple):
    """One of the eight ways to lay a picture down: swap the axes, then step through rows and columns by ±1."""

    swap: bool = False
    rows: int = 1
    columns: int = 1

    @classmethod
    def of(cls, frame: Any) -> "Turn":
        """From a frame's display matrix. Its angle alone would lose a reflection."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(matrix, np.int32, 5).tolist()
        swap = abs(b) + abs(c) > abs(a) + abs(d)
        down, across = (b, c) if swap else (d, a)
        return cls(swap, -1 if down < 0 else 1, -1 if across < 0 else 1)

    def size(self, frame: Any) -> tuple[int, int]:
        """(width, height) once turned."""
        return (frame.height, frame.width) if self.swap else (frame.width, frame.height)

    def copy(self, plane: Any, out: sl.Array, pixel: int) -> None:
        """Writes a plane with `pixel` bytes per pixel into the contiguous `out`."""
        whole = np.dtype(f"u{pixel}" if pixel < 3 else f"V{pixel}")  # NumPy then moves pixels, not single bytes
        source = np.ndarray((plane.height, plane.width), whole, plane, strides=(plane.line_size, pixel))
        source = (source.T if self.swap else source)[:: self.rows, :: self.columns]
        out.reshape(-1).view(whole).reshape(source.shape)[...] = source


def check_encoding(encoding: str) -> None:
    """Refuses an encoding that frames are not converted to."""
    one_of("encoding", encoding, _FORMATS)


class Converter:
    """Converts one stream's frames, copying each once into the context's memory."""

    def __init__(self, encoding: str, camera: sl.CameraInfo | None, ctx: sl.Context) -> None:
        check_encoding(encoding)
        self._encoding, self._camera, self._ctx = encoding, camera, ctx
        self._scaler = sl.require("av.video.reformatter", "video").VideoReformatter()

    def __call__(self, frame: Any) -> sl.Image:
        turn = Turn.of(frame)
        width, height = size = turn.size(frame)
        camera = fitting(self._camera, size)
        if self._encoding == "yuv420p":
            image = self._planes(frame, turn, camera)
        else:
            dtype, channels = sl.Image.layout(self._encoding)
            data = self._ctx.empty((height, width, channels) if channels > 1 else (height, width), dtype)
            packed = self._scaler.reformat(frame, format=_FORMATS[self._encoding], threads=1)
            turn.copy(packed.planes[0], data, dtype.itemsize * channels)
            image = sl.Image(data, encoding=self._encoding, camera=camera)
        self._ctx.count("bytes_copied", image.data.nbytes)
        return image

    def _planes(self, frame: Any, turn: Turn, camera: sl.CameraInfo | None) -> sl.Image:
        width, height = turn.size(frame)
        if width % 2 or height % 2:
            raise sl.SettingError("encoding", f"yuv420p needs even sizes, not {width}×{height}", "Use rgb8")
        name = frame.format.name
        full = frame.color_range == _FULL or name.startswith("yuvj")
        matrix = _MATRICES.get(frame.colorspace, "bt601")
        if name not in ("yuv420p", "yuvj420p"):
            options: dict[str, Any] = {"dst_color_range": _FULL if full else _LIMITED}
            if not name.startswith(("yu", "nv", "uy", "p0")):
                full, matrix, options = True, "bt601", {"dst_color_range": _FULL, "dst_colorspace": "ITU601"}
            frame = self._scaler.reformat(frame, format="yuv420p", threads=1, **options)
        data = self._ctx.empty((height * 3 // 2, width), np.uint8)
        flat, luma = data.reshape(-1), width * height
        for plane, out in zip(frame.planes, (flat[:luma], *flat[luma:].reshape(2, -1)), strict=True):
            turn.copy(plane, out, 1)
        return sl.Image(data, encoding="yuv420p", camera=camera, matrix=matrix, full_range=full)
