"""The fused kernels of `image_to_tensor`. Importing this module loads Numba.

Each output row takes three steps, all within the processor's nearest caches:

1. The source rows that it needs are decoded and blended into one line of floats, pixel by pixel.
2. Pixels of that line are gathered and blended, eight outputs at a time, then ordered, padded and normalised.
3. The finished row is converted to the tensor's dtype.

The caller sees to it that rows are contiguous and at least 32 pixels wide, and that taps match the image.
"""

import functools
from typing import Any

import numpy as np

import sensorline as sl
from sensorline.kernel import Kernel, kernel
from sensorline.nodes.vision.color import NV12, PLANES, YUYV
from sensorline.nodes.vision.lanes import (
    fma,
    full,
    gather,
    load,
    multiply_high,
    shuffle,
    signed_add,
    signed_max,
    signed_min,
    store,
    view,
    widen,
)
from sensorline.nodes.vision.recipe import REPEAT, SWAP
from sensorline.nodes.vision.taps import BLOCK, MARGIN


# Only other kernels call these, so they need no wrapper for Python, and borrow their arrays without counting.
_step = kernel(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, forceinline=True)

_spread_0, _spread_1, _spread_2, _spread_3 = (shuffle([i] * 4 + [i + 4] * 4) for i in range(4))
_zip_low, _zip_high = shuffle([0, 8, 1, 9, 4, 12, 5, 13]), shuffle([2, 10, 3, 11, 6, 14, 7, 15])
_pairs_low, _pairs_high = shuffle([0, 1, 8, 9, 4, 5, 12, 13]), shuffle([2, 3, 10, 11, 6, 7, 14, 15])
_join_8 = shuffle(range(16))
_zip_3 = shuffle(8 * channel + pixel for pixel in range(8) for channel in range(3))
_evens, _odds = shuffle(range(0, 32, 2)), shuffle(range(1, 32, 2))
_zip_16 = shuffle(16 * side + i for i in range(16) for side in range(2))
_zip_pairs = shuffle(32 * side + 2 * i + j for i in range(16) for side in range(2) for j in range(2))
_zip_pixels = shuffle(64 * side + 4 * i + j for i in range(16) for side in range(2) for j in range(4))


@_step
def _blend_packed(pixels: sl.Array, decoding: Any, rows: Any, y: int, first: int, last: int, line: sl.Array) -> None:
    """Blends elements first..last of the rows of output row y. Channels do not matter here."""
    sources, weights, counts, _ = rows
    count = np.intp(counts[0, y])
    for block in range(first, last, 32):
        x = min(block, pixels.shape[1] - 32)
        total = widen(load(pixels, sources[0, y], x, 32), np.float32) * weights[0, y]
        for tap in range(1, count):
            total = fma(widen(load(pixels, sources[tap, y], x, 32), np.float32), weights[tap, y], total)
        store(line, 0, MARGIN + x, total)


@_step
def _read_yuv(pixels: sl.Array, form: int, row: int, x: int) -> Any:
    """32 pixels as 16 lanes each of even luma, odd luma, U and V, in the high byte of a uint16."""
    if form >= YUYV:
        head, tail = view(load(pixels, row, 2 * x, 32), np.uint16), view(load(pixels, row, 2 * x + 32, 32), np.uint16)
        even, odd = _evens(head, tail), _odds(head, tail)
        if form == YUYV:
            return even << 8, odd << 8, even & 0xFF00, odd & 0xFF00
        return even & 0xFF00, odd & 0xFF00, even << 8, odd << 8
    luma = view(load(pixels, row, x, 32), np.uint16)
    height, half = pixels.shape[0] // 3 * 2, pixels.shape[1] >> 1
    if form == PLANES:  # two rows of a chroma plane share one row of the array
        at_u, at_v = row >> 1, (row + height) >> 1
        u = widen(load(pixels, height + (at_u >> 1), (at_u & 1) * half + (x >> 1), 16), np.uint16) << 8
        v = widen(load(pixels, height + (at_v >> 1), (at_v & 1) * half + (x >> 1), 16), np.uint16) << 8
    else:
        both = view(load(pixels, height + (row >> 1), x, 32), np.uint16)
        u, v = (both << 8, both & 0xFF00) if form == NV12 else (both & 0xFF00, both << 8)
    return luma << 8, luma & 0xFF00, u, v


