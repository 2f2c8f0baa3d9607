"""Moves a cloud from one coordinate frame to another."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import sensorline as sl
from sensorline.kernel import kernel
from sensorline.nodes.arguments import needed_once_wired
from sensorline.nodes.cloud import settings
from sensorline.nodes.cloud.points import coordinates

_NORMALS = (("normal_x", "normal_y", "normal_z"), ("nx", "ny", "nz"))


@kernel("const f4[:, :], UniTuple(f8, 12), f4[:, ::1]")
def _move(xyz: sl.Array, m: tuple[float, ...], out: sl.Array) -> None:
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        out[i, 0] = m[0] * x + m[1] * y + m[2] * z + m[3]
        out[i, 1] = m[4] * x + m[5] * y + m[6] * z + m[7]
        out[i, 2] = m[8] * x + m[9] * y + m[10] * z + m[11]


def rows_of(matrix: sl.Array) -> tuple[float, ...]:
    """The top three rows of a [4, 4] matrix, as a kernel takes them."""
    return tuple(matrix[:3].reshape(-1).tolist())


def mapping(
    frame: str | None, pose: sl.Pose | None, translation: settings.Vector, rotation: settings.Quaternion
) -> tuple[sl.Array, str]:
    """The matrix that applies the fixed placement and then the pose, and the frame that the pose leads to."""
    fixed = settings.placement(translation, rotation)
    if pose is None:
        return fixed, ""
    if not np.isfinite(pose.translation).all():
        raise sl.InputError(f"the pose's translation {pose.translation.tolist()} is not finite")
    known = frame and pose.child and np.array_equal(fixed, np.eye(4))
    if known and str(frame).lstrip("/") != pose.child.lstrip("/"):
        raise sl.InputError(
            f"the cloud is in frame '{frame}', but the pose moves points from '{pose.child}' to '{pose.parent}'. "
            f"Set `translation` and `rotation` to where '{frame}' lies in '{pose.child}', or wire another pose"
        )
    return pose.matrix @ fixed, pose.parent


def _turn_normals(fields: Mapping[str, sl.Array], rotation: sl.Array, ctx: sl.Context) -> dict[str, sl.Array]:
    turned = dict(fields)
    for name in ("normal", "normals"):
        if name in fields and fields[name].shape[1:] == (3,) and fields[name].dtype.kind == "f":
            turned[name] = ctx.empty(fields[name].shape, fields[name].dtype)
            np.einsum("ij,nj->ni", rotation, fields[name], out=turned[name], casting="same_kind")
    for names in _NORMALS:
        if all(name in fields and fields[name].ndim == 1 and fields[name].dtype.kind == "f" for name in names):
            for name, row in zip(names, rotation, strict=True):
                turned[name] = ctx.empty(fields[name].shape, fields[name].dtype)
                turned[name][...] = sum(weight * fields[part] for weight, part in zip(row, names, strict=True))
    return turned


def _ports(translation: settings.Vector, rotation: settings.Quaternion, upstream: Mapping[str, sl.Port]) -> sl.Ports:
    settings.placement(translation, rotation)
    inputs = {"cloud": sl.Message[sl.PointCloud], **needed_once_wired(upstream, pose=sl.Pose)}
    return sl.Ports(inputs=inputs, outputs={"out": sl.PointCloud})


@sl.declare(ports=_ports)
def transform(
    cloud: sl.PointCloud | sl.Message[sl.PointCloud],
    pose: sl.Pose | None = None,
    *,
    translation: settings.Vector = (0.0, 0.0, 0.0),
    rotation: settings.Quaternion = (0.0, 0.0, 0.0, 1.0),
    frame: str | None = None,
    ctx: sl.Context | None = None,
) -> sl.PointCloud | sl.Message[sl.PointCloud]:
    """Moves a cloud into another coordinate frame.

    The fixed placement comes first, such as a sensor's on its robot, and then the pose, such as the robot's in a map.
    A pose from any frame but the cloud's is refused, unless a fixed placement lies between them.

    Args:
        cloud: The points. Called directly, it takes a cloud or a message, and returns the same kind.
        pose: Maps its `child` frame to its `parent`. Where it is wired, a cloud that has no pose to match is skipped.
        translation: Where the cloud's origin lies in the new frame, in metres.
        rotation: How the cloud's axes lie in the new frame, as an xyzw quaternion.
        frame: The new frame's name, for `meta["frame"]`. By default it is the pose's parent or, with none, empty.

    Returns:
        The same points and fields. Normals are turned too: `normal`, `normals`, `normal_x` to `normal_z`, `nx` to `nz`.
    """
    ctx = ctx or sl.Context()
    message: Any = cloud if isinstance(cloud, sl.Message) else sl.Message(cloud)
    matrix, parent = mapping(message.meta.get("frame"), pose, translation, rotation)
    xyz = coordinates(message.value, ctx)
    out = ctx.empty(xyz.shape, np.float32)
    _move(xyz, rows_of(matrix), out)
    moved = sl.PointCloud(out, fields=_turn_normals(message.value.fields, matrix[:3, :3], ctx))
    if isinstance(cloud, sl.Message):
        return sl.Message(moved, cloud.stamp, {**cloud.meta, "frame": parent if frame is None else frame})
    return moved
