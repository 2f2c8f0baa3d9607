"""Follows the ground where it leaves its plane: over a road's camber, a kerb or the foot of a hill."""

import numpy as np

import sensorline as sl
from sensorline.kernel import kernel

SIDE = 192  # patches along each side of the map. Beyond it, the ground is the plane itself


@kernel("const f8[::1], const i4[::1], f8, f8[::1]")
def _levels(heights: sl.Array, patches: sl.Array, distance: float, levels: sl.Array) -> None:
    """The mean height of each patch's lowest layer of points, or NaN where it has none."""
    lowest, counts = np.empty(len(levels)), np.empty(len(levels))
    for patch in range(len(levels)):
        lowest[patch], counts[patch], levels[patch] = np.inf, 0, 0
    for i in range(len(patches)):
        lowest[patches[i]] = min(lowest[patches[i]], heights[i])
    for i in range(len(patches)):
        if heights[i] <= lowest[patches[i]] + distance:
            levels[patches[i]] += heights[i]
            counts[patches[i]] += 1
    for patch in range(len(levels)):
        levels[patch] /= counts[patch]


@kernel("const f8[::1], f8, f8[::1]")
def _spread(levels: sl.Array, distance: float, ground: sl.Array) -> None:
    """Grows outwards from the patches on the plane. A patch's level is ground if it continues its neighbours'."""
    queue, queued = np.empty(SIDE * SIDE, np.int64), np.empty(SIDE * SIDE, np.bool_)
    end = 0
    for patch in range(SIDE * SIDE):
        queued[patch] = abs(levels[patch]) <= distance / 2
        ground[patch] = levels[patch] if queued[patch] else np.nan
        if queued[patch]:
            queue[end] = patch
            end += 1
    at = 0
    while at < end:
        patch = queue[at]
        at += 1
        total, known = 0.0, 0
        for row in range(max(patch // SIDE - 1, 0), min(patch // SIDE + 2, SIDE)):
            for column in range(max(patch % SIDE - 1, 0), min(patch % SIDE + 2, SIDE)):
                other = row * SIDE + column
                if not np.isnan(ground[other]):
                    total, known = total + ground[other], known + 1
                elif not queued[other]:
                    queue[end], queued[other] = other, True
                    end += 1
        if np.isnan(ground[patch]):
            ground[patch] = levels[patch] if abs(levels[patch] - total / known) <= distance else total / known


def under(heights: sl.Array, patches: sl.Array, distance: float) -> sl.Array:
    """The ground's height under each point.

    Args:
        heights: float64 [N], each point's height above the plane.
        patches: int32 [N], each point's patch as row × SIDE + column, or SIDE² for one off the map.
        distance: The thickness of the ground, and the largest step from one patch to the next.
    """
    levels, ground = np.empty(SIDE * SIDE + 1), np.zeros(SIDE * SIDE + 1)
    _levels(heights, patches, distance, levels)
    _spread(levels, distance, ground)
    return np.nan_to_num(ground, copy=False).take(patches)
