import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import sensorline as sl
from sensorline.nodes.vision import classify, draw, image_to_tensor


def grey(width=200, height=120, level=100):
    data = np.full((height, width, 3), level, np.uint8)
    data.flags.writeable = False
    return sl.Image(data, encoding="rgb8")


def boxes(*corners, **fields):
    return sl.Detections(corners, scores=np.full(len(corners), 0.9), classes=np.zeros(len(corners)), fields=fields)


def changed(image):
    return (image.data != 100).any(2)


def shows(image, word):
    """Whether Pillow's own rendering of a word is somewhere in the picture, dark on light or light on dark."""
    font = ImageFont.load_default(14)
    stencil = Image.new("L", (int(font.getlength(word)), 16))
    ImageDraw.Draw(stencil).text((0, 0), word, fill=255, font=font)
    luma = cv2.cvtColor(image.data, cv2.COLOR_RGB2GRAY)
    return np.abs(cv2.matchTemplate(luma, np.asarray(stencil)[2:], cv2.TM_CCOEFF_NORMED)).max() > 0.98


def test_with_nothing_to_draw_it_is_the_picture_in_rgb():
    data = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    camera = sl.CameraInfo((30, 20), K=np.eye(3))
    drawn = draw(sl.Image(data, encoding="bgr8", camera=camera), boxes(), classify(np.zeros((0, 4))))
    assert drawn == sl.Image(data[..., ::-1], encoding="rgb8", camera=camera)


def test_an_outline_lies_just_inside_its_box():
    expected = np.zeros((120, 200), bool)
    expected[30:90, 20:70], expected[32:88, 22:68] = True, False
    np.testing.assert_array_equal(changed(draw(grey(), boxes([20, 30, 70, 90]), captions=False)), expected)


def test_a_caption_stays_in_the_picture_and_names_id_label_score_and_distance():
    drawn = draw(grey(), boxes([180, 0, 200, 50], id=[17], label=["person"], position=[[3.0, 0, 4]]))
    assert all(shows(drawn, word) for word in ("#17", "person", "0.90", "5.00"))
    assert not shows(drawn, "bottle")


def test_labels_go_in_the_corner_or_on_their_boxes():
    best = classify(np.array([[0.25, 0.75]]), labels=["heron", "stork"])
    listed, captioned = draw(grey(), labels=best), draw(grey(), boxes([50, 80, 90, 110]), box_labels=best)
    assert all(shows(listed, word) for word in ("stork", "0.75", "heron", "0.25"))
    assert not changed(listed)[50:].any()
    assert shows(captioned, "stork") and not changed(captioned)[:50].any()
    with pytest.raises(sl.InputError, match="1 rows for 0 detections"):
        draw(grey(), boxes(), box_labels=best)


def test_a_mask_tints_each_class_differently():
    mask = np.zeros((120, 200), np.uint16)
    mask[10:20], mask[50:60] = 1, 300
    drawn = draw(grey(), mask=sl.Image(mask, encoding="mono16"))
    np.testing.assert_array_equal(changed(drawn), mask > 0)
    assert drawn.data[10, 0].tolist() != drawn.data[50, 0].tolist()
    with pytest.raises(sl.InputError, match="200×120"):
        draw(grey(), mask=sl.Image(mask[1:], encoding="mono16"))


@pytest.mark.parametrize("seed", range(4))
def test_a_heat_map_is_enlarged_as_opencv_does_it(seed):
    random = np.random.default_rng(seed)
    cells = random.random(random.integers(1, 12, 2), np.float32)
    small, large = (
        draw(grey(), heatmap=heat, heat_range=(0, 1)).data for heat in (cells, cv2.resize(cells, (200, 120)))
    )
    assert np.abs(small.astype(int) - large).max() <= 2 and (small != 100).any()


def test_a_heat_map_covers_only_what_its_model_saw():
    meta = image_to_tensor(grey(), size=(30, 30), fit="crop").meta
    drawn = draw(grey(), heatmap=sl.Message(np.ones((1, 1, 4, 4)), 0, meta), heat_range=(0, 1), opacity=1)
    assert np.flatnonzero(changed(drawn).all(0)).tolist() == list(range(40, 160))
    assert drawn.data[0, 40].tolist() == [255, 250, 90]


def test_wild_values_and_tiny_pictures_are_safe():
    random = np.random.default_rng(0)
    wild = [np.nan, np.inf, -np.inf, 1e30, -1e30, -5, 0, 3, 50]
    for _ in range(100):
        size = tuple(random.integers(1, 30, 2).tolist())
        found = boxes(*random.choice(wild, (6, 4)), label=["名前\n" * 99, "", "\0", "a", "b", "c"])
        heat = random.choice(wild, random.integers(1, 4, 2))
        assert draw(grey(*size), found, classify(np.zeros((3, 9))), heatmap=heat).size == size


def test_a_missing_font_is_refused(tmp_path):
    with pytest.raises(sl.SettingError, match="font: cannot read"):
        draw(grey(), font=tmp_path / "none.ttf")