@_step
def _weigh(luma: Any, chroma: Any, weight: int) -> Any:
    return multiply_high(signed_min(signed_max(signed_add(luma, chroma), 0), 255 * 64), weight)


@_step
def _blend_yuv(pixels: sl.Array, decoding: Any, rows: Any, y: int, first: int, last: int, line: sl.Array) -> None:
    """Blends pixels first..last into four floats each: R, G and B in 64ths of a level, and a spare.

    Every source pixel is converted and clipped before it is blended, so the result is that of resizing the RGB image.
    """
    sources, weights, counts, _ = rows
    form, black, gain, red_v, green_u, green_v, blue_u = decoding
    width = pixels.shape[1] >> (form >= YUYV)
    count, zero = np.intp(counts[0, y]), full(16, np.uint16(0))
    for block in range(first, last, 32):
        x = min(block, width - 32)
        for group in range(0, count, 8):  # each tap loses up to a 64th, so long sums go on in floats
            r0 = g0 = b0 = r1 = g1 = b1 = zero
            for tap in range(group, min(group + 8, count)):
                even, odd, u, v = _read_yuv(pixels, form, np.intp(sources[tap, y]), x)
                even = signed_max(multiply_high(even, gain) - black, 0)
                odd = signed_max(multiply_high(odd, gain) - black, 0)
                red, blue = multiply_high(v, red_v) - (red_v >> 1), multiply_high(u, blue_u) - (blue_u >> 1)
                green = zero + (green_u >> 1) + (green_v >> 1) - multiply_high(u, green_u) - multiply_high(v, green_v)
                weight = np.intp(weights[tap, y] * np.float32(65535))
                r0, r1 = r0 + _weigh(even, red, weight), r1 + _weigh(odd, red, weight)
                g0, g1 = g0 + _weigh(even, green, weight), g1 + _weigh(odd, green, weight)
                b0, b1 = b0 + _weigh(even, blue, weight), b1 + _weigh(odd, blue, weight)
            evens = _zip_pairs(_zip_16(r0, g0), _zip_16(b0, zero))
            total = widen(_zip_pixels(evens, _zip_pairs(_zip_16(r1, g1), _zip_16(b1, zero))), np.float32)
            if group:
                total = total + load(line, 0, MARGIN + 4 * x, 128)
            store(line, 0, MARGIN + 4 * x, total)


@_step
def _gather(
    line: sl.Array, columns: Any, taps: int, first: int, last: int, row_cover: float, recipe: Any, row: sl.Array
) -> None:
    """Finishes pixels first..last of an output row. `row` has a row per channel, or a single interleaved one."""
    sources, weights, _, cover = columns
    order, channels, pad, gain, bias = recipe
    zero, one = full(8, np.float32(0)), full(8, np.float32(1))
    for x in range(first, last, BLOCK):
        p0 = p1 = p2 = p3 = zero  # each holds the channels of two pixels, i and i + 4
        for tap in range(taps):
            w = load(weights, tap, x, 8)
            p0 = fma(gather(line, sources, tap, x), _spread_0(w, w), p0)
            p1 = fma(gather(line, sources, tap, x + 1), _spread_1(w, w), p1)
            p2 = fma(gather(line, sources, tap, x + 2), _spread_2(w, w), p2)
            p3 = fma(gather(line, sources, tap, x + 3), _spread_3(w, w), p3)
        low_01, low_23 = _zip_low(p0, p1), _zip_low(p2, p3)
        a, b = _pairs_low(low_01, low_23), _pairs_high(low_01, low_23)
        c = _pairs_low(_zip_high(p0, p1), _zip_high(p2, p3))
        if order == SWAP:
            a, c = c, a
        if order == REPEAT:
            b = c = a
        elif channels == 1:
            a = fma(a, 0.299, fma(b, 0.587, c * 0.114))
        missing = fma(load(cover, 0, x, 8), -row_cover, one)
        a = fma(fma(missing, pad[0], a), gain[0], bias[0])
        b = fma(fma(missing, pad[1], b), gain[1], bias[1])
        c = fma(fma(missing, pad[2], c), gain[2], bias[2])
        if len(row) != channels:
            store(row, 0, 3 * x, _zip_3(_join_8(a, b), _join_8(c, c)))
            continue
        store(row, 0, x, a)
        if channels == 3:
            store(row, 1, x, b)
            store(row, 2, x, c)


