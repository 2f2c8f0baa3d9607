"""What each image encoding means, and any of them as plain RGB."""

import functools
from typing import NamedTuple

import numpy as np

import sensorline as sl
from sensorline.kernel import kernel

__all__ = ["to_rgb"]

PLANES, NV12, NV21, YUYV, UYVY = range(5)
YUV_FORMS = {
    "yuv420p": PLANES,
    "nv12": NV12,
    "nv21": NV21,
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), YUYV),
    **dict.fromkeys(("uyvy", "yuv422"), UYVY),
}
_RED_AND_BLUE_IN_LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


class YuvMatrix(NamedTuple):
    """With y = gain × (Y − black), and U and V about 128: R = y + red_v V, G = y − green_u U − green_v V, and so on."""

    black: float
    gain: float
    red_v: float
    green_u: float
    green_v: float
    blue_u: float


@functools.cache
def yuv_matrix(matrix: str, full_range: bool) -> YuvMatrix:
    """The coefficients that `Image.matrix` and `Image.full_range` stand for."""
    red, blue = _RED_AND_BLUE_IN_LUMA[matrix]
    black, gain, chroma = (0, 1.0, 2.0) if full_range else (16, 255 / 219, 255 / 112)
    red_v, blue_u, green = chroma * (1 - red), chroma * (1 - blue), 1 - red - blue
    return YuvMatrix(black, gain, red_v, blue_u * blue / green, red_v * red / green, blue_u)


def channel_order(encoding: str) -> str:
    """`gray`, `rgb` or `bgr`. As in OpenCV and ROS, unnamed channels such as 8UC3's are blue, green and red."""
    if encoding in YUV_FORMS or encoding.startswith(("rgb", "bayer")):
        return "rgb"
    channels = sl.Image.layout(encoding)[1]
    if channels not in (1, 3, 4):
        raise sl.InputError(f"a {encoding} Image has {channels} channels, which is no picture. Give it 1, 3 or 4")
    return "gray" if channels == 1 else "bgr"


def blank_image(encoding: str, width: int, height: int) -> sl.Image:
    """Zeros that take no memory beyond one row, to warm kernels with. The sizes must be even."""
    dtype, channels = sl.Image.layout(encoding)
    row = np.zeros((width, channels) if channels > 1 else width, dtype)
    rows = height * 3 // 2 if YUV_FORMS.get(encoding, YUYV) < YUYV else height
    return sl.Image(np.broadcast_to(row, (rows, *row.shape)), encoding=encoding)


