import array
import dataclasses
import sys
import types

import cv2
import numpy as np
import pytest
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

import sensorline as sl
from sensorline.formats import from_ros, to_ros

STORE = get_typestore(Stores.ROS2_HUMBLE)
RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (6, 4, 3), np.uint8)
POSE = sl.Pose([1, 2, 3], rotation=Rotation.from_rotvec([0.1, 0.2, 0.3]).as_quat(), parent="map", child="base")
COLUMNS = {"ring": np.arange(5, dtype="u1"), "t": RANDOM.random(5), "rgb": PIXELS[:5, 0], "n": np.ones((5, 3), "f4")}
VALUES = [
    sl.Image(PIXELS, encoding="bgr8"),
    sl.Image(PIXELS[:, :, 0], encoding="nv12"),
    sl.Image(RANDOM.random((3, 2), np.float32), encoding="32FC1"),
    sl.CameraInfo((4, 6), K=[5, 0, 2, 0, 5, 3, 0, 0, 1], D=[1, 2, 3, 4], model="equidistant"),
    sl.PointCloud(RANDOM.random((5, 3)), fields=COLUMNS),
    sl.PointCloud([]),
    sl.Imu([1, 2, 3], angular_velocity=[4, 5, 6]),
    sl.Imu([1, 2, 3], angular_velocity=[4, 5, 6], orientation=[0, 1, 0, 0]),
    sl.LaserScan([1, 2, np.inf], angle_min=-1.0, angle_increment=0.5, intensities=[7, 8, 9]),
    POSE,
    [POSE, POSE],
]


def ros(kind, **fields):
    """A rosbags message whose other fields are zero."""
    return dataclasses.replace(to_ros({}, kind), **fields)


def raw(data):
    return np.frombuffer(bytes(data), np.uint8)


@pytest.fixture
def rclpy(monkeypatch):
    """Classes shaped like rclpy's: slots behind properties that insist on each field's type."""
    codes = {"uint8": "B", "float32": "f", "float64": "d"}

    def default(node, detail):
        if node == 1:
            return {"string": "", "bool": False}.get(detail[0], 0.0 if "float" in detail[0] else 0)
        if node == 2:
            return make(detail)()
        (inner, item), length = detail
        return [] if inner == 2 else np.zeros(length) if node == 3 else array.array(codes[item[0]])

    def checked(name):
        def assign(self, value):
            old = getattr(self, f"_{name}")
            assert type(value) is type(old) and getattr(value, "typecode", 0) == getattr(old, "typecode", 0)
            setattr(self, f"_{name}", value)

        return property(lambda self: getattr(self, f"_{name}"), assign)

    def make(kind):
        package, _, name = kind.split("/")
        if f"{package}.msg" not in sys.modules:
            monkeypatch.setitem(sys.modules, f"{package}.msg", types.ModuleType(f"{package}.msg"))
        module, fields = sys.modules[f"{package}.msg"], dict(STORE.fielddefs[kind][1])
        lists = {n: d[0][1] for n, (node, d) in fields.items() if node == 4 and d[0][0] == 2}
        described = {n: f"sequence<{lists[n].replace('/msg', '')}>" if n in lists else "" for n in fields}

        def init(self):
            for field, definition in fields.items():
                setattr(self, f"_{field}", default(*definition))

        if not hasattr(module, name):
            body = {"__slots__": ["_check_fields", *(f"_{n}" for n in fields)], "__init__": init}
            body |= {"__module__": f"{package}.msg._{name.lower()}", **{n: checked(n) for n in fields}}
            setattr(module, name, type(name, (), {**body, "get_fields_and_field_types": staticmethod(described.copy)}))
            list(map(make, lists.values()))
        return getattr(module, name)

    return make


@pytest.mark.parametrize("value", VALUES)
def test_payloads_survive_rosbags_serialisation_and_rclpy(value, rclpy):
    sent = sl.Message(value, 1_700_000_000_123_456_789, {"frame": "map"})
    message = to_ros(sent)
    kind = message.__msgtype__
    for other in (STORE.deserialize_cdr(STORE.serialize_cdr(message, kind), kind), to_ros(sent, rclpy(kind))):
        got = from_ros(other)
        assert (got.value, got.stamp) == (value, sent.stamp)
        assert got.meta == ({} if isinstance(value, list) else sent.meta)


