import cv2
import numpy as np
import pytest

import sensorline as sl
from sensorline.nodes.vision import decode_boxes, decode_mask, image_to_tensor


def geometry(source, boxes=None, **settings):
    image = sl.Image(np.zeros((source[1], source[0], 3), np.uint8), encoding="rgb8")
    found = boxes and sl.Detections(boxes, scores=np.ones(len(boxes)), classes=np.zeros(len(boxes)))
    return image_to_tensor(image, found, **settings).meta


@pytest.mark.parametrize("seed", range(12))
def test_classes_are_the_best_of_opencvs_enlarged_scores(seed):
    random = np.random.default_rng(seed)
    classes, height, width = random.integers(1, 6), *random.integers(1, 20, 2)
    source = tuple(random.integers(1, 150, 2).tolist())
    scores = random.normal(size=(1, classes, height, width)).astype(np.float32)
    meta = geometry(source, size=(64, 48))
    mask = decode_mask(sl.Message(scores, 0, meta))
    enlarged = np.stack([cv2.resize(plane, source) for plane in scores[0]])
    enlarged = np.concatenate([0 * enlarged, enlarged]) if classes == 1 else enlarged
    assert (mask.encoding, mask.size) == ("mono8", source)
    assert (np.take_along_axis(enlarged, mask.data[None], 0) >= enlarged.max(0) - 1e-4).all()
    assert decode_mask(sl.Message(scores.transpose(0, 2, 3, 1), 0, meta), channels_last=True) == mask


def test_the_letterboxs_padding_is_cut_off():
    numbers = np.arange(16).reshape(1, 4, 4) * 100
    mask = decode_mask(sl.Message(numbers, 0, geometry((40, 20), size=(8, 8), fit="letterbox")))
    assert mask.encoding == "mono16"
    np.testing.assert_array_equal(mask.data, np.kron(numbers[0, 1:3], np.ones((10, 10))))


def test_crops_are_pasted_where_they_came_from():
    meta = geometry((30, 20), [[2, 2, 10, 10], [6, 6, 40, 12]], size=(8, 8))
    expected = np.zeros((20, 30))
    expected[6:12, 6:], expected[2:10, 2:10] = 2, 1
    numbers = np.array([1, 2], np.uint8).reshape(2, 1, 1)
    np.testing.assert_array_equal(decode_mask(sl.Message(numbers, 0, meta)).data, expected)
    assert not decode_mask(sl.Message(numbers[:0], 0, {**meta, "to_source": np.zeros((0, 2, 3))})).data.any()


def test_instances_are_mixed_from_prototypes_within_their_boxes():
    random = np.random.default_rng(0)
    prototypes, coefficients = random.normal(size=(1, 4, 8, 8)).astype(np.float32), random.normal(size=(2, 4))
    meta = geometry((64, 64), size=(32, 32))
    rows = np.hstack([[[2, 2, 20, 20, 0.9, 0], [10, 10, 30, 32, 0.8, 1]], coefficients])
    found = decode_boxes(sl.Message(rows[None], 0, meta), format="yolov8", extra=4)
    expected = np.zeros((64, 64))
    for row, area in ((1, np.s_[20:64, 20:60]), (0, np.s_[4:40, 4:40])):
        inside = cv2.resize(np.einsum("k,khw->hw", coefficients[row], prototypes[0]), (64, 64)) > 0
        expected[area][inside[area]] = row + 1
    np.testing.assert_array_equal(decode_mask(sl.Message(prototypes, 0, meta), found).data, expected)
    with pytest.raises(sl.InputError, match="set extra: 3"):
        decode_mask(sl.Message(prototypes[:, :3], 0, meta), found)


@pytest.mark.parametrize("scale", [0, np.nan, np.inf, 1e-300])
def test_a_degenerate_placement_paints_nothing(scale):
    meta = {"to_source": [[[scale, 0, 0], [0, scale, 0]]], "tensor_size": (4, 4), "source_size": (9, 9)}
    assert not decode_mask(sl.Message(np.ones((1, 1, 4, 4)), 0, meta)).data.any()


@pytest.mark.parametrize("scores", [np.zeros((4, 4)), np.zeros((1, 0, 4, 4)), np.full((1, 4, 4), -1)])
def test_what_is_no_mask_is_refused(scores):
    with pytest.raises(sl.InputError):
        decode_mask(scores)
