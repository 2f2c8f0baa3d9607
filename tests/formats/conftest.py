import collections
import dataclasses
import enum
import struct
from collections.abc import Mapping
from types import SimpleNamespace

import numpy as np
import pytest

import sensorline as sl


@dataclasses.dataclass(frozen=True)
class Track:
    name: object
    history: object


class Mode(enum.Enum):
    IDLE = 1
    BUSY = 2


Pair = collections.namedtuple("Pair", "left right")
PADDED = np.dtype([("a", "u1"), ("b", "f8", (2,))], align=True)
DTYPES = ["u1", "i2", ">u2", "f2", "f4", ">f8", "i8", "c8", "?", "U3", "S2", "M8[ns]", PADDED]


def noise(random, dtype, *shape):
    """Random bits, so with NaNs of every kind, and often strided."""
    dtype = np.dtype(dtype)
    if dtype.kind in "bU":
        return random.integers(0, 2, shape).astype(dtype)
    array = np.frombuffer(random.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)
    return array[::-1] if shape and random.random() < 0.3 else array


def payload(random, most):
    n = int(random.integers(0, most))
    camera = sl.CameraInfo((n, 7), K=noise(random, "f8", 3, 3), D=noise(random, "f8", 5))
    pose = sl.Pose(noise(random, "f8", 3), rotation=noise(random, "f8", 4), parent="/map", child="é")
    columns = {name: noise(random, DTYPES[random.integers(len(DTYPES))], 40 * n) for name in ("x", "ring", "t")}
    columns["normal"] = noise(random, "f4", 40 * n, 3)
    choices = [
        lambda: sl.Image(noise(random, "u1", n, 161, 3), encoding="bgr8", camera=camera),
        lambda: sl.Image(noise(random, "f4", n, 90, 1), encoding="32FC1"),
        lambda: sl.Image(noise(random, "u1", 3 * n, 200), encoding="yuv420p", matrix="bt709", full_range=True),
        lambda: sl.PointCloud(noise(random, "f4", 40 * n, 3), fields=columns),
        lambda: sl.PointCloud(noise(random, "f4", 40 * n, 3)),
        lambda: sl.Detections(noise(random, "f4", n, 4), scores=noise(random, "f4", n), classes=noise(random, "i8", n)),
        lambda: sl.Imu(noise(random, "f8", 3), angular_velocity=noise(random, "f8", 3)),
        lambda: sl.Audio(noise(random, "f4", 60 * n, 2), sample_rate=16000),
        lambda: sl.LaserScan(noise(random, "f4", 9 * n), angle_min=0.1, angle_increment=np.float32(0.3)),
        lambda: sl.LaserScan(noise(random, "f4", n), angle_min=1e300, angle_increment=1, intensities=np.arange(n)),
        lambda: camera,
        lambda: pose,
        lambda: [pose, pose],
    ]
    return choices[random.integers(len(choices))]()


def value(random, most=120, depth=0):
    """Anything that may travel on an edge."""

    def inner():
        return value(random, most, depth + 1)

    dtype = DTYPES[random.integers(len(DTYPES))]
    scalars = [None, True, -(2**63), 2**64, -(10**5000), -0.0, float("nan"), "", "a\0é", "\udc80", b"\xff", 1 + 2j]
    choices = [
        lambda: scalars[random.integers(len(scalars))],
        lambda: noise(random, ["f2", "u8", "?", "M8[s]", "m8[s]"][random.integers(5)], 1)[0],
        lambda: noise(random, dtype, *random.integers(0, most, random.integers(3))),
        lambda: np.array([["a", "é"]], object),
        lambda: payload(random, most),
        lambda: payload(random, most),
        lambda: Mode.BUSY,
        lambda: [inner() for _ in range(random.integers(4))],
        lambda: (inner(),),
        lambda: {"a": inner(), 3: inner(), (1, "b"): None},
        lambda: Track(inner(), inner()),
        lambda: Pair(inner(), 1),
    ]
    return choices[random.integers(len(choices) if depth < 2 else 7)]()


def message(random, most=120):
    stamp = [0, -1, -(2**63), 2**63 - 1, int(random.integers(2**60))][random.integers(5)]
    meta = [{}, {"frame": "base"}, {"frame": 3, "to_source": noise(random, "f8", 9, 2, 3)}][random.integers(3)]
    return sl.Message(value(random, most), stamp, meta)


def bits(item):
    """A form that compares equal only for the same types, order and bits. It shares no code with the package."""
    if isinstance(item, sl.Message):
        return item.stamp, bits(item.value), bits(item.meta)
    if isinstance(item, np.ndarray | np.generic):
        if item.dtype.names:
            return item.dtype, [bits(item[name]) for name in item.dtype.names]
        return type(item), item.dtype, item.shape, item.tolist() if item.dtype.hasobject else item.tobytes()
    if isinstance(item, Mapping):
        return [(bits(key), bits(entry)) for key, entry in item.items()]
    if dataclasses.is_dataclass(item):
        return type(item), [bits(getattr(item, field.name)) for field in dataclasses.fields(item)]
    if isinstance(item, list | tuple):
        return type(item), [bits(entry) for entry in item]
    return type(item), struct.pack("d", item) if type(item) is float else item


def damage(random, data):
    """A copy with a few bytes changed, often to the extremes that sizes trip over."""
    data = bytearray(data)
    for _ in range(random.integers(1, 4)):
        at = int(random.integers(len(data)))
        patch = [random.bytes(1), bytes([data[at] ^ 1 << random.integers(8)]), b"\xff" * 4, b"\0" * 4, b"\x7f"]
        patch = patch[random.integers(len(patch))][: len(data) - at]
        data[at : at + len(patch)] = patch
    return bytes(data)


@pytest.fixture(scope="session")
def samples():
    return SimpleNamespace(message=message, bits=bits, damage=damage, noise=noise, Track=Track, Mode=Mode)
