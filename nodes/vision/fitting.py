"""Fits an image, or a box in it, into one row of a tensor."""

import functools
from typing import Any, NamedTuple

import numpy as np

import sensorline as sl
from sensorline.nodes.vision import taps
from sensorline.nodes.vision.color import YUV_FORMS, channel_order, check_pairs, demosaic, to_rgb, yuv_matrix
from sensorline.nodes.vision.recipe import Recipe, Triple
from sensorline.nodes.vision.taps import BLOCK, MARGIN, Span, make_taps

Size = tuple[int, int]

_NARROWEST = 32  # pixels that the kernels read at once
_FARTHEST = 1e9  # beyond this, a box's corner is taken for garbage
_KINDS = {"B": "uint8", "H": "uint16", "f": "float32"}
_NO_DECODING = (0,) * 7
_METHODS = {
    "nearest": taps.NEAREST,
    "nearest_exact": taps.NEAREST_EXACT,
    "bilinear": taps.BILINEAR,
    "area": taps.AREA,
    "antialias": taps.ANTIALIAS,
}


class Source(NamedTuple):
    """An image as the kernels read it.

    Attributes:
        pixels: Two dimensions, with contiguous rows.
        kind: `yuv`, or the dtype of `pixels`.
        decoding: For YUV, its form and its matrix in fixed point.
        order: `rgb`, `bgr` or `gray`.
        stride: Floats per pixel, once a row has been decoded.
        dtype: The image's own dtype.
    """

    pixels: sl.Array
    size: Size
    kind: str
    decoding: tuple[int, ...]
    order: str
    stride: int
    dtype: np.dtype[Any]


class Placement(NamedTuple):
    """Where one tensor row comes from.

    Attributes:
        rows, columns: The taps.
        window: The part of each source row that is read, then the part of each tensor row that is not just padding.
        to_source: [2, 3], from the tensor's pixel edges to the source's.
    """

    rows: tuple[sl.Array, ...]
    columns: tuple[sl.Array, ...]
    window: tuple[int, int, int, int]
    to_source: tuple[Triple, Triple]


def open_source(image: sl.Image, ctx: sl.Context) -> Source:
    """Views the image's own memory wherever it can, and counts the copy where it cannot."""
    width, height = size = image.size
    if not (width and height):
        raise sl.InputError(f"the image is empty ({width}×{height}), so there is nothing to resize")
    given = image.data
    if image.encoding.startswith("bayer"):
        image = demosaic(image)
    elif image.encoding in YUV_FORMS:
        check_pairs(image)
        if width < _NARROWEST:
            image = sl.Image(to_rgb(image), encoding="rgb8")
    data, order = image.data, channel_order(image.encoding)
    if data.dtype.char not in _KINDS:
        data = data.astype(np.float32)
    channels = data.shape[2] if data.ndim == 3 else 1
    packed = data.strides[1] == channels * data.itemsize and (channels == 1 or data.strides[2] == data.itemsize)
    if not (packed and data.flags.aligned):
        data = data.copy()
    if width < _NARROWEST:
        data = np.pad(data.reshape(height, width, channels), ((0, 0), (0, _NARROWEST - width), (0, 0)))
    if data is not given:
        ctx.count("bytes_copied", data.nbytes)
    pixels = data.reshape(len(data), -1)
    if image.encoding in YUV_FORMS:
        decoding = _decoding(image.encoding, image.matrix, bool(image.full_range))
        return Source(pixels, size, "yuv", decoding, order, 4, given.dtype)
    return Source(pixels, size, _KINDS[data.dtype.char], _NO_DECODING, order, channels, given.dtype)


@functools.cache
def _decoding(encoding: str, matrix: str, full_range: bool) -> tuple[int, ...]:
    black, *gains = yuv_matrix(matrix, full_range)
    # A byte × 256 × these, >> 16, is in 64ths of a level. Chroma's are even, so that 128 is exactly no colour.
    luma, *chroma = (gain * 2**14 for gain in gains)
    return YUV_FORMS[encoding], int(black * luma) >> 8, round(luma), *(2 * round(gain / 2) for gain in chroma)


