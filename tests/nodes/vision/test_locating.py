import cv2
import numpy as np
import pytest

import sensorline as sl
from sensorline.nodes.vision import boxes_to_3d

INTRINSICS = (100.0, 120.0, 79.5, 59.5)


def boxes(*corners):
    count = len(corners)
    return sl.Detections(corners, scores=np.ones(count), classes=np.zeros(count), fields={"id": np.arange(count)})


def scene():
    """A wall at 4 m, and before it a 40×24 pixel board at 1.5 m with some holes."""
    depth = np.full((120, 160), 4000, np.uint16)
    depth[12:36, 100:140] = 1500
    depth[:, 110:120] = 0
    return depth


@pytest.mark.parametrize("encoding", ["16UC1", "32FC1"])
def test_an_object_is_placed_at_its_own_depth_despite_holes_and_background(encoding):
    data = scene() if encoding == "16UC1" else np.where(scene() > 0, scene() / 1000, np.nan).astype(np.float32)
    placed = boxes_to_3d(boxes([90, 0, 150, 48]), sl.Image(data, encoding=encoding), intrinsics=INTRINSICS).fields
    np.testing.assert_allclose(placed["position"], [[0.6, -0.45, 1.5]], rtol=1e-6)
    np.testing.assert_allclose(placed["size"], [[0.9, 0.6]], rtol=1e-6)
    np.testing.assert_allclose(placed["coverage"], [2 / 3], rtol=1e-6)
    assert placed["id"].tolist() == [0]


@pytest.mark.parametrize("distortion", [[], [0.1]])
def test_a_box_with_no_depth_has_no_position(distortion):
    camera = sl.CameraInfo((160, 120), K=[100, 0, 80, 0, 100, 60, 0, 0, 1], D=distortion)
    depth = sl.Image(scene(), encoding="mono16", camera=camera)
    blind = boxes([110, 0, 120, 50], [500, 0, 600, 50], [-90, -90, -9, -9], [np.nan, 0, 5, 5], [-np.inf, 0, np.inf, 5])
    placed = boxes_to_3d(blind, depth).fields
    assert np.isnan(placed["position"]).all() and not placed["coverage"].any()
    assert boxes_to_3d(boxes(), depth).fields["position"].shape == (0, 3)


def test_opencv_projects_the_position_back_onto_the_boxs_centre():
    camera = sl.CameraInfo((160, 120), K=[150, 0, 81, 0, 140, 58, 0, 0, 1], D=[-0.2, 0.05, 0.01, -0.01, 0])
    placed = boxes_to_3d(boxes([5, 90, 26, 111]), sl.Image(scene(), encoding="16UC1"), camera, depth_scale=0.0005)
    position = placed.fields["position"].astype(np.float64)
    pixel = cv2.projectPoints(position, np.zeros(3), np.zeros(3), camera.K, camera.D)[0]
    np.testing.assert_allclose([*pixel.ravel(), position[0, 2]], [15, 100, 2], atol=1e-3)


def test_depth_that_cannot_belong_to_the_boxes_is_refused():
    depth = sl.Image(scene(), encoding="16UC1")
    with pytest.raises(sl.InputError, match="align_depth"):
        boxes_to_3d(sl.Message(boxes(), 0, {"source_size": (640, 480)}), depth, intrinsics=INTRINSICS)
    with pytest.raises(sl.InputError, match="no intrinsics"):
        boxes_to_3d(boxes(), depth)
    with pytest.raises(sl.InputError, match="not mono8"):
        boxes_to_3d(boxes(), sl.Image(np.zeros((4, 4), np.uint8), encoding="mono8"), intrinsics=INTRINSICS)


def test_a_scale_that_comes_with_the_depth_image_is_used():
    depth = sl.Message(sl.Image(scene(), encoding="mono16"), 0, {"depth_scale": 0.00025})
    assert boxes_to_3d(boxes([0, 0, 9, 9]), depth, intrinsics=INTRINSICS).fields["position"][0, 2] == 1
