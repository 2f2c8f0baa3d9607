import collections
import dataclasses
import enum
import struct
from collections.abc import Mapping
from types import SimpleNamespace

import mcap.writer
import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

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
    columns["rgb"], columns["rgba"] = noise(random, "u1", 40 * n, 3), noise(random, "u1", 40 * n, 4)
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


@pytest.fixture(scope="session")
def write_bag():
    """Writes (topic, log time, ROS 2 message) with rosbags or the mcap library, as a kind such as `ros1-bz2`."""
    ros1, ros2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_JAZZY)
    ros1.register({"tf2_msgs/msg/TFMessage": ros2.fielddefs["tf2_msgs/msg/TFMessage"]})

    def with_rosbags(writer, store, rows):
        with writer:
            kinds = {topic: message.__msgtype__ for topic, _, message in rows}
            connections = {topic: writer.add_connection(topic, kind, typestore=store) for topic, kind in kinds.items()}
            for topic, time, message in rows:
                data = ros2.serialize_cdr(message, kinds[topic])
                writer.write(connections[topic], time, ros2.cdr_to_ros1(data, kinds[topic]) if store is ros1 else data)

    def with_mcap(file, option, rows):
        compression = mcap.writer.CompressionType.LZ4 if option == "lz4" else mcap.writer.CompressionType.ZSTD
        writer, channels = mcap.writer.Writer(file, 2000, compression, use_chunking=option != "loose"), {}
        writer.start("ros2")
        for topic, time, message in rows:
            kind = message.__msgtype__
            if topic not in channels:
                schema = writer.register_schema(kind, "ros2msg", ros2.generate_msgdef(kind, ros_version=2)[0].encode())
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            data = ros2.serialize_cdr(message, kind, little_endian=option != "big")
            writer.add_message(channels[topic], time, bytes(data), time)
        writer.finish()

    def write(folder, kind, rows):
        family, _, option = kind.partition("-")
        if family == "ros1":
            writer = rosbag1.Writer(folder / "a.bag")
            writer.chunk_threshold = 2000
            if option:
                writer.set_compression(writer.CompressionFormat[option.upper()])
            with_rosbags(writer, ros1, rows)
            return folder / "a.bag"
        if family == "mcap":
            with (folder / "a.mcap").open("wb") as file:
                with_mcap(file, option, rows)
            return folder / "a.mcap"
        storage = rosbag2.StoragePlugin.MCAP if option == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(folder / "a", version=9, storage_plugin=storage)
        if option in ("file", "message"):
            writer.set_compression(rosbag2.CompressionMode[option.upper()], rosbag2.CompressionFormat.ZSTD)
        with_rosbags(writer, ros2, rows)
        return folder / "a" / "a.db3" if option == "db3" else folder / "a"

    return write