def test_pixels_are_a_read_only_view_of_an_rclpy_message(rclpy):
    message = to_ros(VALUES[0], rclpy("sensor_msgs/msg/Image"))
    pixels = from_ros(message).value.data
    assert np.shares_memory(pixels, np.asarray(message.data)) and not pixels.flags.writeable


def test_an_object_with_no_type_name_is_known_by_its_fields():
    header = types.SimpleNamespace(stamp=types.SimpleNamespace(secs=2, nsecs=1), frame_id="/eye")
    fields = {"height": 1, "width": 2, "encoding": "Y8", "is_bigendian": 0, "step": 2, "data": b"\1\2"}
    expected = sl.Message(sl.Image(np.array([[1, 2]], "u1"), encoding="mono8"), 2_000_000_001, {"frame": "eye"})
    assert from_ros(types.SimpleNamespace(header=header, **fields)) == expected


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("padding", [0, 1, 8])
@pytest.mark.parametrize(
    ("encoding", "dtype", "shape"), [("mono16", "u2", ()), ("rgb16", "u2", (3,)), ("32FC1", "f4", ())]
)
def test_padded_rows_and_either_byte_order(order, padding, encoding, dtype, shape):
    pixels = RANDOM.integers(0, 60000, (3, 5, *shape)).astype(dtype)
    data = raw(b"".join(row.astype(order + dtype).tobytes() + b"\xff" * padding for row in pixels))
    fields = {"encoding": encoding, "is_bigendian": int(order == ">"), "step": len(data) // 3, "data": data}
    image = from_ros(ros("sensor_msgs/Image", height=3, width=5, **fields)).value
    assert image == sl.Image(pixels, encoding=encoding) and image.data.flags.aligned


@pytest.mark.parametrize(("step", "size"), [(12, 71), (12, 73), (11, 66), (2**32 - 1, 72)])
def test_an_image_whose_size_contradicts_its_header_is_refused(step, size):
    with pytest.raises(sl.InputError, match=f"4×6 bgr8.*holds {size}"):
        from_ros(dataclasses.replace(to_ros(VALUES[0]), step=step, data=np.zeros(size, "u1")))


def test_compressed_images_agree_with_opencv():
    def decoded(form, suffix, pixels, before=b""):
        data = raw(before + cv2.imencode(suffix, pixels)[1].tobytes())
        return from_ros(ros("sensor_msgs/CompressedImage", format=form, data=data)).value

    assert decoded("bgr8; png compressed bgr8", ".png", PIXELS) == sl.Image(PIXELS[..., ::-1], encoding="rgb8")
    assert np.allclose(decoded("jpg", ".jpg", np.full((8, 8, 3), (200, 90, 10), "u1")).data, (10, 90, 200), atol=3)
    assert decoded("bayer_rggb8; png compressed", ".png", PIXELS[..., 0]).encoding == "bayer_rggb8"
    depth = np.array([[0, 1010, 40010]], np.uint16)
    assert decoded("16UC1; compressedDepth png", ".png", depth, bytes(12)) == sl.Image(depth, encoding="16UC1")
    metres = decoded("32FC1; compressedDepth", ".png", depth, np.array([0, 2000, 10], "f4").tobytes()).data
    np.testing.assert_allclose(metres, [[np.nan, 2, 0.05]])
    with pytest.raises(sl.InputError, match="16-bit colour"):
        decoded("png", ".png", PIXELS.astype("u2"))
    assert np.array_equal(cv2.imdecode(to_ros(VALUES[0], "sensor_msgs/CompressedImage").data, -1), PIXELS)


def test_a_small_png_that_claims_a_huge_size_is_refused():
    data = cv2.imencode(".png", np.zeros((8400, 8400), "u1"))[1].ravel()
    with pytest.raises(sl.InputError, match="limit"):
        from_ros(ros("sensor_msgs/CompressedImage", format="png", data=data))


def test_realsense_camera_info_and_binning():
    k = np.array([600.0, 0, 320, 0, 600, 240, 0, 0, 1])
    info = ros("sensor_msgs/CameraInfo", width=640, height=480, k=k, d=np.ones(5), distortion_model="Brown Conrady")
    assert from_ros(info).value == sl.CameraInfo((640, 480), K=k, D=np.ones(5), model="plumb_bob")
    roi = ros("sensor_msgs/RegionOfInterest", x_offset=20, y_offset=40, width=200, height=100)
    camera = from_ros(dataclasses.replace(info, roi=roi, binning_x=2, binning_y=2)).value
    assert (camera.size, camera.K.tolist()) == ((100, 50), [[300, 0, 150], [0, 300, 100], [0, 0, 1]])


@pytest.mark.parametrize("order", "<>")
def test_a_cloud_in_any_field_order_padding_and_alignment(order):
    layout = {"t": ("f8", 1, 8), "z": ("f4", 9, 7), "x": ("f8", 15, 8), "rgb": ("u4", 23, 6), "y": ("i2", 27, 3)}
    formats, offsets = [order + f[0] for f in layout.values()], [f[1] for f in layout.values()]
    points = np.zeros((2, 3), {"names": list(layout), "formats": formats, "offsets": offsets, "itemsize": 31})
    for name in "txyz":
        points[name] = RANDOM.integers(-99, 99, (2, 3))
    points["rgb"] = 0x010203
    fields = [ros("sensor_msgs/PointField", name=n, offset=f[1], datatype=f[2], count=1) for n, f in layout.items()]
    data = raw(b"".join(row.tobytes() + bytes(5) for row in points))
    sizes = {"height": 2, "width": 3, "point_step": 31, "row_step": 98}
    message = ros("sensor_msgs/PointCloud2", fields=fields, is_bigendian=order == ">", data=data, **sizes)
    cloud, flat = from_ros(message), points.ravel()
    columns = {"t": flat["t"], "rgb": np.tile([1, 2, 3], (6, 1))}
    assert cloud.value == sl.PointCloud(np.stack([flat[axis] for axis in "xyz"], 1), fields=columns)
    assert cloud.meta == {"grid": (3, 2)}
    for change, cause in [
        ({"width": 2**32 - 1}, "holds 196"),
        ({"fields": fields[:3]}, "x, y and z"),
        ({"fields": [*fields, dataclasses.replace(fields[0], name="u", offset=24)]}, "does not fit"),
    ]:
        with pytest.raises(sl.InputError, match=cause):
            from_ros(dataclasses.replace(message, **change))


def test_a_real_cloud_with_an_unaligned_float64(data):
    message = STORE.deserialize_cdr(
        (data / "lidar/cloudini/dds_message.bin").read_bytes(), "sensor_msgs/msg/PointCloud2"
    )
    cloud, rows = from_ros(message).value, message.data.reshape(-1, 26)
    wide = next(field for field in message.fields if field.datatype == 8)
    assert cloud.xyz.tobytes() == rows[:, :12].tobytes()
    assert cloud.fields[wide.name].tobytes() == rows[:, wide.offset : wide.offset + 8].tobytes()


def test_odometry_and_every_form_of_pose():
    meta = {"linear_velocity": np.array([1.0, 0, 0]), "angular_velocity": np.array([0, 0, 2.0])}
    message = to_ros(sl.Message(POSE, 5, meta), "nav_msgs/msg/Odometry")
    assert (message.pose.pose.position.y, message.twist.twist.angular.z, message.child_frame_id) == (2, 2, "base")
    assert from_ros(message).value == POSE and from_ros(message).meta["angular_velocity"].tolist() == [0, 0, 2]
    for name in ("Pose", "PoseStamped", "PoseWithCovarianceStamped", "Transform"):
        assert np.array_equal(from_ros(to_ros(POSE, f"geometry_msgs/{name}")).value.matrix, POSE.matrix)


def test_other_types_are_plain_dicts():
    message = to_ros(sl.Message({"latitude": 48.1, "status": {"service": 1}}, 7), "sensor_msgs/NavSatFix")
    got = from_ros(STORE.deserialize_cdr(STORE.serialize_cdr(message, message.__msgtype__), message.__msgtype__))
    assert (got.stamp, got.value["latitude"], got.value["status"]) == (7, 48.1, {"status": 0, "service": 1})
    assert from_ros(ros("std_msgs/String", data="a")) == sl.Message({"data": "a"})
    assert from_ros(ros("std_msgs/Empty")).value == {}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: from_ros(3), "message object"),
        (lambda: to_ros(np.zeros(3)), "no ROS type"),
        (lambda: to_ros(POSE, "sensor_msgs/Image"), "cannot be made"),
        (lambda: to_ros({"dta": "a"}, "std_msgs/String"), "Did you mean 'data'"),
        (lambda: to_ros(sl.Message(POSE, 2**62)), "32 bits"),
        (lambda: to_ros(sl.PointCloud([[0, 0, 0]], fields={"id": np.zeros(1, "i8")})), "'id'"),
    ],
)
def test_what_does_not_fit_is_refused(call, cause):
    with pytest.raises(sl.InputError, match=cause):
        call()
