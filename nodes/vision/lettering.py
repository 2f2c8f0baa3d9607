"""Text on pictures. Pillow renders each word once; after that, writing it is one blend in a kernel."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

import sensorline as sl
from sensorline.kernel import kernel

Colour = tuple[int, int, int]

_LONGEST = 80


@kernel("const u1[:, ::1], i8, i8, i8, u1[:, :, ::1]")
def _ink(coverage: sl.Array, left: int, top: int, grey: int, out: sl.Array) -> None:
    for y in range(max(top, 0), min(top + coverage.shape[0], out.shape[0])):
        for x in range(max(left, 0), min(left + coverage.shape[1], out.shape[1])):
            weight = int(coverage[y - top, x - left])
            if weight:
                for c in range(out.shape[2]):
                    out[y, x, c] = (out[y, x, c] * (255 - weight) + grey * weight + 127) // 255


@kernel("i8, i8, i8, i8, UniTuple(i8, 3), u1[:, :, ::1]")
def fill(left: int, top: int, right: int, bottom: int, colour: Colour, out: sl.Array) -> None:
    """Colours the part of a rectangle that lies in an RGB picture."""
    for y in range(max(top, 0), min(bottom, out.shape[0])):
        for x in range(max(left, 0), min(right, out.shape[1])):
            out[y, x, 0], out[y, x, 1], out[y, x, 2] = colour


class Lettering:
    """One font at one size. `height` is that of a line in pixels."""

    def __init__(self, font: str | Path | None, size: int) -> None:
        from PIL import ImageFont

        try:
            face: Any = ImageFont.load_default(size) if font is None else ImageFont.truetype(font, size)
        except OSError as error:
            raise sl.SettingError("font", f"cannot read {font}: {error}", "Give a TrueType or OpenType file.") from None
        self._font: Any = face
        self.height: int = sum(self._font.getmetrics())
        self._gap = max(round(size * 0.3), 2)
        self._word = functools.lru_cache(maxsize=4096)(self._render)

    def _render(self, word: str) -> sl.Array:
        from PIL import Image, ImageDraw

        canvas = Image.new("L", (int(self._font.getlength(word)) + 1, self.height))
        ImageDraw.Draw(canvas).text((0, 0), word, fill=255, font=self._font)
        return np.asarray(canvas)

    def width(self, text: str) -> int:
        """The pixels that `write` covers, margins included."""
        return self._gap + sum(self._word(word).shape[1] + self._gap for word in text[:_LONGEST].split())

    def write(self, text: str, left: int, top: int, background: Colour, out: sl.Array) -> None:
        """Writes one line on a strip of `background`, in black or white, whichever stands out."""
        fill(left, top, left + self.width(text), top + self.height, background, out)
        grey = 0 if 0.299 * background[0] + 0.587 * background[1] + 0.114 * background[2] > 130 else 255
        for word in text[:_LONGEST].split():
            coverage = self._word(word)
            _ink(coverage, left + self._gap, top, grey, out)
            left += coverage.shape[1] + self._gap


lettering = functools.lru_cache(maxsize=8)(Lettering)
