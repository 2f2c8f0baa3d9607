"""A sweep as seen from the sensor: an image of ranges."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import sensorline as sl
from sensorline.kernel import kernel
from sensorline.nodes.arguments import unwrapped
from sensorline.nodes.cloud import settings
from sensorline.nodes.cloud.points import columns, coordinates


class RangeImage(NamedTuple):
    tensor: sl.Array
    pixels: sl.Array


@kernel("const f4[:, :], const f4[:, ::1], f8, f8, f4, f4[:, :, ::1], i4[:, ::1]")
def _paint(
    xyz: sl.Array, extra: sl.Array, down: float, up: float, fill: float, out: sl.Array, pixels: sl.Array
) -> None:
    channels, height, width = out.shape
    nearest = np.full((height, width), np.inf)
    owners = np.full((height, width), -1, np.int32)
    for i in range(len(xyz)):
        pixels[i, 0] = pixels[i, 1] = -1
        x, y, z = np.float64(xyz[i, 0]), np.float64(xyz[i, 1]), np.float64(xyz[i, 2])
        distance = math.sqrt(x * x + y * y + z * z)
        if not 0 < distance < 3e38:
            continue
        fall = (up - math.asin(z / distance)) / (up - down)
        if not 0 <= fall <= 1:
            continue
        row = min(int(fall * height), height - 1)
        column = min(int((math.pi - math.atan2(y, x)) / (2 * math.pi) * width), width - 1)
        pixels[i, 0], pixels[i, 1] = column, row
        if distance < nearest[row, column]:
            nearest[row, column], owners[row, column] = distance, i
    for row in range(height):
        for column in range(width):
            i = owners[row, column]
            out[0, row, column] = fill if i < 0 else nearest[row, column]
            for c in range(1, channels):
                out[c, row, column] = fill if i < 0 else xyz[i, c - 1] if c < 4 else extra[i, c - 4]


def _angles(elevation: Sequence[float]) -> tuple[float, float]:
    down, up = settings.numbers("elevation", elevation, 2)
    if not -math.pi / 2 - 1e-3 <= down < up <= math.pi / 2 + 1e-3:
        raise sl.SettingError("elevation", f"{[down, up]} is not [lowest, highest] within ±π/2", "It is in radians.")
    return down, up


def _ports(size: tuple[int, int], elevation: tuple[float, float], fields: Sequence[str]) -> sl.Ports:
    width, height = settings.pixels("size", size)
    _angles(elevation)
    tensor = sl.Port(np.ndarray, dtype="float32", shape=(1, 4 + len(fields), height, width))
    return sl.Ports(outputs={"tensor": tensor, "pixels": sl.Port(np.ndarray, dtype="int32", shape=("points", 2))})


@sl.declare(ports=_ports)
def range_image(
    cloud: sl.PointCloud,
    *,
    size: tuple[int, int] = (2048, 64),
    elevation: tuple[float, float] = (-0.4363, 0.0524),
    fields: tuple[str, ...] = (),
    fill: float = 0.0,
    ctx: sl.Context | None = None,
) -> RangeImage:
    """Projects a sweep onto a sphere around the sensor, the input of RangeNet-style models.

    The middle column looks along x, the left half towards y, and the top row up. Each pixel takes its nearest point.

    Args:
        cloud: The points, in the sensor's frame.
        size: [width, height] in pixels.
        elevation: The angles of the bottom and top edges above the horizon, in radians. The default, -25° to 3°,
            suits an HDL-64E. Points outside are left out.
        fields: The fields that follow range, x, y and z as channels, such as `intensity`.
        fill: The value of every channel where there is no point.

    Returns:
        tensor: float32 [1, channels, height, width].
        pixels: int32 [N, 2], each point's column and row, or -1. They carry a model's labels back to the points.
    """
    ctx, (cloud, _) = ctx or sl.Context(), unwrapped(cloud)
    width, height = settings.pixels("size", size)
    down, up = _angles(elevation)
    xyz = coordinates(cloud, ctx)
    extra = columns(cloud, fields)
    tensor, pixels = ctx.empty((1, 4 + len(fields), height, width), np.float32), ctx.empty((len(xyz), 2), np.int32)
    _paint(xyz, extra, down, up, fill, tensor[0], pixels)
    return RangeImage(tensor, pixels)
