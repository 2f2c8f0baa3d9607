import cv2
import numpy as np
import pytest

import sensorline as sl
from sensorline.nodes.vision.color import to_rgb


@pytest.mark.parametrize(
    ("encoding", "shape", "conversion"),
    [
        ("bgr8", (22, 74, 3), cv2.COLOR_BGR2RGB),
        ("rgba8", (22, 74, 4), cv2.COLOR_RGBA2RGB),
        ("bgra8", (22, 74, 4), cv2.COLOR_BGRA2RGB),
        ("mono8", (22, 74), cv2.COLOR_GRAY2RGB),
        ("yuv420p", (33, 74), cv2.COLOR_YUV2RGB_I420),
        ("nv12", (33, 74), cv2.COLOR_YUV2RGB_NV12),
        ("nv21", (33, 74), cv2.COLOR_YUV2RGB_NV21),
        ("yuyv", (22, 74, 2), cv2.COLOR_YUV2RGB_YUY2),
        ("yuv422", (22, 74, 2), cv2.COLOR_YUV2RGB_UYVY),
        ("bayer_rggb8", (22, 74), cv2.COLOR_BayerRGGB2RGB),
        ("bayer_bggr8", (22, 74), cv2.COLOR_BayerBGGR2RGB),
        ("bayer_grbg8", (22, 74), cv2.COLOR_BayerGRBG2RGB),
        ("bayer_gbrg8", (22, 74), cv2.COLOR_BayerGBRG2RGB),
    ],
)
def test_each_encoding_is_converted_as_opencv_converts_it(encoding, shape, conversion):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    inner = np.s_[1:-1, 1:-1] if encoding.startswith("bayer") else np.s_[:]  # OpenCV repeats a Bayer image's border
    ours, theirs = to_rgb(sl.Image(pixels, encoding=encoding)), cv2.cvtColor(pixels, conversion)
    np.testing.assert_allclose(ours[inner].astype(int), theirs[inner], atol=int(encoding[0] in "yn"))


def test_full_range_is_converted_as_jpeg_is():
    y, u, v = np.random.default_rng(1).integers(0, 256, (3, 9, 20), np.uint8)
    image = sl.Image(np.stack([y, u, y, v], -1).reshape(9, 40, 2), encoding="yuyv", full_range=True)
    wanted = cv2.cvtColor(np.stack([y, v, u], -1), cv2.COLOR_YCrCb2RGB)
    np.testing.assert_allclose(to_rgb(image)[:, ::2].astype(int), wanted, atol=1)


def test_sixteen_bits_keep_their_high_byte_and_depth_is_scaled_to_its_farthest_point():
    assert to_rgb(sl.Image(np.uint16([[[0x1200, 0x34FF, 0xFFFF]]]), encoding="bgr16")).tolist() == [[[255, 0x34, 0x12]]]
    depth = sl.Image(np.float32([[np.nan, 1, 5, np.inf, -1]]), encoding="32FC1")
    assert to_rgb(depth)[0, :, 1].tolist() == [0, 51, 255, 0, 0]
    assert not to_rgb(sl.Image(np.zeros((2, 2), np.uint16), encoding="16UC1")).any()


def test_the_result_goes_into_out_even_if_that_is_strided():
    image, canvas = sl.Image(np.full((4, 6), 7, np.uint8), encoding="mono8"), np.zeros((4, 9, 3), np.uint8)
    to_rgb(image, canvas[:, :6])
    assert (canvas[:, :6] == 7).all() and not canvas[:, 6:].any()
    with pytest.raises(sl.InputError, match=r"\[4, 6, 3\]"):
        to_rgb(image, canvas)
