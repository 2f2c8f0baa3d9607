import cv2
import numpy as np
import pytest

import sensorline as sl
from sensorline.nodes.vision import undistort

K = np.array([[517.3, 0, 318.6], [0, 516.5, 255.3], [0, 0, 1]])
LENSES = [
    ("plumb_bob", [0.2624, -0.9531, -0.0054, 0.0026, 1.1633]),
    ("Brown Conrady", [-0.27, 0.08, 0.002, -0.001]),
    ("rational_polynomial", [0.5, -2.7, 0.0007, -0.0003, 1.6, 0.38, -2.5, 1.5]),
    ("rational", [0.1, -0.05, 0.001, 0.002, 0.01, 0.3, 0.02, 0.01, 0.003, -0.001, 0.002, 0.001]),
    ("equidistant", [-0.01, 0.04, -0.04, 0.007]),
    ("fisheye", [0, 0, 0, 0]),
]


def reference(pixels, camera, zoom=1, method=cv2.INTER_LINEAR):
    module = cv2.fisheye if camera.model in ("fisheye", "equidistant") else cv2
    ideal = camera.K * [zoom, zoom, 1]
    maps = module.initUndistortRectifyMap(camera.K, camera.D, np.eye(3), ideal, camera.size, cv2.CV_32FC1)
    return cv2.remap(pixels, *maps, method)


@pytest.mark.parametrize("zoom", [1, 0.8])
@pytest.mark.parametrize(("model", "coefficients"), LENSES)
def test_a_photograph_is_straightened_as_opencv_does_it(data, model, coefficients, zoom):
    pixels = cv2.imread(str(data / "rgbd/tum_fr1/color/1305031790.645155.png"))
    camera = sl.CameraInfo((640, 480), K=K, D=coefficients, model=model)
    out = undistort(sl.Image(pixels, encoding="bgr8", camera=camera), zoom=zoom)
    np.testing.assert_allclose(out.data.astype(int), reference(pixels, camera, zoom), atol=1)
    np.testing.assert_allclose(out.camera.K, K * [zoom, zoom, 1])
    assert out.encoding == "bgr8" and not out.camera.D.any()


@pytest.mark.parametrize("encoding", ["mono8", "rgb8", "bgra8", "rgb16", "16SC1", "32FC3"])
def test_strided_noise_of_any_shape_matches_opencv(encoding):
    rng, (dtype, channels) = np.random.default_rng(0), sl.Image.layout(encoding)
    for _ in range(20):
        width, height = rng.integers(1, 70, 2).tolist()
        low = -200 if dtype.kind == "i" else 0
        pixels = rng.integers(low, 256, (height, 2 * width, channels)).astype(dtype)[:, ::2]
        matrix = [[60, 0, width / 2], [0, 55, height / 2], [0, 0, 1]]
        camera = sl.CameraInfo((width, height), K=matrix, D=rng.uniform(0, 0.2, 5) * [1, 1, 0.1, 0.1, 1])
        out = undistort(sl.Image(pixels, encoding=encoding), camera).data
        wanted = reference(pixels.astype(np.float32), camera).reshape(out.shape)
        np.testing.assert_allclose(out, wanted, atol=0.02 if dtype.kind == "f" else 0.52)


def test_depth_is_never_blended(data):
    depth = cv2.imread(str(data / "rgbd/tum_fr1/depth/1305031790.640468.png"), cv2.IMREAD_UNCHANGED)
    settings = {"intrinsics": (517.3, 516.5, 318.6, 255.3), "distortion": LENSES[0][1]}
    out = undistort(sl.Image(depth, encoding="16UC1"), **settings).data
    wanted = reference(depth, sl.CameraInfo((640, 480), K=K, D=LENSES[0][1]), method=cv2.INTER_NEAREST)
    assert np.isin(out, depth).all() and (out == wanted).mean() > 0.9999


def test_yuv_comes_out_as_rgb():
    planes = np.random.default_rng(1).integers(0, 256, (720, 640), np.uint8)
    camera = sl.CameraInfo((640, 480), K=K, D=LENSES[1][1])
    out = undistort(sl.Image(planes, encoding="nv12", camera=camera))
    assert out.encoding == "rgb8"
    wanted = reference(cv2.cvtColor(planes, cv2.COLOR_YUV2RGB_NV12), camera)
    np.testing.assert_allclose(out.data.astype(int), wanted, atol=2)


def test_the_picture_is_not_repeated_where_the_polynomial_folds_back():
    camera = sl.CameraInfo((640, 480), K=K, D=[-0.3, 0, 0, 0])
    white = np.full((480, 640), 255, np.uint8)
    assert reference(white, camera, 0.35)[255, 5] == 255
    out = undistort(sl.Image(white, encoding="mono8"), camera, zoom=0.35).data
    assert (out[255, 5], out[255, 320]) == (0, 255)


def test_an_image_with_no_distortion_is_handed_on_as_it_is():
    camera = sl.CameraInfo((640, 480), K=K, D=np.zeros(5), model="Inverse Brown Conrady")
    image = sl.Image(np.zeros((480, 640), np.uint8), encoding="mono8", camera=camera)
    assert undistort(image).data is image.data


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "carries no intrinsics"),
        ({"camera": sl.CameraInfo((8, 6), K=np.zeros(9))}, "not calibrated"),
        ({"camera": sl.CameraInfo((8, 6), K=K, D=[1], model="omni")}, "unknown lens model 'omni'"),
        ({"camera": sl.CameraInfo((8, 6), K=K, D=[1] * 5, model="fisheye")}, "at most 4"),
        ({"camera": sl.CameraInfo((8, 6), K=K, D=[np.nan])}, "not finite"),
        ({"intrinsics": (1, 1, 0, 0)}, "Also set distortion"),
        ({"intrinsics": (0, 1, 0, 0), "distortion": [1]}, "is no camera"),
        ({"zoom": 0}, "above 0"),
    ],
)
def test_a_missing_or_wrong_calibration_is_named(settings, words):
    with pytest.raises(sl.InputError, match=words):
        undistort(sl.Image(np.zeros((6, 8), np.uint8), encoding="mono8"), **settings)
