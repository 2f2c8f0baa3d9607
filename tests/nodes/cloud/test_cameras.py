import cv2
import numpy as np
import PIL.Image
import pytest
from scipy.spatial.transform import Rotation

import sensorline as sl
from sensorline.nodes.capture import clouds
from sensorline.nodes.cloud import depth_to_cloud, project_to_image

PINHOLE = (100.0, 110.0, 79.5, 61.0)
K = np.array([[100, 0, 79.5], [0, 110, 61], [0, 0, 1]])
LENSES = {
    "plumb_bob": [-0.2, 0.06, 0.001, -0.002, 0.01],
    "rational_polynomial": [0.4, 0.05, 0.001, 0.002, 0.02, 0.6, 0.03, 0.01],
    "equidistant": [0.02, -0.01, 0.004, -0.001],
}
FORWARD = (0.5, -0.5, 0.5, 0.5)


def opencv_pixels(xyz, model):
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    return project(xyz.astype(float)[None], np.zeros(3), np.zeros(3), K, np.array(LENSES[model]))[0].reshape(-1, 2)


def test_a_kinect_frame_agrees_with_pcls_own_cloud_to_a_micrometre(data):
    stem = data / "rgbd/pcl_kinect/frame_20121214T142255.814212"
    depth = sl.Image(np.array(PIL.Image.open(f"{stem}_depth.tiff"), np.uint16), encoding="16UC1")
    theirs = next(iter(clouds(path=f"{stem}.pcd"))).value.xyz
    ours = depth_to_cloud(depth, depth_scale=0.001, intrinsics=(525, 525, 320, 240)).xyz
    assert len(ours) == 640 * 480 - 35_625
    assert np.linalg.norm(ours - theirs[np.isfinite(theirs).all(axis=1)], axis=1).max() < 1e-6


@pytest.mark.parametrize("seed", range(30))
def test_any_shape_and_pattern_of_holes_matches_numpy(seed, ctx):
    rng = np.random.default_rng(seed)
    height, width = int(rng.integers(1, 20)), int(rng.choice([1, 7, 8, 9, 16, 64, rng.integers(1, 200)]))
    encoding, dtype, scale = [("mono16", "u2", 1e-3), ("32FC1", "f4", 1.0), ("64FC1", "f8", 1.0)][seed % 3]
    pixels = (rng.uniform(0.2, 6, (height, 2 * width)) / scale).astype(dtype)
    holes = rng.random(pixels.shape) < rng.choice([0, 0.02, 0.5, 0.98, 1])
    pixels[holes] = 0 if dtype == "u2" else rng.choice([0, -1, np.nan, np.inf, -np.inf], holes.sum())
    pixels = pixels[:, ::2] if seed % 2 else pixels[:, :width].copy()
    colours = rng.integers(0, 256, (height, width, 3), np.uint8)
    color = sl.Image(colours, encoding="rgb8") if seed % 4 else sl.Image(colours[..., ::-1], encoding="bgr8")
    limits = {"min_depth": 1, "max_depth": 5} if seed % 5 == 0 else {}
    got = depth_to_cloud(sl.Image(pixels, encoding=encoding), color, intrinsics=PINHOLE, **limits, ctx=ctx)
    z = pixels.astype(float) * scale
    v, u = np.nonzero((z >= 1) & (z <= 5) if limits else (z > 0) & np.isfinite(z))
    np.testing.assert_allclose(got.xyz, np.c_[(u - 79.5) / 100, (v - 61) / 110, u * 0 + 1] * z[v, u, None], rtol=3e-7)
    np.testing.assert_array_equal(got.fields["rgb"], colours[v, u])


def test_the_scale_comes_from_the_setting_then_meta_and_limits_are_inclusive():
    image = sl.Image(np.uint16([[699, 700, 2900, 2901, 65535]]), encoding="16UC1")
    message = sl.Message(image, 0, {"depth_scale": 0.01})
    assert depth_to_cloud(message, intrinsics=PINHOLE).xyz[1, 2] == 7
    assert depth_to_cloud(message, intrinsics=PINHOLE, depth_scale=1).xyz[4, 2] == 65535
    assert len(depth_to_cloud(image, intrinsics=PINHOLE, min_depth=0.7, max_depth=2.9)) == 2
    assert len(depth_to_cloud(image, intrinsics=PINHOLE, min_depth=70)) == 0


def test_a_calibration_serves_a_binned_image():
    image = sl.Image(np.ones((60, 80), np.float32), encoding="32FC1", camera=sl.CameraInfo((160, 120), K=K))
    np.testing.assert_allclose(depth_to_cloud(image).xyz[0], [(0.5 - 79.5) / 100, (0.5 - 61) / 110, 1], rtol=1e-6)


@pytest.mark.parametrize("model", LENSES)
def test_opencv_projects_undistorted_points_back_onto_their_pixels(model):
    camera = sl.CameraInfo((160, 120), K=K, D=LENSES[model], model=model)
    got = depth_to_cloud(sl.Image(np.full((120, 160), 2, np.float32), encoding="32FC1", camera=camera))
    np.testing.assert_allclose(opencv_pixels(got.xyz, model), np.mgrid[:120, :160][::-1].reshape(2, -1).T, atol=1e-3)


