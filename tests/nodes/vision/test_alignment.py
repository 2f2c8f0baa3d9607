import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import sensorline as sl
from sensorline.nodes.vision import align_depth

KINECT = (517.3, 516.5, 318.6, 255.3)
DEPTH_K, COLOR_K = [[150, 0, 79], [0, 148, 61], [0, 0, 1]], [[520, 0, 161], [0, 515, 118], [0, 0, 1]]
POSE = sl.Pose([0.05, -0.01, 0.02], rotation=Rotation.from_rotvec([0.02, -0.03, 0.3]).as_quat())


@pytest.fixture(scope="module")
def kinect(data):
    depth = cv2.imread(str(data / "rgbd/tum_fr1/depth/1305031790.640468.png"), cv2.IMREAD_UNCHANGED)
    return sl.Image(depth, encoding="16UC1")


def wall(camera, normal, distance):
    """What a camera sees of the plane normal · p = distance, by OpenCV's model of its lens."""
    width, height = camera.size
    pixels = np.mgrid[:height, :width][::-1].reshape(2, -1).T.astype(float)[:, None]
    module = cv2.fisheye if camera.model == "fisheye" else cv2
    rays = module.undistortPoints(pixels, camera.K, camera.D if camera.D.size else None).reshape(height, width, 2)
    return distance / (rays @ normal[:2] + normal[2])


def test_the_same_camera_in_the_same_place_changes_nothing(kinect):
    out = align_depth(kinect, depth_intrinsics=KINECT, color_intrinsics=KINECT, size=(640, 480)).value
    np.testing.assert_array_equal(out.data, kinect.data, strict=True)


def test_a_real_frame_agrees_with_projecting_its_points(kinect):
    camera = sl.CameraInfo((640, 480), K=[[525, 0, 320], [0, 525, 240], [0, 0, 1]])
    pose = sl.Pose([0.025, 0.001, -0.004], rotation=Rotation.from_rotvec([0.004, -0.01, 0.003]).as_quat())
    out = align_depth(kinect, None, pose, None, camera, depth_intrinsics=KINECT, depth_scale=0.0002).value.data
    (v, u), (fx, fy, cx, cy) = kinect.data.nonzero(), KINECT
    points = np.stack([(u - cx) / fx, (v - cy) / fy, np.ones(len(u))], 1) * kinect.data[v, u, None] * 0.0002
    points = Rotation.from_quat(pose.rotation).apply(points) + pose.translation
    u, v = np.rint((points @ camera.K.T)[:, :2] / points[:, 2:]).astype(int).T
    inside = (u >= 0) & (u < 640) & (v >= 0) & (v < 480)
    wanted = np.full((480, 640), np.inf)
    np.minimum.at(wanted, (v[inside], u[inside]), points[inside, 2] / 0.0002)
    seen = wanted < np.inf
    assert (out[seen] > 0).all() and (out[seen] <= wanted[seen] + 0.51).all()
    assert np.mean(np.abs(out[seen] / wanted[seen] - 1) < 0.01) > 0.97
    assert not (out * (cv2.dilate(seen.astype(np.uint8), np.ones((3, 3))) == 0))[1:-1, 1:-1].any()


@pytest.mark.parametrize(("encoding", "unit"), [("16UC1", 0.001), ("32FC1", 1)])
@pytest.mark.parametrize(
    "lens", [{}, {"D": [-0.1, 0.02, 0.002, -0.001, 0]}, {"D": [0.02, -0.01, 0.003, 0], "model": "fisheye"}]
)
def test_a_slanted_wall_has_the_right_depth_and_no_cracks_in_a_finer_camera(lens, encoding, unit):
    source, target = sl.CameraInfo((160, 120), K=DEPTH_K, **lens), sl.CameraInfo((320, 240), K=COLOR_K, **lens)
    normal, distance = np.array([0.3, -0.2, 1]), 1.5
    depth = (wall(source, normal, distance) / unit).astype(sl.Image.layout(encoding)[0])
    color = sl.Image(np.zeros((240, 320, 3), np.uint8), encoding="rgb8", camera=target)
    out = align_depth(sl.Image(depth, encoding=encoding, camera=source), color, POSE).value
    moved = POSE.matrix[:3, :3] @ normal
    np.testing.assert_allclose(out.data * unit, wall(target, moved, distance + moved @ POSE.translation), rtol=0.005)
    assert (out.encoding, out.camera) == (encoding, target)


