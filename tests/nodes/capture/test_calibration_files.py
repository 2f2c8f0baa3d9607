import cv2
import numpy as np
import pytest

import sensorline as sl
from sensorline.nodes.capture import calibration, load_calibration

ROS = """image_width: 640
image_height: 480
camera_matrix:
  rows: 3
  cols: 3
  data: [500.5, 0, 320, 0, 501, 240, 0, 0, 1]
distortion_model: equidistant
distortion_coefficients:
  rows: 1
  cols: 4
  data: [-0.1, 0.2, 1e-3, 0.]
"""
CAMERA = sl.CameraInfo((640, 480), K=[500.5, 0, 320, 0, 501, 240, 0, 0, 1], D=[-0.1, 0.2, 1e-3, 0], model="equidistant")


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "é.YAML").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_calibration(tmp_path / "é.YAML")

    return read


def test_real_ros_and_opencv_files(data):
    (message,) = calibration(path=data / "calib/ros/test_calibration.yaml", frame="cam")
    assert message.stamp < 0 and message.meta == {"frame": "cam"}
    assert (message.value.size, message.value.K[1, 2], message.value.D[1]) == ((640, 480), 252.247, 1.59252)
    storage = cv2.FileStorage(str(path := data / "calib/opencv/left_intrinsics.yml"), cv2.FILE_STORAGE_READ)
    K, D = (storage.getNode(name).mat() for name in ("camera_matrix", "distortion_coefficients"))
    assert load_calibration(path) == sl.CameraInfo((640, 480), K=K, D=D.ravel())


def test_random_cameras_that_opencv_writes_read_back_exactly(tmp_path):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        fx, fy, cx, cy = rng.uniform(1, 4000, 4)
        K, D = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), rng.normal(0, 0.1, rng.choice([5, 8, 14]))
        size = tuple(rng.integers(1, 9000, 2).tolist())
        storage = cv2.FileStorage(str(tmp_path / "c.yml"), cv2.FILE_STORAGE_WRITE)
        names = [("camera_matrix", "distortion_coefficients"), ("cameraMatrix", "distCoeffs"), ("K", "D")][seed % 3]
        for name, value in zip(("image_width", "image_height", *names), (*size, K, D[None]), strict=True):
            storage.write(name, value)
        storage.release()
        model = "plumb_bob" if len(D) == 5 else "rational_polynomial"
        assert load_calibration(tmp_path / "c.yml") == sl.CameraInfo(size, K=K, D=D, model=model)


@pytest.mark.parametrize(
    "content",
    [
        ROS.replace("\n", "\r\n").encode("utf-8-sig"),
        ROS.encode("utf-16"),
        f"# München\n{ROS}".replace("  ", "\t").encode("cp1252"),
        "width: 640\nheight: 480\ndistortion_model: fisheye\nd: [-0.1, 0.2, 0.001, 0]\n"
        "k:\n- [500.5, 0, 320]\n- [0, 501, 240]\n- [0, 0, 1]\n---\n",
        "cam0:\n  intrinsics: [500.5, 501, 320, 240]\n  resolution: [640, 480]\n"
        "  distortion_model: equidistant\n  distortion_coeffs: [-0.1, 0.2, 0.001, 0]\n",
    ],
)
def test_the_same_camera_saved_another_way(read, content):
    assert read(content) == CAMERA


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ROS.replace("distortion_model: equidistant\n", ""), "fisheye's k1 to k4"),
        (ROS.replace("equidistant", "fov"), "'fov' is unknown"),
        (ROS.replace("equidistant", "rational_polynomial"), "takes 8 or 12 or 14"),
        (ROS.replace("-0.1", "-0,1"), "decimal comma"),
        (ROS.replace("501", ".nan"), "where a number belongs"),
        (ROS.replace("500.5", "0"), "fx, fy > 0"),
        (ROS.replace("image_width: 640\n", ""), "Add image_width"),
        (ROS.partition("distortion_co")[0], "no distortion_coefficients"),
        (ROS + "image_width: 320\n", "duplicate key"),
        (ROS[:90], "not valid YAML"),
        ("cam0: {a: 1}\ncam1: {a: 1}\n", "cam0, cam1"),
        (
            "a: &a [x, x]\n"
            + "".join(f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdefghij", "bcdefghijk", strict=True)),
            "where a number",
        ),
        pytest.param("[" * 600, "not valid YAML", id="deep"),
        pytest.param("#" * 3_000_000, "may have 2,097,152", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(sl.InputError, match=message):
        read(content)
