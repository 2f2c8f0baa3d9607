"""Keeps the points in a box."""

import math

import numpy as np

import sensorline as sl
from sensorline.kernel import kernel
from sensorline.nodes.arguments import unwrapped
from sensorline.nodes.cloud import settings
from sensorline.nodes.cloud.points import coordinates, finite, select


@kernel("const f4[:, :], UniTuple(f4, 3), UniTuple(f4, 3), b1, i4[::1]")
def _inside(xyz: sl.Array, low: settings.Vector, high: settings.Vector, invert: bool, rows: sl.Array) -> int:
    kept = 0
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        within = (low[0] <= x) & (x <= high[0]) & (low[1] <= y) & (y <= high[1]) & (low[2] <= z) & (z <= high[2])
        rows[kept] = i
        kept += (within != invert) & finite(x, y, z)
    return kept


def _ports(min: settings.Vector, max: settings.Vector) -> sl.Ports:
    settings.corners(min, max, infinite=True)
    return sl.Ports()


@sl.declare(ports=_ports)
def crop_box(
    cloud: sl.PointCloud,
    *,
    min: settings.Vector = (-math.inf, -math.inf, -math.inf),
    max: settings.Vector = (math.inf, math.inf, math.inf),
    invert: bool = False,
    ctx: sl.Context | None = None,
) -> sl.PointCloud:
    """Keeps the points inside a box that is aligned with the axes.

    Points with a NaN or an infinity always go, so with no corners the node only removes those.

    Args:
        cloud: The points.
        min: The lowest corner, [x, y, z] in metres. A point on a face is inside. `-.inf` leaves a side open.
        max: The highest corner.
        invert: Keeps what is outside instead, for example to remove the robot's own body.

    Returns:
        The points that are kept, in their order, with their fields.
    """
    ctx, (cloud, _) = ctx or sl.Context(), unwrapped(cloud)
    low, high = settings.corners(min, max, infinite=True)
    xyz = coordinates(cloud, ctx)
    rows = np.empty(len(xyz), np.int32)
    kept = _inside(xyz, low, high, bool(invert), rows)
    return select(xyz, cloud.fields, rows[:kept], ctx)