def _spans(box: tuple[float, ...], size: Size, fit: str, anchor: str) -> tuple[Span, Span]:
    starts, lengths = box[:2], (box[2] - box[0], box[3] - box[1])
    counts = size
    if fit != "stretch":
        zoom = (min if fit == "letterbox" else max)(size[0] / lengths[0], size[1] / lengths[1])
        counts = (max(round(lengths[0] * zoom), 1), max(round(lengths[1] * zoom), 1))
    # Towards zero, so that the odd pixel of a border, or of what is cropped, is at the right or the bottom.
    x, y = (
        Span(start, length, int((side - count) / 2) if anchor == "center" else 0, count)
        for start, length, side, count in zip(starts, lengths, size, counts, strict=True)
    )
    return x, y


def place(box: tuple[float, ...], source: Size, stride: int, yuv: bool, size: Size, recipe: Recipe) -> Placement:
    """Fits the xyxy box of a source into `size`. A box with no area, or with a NaN, gives a row of padding."""
    method = _METHODS[recipe.interpolation]
    if all(abs(edge) < _FARTHEST for edge in box) and min(box[2] - box[0], box[3] - box[1]) > 1e-3:
        x, y = _spans(box, size, recipe.fit, recipe.anchor)
        to_source = ((x.step, 0.0, x.start - x.offset * x.step), (0.0, y.step, y.start - y.offset * y.step))
    else:
        x = y = Span(-2.0, 1.0, 0, 1)
        to_source = ((0.0, 0.0, 0.0), (0.0, 0.0, 0.0))
    if method == taps.AREA and min(x.step, y.step) < 1:
        method = taps.AREA_GROWING  # as OpenCV does, along both axes if either grows
    rows, _ = make_taps(method, y, source[1], size[1])
    columns, (first, last, left, right) = make_taps(method, x, source[0], size[0], stride)
    first, last = (first & ~1, last) if yuv else (first * stride, last * stride)
    return Placement(tuple(rows), tuple(columns), (first, last, left - left % BLOCK, right), to_source)


@functools.lru_cache(maxsize=32)
def place_whole(source: Size, stride: int, yuv: bool, size: Size, recipe: Recipe) -> Placement:
    """`place` for the whole image, which is the same for frame after frame."""
    return place((0.0, 0.0, float(source[0]), float(source[1])), source, stride, yuv, size, recipe)


def fill(source: Source, placements: list[Placement], recipe: Recipe, pad: Triple, out: sl.Array) -> None:
    """Writes a row of the contiguous tensor `out` for each placement."""
    from sensorline.nodes.vision.resampling import resampler

    resample = resampler(source.kind, recipe.dtype)
    arithmetic = recipe.arithmetic(source.dtype, source.order, 1 / 64 if source.kind == "yuv" else 1.0, pad)
    if recipe.layout == "nhwc":
        out = out.reshape(len(out), 1, out.shape[1], out.shape[2] * out.shape[3])
    if recipe.dtype == "float16":
        out = out.view(np.uint16)
    planes, length = out.shape[1], (out.shape[3] + 3 * BLOCK + 15) & ~15
    line_length = 2 * MARGIN + max(source.size[0], _NARROWEST) * source.stride
    scratch = np.zeros(2 * planes * length + line_length + 16, np.float32)
    scratch = scratch[-scratch.__array_interface__["data"][0] % 64 // 4 :]
    row, blank = scratch[: 2 * planes * length].reshape(2, planes, length)
    line = scratch[None, 2 * planes * length :]
    for target, (rows, columns, window, _) in zip(out, placements, strict=True):
        resample(source.pixels, source.decoding, rows, columns, window, arithmetic, line, row, blank, target)


def mean_color(source: Source, recipe: Recipe) -> Triple:
    """The image's mean pixel value in each of the tensor's channels. Pixels that are not finite are left out."""
    if source.kind == "float32" and not (finite := np.isfinite(source.pixels)).all():
        source = source._replace(pixels=np.where(finite, source.pixels, np.float32(0)))
        share = finite[:, : source.size[0] * source.stride].mean()
    else:
        share = 1.0
    size = (min(source.size[0], BLOCK), -(-source.size[1] // 8))
    plain = Recipe(
        size, "stretch", "center", recipe.channels, 1.0, (0, 0, 0), (1, 1, 1), None, "nchw", "float32", "area"
    )
    small = np.empty(plain.shape(1, *size), np.float32)
    fill(source, [place_whole(source.size, source.stride, source.kind == "yuv", size, plain)], plain, (0, 0, 0), small)
    means = (small.mean(axis=(0, 2, 3), dtype=np.float64) / (share or 1)).tolist() * 3
    return means[0], means[1], means[2]
