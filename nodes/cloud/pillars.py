"""A cloud as the input of PointPillars and its kin."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import sensorline as sl
from sensorline.kernel import kernel
from sensorline.nodes.arguments import positive, unwrapped, whole
from sensorline.nodes.cloud import settings
from sensorline.nodes.cloud.points import columns, coordinates


class Pillars(NamedTuple):
    pillars: sl.Array
    counts: sl.Array
    coords: sl.Array


@kernel("const f4[:, :], UniTuple(f4, 3), UniTuple(f4, 3), UniTuple(i8, 2), i8, i4[::1], i4[::1], i4[::1]")
def _assign(
    xyz: sl.Array,
    low: settings.Vector,
    step: settings.Vector,
    shape: tuple[int, int],
    room: int,
    places: sl.Array,
    counts: sl.Array,
    cells: sl.Array,
) -> tuple[int, int]:
    """Gives each point its place, pillar × room + row, or -1. Cells are found in float32, as in training."""
    numbers = np.zeros(shape[0] * shape[1], np.int32)
    used = lost = 0
    for i in range(len(xyz)):
        places[i] = -1
        x, y, z = (xyz[i, 0] - low[0]) / step[0], (xyz[i, 1] - low[1]) / step[1], (xyz[i, 2] - low[2]) / step[2]
        if not (0 <= x < shape[0] and 0 <= y < shape[1] and 0 <= z < 1):
            continue
        cell = int(y) * shape[0] + int(x)
        if not numbers[cell] and used < len(counts):
            cells[used], counts[used] = cell, 0
            used += 1
            numbers[cell] = used
        pillar = numbers[cell] - 1
        if pillar < 0 or counts[pillar] == room:
            lost += 1
            continue
        places[i] = pillar * room + counts[pillar]
        counts[pillar] += 1
    return used, lost


@kernel("const f4[:, :], const f4[:, ::1], const i4[::1], f4[:, ::1]")
def _scatter(xyz: sl.Array, extra: sl.Array, places: sl.Array, out: sl.Array) -> None:
    for i in range(len(places)):
        if places[i] >= 0:
            for axis in range(3):
                out[places[i], axis] = xyz[i, axis]
            for column in range(extra.shape[1]):
                out[places[i], 3 + column] = extra[i, column]


@kernel("const i4[::1], const i4[:, ::1], UniTuple(f8, 3), UniTuple(f8, 3), f4[:, :, ::1]")
def _add_offsets(
    counts: sl.Array, coords: sl.Array, low: settings.Vector, step: settings.Vector, out: sl.Array
) -> None:
    first = out.shape[2] - 6
    for pillar in range(len(counts)):
        for axis in range(3):
            total = 0.0
            for row in range(counts[pillar]):
                total += out[pillar, row, axis]
            centre = low[axis] + (coords[pillar, 3 - axis] + 0.5) * step[axis]
            for row in range(counts[pillar]):
                out[pillar, row, first + axis] = out[pillar, row, axis] - total / counts[pillar]
                out[pillar, row, first + 3 + axis] = out[pillar, row, axis] - centre


def _layout(
    size: Sequence[float], lowest: Sequence[float], highest: Sequence[float], room: int, most: int, features: int
) -> tuple[tuple[float, ...], tuple[float, ...], tuple[int, int]]:
    """The grid's corner, a pillar's extent, and the number of pillars along x and y."""
    low, high = settings.corners(lowest, highest)
    step = (*(positive("size", side) for side in settings.numbers("size", size, 2)), high[2] - low[2])
    nx, ny = ((high[axis] - low[axis]) / step[axis] for axis in (0, 1))
    if not (nx > 0.5 and ny > 0.5 and step[2] > 0 and nx * ny <= settings.MAX_ELEMENTS // 8):
        limit = settings.MAX_ELEMENTS // 8
        raise sl.SettingError("size", f"the box from min to max holds {nx:.0f} × {ny:.0f} pillars, not 1 to {limit}")
    if whole("max_points", room) * whole("max_pillars", most) * features > settings.MAX_ELEMENTS:
        raise sl.SettingError("max_pillars", f"{most} pillars of {room} points are over 1 GiB", "Lower either.")
    return low, step, (round(nx), round(ny))


def _ports(
    size: tuple[float, float],
    min: settings.Vector,
    max: settings.Vector,
    max_points: int,
    max_pillars: int,
    fields: Sequence[str],
    offsets: bool,
    pad: bool,
) -> sl.Ports:
    features = 3 + len(fields) + 6 * offsets
    _layout(size, min, max, max_points, max_pillars, features)
    rows = max_pillars if pad else "pillars"
    return sl.Ports(
        outputs={
            "pillars": sl.Port(np.ndarray, dtype="float32", shape=(rows, max_points, features)),
            "counts": sl.Port(np.ndarray, dtype="int32", shape=(rows,)),
            "coords": sl.Port(np.ndarray, dtype="int32", shape=(rows, 4)),
        }
    )


@sl.declare(ports=_ports)
def pillarize(
    cloud: sl.PointCloud,
    *,
    size: tuple[float, float] = (0.16, 0.16),
    min: settings.Vector = (0.0, -39.68, -3.0),
    max: settings.Vector = (69.12, 39.68, 1.0),
    max_points: int = 32,
    max_pillars: int = 40000,
    fields: tuple[str, ...] = ("intensity",),
    offsets: bool = False,
    pad: bool = False,
    ctx: sl.Context | None = None,
) -> Pillars:
    """Sorts points into upright pillars, the input of PointPillars-style models.

    Pillars and their points keep the cloud's order. Points in the box that find no room are counted as `overflow`.
    The defaults are the usual ones for KITTI.

    Args:
        cloud: The points.
        size: A pillar's sides along x and y, in metres.
        min: The lowest corner of the box that is used, [x, y, z] in metres.
        max: Its highest corner, which is itself outside.
        max_points: The most points in a pillar.
        max_pillars: The most pillars.
        fields: The fields that follow x, y and z as each point's features.
        offsets: Adds six features: the point less its pillar's mean, and less its pillar's centre.
        pad: Always gives `max_pillars` rows, the unused ones zero, for a model with fixed shapes.

    Returns:
        pillars: float32 [P, max_points, features], zero where there is no point.
        counts: int32 [P], the points in each pillar.
        coords: int32 [P, 4], each pillar's cell as (batch, z, y, x). The first two are zero.
    """
    ctx, (cloud, _) = ctx or sl.Context(), unwrapped(cloud)
    features = 3 + len(fields) + 6 * bool(offsets)
    low, step, shape = _layout(size, min, max, max_points, max_pillars, features)
    xyz = coordinates(cloud, ctx)
    extra = columns(cloud, fields)
    places, cells = np.empty(len(xyz), np.int32), np.empty(max_pillars, np.int32)
    counts = ctx.empty(max_pillars, np.int32)
    used, lost = _assign(xyz, low, step, shape, max_points, places, counts, cells)
    if lost:
        ctx.count("overflow", lost)
    rows = max_pillars if pad else used
    pillars, coords = ctx.empty((rows, max_points, features), np.float32), ctx.empty((rows, 4), np.int32)
    pillars[...] = coords[...] = counts[used:] = 0
    coords[:used, 2], coords[:used, 3] = np.divmod(cells[:used], shape[0])
    _scatter(xyz, extra, places, pillars.reshape(-1, features))
    if offsets:
        _add_offsets(counts[:used], coords, low, step, pillars)
    return Pillars(pillars, counts[:rows], coords)
