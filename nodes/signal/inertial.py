"""A row of numbers as an IMU sample."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

import sensorline as sl
from sensorline.nodes.arguments import one_of, unwrapped, whole

GRAVITY = 9.80665

_ACCELERATIONS = {"m/s^2": 1.0, "g": GRAVITY, "mg": GRAVITY / 1000}
_RATES = {"rad/s": 1.0, "deg/s": math.pi / 180}

# What the heading of a column gives away about its quantity and its unit.
_QUANTITIES = {"acceleration": r"acc|^a_?[xyz]\b|^a_rs", "angular_velocity": r"gyr|angular|^[gw]_?[xyz]\b|^w_rs"}
_UNITS = {"g": r"[(\[]g[)\]]", "mg": r"[(\[]mg[)\]]", "m/s^2": r"m/s|m s\^", "deg/s": r"deg|°|dps", "rad/s": r"rad"}


def _indices(name: str, columns: Sequence[int], count: int, width: int | None) -> list[int]:
    if len(columns) != count:
        raise sl.SettingError(name, f"must list {count} positions in the row, not {list(columns)}")
    found = [whole(name, column, 0) for column in columns]
    if width is not None and max(found) >= width:
        raise sl.SettingError(name, f"{found} reaches past a row of {width} numbers", "Positions count from 0.")
    return found


def _doubts(name: str, unit: str, headings: Sequence[str]) -> list[str]:
    for heading in headings:
        kinds = [kind for kind, pattern in _QUANTITIES.items() if re.search(pattern, heading.lower())]
        units = [known for known, pattern in _UNITS.items() if re.search(pattern, heading.lower())]
        if kinds and name not in kinds:
            return [f"`{name}` reads the column '{heading}'. Set it to the positions of the right columns"]
        if units and unit not in units:
            return [f"`{name}_unit` is {unit}, but the column is called '{heading}'. Set it to {units[0]}"]
    return []


def _ports(
    acceleration: Sequence[int],
    angular_velocity: Sequence[int],
    orientation: Sequence[int] | None,
    acceleration_unit: str,
    angular_velocity_unit: str,
    upstream: Mapping[str, sl.Port],
) -> sl.Ports:
    headings = upstream.get("row", sl.Port()).facts.get("columns")
    width = len(headings) if headings else None
    if orientation is not None:
        _indices("orientation", orientation, 4, width)
    warnings = []
    for name, columns, unit in (
        ("acceleration", acceleration, acceleration_unit),
        ("angular_velocity", angular_velocity, angular_velocity_unit),
    ):
        found = _indices(name, columns, 3, width)
        warnings += _doubts(name, unit, [str(headings[i]) for i in found] if headings else [])
    return sl.Ports(warnings=warnings)


@sl.declare(ports=_ports)
def to_imu(
    row: sl.Array,
    *,
    acceleration: tuple[int, int, int] = (0, 1, 2),
    angular_velocity: tuple[int, int, int] = (3, 4, 5),
    orientation: tuple[int, int, int, int] | None = None,
    acceleration_unit: Literal["m/s^2", "g", "mg"] = "m/s^2",
    angular_velocity_unit: Literal["rad/s", "deg/s"] = "rad/s",
) -> sl.Imu:
    """Makes an IMU sample, in SI units, from a row of numbers such as the `csv` node gives.

    The check warns where a column's heading contradicts the quantity or the unit that it is read as.

    Args:
        row: A flat array of numbers.
        acceleration: The positions of x, y and z in the row, from 0. Gravity is included.
        angular_velocity: The same for the gyroscope.
        orientation: The positions of a quaternion's x, y, z and w, if the row has one.
        acceleration_unit: The row's unit. One g is 9.80665 m/s².
        angular_velocity_unit: The row's unit.

    Returns:
        The sample.
    """
    one_of("acceleration_unit", acceleration_unit, _ACCELERATIONS)
    one_of("angular_velocity_unit", angular_velocity_unit, _RATES)
    values = np.asarray(unwrapped(row)[0])
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        raise sl.InputError(f"to_imu takes a flat row of numbers, not {values.dtype} {list(values.shape)}")
    values, width = values.astype(np.float64, copy=False), len(values)
    return sl.Imu(
        values[_indices("acceleration", acceleration, 3, width)] * _ACCELERATIONS[acceleration_unit],
        angular_velocity=values[_indices("angular_velocity", angular_velocity, 3, width)]
        * _RATES[angular_velocity_unit],
        orientation=None if orientation is None else values[_indices("orientation", orientation, 4, width)],
    )
