"""Sorts points into the cubic cells floor(xyz / size), through a hash table of the occupied ones.

A cell's key packs its three coordinates, counted from a cell in the midst of the cloud, into 21 bits each.
"""

import math
from typing import NamedTuple

import numpy as np

import sensorline as sl
from sensorline.kernel import kernel
from sensorline.nodes.cloud.points import scratch

BITS = 21
_MIDDLE = 1 << (BITS - 1)
_REACH = _MIDDLE - 4  # leaves room to add a neighbour's offset to a key without a carry
_NO_KEY = -1
_LOW_BITS = 2.0**52  # a whole number added to this lies in the low bits of the float
_BLOCK = 512  # points whose keys are worked out at once, in loops that vectorise and stay in the first-level cache


class Grid(NamedTuple):
    """Cells are numbered from 1 in the order of their first points. The arrays last until the thread's next grid.

    Attributes:
        cells: int32 [N], each point's cell. 0 is for one that is not finite, or is a million cells from the rest.
        keys: int64 [cells + 1], each cell's key.
        table: Cell numbers by the hash of their keys, for `find`.
        strays: How many points are in cell 0.
    """

    cells: sl.Array
    keys: sl.Array
    table: sl.Array
    strays: int


@kernel(inline="always")
def _slot(key: int, table: sl.Array) -> np.uint64:
    return (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) * np.uint64(len(table)) >> np.uint64(32)


@kernel(inline="always")
def _next(slot: np.uint64, table: sl.Array) -> np.uint64:
    return slot + np.uint64(1) if slot + np.uint64(1) < np.uint64(len(table)) else np.uint64(0)


@kernel(inline="always")
def find(key: int, keys: sl.Array, table: sl.Array) -> int:
    """The number of the cell with that key, or 0 if it is empty."""
    slot = _slot(key, table)
    while table[slot] and keys[table[slot]] != key:
        slot = _next(slot, table)
    cell: int = table[slot]
    return cell


@kernel
def _pack(flat: sl.Array, size: float, origin: tuple[float, float, float], keys: sl.Array) -> None:
    for i in range(len(keys)):
        x = np.floor(np.float64(flat[3 * i]) / size) - origin[0]
        y = np.floor(np.float64(flat[3 * i + 1]) / size) - origin[1]
        z = np.floor(np.float64(flat[3 * i + 2]) / size) - origin[2]
        near = (abs(x) < _REACH) & (abs(y) < _REACH) & (abs(z) < _REACH)
        high = np.float64((x + _MIDDLE) * (1 << BITS) + (y + (_MIDDLE + _LOW_BITS))).view(np.int64)
        low = np.float64(z + (_MIDDLE + _LOW_BITS)).view(np.int64)
        keys[i] = high << BITS | low & ((1 << BITS) - 1) if near else _NO_KEY


@kernel
def _shorten(block: sl.Array, runs: sl.Array, numbers: sl.Array) -> int:
    """Lists each run of equal keys once, and notes every point's run. Neighbours in a sweep often share a cell."""
    run, last = 0, block[0]
    for i in range(len(block)):
        key = block[i]
        run += key != last
        runs[np.uint32(run)] = last = key
        numbers[i] = run
    return run + 1


@kernel("const f4[::1], f8, UniTuple(f8, 3), i4[::1], i8[::1], i4[::1]")
def _number(
    flat: sl.Array, size: float, origin: tuple[float, float, float], cells: sl.Array, keys: sl.Array, table: sl.Array
) -> tuple[int, int]:
    block, runs = np.empty(_BLOCK, np.int64), np.empty(_BLOCK, np.int64)
    count = strays = 0
    for start in range(0, len(cells), _BLOCK):
        numbers = cells[start : start + _BLOCK]
        _pack(flat[3 * start :], size, origin, block[: len(numbers)])
        for run in range(_shorten(block[: len(numbers)], runs, numbers)):
            key = runs[run]
            if key == _NO_KEY:
                runs[run] = 0
                continue
            # Whether a cell is new cannot be predicted, so no branch may depend on it: an empty slot matches too.
            keys[0] = key
            slot = _slot(key, table)
            while keys[np.uint32(table[slot])] != key:
                slot = _next(slot, table)
            cell = table[slot]
            keys[np.uint32(count + 1)] = key
            count += cell == 0
            runs[run] = table[slot] = cell + (cell == 0) * count
        for i in range(len(numbers)):
            numbers[i] = runs[np.uint32(numbers[i])]
        for i in range(len(numbers)):
            strays += numbers[i] == 0
    return count, strays


def _middle(xyz: sl.Array, size: float) -> tuple[float, ...]:
    """A cell among most of the points, which may lie far from zero, as they do in a map's frame."""
    sample = [point for point in xyz[:: len(xyz) // 16 + 1].tolist() if math.isfinite(sum(point))]
    sample = sample or xyz[np.isfinite(xyz).all(axis=1)][:16].tolist() or [[0.0, 0.0, 0.0]]
    return tuple(float(np.floor(sorted(axis)[len(axis) // 2] / size)) for axis in zip(*sample, strict=True))


def build(xyz: sl.Array, size: float) -> Grid:
    """The grid of contiguous float32 [N, 3] points."""
    cells, keys = scratch("cells", len(xyz), np.int32), scratch("keys", len(xyz) + 2, np.int64)
    table = scratch("table", len(xyz) * 3 // 2 + 2, np.int32)  # never full, so every probe ends
    table.view(np.uint8).fill(0)
    count, strays = _number(xyz.reshape(-1), size, _middle(xyz, size), cells, keys, table)
    return Grid(cells, keys[: count + 1], table, strays)