@_step
def _to_float32(value: np.float32) -> Any:
    return value


@_step
def _to_uint8(value: np.float32) -> Any:
    above = value if value > 0 else np.float32(0)  # also where it is NaN
    return np.uint8(np.int32((above if above < 255 else np.float32(255)) + np.float32(0.5)))


@_step
def _to_float16(value: np.float32) -> Any:
    """The bits of the nearest float16, a type that Numba lacks."""
    bits = np.float32(value).view(np.uint32)
    size = np.uint32(bits & np.uint32(0x7FFFFFFF))
    normal = np.uint32(size - np.uint32(0x37FFF001) + ((size >> np.uint32(13)) & np.uint32(1))) >> np.uint32(13)
    tiny = np.float32(abs(value) + np.float32(0.5)).view(np.uint32)  # the sum is rounded to float16's finest step
    half = np.uint32(tiny) if size < np.uint32(0x38800000) else min(np.uint32(normal), np.uint32(0x7C00))
    half = np.uint32(0x7E00) if size > np.uint32(0x7F800000) else half
    return np.uint16(half | ((bits >> np.uint32(16)) & np.uint32(0x8000)))


_SOURCES = {"yuv": "u1", "uint8": "u1", "uint16": "u2", "float32": "f4"}
_RESULTS = {"uint8": ("u1", _to_uint8), "float16": ("u2", _to_float16), "float32": ("f4", _to_float32)}
_TAPS = "Tuple((u4[:, ::1], f4[:, ::1], u4[:, ::1], f4[:, ::1]))"
_RECIPE = "Tuple((i8, i8, UniTuple(f8, 3), UniTuple(f8, 3), UniTuple(f8, 3)))"


@functools.cache
def resampler(source: str, dtype: str) -> Kernel:
    """The kernel from `yuv` or a dtype to a tensor's dtype. Each pair is compiled alone, when it is first needed."""
    blend = _blend_yuv if source == "yuv" else _blend_packed
    element, convert = _RESULTS[dtype]

    @kernel(
        f"const {_SOURCES[source]}[:, :], UniTuple(i8, 7), {_TAPS}, {_TAPS}, UniTuple(i8, 4), {_RECIPE}, "
        f"f4[:, ::1], f4[:, ::1], f4[:, ::1], {element}[:, :, ::1]",
        _nrt=False,
        no_cfunc_wrapper=True,
    )
    def resample(
        pixels: sl.Array,
        decoding: Any,
        rows: Any,
        columns: Any,
        window: Any,
        recipe: Any,
        line: sl.Array,
        row: sl.Array,
        blank: sl.Array,
        out: sl.Array,
    ) -> None:
        planes, height, length = out.shape
        first, last, left, right = window
        width = length * planes // recipe[1]
        for y in range(-2, height):  # the two extra turns fill both scratch rows with padding
            target, taps, start, stop, cover = (row if y == -1 else blank), 0, 0, width, np.float32(0)
            if y >= 0:
                stop = 0
                if rows[2][0, y]:
                    blend(pixels, decoding, rows, y, first, last, line)
                    target, taps, start, stop, cover = row, len(columns[0]), left, right, rows[3][0, y]
            _gather(line, columns, taps, start, stop, cover, recipe, target)
            for plane in range(planes if y >= 0 else 0):
                for x in range(length):
                    out[plane, y, x] = convert(target[plane, x])

    return resample
