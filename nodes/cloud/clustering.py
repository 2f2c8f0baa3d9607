"""Groups points into objects by the distance between them."""

import itertools
import math
from typing import NamedTuple

import numpy as np

import sensorline as sl
from sensorline.kernel import kernel
from sensorline.nodes.arguments import positive, unwrapped, whole
from sensorline.nodes.cloud import grid
from sensorline.nodes.cloud.points import coordinates, select

# A cell's diagonal is the tolerance, so its points all belong together, and only cells up to two away can touch it.
# Each pair is met from one side, and the closest come first because they spare most of the work on the others.
_STEPS = sorted((s for s in itertools.product(range(-2, 3), repeat=3) if s > (0, 0, 0)), key=lambda s: math.hypot(*s))
_NEIGHBOURS = np.array([(x << 2 * grid.BITS) + (y << grid.BITS) + z for x, y, z in _STEPS], np.int64)


class Clusters(NamedTuple):
    points: sl.PointCloud
    objects: sl.PointCloud


@kernel("const f4[:, ::1], const i4[::1], f4[:, ::1]")
def _bound(xyz: sl.Array, groups: sl.Array, boxes: sl.Array) -> None:
    """Each group's lowest corner, then its highest."""
    for group in range(len(boxes)):
        for axis in range(3):
            boxes[group, axis], boxes[group, axis + 3] = np.inf, -np.inf
    for i in range(len(groups)):
        for axis in range(3):
            boxes[groups[i], axis] = min(boxes[groups[i], axis], xyz[i, axis])
            boxes[groups[i], axis + 3] = max(boxes[groups[i], axis + 3], xyz[i, axis])


@kernel(inline="always")
def _root(parents: sl.Array, cell: int) -> int:
    while parents[cell] != cell:
        parents[cell] = parents[parents[cell]]
        cell = parents[cell]
    return cell


@kernel
def _touch(ours: sl.Array, theirs: sl.Array, box: sl.Array, limit: float) -> bool:
    """Whether any two points are within the squared distance. `box` bounds `theirs`."""
    for i in range(len(ours)):
        x, y, z = np.float64(ours[i, 0]), np.float64(ours[i, 1]), np.float64(ours[i, 2])
        gaps = max(box[0] - x, x - box[3], 0.0), max(box[1] - y, y - box[4], 0.0), max(box[2] - z, z - box[5], 0.0)
        if gaps[0] ** 2 + gaps[1] ** 2 + gaps[2] ** 2 <= limit:
            for j in range(len(theirs)):
                if (theirs[j, 0] - x) ** 2 + (theirs[j, 1] - y) ** 2 + (theirs[j, 2] - z) ** 2 <= limit:
                    return True
    return False


@kernel("const f4[:, ::1], const i4[::1], const i8[::1], const i4[::1], const f4[:, ::1], f8, i4[::1]")
def _connect(
    xyz: sl.Array, cells: sl.Array, keys: sl.Array, table: sl.Array, boxes: sl.Array, limit: float, parents: sl.Array
) -> None:
    """Leaves in `parents` the lowest-numbered cell that each cell is connected to."""
    starts = np.zeros(len(keys) + 2, np.int64)
    for cell in cells:
        starts[cell + 2] += 1
    for cell in range(len(keys)):
        starts[cell + 2] += starts[cell + 1]
        parents[cell] = cell
    ordered = np.empty((len(xyz), 3), np.float32)
    for i in range(len(cells)):
        at = starts[cells[i] + 1]
        ordered[at, 0], ordered[at, 1], ordered[at, 2] = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        starts[cells[i] + 1] += 1
    for step in _NEIGHBOURS:
        for cell in range(1, len(keys)):
            other = grid.find(keys[cell] + step, keys, table)
            if other:
                a, b = _root(parents, cell), _root(parents, np.int64(other))
                if a != b and _touch(
                    ordered[starts[cell] : starts[cell + 1]],
                    ordered[starts[other] : starts[other + 1]],
                    boxes[other],
                    limit,
                ):
                    parents[max(a, b)] = min(a, b)
    for cell in range(len(keys)):
        parents[cell] = parents[parents[cell]]


def _ports(tolerance: float, min_points: int, max_points: int | None) -> sl.Ports:
    if positive("tolerance", tolerance) < 1e-3:
        raise sl.SettingError("tolerance", f"{tolerance} is under a millimetre", "It is in metres.")
    whole("min_points", min_points)
    if max_points is not None:
        whole("max_points", max_points, min_points, 2**31 - 1)
    return sl.Ports()


@sl.declare(ports=_ports)
def cluster(
    cloud: sl.PointCloud,
    *,
    tolerance: float = 0.5,
    min_points: int = 10,
    max_points: int | None = None,
    ctx: sl.Context | None = None,
) -> Clusters:
    """Groups points into objects, and gives each object a box.

    Two points belong to one object if a chain of points joins them with no step longer than `tolerance`. Points that
    are not finite belong to none, nor do strays more than 600,000 tolerances from the rest. Both count as `strays`.

    Args:
        cloud: The points, usually with the ground removed.
        tolerance: The longest step within an object, in metres.
        min_points: Smaller groups are left out as noise.
        max_points: Larger groups are left out. By default there is no limit.

    Returns:
        points: The points of all objects, with their fields and `cluster` (int32), which is a row of `objects`.
        objects: A point per object, the one with most points first: the centre of its axis-aligned box. The field
            `size` is the box's extent, float32 [K, 3] in metres, and `count` the number of points.
    """
    ctx, (cloud, _) = ctx or sl.Context(), unwrapped(cloud)
    _ports(tolerance, min_points, max_points)
    xyz = coordinates(cloud, ctx, packed=True)
    cells, keys, table, strays = grid.build(xyz, tolerance / math.sqrt(3) * (1 - 1e-9))
    if strays:
        ctx.count("strays", strays)
    boxes, roots = np.empty((len(keys), 6), np.float32), np.empty(len(keys), np.int32)
    _bound(xyz, cells, boxes)
    _connect(xyz, cells, keys, table, boxes, float(tolerance) ** 2, roots)

    groups = roots.take(cells)
    counts = np.bincount(groups, minlength=len(keys))
    counts[0] = 0
    kept = np.flatnonzero((counts >= min_points) & (counts <= (max_points or len(xyz))))
    kept = kept[np.argsort(-counts[kept], kind="stable")]
    numbers = np.full(len(keys), -1, np.int32)
    numbers[kept] = np.arange(len(kept))
    labels = numbers.take(groups)
    rows = np.flatnonzero(labels >= 0).astype(np.int32)
    points = select(xyz, {**cloud.fields, "cluster": labels}, rows, ctx)

    _bound(points.xyz, points.fields["cluster"], boxes[: len(kept)])
    low, high = boxes[: len(kept), :3], boxes[: len(kept), 3:]
    centres = np.add(low / 2, high / 2, out=ctx.empty(low.shape, np.float32))
    sizes = np.subtract(high, low, out=ctx.empty(low.shape, np.float32))
    totals = np.take(counts, kept, out=ctx.empty(len(kept), counts.dtype))
    return Clusters(points, sl.PointCloud(centres, fields={"size": sizes, "count": totals}))