def test_a_near_object_hides_the_wall_and_leaves_a_shadow():
    depth = np.full((20, 100), 4000, np.uint16)
    depth[:, 40:50] = 1000
    camera = {"depth_intrinsics": (100, 100, 50, 10), "color_intrinsics": (100, 100, 50, 10), "size": (100, 20)}
    out = align_depth(sl.Image(depth, encoding="mono16"), translation=(0.08, 0, 0), **camera).value.data
    assert out[10].tolist() == [0] * 2 + [4000] * 40 + [0] * 6 + [1000] * 10 + [4000] * 42
    halves = sl.Message(sl.Image(depth * 2, encoding="mono16"), meta={"depth_scale": 0.0005})
    np.testing.assert_array_equal(align_depth(halves, translation=(0.08, 0, 0), **camera).value.data, out * 2)


def test_a_pose_named_the_other_way_round_is_inverted_and_the_frame_is_the_colour_cameras():
    source, target = sl.CameraInfo((160, 120), K=DEPTH_K), sl.CameraInfo((320, 240), K=COLOR_K)
    image = sl.Image(wall(source, np.array([0.3, 0, 1]), 2).astype(np.float32), encoding="32FC1", camera=source)
    back = np.linalg.inv(POSE.matrix)
    pose = sl.Pose(back[:3, 3], rotation=Rotation.from_matrix(back[:3, :3]).as_quat(), parent="depth", child="color")
    out = align_depth(sl.Message(image, meta={"frame": "depth"}), pose=pose, color_camera=target)
    np.testing.assert_allclose(out.value.data, align_depth(image, pose=POSE, color_camera=target).value.data, rtol=1e-6)
    assert out.meta == {"frame": "color"}


def test_holes_and_points_behind_the_camera_or_out_of_range_are_left_out():
    camera = {"depth_intrinsics": (5, 5, 2, 0), "color_intrinsics": (5, 5, 2, 0), "size": (5, 1)}
    holes = sl.Image(np.float32([[np.nan, np.inf, -1, 0, 2]]), encoding="32FC1")
    assert align_depth(holes, **camera).value.data.tolist() == [[0, 0, 0, 0, 2]]
    assert not align_depth(holes, translation=(0, 0, -3), **camera).value.data.any()
    far = sl.Image(np.full((1, 5), 65000, np.uint16), encoding="16UC1")
    assert not align_depth(far, translation=(0, 0, 1), **camera).value.data.any()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"depth_intrinsics": None}, "input 'depth_camera', or set depth_intrinsics"),
        ({"size": None}, "nothing describes the colour camera"),
        ({"rotation": (0, 0, 0, 0)}, "is no rotation"),
        ({"translation": (0, 0, 0), "pose": POSE}, "Keep only one"),
        ({"pose": sl.Pose([np.nan, 0, 0])}, "not finite"),
        ({"depth_scale": 0}, "positive"),
        ({"depth": sl.Image(np.zeros((4, 4, 3), np.uint8), encoding="rgb8")}, "a depth image must be"),
    ],
)
def test_missing_or_wrong_geometry_is_named(settings, words):
    depth = sl.Image(np.ones((4, 4), np.uint16), encoding="16UC1")
    good = {"depth": depth, "depth_intrinsics": KINECT, "color_intrinsics": KINECT, "size": (4, 4)}
    with pytest.raises(sl.InputError, match=words):
        align_depth(**good | settings)


def test_a_scale_that_was_set_travels_on_with_the_depth():
    depth = sl.Image(np.full((4, 4), 5000, np.uint16), encoding="16UC1")
    lenses = {"depth_intrinsics": (4, 4, 2, 2), "color_intrinsics": (4, 4, 2, 2), "size": (4, 4)}
    assert align_depth(depth, depth_scale=0.0002, **lenses).meta["depth_scale"] == 0.0002
