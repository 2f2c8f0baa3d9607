"""Checks of the settings that describe boxes, sizes and placements."""

import math
from typing import Any

import sensorline as sl

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]

MAX_ELEMENTS = 2**28  # of an array whose size comes from settings alone


def numbers(name: str, value: Any, length: int, *, infinite: bool = False) -> tuple[float, ...]:
    try:
        found = () if isinstance(value, str) else tuple(map(float, value))
    except (TypeError, ValueError):
        found = ()
    if len(found) != length or any(math.isnan(x) or (math.isinf(x) and not infinite) for x in found):
        raise sl.SettingError(name, f"must be {length} {'' if infinite else 'finite '}numbers, not {value!r}")
    return found


def corners(low: Any, high: Any, *, infinite: bool = False) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The settings `min` and `max` of a box."""
    first, last = numbers("min", low, 3, infinite=infinite), numbers("max", high, 3, infinite=infinite)
    if any(a > b for a, b in zip(first, last, strict=True)):
        raise sl.SettingError("max", f"{list(last)} is below min {list(first)}", "Each is a corner, as [x, y, z].")
    return first, last


def pixels(name: str, size: Any) -> tuple[int, int]:
    width, height = numbers(name, size, 2)
    if width % 1 or height % 1 or min(width, height) < 1 or width * height > MAX_ELEMENTS // 8:
        raise sl.SettingError(name, f"must be [width, height], of {MAX_ELEMENTS // 8} pixels at most, not {size!r}")
    return int(width), int(height)


def placement(translation: Any, rotation: Any) -> sl.Array:
    """The [4, 4] matrix of a translation and an xyzw quaternion."""
    quaternion = numbers("rotation", rotation, 4)
    if abs(math.hypot(*quaternion) - 1) > 0.01:
        raise sl.SettingError(
            "rotation", f"{list(quaternion)} is not a unit quaternion", "No rotation is [0, 0, 0, 1]."
        )
    shift: Any = numbers("translation", translation, 3)
    turn: Any = quaternion
    return sl.Pose(shift, rotation=turn).matrix
