"""Reading a cloud's arrays for a kernel, and picking points along with their fields."""

import threading
from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt

import sensorline as sl
from sensorline.kernel import kernel

_workspace = threading.local()
_KEPT = 2**25  # bytes: a larger working array is not worth holding on to


def scratch(name: str, length: int, dtype: npt.DTypeLike) -> sl.Array:
    """A flat working array, valid until this thread asks for that name again. It must never be emitted.

    Fresh pages for every cloud would cost more in page faults than the work done in them.
    """
    held: sl.Array | None = getattr(_workspace, name, None)
    if held is None or len(held) < length:
        held = np.empty(length + length // 4, dtype)
        if held.nbytes <= _KEPT:
            setattr(_workspace, name, held)
    return held[:length]


def coordinates(cloud: sl.PointCloud, ctx: sl.Context, *, packed: bool = False) -> sl.Array:
    """`cloud.xyz`, aligned and, if `packed`, contiguous. A view into a sensor's packet may need a copy for that."""
    if not isinstance(cloud, sl.PointCloud):
        raise sl.InputError(f"expected an sl.PointCloud, not {type(cloud).__name__}. Wrap [N, 3] points in one")
    xyz = cloud.xyz
    if xyz.flags.aligned and (xyz.flags.c_contiguous or not packed):
        return xyz
    ctx.count("bytes_copied", xyz.nbytes)
    return xyz.copy()


def columns(cloud: sl.PointCloud, names: Sequence[str]) -> sl.Array:
    """Fields with one number per point, side by side as float32 [N, len(names)]."""
    table = np.empty((len(cloud), len(names)), np.float32)
    for i, name in enumerate(names):
        if name not in cloud.fields:
            raise sl.SettingError("fields", f"the cloud has no field '{name}'", sl.suggest(name, cloud.fields))
        field = cloud.fields[name]
        if field.size != len(cloud) or field.dtype.kind not in "biuf":
            raise sl.SettingError("fields", f"'{name}' is {field.dtype} {list(field.shape)}, not one number per point")
        table[:, i] = field.reshape(-1)
    return table


def take(array: sl.Array, rows: sl.Array, ctx: sl.Context) -> sl.Array:
    """`array[rows]` in the node's output memory. The rows must exist."""
    if array.dtype.kind in "OT" or not len(rows):
        return ctx.adopt(array[rows])
    out = ctx.empty((len(rows), *array.shape[1:]), array.dtype)
    if array.flags.c_contiguous:
        return np.take(array, rows, axis=0, out=out, mode="clip")  # the default mode goes through a buffer
    out[...] = array[rows]
    return out


@kernel("const f4[:, :], const i4[::1], f4[:, ::1]")
def _gather(xyz: sl.Array, rows: sl.Array, out: sl.Array) -> None:
    for i in range(len(rows)):
        row = np.uint32(rows[i])
        out[i, 0], out[i, 1], out[i, 2] = xyz[row, 0], xyz[row, 1], xyz[row, 2]


def select(xyz: sl.Array, fields: Mapping[str, sl.Array], rows: sl.Array, ctx: sl.Context) -> sl.PointCloud:
    """The points at `rows` (int32, all of which must exist), with their fields."""
    out = ctx.empty((len(rows), 3), np.float32)
    _gather(xyz, rows, out)
    return sl.PointCloud(out, fields={name: take(field, rows, ctx) for name, field in fields.items()})


@kernel(inline="always")
def finite(x: float, y: float, z: float) -> bool:
    return (x - x) + (y - y) + (z - z) == 0
