"""Checks of settings that the nodes share. They run at check time, and again for callers who use no graph."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import sensorline as sl

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]

MAX_ELEMENTS = 2**28  # of an array whose size comes from settings alone


def positive(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise sl.SettingError(name, f"must be a positive number, not {value!r}")
    return float(value)


def whole(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or not least <= int(value) < 2**31:
        raise sl.SettingError(name, f"must be a whole number from {least} to {2**31 - 1}, not {value!r}")
    return int(value)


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


def needed_once_wired(upstream: Mapping[str, sl.Port], **inputs: type) -> dict[str, sl.Port]:
    """Inputs that may be left unwired, but whose absence from one call would silently change the result."""
    return {name: sl.Port(kind, optional=name not in upstream) for name, kind in inputs.items()}


def placement(translation: Any, rotation: Any, name: str = "rotation") -> sl.Array:
    """The [4, 4] matrix of a translation and an xyzw quaternion."""
    quaternion = numbers(name, rotation, 4)
    if abs(math.hypot(*quaternion) - 1) > 0.01:
        raise sl.SettingError(name, f"{list(quaternion)} is not a unit quaternion", "No rotation is [0, 0, 0, 1].")
    shift: Any = numbers("translation", translation, 3)
    turn: Any = quaternion
    return sl.Pose(shift, rotation=turn).matrix
