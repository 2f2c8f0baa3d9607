"""A camera's projection and distortion, applied to single rays."""

import functools
import math
from typing import NamedTuple

import numpy as np

import sensorline as sl
from sensorline.kernel import kernel
from sensorline.nodes.cloud import settings

_POLYNOMIAL = ("plumb_bob", "rational_polynomial", "radtan", "brown conrady", "brown_conrady", "")
_FISHEYE = ("equidistant", "fisheye", "kannala_brandt")

Coefficients = tuple[float, ...]


class Lens(NamedTuple):
    """`pinhole` is (fx, fy, cx, cy), and `bend` eight coefficients in OpenCV's order, padded with zeros."""

    pinhole: tuple[float, ...]
    bend: Coefficients = (0.0,) * 8
    fisheye: bool = False

    @property
    def distorts(self) -> bool:
        return self.fisheye or any(self.bend)


def choose(
    intrinsics: settings.Intrinsics | None, camera: sl.CameraInfo | None, size: tuple[int, int] | None = None
) -> Lens:
    """The lens that the setting describes or, without it, the camera's, scaled to an image of `size`."""
    if intrinsics is not None:
        return Lens(settings.pinhole(intrinsics))
    if camera is None:
        raise sl.SettingError("intrinsics", "the image carries none", "Set it to [fx, fy, cx, cy], or wire `camera`.")
    if size and camera.size != size:
        from sensorline.nodes.vision.intrinsics import fitted

        camera = fitted(camera, size)
    (fx, skew, cx), (_, fy, cy), _ = camera.K.tolist()
    bend, model = camera.D.tolist(), camera.model.lower()
    if not (fx and fy and math.isfinite(fx + fy + cx + cy + sum(bend))) or skew:
        raise sl.InputError(f"the camera's K is {camera.K.tolist()}, which is uncalibrated or skewed. Set `intrinsics`")
    fisheye = model in _FISHEYE
    if any(bend[4 if fisheye else 8 if model in _POLYNOMIAL else 0 :]):
        raise sl.InputError(
            f"distortion '{camera.model}' with {len(bend)} coefficients is not supported. Use plumb_bob, "
            "rational_polynomial or equidistant, or set `intrinsics` to ignore the distortion"
        )
    return Lens((fx, fy, cx, cy), (*bend, *[0.0] * 8)[:8], fisheye)


@kernel
def distort(x: float, y: float, bend: Coefficients, fisheye: bool) -> tuple[float, float]:
    """Where the ray (x, y, 1) lands, before the focal lengths and the centre are applied."""
    rr = x * x + y * y
    if fisheye:
        angle = math.atan(math.sqrt(rr))
        aa = angle * angle
        bent = angle * (1 + aa * (bend[0] + aa * (bend[1] + aa * (bend[2] + aa * bend[3]))))
        gain = bent / math.sqrt(rr) if rr > 1e-16 else 1.0
        return x * gain, y * gain
    k1, k2, p1, p2, k3, k4, k5, k6 = bend
    gain = (1 + rr * (k1 + rr * (k2 + rr * k3))) / (1 + rr * (k4 + rr * (k5 + rr * k6)))
    return x * gain + 2 * p1 * x * y + p2 * (rr + 2 * x * x), y * gain + 2 * p2 * x * y + p1 * (rr + 2 * y * y)


@kernel
def reach(bend: Coefficients, fisheye: bool) -> float:
    """The squared radius past which the model folds back, and would draw rays from outside the view inside it."""
    radial = (bend[0], bend[1], bend[2] * fisheye, bend[3] * fisheye, bend[4], bend[5], bend[6], bend[7])
    last = 0.0
    for step in range(1, 1000):
        landed = distort(math.tan(step * math.pi / 2000), 0.0, radial, fisheye)[0]
        if not landed > last:
            return math.tan((step - 1) * math.pi / 2000) ** 2
        last = landed
    return math.inf


@kernel("UniTuple(f8, 4), UniTuple(f8, 8), b1, f8[:, :, ::1]")
def _invert(pinhole: tuple[float, ...], bend: Coefficients, fisheye: bool, out: sl.Array) -> None:
    """Newton's method, for each pixel."""
    fx, fy, cx, cy = pinhole
    limit, h = reach(bend, fisheye), 1e-6
    for v in range(out.shape[0]):
        for u in range(out.shape[1]):
            a, b = (u - cx) / fx, (v - cy) / fy
            x, y = a, b
            out[v, u, 0] = out[v, u, 1] = np.nan
            for _ in range(30):
                p, q = distort(x, y, bend, fisheye)
                if abs(p - a) + abs(q - b) < 1e-11:
                    if x * x + y * y <= limit:
                        out[v, u, 0], out[v, u, 1] = x, y
                    break
                px, qx = distort(x + h, y, bend, fisheye)
                py, qy = distort(x, y + h, bend, fisheye)
                px, qx, py, qy = px - p, qx - q, py - p, qy - q
                gain = h / (px * qy - py * qx)
                x, y = x - gain * (qy * (p - a) - py * (q - b)), y - gain * (px * (q - b) - qx * (p - a))


@functools.lru_cache(maxsize=4)
def rays(lens: Lens, size: tuple[int, int]) -> sl.Array:
    """float64 [height, width, 2]: each pixel's ray as (x, y) at z = 1, or NaN where no ray lands on it."""
    out = np.empty((size[1], size[0], 2))
    _invert(*lens, out)
    return out