def to_rgb(image: sl.Image, out: sl.Array | None = None) -> sl.Array:
    """An image of any encoding as uint8 [height, width, 3], in `out` or a new array.

    Alpha is dropped, and 16-bit pictures keep their high byte. Measurements such as depth (16UC1, 32FC1) have no
    white of their own, so the frame's largest finite value is shown as white.
    """
    width, height = image.size
    if out is None:
        out = np.empty((height, width, 3), np.uint8)
    elif out.shape != (height, width, 3) or out.dtype != np.uint8 or not out.flags.writeable:
        raise sl.InputError(f"out must be a writable uint8 [{height}, {width}, 3], not {out.dtype} {list(out.shape)}")
    if not out.flags.c_contiguous:
        out[...] = to_rgb(image)
    elif image.encoding in YUV_FORMS:
        _convert_yuv(image, out)
    elif image.encoding == "rgb8":
        out[...] = image.data
    elif out.size:
        data = _eight_bits(demosaic(image) if image.encoding.startswith("bayer") else image)
        order = channel_order(image.encoding)
        flat = np.ascontiguousarray(data).reshape(-1)
        _reorder(flat, flat.size // (width * height), order == "bgr", out.reshape(-1))
    return out


def _eight_bits(image: sl.Image) -> sl.Array:
    data = image.data
    if data.dtype == np.uint8:
        return data
    if not image.encoding[0].isdigit():
        return (data >> 8).astype(np.uint8)
    values = np.where(np.isfinite(data) & (data > 0), data, 0)
    return np.asarray(values / (values.max() or 1) * 255 + 0.5).astype(np.uint8)


def _convert_yuv(image: sl.Image, out: sl.Array) -> None:
    (width, height), form = image.size, YUV_FORMS[image.encoding]
    check_pairs(image)
    flat = np.ascontiguousarray(image.data).reshape(-1)
    matrix = np.array(yuv_matrix(image.matrix, image.full_range), np.float32)
    _yuv_to_rgb(flat, form, width, height, matrix, np.empty(3 * width, np.uint8), out.reshape(-1))


def check_pairs(image: sl.Image) -> None:
    """Two pixels of a YUV image share their colour, so a lone one has half of it missing."""
    if image.data.shape[1] % 2:
        raise sl.InputError(f"a {image.encoding} Image must have an even width, not {image.data.shape[1]}")


def demosaic(image: sl.Image) -> sl.Image:
    """A Bayer image as rgb8 or rgb16, by bilinear interpolation."""
    (width, height), (pattern, bits) = image.size, (image.encoding[6:10], image.encoding[10:])
    if min(width, height) < 2:
        raise sl.InputError(f"a {image.encoding} Image must be at least 2×2, not {width}×{height}")
    out = np.empty((height, width, 3), image.data.dtype)
    _demosaic(np.pad(image.data.reshape(height, width), 1, "reflect"), *divmod(pattern.index("r"), 2), out)
    return sl.Image(out, encoding=f"rgb{bits}", camera=image.camera)


@kernel("const u1[::1], i8, b1, u1[::1]")
def _reorder(pixels: sl.Array, channels: int, swap: bool, out: sl.Array) -> None:
    count = len(out) // 3
    if channels == 3 and swap:  # constant strides let this, the common case, vectorise
        for i in range(count):
            out[3 * i], out[3 * i + 1], out[3 * i + 2] = pixels[3 * i + 2], pixels[3 * i + 1], pixels[3 * i]
        return
    red, green, blue = (0, 0, 0) if channels == 1 else (2, 1, 0) if swap else (0, 1, 2)
    for i in range(count):
        at = channels * i
        out[3 * i], out[3 * i + 1], out[3 * i + 2] = pixels[at + red], pixels[at + green], pixels[at + blue]


@kernel(inline="always")
def _level(value: np.float32) -> np.uint8:
    return np.uint8(min(max(np.int32(value), np.int32(0)), np.int32(255)))


@kernel("const u1[::1], i8, i8, i8, f4[::1], u1[::1], u1[::1]", fastmath=True)
def _yuv_to_rgb(
    pixels: sl.Array, form: int, width: int, height: int, matrix: sl.Array, line: sl.Array, out: sl.Array
) -> None:
    black, gain, red_v, green_u, green_v, blue_u = matrix[0], matrix[1], matrix[2], matrix[3], matrix[4], matrix[5]
    half, area = width // 2, width * height
    ys, us, vs = line[:width], line[width : 2 * width], line[2 * width :]
    for y in range(height):
        # First each pixel is given its own Y, U and V, so that one vectorised loop converts every form.
        if form >= YUYV:
            lumas, pairs = pixels[2 * y * width + form - YUYV :], pixels[2 * y * width + UYVY - form :]
            for x in range(half):
                ys[2 * x], ys[2 * x + 1] = lumas[4 * x], lumas[4 * x + 2]
                us[2 * x] = us[2 * x + 1] = pairs[4 * x]
                vs[2 * x] = vs[2 * x + 1] = pairs[4 * x + 2]
        elif y % 2 == 0 and form == PLANES:
            first, second = pixels[area + y // 2 * half :], pixels[area + area // 4 + y // 2 * half :]
            for x in range(half):
                us[2 * x] = us[2 * x + 1] = first[x]
                vs[2 * x] = vs[2 * x + 1] = second[x]
        elif y % 2 == 0:
            pairs = pixels[area + y // 2 * width :]
            one, other = (us, vs) if form == NV12 else (vs, us)
            for x in range(half):
                one[2 * x] = one[2 * x + 1] = pairs[2 * x]
                other[2 * x] = other[2 * x + 1] = pairs[2 * x + 1]
        lumas, row = (ys if form >= YUYV else pixels[y * width :]), out[3 * y * width :]
        for x in range(width):
            u, v = np.float32(us[x]) - np.float32(128), np.float32(vs[x]) - np.float32(128)
            luma = max(np.float32(lumas[x]) - black, np.float32(0)) * gain + np.float32(0.5)
            row[3 * x] = _level(luma + red_v * v)
            row[3 * x + 1] = _level(luma - green_u * u - green_v * v)
            row[3 * x + 2] = _level(luma + blue_u * u)


# Left out of the warm-up of nodes that only might meet a Bayer image: it has no declared signature.
@kernel
def _demosaic(padded: sl.Array, red_y: int, red_x: int, out: sl.Array) -> None:
    for y in range(out.shape[0]):
        above, row, below = padded[y], padded[y + 1], padded[y + 2]
        own = 0 if y & 1 == red_y else 2  # the colour that shares this row with green
        for x in range(out.shape[1]):
            sides, ends = np.int64(row[x]) + np.int64(row[x + 2]), np.int64(above[x + 1]) + np.int64(below[x + 1])
            if (x + y) & 1 == (red_x + red_y) & 1:
                corners = np.int64(above[x]) + np.int64(above[x + 2]) + np.int64(below[x]) + np.int64(below[x + 2])
                out[y, x, own], out[y, x, 1] = row[x + 1], (sides + ends + 2) >> 2
                out[y, x, 2 - own] = (corners + 2) >> 2
            else:
                out[y, x, own], out[y, x, 1], out[y, x, 2 - own] = (sides + 1) >> 1, row[x + 1], (ends + 1) >> 1