@pytest.mark.parametrize(
    ("encoding", "camera", "complaint"),
    [
        ("16UC1", None, "intrinsics"),
        ("16UC1", sl.CameraInfo((4, 4), K=np.zeros(9)), "not calibrated"),
        ("16UC1", sl.CameraInfo((640, 100), K=K), "calibrated at"),
        ("16UC1", sl.CameraInfo((4, 4), K=K, D=[0.1], model="fov"), "'fov'"),
        ("bayer_rggb16", sl.CameraInfo((4, 4), K=K), "not bayer"),
    ],
)
def test_an_unusable_image_is_refused(encoding, camera, complaint):
    with pytest.raises(sl.InputError, match=complaint):
        depth_to_cloud(sl.Image(np.ones((4, 4), np.uint16), encoding=encoding, camera=camera))


def test_colour_of_another_size_is_refused_and_an_empty_image_is_not():
    color = sl.Image(np.zeros((2, 2, 3), np.uint8), encoding="rgb8")
    with pytest.raises(sl.InputError, match="align_depth"):
        depth_to_cloud(sl.Image(np.ones((4, 4), np.uint16), encoding="16UC1"), color, intrinsics=PINHOLE)
    for shape in (0, 4), (4, 0):
        assert len(depth_to_cloud(sl.Image(np.ones(shape, np.uint16), encoding="16UC1"), intrinsics=PINHOLE)) == 0


@pytest.mark.parametrize("model", LENSES)
def test_a_real_sweep_lands_where_opencv_puts_it(model, sweep, ctx):
    camera = sl.CameraInfo((160, 120), K=K, D=LENSES[model], model=model)
    points, depth = project_to_image(sweep, camera, rotation=FORWARD, translation=(0.1, 0.2, -0.3), ctx=ctx)
    ahead = Rotation.from_quat(FORWARD).apply(sweep.xyz.astype(float)) + np.array([0.1, 0.2, -0.3])
    rows = np.flatnonzero(ahead[:, 2] > 0.4 * np.hypot(ahead[:, 0], ahead[:, 1]))
    pixels = opencv_pixels(ahead[rows], model)
    seen = np.all((pixels >= -0.5) & (pixels < [159.5, 119.5]), axis=1)
    rows, pixels = rows[seen], pixels[seen]
    assert len(rows) > 5000
    np.testing.assert_array_equal(points.xyz, sweep.xyz[rows])
    np.testing.assert_array_equal(points.fields["intensity"], sweep.fields["intensity"][rows])
    np.testing.assert_allclose(points.fields["pixel"], pixels, atol=1e-4)
    nearest = np.full((120, 160), np.inf)
    np.minimum.at(nearest, tuple(np.floor(pixels + 0.5).astype(int).T[::-1]), ahead[rows, 2])
    np.testing.assert_allclose(depth.data, np.where(np.isinf(nearest), 0, nearest), rtol=1e-6)


def test_a_point_that_the_distortion_folds_into_view_is_left_out():
    camera = sl.CameraInfo((160, 120), K=K, D=[-0.3, 0, 0, 0, 0])
    assert project_to_image(sl.PointCloud([[1.8, 0, 1], [0.3, 0, 1]]), camera).points.xyz[:, 0] == pytest.approx([0.3])


@pytest.mark.parametrize("seed", range(6))
def test_only_finite_points_in_front_are_seen(seed, messy):
    points, depth = project_to_image(messy(seed), intrinsics=PINHOLE, size=(160, 120))
    assert np.isfinite(points.xyz).all() and np.isfinite(depth.data).all() and np.all(points.fields["depth"] > 0)
    assert not project_to_image(sl.PointCloud([]), intrinsics=PINHOLE, size=(8, 8)).depth.data.any()


def test_units_per_metre_are_not_taken_for_metres_per_unit():
    with pytest.raises(sl.SettingError, match=r"Write 0\.0002"):
        depth_to_cloud(sl.Image(np.ones((2, 2), np.uint16), encoding="16UC1"), intrinsics=PINHOLE, depth_scale=5000)


@pytest.mark.parametrize(
    ("encoding", "shape", "code"),
    [
        ("mono8", (4, 6), cv2.COLOR_GRAY2RGB),
        ("8UC3", (4, 6, 3), cv2.COLOR_BGR2RGB),
        ("yuyv", (4, 6, 2), cv2.COLOR_YUV2RGB_YUYV),
    ],
)
def test_any_picture_colours_the_points(encoding, shape, code):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    depth = sl.Image(np.arange(24, dtype=np.uint16).reshape(4, 6), encoding="16UC1")
    cloud = depth_to_cloud(depth, sl.Image(pixels, encoding=encoding), intrinsics=PINHOLE)
    np.testing.assert_allclose(cloud.fields["rgb"], cv2.cvtColor(pixels, code).reshape(-1, 3)[1:].astype(int), atol=1)
