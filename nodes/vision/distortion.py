"""Lens models, with OpenCV's coefficients: between a pixel and the direction of its ray."""

import functools
import math
import re
from typing import Any

import numpy as np

import sensorline as sl
from sensorline.kernel import kernel

# fx, skew, cx, fy, cy; the kind; the square of the widest ray's tangent; k1 k2 p1 p2 k3 k4 k5 k6 s1 s2 s3 s4
Lens = tuple[float, ...]
LENS = "UniTuple(f8, 19)"
PINHOLE, RATIONAL, FISHEYE = range(3)

_FISHEYES = ("fisheye", "equidistant", "kannalabrandt", "kannalabrandt4")
_RATIONALS = ("plumbbob", "rational", "rationalpolynomial", "radtan", "brownconrady")


def lens_of(camera: sl.CameraInfo) -> Lens:
    """A camera as the kernels take it. Raises `sl.InputError` for a model that is not known."""
    (fx, skew, cx), (_, fy, cy), _ = camera.K.tolist()
    return fx, skew, cx, fy, cy, *_distortion(camera.model, tuple(camera.D.tolist()))


@functools.lru_cache(maxsize=32)
def _distortion(model: str, given: tuple[float, ...]) -> tuple[float, ...]:
    name = re.sub("[^a-z0-9]", "", model.lower())
    if not all(map(math.isfinite, given)):
        raise sl.InputError(f"the distortion {list(given)} is not finite. Calibrate the camera again")
    if name not in _FISHEYES and not any(given):
        return float(PINHOLE), math.inf, *[0.0] * 12
    if name not in _FISHEYES + _RATIONALS:
        raise sl.InputError(f"unknown lens model {model!r}. Choose from: plumb_bob, rational_polynomial, fisheye")
    most = 4 if name in _FISHEYES else 12
    if any(given[most:]):
        raise sl.InputError(f"a {model} lens has at most {most} coefficients, not {len(given)}. Check the lens model")
    k = (*given[:most], *[0.0] * 12)[:12]
    # Past the angle at which the polynomial turns back, rays from outside the view would land inside the picture.
    angle = np.linspace(0, 1.56, 4096)
    with np.errstate(all="ignore"):
        if name in _FISHEYES:
            radius = angle * np.polyval([*k[3::-1], 1], angle**2)
        else:
            square = np.tan(angle) ** 2
            radius = np.tan(angle) * np.polyval([k[4], k[1], k[0], 1], square) / np.polyval([*k[7:4:-1], 1], square)
    # Rational fits often hold a pole that a zero all but cancels, so only a lasting fall counts.
    falling = np.convolve(~(np.diff(radius) > 0), np.ones(16), "valid") == 16
    widest = math.tan(angle[falling.argmax()]) ** 2 if falling.any() else math.inf
    return float(FISHEYE if name in _FISHEYES else RATIONAL), widest, *k


@kernel(inline="always")
def project(x: float, y: float, lens: Any) -> tuple[float, float]:
    """The pixel that sees the ray (x, y, 1), or NaNs if the model does not reach that far."""
    fx, skew, cx, fy, cy, kind, widest, k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = lens
    if kind != PINHOLE:
        r2 = x * x + y * y
        if r2 > widest:
            x = y = math.nan
        elif kind == RATIONAL:
            gain = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
            x, y = (
                x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + r2 * s2),
                y * gain + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + r2 * s4),
            )
        elif r2 > 0:
            angle = math.atan(math.sqrt(r2))
            a2 = angle * angle
            gain = angle * (1 + a2 * (k1 + a2 * (k2 + a2 * (p1 + a2 * p2)))) / math.sqrt(r2)
            x, y = x * gain, y * gain
    return fx * x + skew * y + cx, fy * y + cy


@functools.lru_cache(maxsize=8)
def rays(lens: Lens, size: tuple[int, int], first: float = 0.0) -> sl.Array:
    """float64 [height, width, 2]: the (x, y) at z = 1 that lands on each point of a grid of pixels, or NaNs.

    The grid starts at (`first`, `first`), so -0.5 gives the pixels' corners instead of their centres.
    """
    out = np.empty((size[1], size[0], 2))
    _unproject(lens, first, out)
    return out


@kernel(f"{LENS}, f8, f8[:, :, ::1]")
def _unproject(lens: Any, first: float, out: sl.Array) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            u, v, x, y, found = column + first, row + first, 0.0, 0.0, False
            for _ in range(40):  # Newton's method, from the optical axis
                at_u, at_v = project(x, y, lens)
                found = abs(at_u - u) + abs(at_v - v) < 1e-5
                if found or at_u != at_u:
                    break
                right, down = project(x + 1e-6, y, lens), project(x, y + 1e-6, lens)
                a, b, c, d = right[0] - at_u, down[0] - at_u, right[1] - at_v, down[1] - at_v
                scale = 1e-6 / (a * d - b * c)
                x, y = x + scale * (d * (u - at_u) - b * (v - at_v)), y + scale * (a * (v - at_v) - c * (u - at_u))
            out[row, column, 0], out[row, column, 1] = (x, y) if found else (math.nan, math.nan)
