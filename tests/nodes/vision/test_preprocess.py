from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import PIL.Image
import pytest

import sensorline as sl
from sensorline.nodes.vision import image_to_tensor

FILTERS = {
    "bilinear": cv2.INTER_LINEAR,
    "area": cv2.INTER_AREA,
    "nearest": cv2.INTER_NEAREST,
}


class Counting(sl.Context):
    copied = 0

    def empty(self, shape, dtype=np.float64):
        self.given = super().empty(shape, dtype)
        self.given.view(np.uint8)[...] = 0xFF  # a used slot: whatever is not written shows
        return self.given

    def count(self, name, amount=1):
        self.copied += amount * (name == "bytes_copied")


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def levels(pixels, boxes=None, encoding="rgb8", **settings):
    """The tensor in grey levels, as [N, height, width, channels]."""
    image = pixels if isinstance(pixels, sl.Image) else sl.Image(pixels, encoding=encoding)
    return image_to_tensor(image, boxes, scale=1, ctx=Counting(), **settings).value.transpose(0, 2, 3, 1)


def resized(pixels, size, interpolation):
    if interpolation in FILTERS:
        return cv2.resize(pixels, size, interpolation=FILTERS[interpolation])
    method = PIL.Image.Resampling.BILINEAR if interpolation == "antialias" else PIL.Image.Resampling.NEAREST
    return np.asarray(PIL.Image.fromarray(pixels).resize(size, method))


def reference(pixels, size, fit="stretch", anchor="center", interpolation="bilinear", pad=0):
    (height, width), (across, down) = pixels.shape[:2], size
    if fit == "stretch":
        return resized(pixels, size, interpolation)
    zoom = (min if fit == "letterbox" else max)(across / width, down / height)
    width, height = max(round(width * zoom), 1), max(round(height * zoom), 1)
    picture = resized(pixels, (width, height), interpolation)
    left, top = (abs(across - width) // 2, abs(down - height) // 2) if anchor == "center" else (0, 0)
    if fit == "crop":
        return picture[top : top + down, left : left + across]
    out = np.full((down, across, 3), pad, pixels.dtype)
    out[top : top + height, left : left + width] = picture
    return out


@pytest.fixture(scope="module")
def photo(data):
    return np.asarray(PIL.Image.open(data / "rgbd/tum_fr1/color/1305031790.645155.png").convert("RGB"))


@pytest.mark.parametrize("interpolation", [*FILTERS, "antialias"])
@pytest.mark.parametrize("anchor", ["center", "top_left"])
@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
def test_a_photograph_is_within_a_grey_level_of_opencv_or_pillow(photo, fit, anchor, interpolation):
    for size in ((224, 224), (417, 233), (704, 800)):
        settings = {"size": size, "fit": fit, "anchor": anchor, "interpolation": interpolation, "pad": 114}
        np.testing.assert_allclose(levels(photo, **settings)[0], reference(photo, **settings), atol=1.001)


@pytest.mark.parametrize("interpolation", [*FILTERS, "antialias"])
def test_noise_of_any_shape_is_within_a_grey_level(interpolation):
    rng = np.random.default_rng(1)
    for seed in range(150):
        height, width, across, down = np.exp(rng.uniform(0, 5, 4)).astype(int).tolist()
        pixels, fit = noise(height, width, 3, seed=seed), ("stretch", "letterbox", "crop")[seed % 3]
        settings = {"size": (across, down), "fit": fit, "interpolation": interpolation, "pad": 9}
        np.testing.assert_allclose(levels(pixels, **settings)[0], reference(pixels, **settings), atol=1.001)


def test_nearest_exact_takes_the_pixel_under_each_centre():
    pixels = noise(90, 150, 3)
    for size in ((50, 30), (30, 18), (450, 270)):
        ours = levels(pixels, size=size, interpolation="nearest_exact")[0]
        np.testing.assert_array_equal(ours, resized(pixels, size, "nearest_exact"))


def test_values_are_scaled_and_normalised_in_the_tensors_channel_order():
    pixels, mean, std = noise(20, 40, 3), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    out = image_to_tensor(sl.Image(pixels, encoding="rgb8"), channels="bgr", mean=mean, std=std).value
    assert out.dtype == np.float32
    np.testing.assert_allclose(out[0].transpose(1, 2, 0), (pixels[..., ::-1] / 255 - mean) / std, atol=1e-6)


@pytest.mark.parametrize("interpolation", ["bilinear", "area"])
@pytest.mark.parametrize("encoding", ["rgb8", "bgr8", "rgba8", "bgra8", "mono8", "8UC3", "rgb16", "bgra16", "mono16"])
def test_every_packed_encoding_gives_every_channel_order(encoding, interpolation):
    dtype, depth = sl.Image.layout(encoding)
    pixels = noise(45, 67, depth, dtype=dtype)
    small = resized(pixels.astype(np.float32), (29, 20), interpolation).reshape(20, 29, depth)
    rgb = small[..., [0, 0, 0] if depth == 1 else [0, 1, 2] if encoding.startswith("rgb") else [2, 1, 0]]
    for channels, wanted in (("rgb", rgb), ("bgr", rgb[..., ::-1]), ("gray", rgb @ [[0.299], [0.587], [0.114]])):
        image = sl.Image(pixels, encoding=encoding)
        out = image_to_tensor(image, size=(29, 20), channels=channels, layout="nhwc", interpolation=interpolation)
        np.testing.assert_allclose(out.value[0], wanted / np.iinfo(dtype).max, atol=5e-5)


YUV = {
    "yuv420p": cv2.COLOR_YUV2RGB_I420,
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "nv21": cv2.COLOR_YUV2RGB_NV21,
    "yuyv": cv2.COLOR_YUV2RGB_YUY2,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
}


def yuv_noise(encoding, width, height, seed=0):
    return noise(height, width, 2, seed=seed) if "y" in encoding[1:] else noise(height * 3 // 2, width, seed=seed)


@pytest.mark.parametrize("encoding", YUV)
def test_yuv_equals_converting_and_then_resizing_even_where_colours_clip(encoding):
    rng = np.random.default_rng(2)
    for seed in range(120):
        height, width = (2 * rng.integers(1, 120, 2)).tolist()
        size = tuple(np.exp(rng.uniform(0, 5.5, 2)).astype(int).tolist())
        pixels = yuv_noise(encoding, width, height, seed)
        rgb = cv2.cvtColor(pixels, YUV[encoding]).astype(np.float32)
        settings = {"size": size, "fit": ("stretch", "letterbox", "crop")[seed // 3 % 3], "pad": 114}
        settings["interpolation"] = list(FILTERS)[seed % 3]
        out = levels(pixels, encoding=encoding, **settings)[0]
        np.testing.assert_allclose(out, reference(rgb, **settings), atol=1.01)  # a rounding tie, and 14-bit weights


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("matrix", "weights"), [("bt601", (0.299, 0.114)), ("bt709", (0.2126, 0.0722)), ("bt2020", (0.2627, 0.0593))]
)
def test_yuv_is_read_with_the_images_own_matrix_and_range(matrix, weights, full_range):
    (red, blue), colours = weights, np.concatenate([np.eye(3) * 255, 255 - np.eye(3) * 255, noise(26, 3)])
    y = colours @ [red, 1 - red - blue, blue]
    u, v = (colours[:, 2] - y) / (2 - 2 * blue), (colours[:, 0] - y) / (2 - 2 * red)
    if not full_range:
        y, u, v = 16 + y * 219 / 255, u * 224 / 255, v * 224 / 255
    pixels = np.stack([y, u + 128, y, v + 128], 1).round().clip(0, 255).astype(np.uint8).reshape(1, 64, 2)
    image = sl.Image(pixels, encoding="yuyv", matrix=matrix, full_range=full_range)
    for interpolation in ("bilinear", "area"):
        np.testing.assert_allclose(levels(image, size=(32, 1), interpolation=interpolation)[0, 0], colours, atol=1.8)


@pytest.mark.parametrize("rows", [3, 8, 9, 48, 400])
def test_a_flat_yuv_image_keeps_its_level_however_many_rows_are_averaged(rows):
    for level in (0, 77, 201, 255):
        pixels = np.full((rows * 3, 64), 128, np.uint8)
        pixels[: rows * 2] = level
        out = levels(sl.Image(pixels, encoding="yuv420p", full_range=True), size=(2, 2), interpolation="area")
        np.testing.assert_allclose(out, level, atol=0.2)


def test_bayer_is_demosaiced_and_the_copy_is_counted():
    pixels, ctx = noise(40, 48), Counting()
    out = image_to_tensor(sl.Image(pixels, encoding="bayer_rggb8"), scale=1, layout="nhwc", ctx=ctx).value[0]
    np.testing.assert_array_equal(out[1:-1, 1:-1], cv2.cvtColor(pixels, cv2.COLOR_BayerRGGB2RGB)[1:-1, 1:-1])
    assert ctx.copied == 40 * 48 * 3


@pytest.mark.parametrize("encoding", ["32FC1", "64FC1"])
def test_a_hole_in_depth_spreads_only_to_the_pixels_that_it_touches(encoding):
    depth = np.full((40, 40), 2.5, sl.Image.layout(encoding)[0])
    depth[0, 0], depth[20, 20] = np.nan, np.inf
    image = sl.Image(depth, encoding=encoding)
    wanted = np.full((20, 30), 2.5)
    wanted[:, :5] = wanted[:, 25:] = 0
    wanted[0, 5], wanted[10, 15] = np.nan, np.inf
    out = image_to_tensor(image, size=(30, 20), fit="letterbox", channels="gray").value
    np.testing.assert_array_equal(out[0, 0], wanted)
    out = image_to_tensor(image, size=(30, 20), fit="letterbox", channels="gray", pad="mean").value
    assert out[0, 0, 0, 0] == pytest.approx(2.5)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("size", [(32, 32), (27, 9), (9, 27)])
def test_every_layout_and_dtype_holds_the_same_values(layout, size):
    image = sl.Image(noise(50, 70, 3), encoding="bgr8")
    settings = {"size": size, "fit": "letterbox", "pad": [1, 2, 3], "scale": 1.5, "mean": 60}
    wanted = image_to_tensor(image, **settings).value.transpose((0, 1, 2, 3) if layout == "nchw" else (0, 2, 3, 1))
    for dtype, values in (("float32", wanted), ("float16", wanted), ("uint8", np.floor(wanted.clip(0, 255) + 0.5))):
        ctx = Counting()
        out = image_to_tensor(image, layout=layout, dtype=dtype, ctx=ctx, **settings).value
        assert out is ctx.given and not ctx.copied
        np.testing.assert_array_equal(out, values.astype(dtype), strict=True)


def test_a_uint8_tensor_keeps_the_pixels_by_default():
    pixels = noise(33, 47, 3)
    out = image_to_tensor(sl.Image(pixels, encoding="rgb8"), dtype="uint8", layout="nhwc").value
    np.testing.assert_array_equal(out[0], pixels)


def test_float16_is_rounded_as_numpy_rounds_it():
    every = np.arange(65536, dtype=np.uint16).view(np.float16).astype(np.float32)
    with np.errstate(all="ignore"):
        values = np.stack([every, (every + np.roll(every, 1)) / 2, every * np.float32(1.0003), every * 1e9])
        wanted = values.astype(np.float16)
    out = image_to_tensor(sl.Image(values.reshape(512, 512), encoding="32FC1"), channels="gray", dtype="float16").value
    np.testing.assert_array_equal(out.ravel(), wanted.ravel())


@pytest.mark.parametrize("encoding", ["rgb8", "yuv420p"])
@pytest.mark.parametrize("interpolation", ["bilinear", "area", "antialias"])
def test_each_box_is_cut_from_the_padded_image_and_becomes_a_row(interpolation, encoding):
    rng, pad = np.random.default_rng(3), [10, 120, 230]
    pixels = noise(60, 80, 3) if encoding == "rgb8" else noise(90, 80)
    rgb = pixels if encoding == "rgb8" else cv2.cvtColor(pixels, cv2.COLOR_YUV2RGB_I420)
    padded = cv2.copyMakeBorder(rgb, 200, 200, 200, 200, cv2.BORDER_CONSTANT, value=pad)
    corners = rng.integers(-50, 90, (60, 2))
    boxes = np.hstack([corners, corners + rng.integers(1, 150, (60, 2))])
    for fit in ("stretch", "letterbox", "crop"):
        settings = {"size": (24, 17), "fit": fit, "interpolation": interpolation, "pad": pad}
        wanted = [reference(padded[y0:y1, x0:x1], **settings) for x0, y0, x1, y1 in boxes + 200]
        out = levels(pixels, boxes, encoding, **settings)
        np.testing.assert_allclose(out, wanted, atol=1.001 if encoding == "rgb8" else 1.6)


def test_detections_and_arrays_are_the_same_boxes():
    pixels, boxes = noise(60, 80, 3), [[1.5, 2.25, 40, 50], [30, 10, 70.5, 20]]
    found = sl.Detections(boxes, scores=[1, 1], classes=[0, 0])
    np.testing.assert_array_equal(levels(pixels, found, size=(8, 8)), levels(pixels, np.array(boxes), size=(8, 8)))


def test_no_boxes_give_no_rows():
    image = sl.Image(noise(60, 80, 3), encoding="rgb8", camera=sl.CameraInfo((80, 60), K=np.eye(3)))
    out = image_to_tensor(image, sl.Detections([], scores=[], classes=[]), size=(16, 8), pad="mean")
    assert (out.value.shape, out.meta["to_source"].shape, out.meta["K"].shape) == ((0, 3, 8, 16), (0, 2, 3), (0, 3, 3))


@pytest.mark.parametrize("interpolation", ["bilinear", "area", "antialias"])
def test_boxes_with_no_area_or_no_meaning_are_all_padding(interpolation):
    boxes = np.array([[5, 5, 5, 9], [9, 9, 5, 5], [np.nan, 0, 9, 9], [0, 0, np.inf, 9], [-1e30, 0, 1e30, 9]])
    image = sl.Image(noise(60, 80, 3), encoding="rgb8")
    out = image_to_tensor(image, boxes, size=(9, 9), pad=51, fit="crop", interpolation=interpolation, ctx=Counting())
    np.testing.assert_allclose(out.value, 0.2, atol=1e-7)
    assert not out.meta["to_source"].any()


@pytest.mark.parametrize("encoding", ["bgr8", "yuv420p"])
def test_padding_can_be_the_images_mean_colour(photo, encoding):
    pixels = cv2.cvtColor(photo, cv2.COLOR_RGB2BGR if encoding == "bgr8" else cv2.COLOR_RGB2YUV_I420)
    rgb = photo if encoding == "bgr8" else cv2.cvtColor(pixels, cv2.COLOR_YUV2RGB_I420)
    out = levels(pixels, np.array([[-100, -100, 100, 100]]), encoding, size=(16, 16), pad="mean", channels="bgr")
    np.testing.assert_allclose(out[0, 0, 0], rgb.mean((0, 1))[::-1], atol=0.1)


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize("boxes", [None, np.array([[20.3, 10.8, 150.1, 77.4], [60, 5, 95, 110]])])
def test_to_source_and_the_intrinsics_say_where_each_pixel_came_from(fit, boxes):
    y, x = np.mgrid[:120, :200].astype(np.float32)
    camera = sl.CameraInfo((200, 120), K=[[180, 0, 97], [0, 175, 61], [0, 0, 1]])
    image = sl.Image(np.stack([x + 0.5, y + 0.5, x], -1), encoding="32FC3", camera=camera)
    out = image_to_tensor(image, boxes, size=(31, 26), fit=fit, channels="bgr")
    assert (out.meta["tensor_size"], out.meta["source_size"]) == ((31, 26), (200, 120))
    for row, to_source, intrinsics in zip(out.value, out.meta["to_source"], out.meta["K"], strict=True):
        for u, v in ((13, 10), (17, 15)):
            seen = row[:2, v, u]
            np.testing.assert_allclose(to_source @ [u + 0.5, v + 0.5, 1], seen, atol=1e-3)
            ray = np.linalg.solve(camera.K, [*(seen - 0.5), 1])
            np.testing.assert_allclose(intrinsics @ ray, [u, v, 1], atol=1e-3)


def test_a_wired_camera_of_another_resolution_is_scaled_and_one_of_another_shape_refused():
    image, K = sl.Image(noise(60, 80, 3), encoding="rgb8"), [[100, 0, 79.5], [0, 100, 59.5], [0, 0, 1]]
    assert "K" not in image_to_tensor(image).meta
    out = image_to_tensor(image, None, sl.CameraInfo((160, 120), K=K))
    np.testing.assert_allclose(out.meta["K"], [[[50, 0, 39.5], [0, 50, 29.5], [0, 0, 1]]])
    with pytest.raises(sl.InputError, match="calibrated at 160×90"):
        image_to_tensor(image, None, sl.CameraInfo((160, 90), K=K))


@pytest.mark.parametrize("interpolation", ["bilinear", "area"])
def test_strided_views_give_the_same_tensor_and_any_copy_is_counted(interpolation):
    whole, planes = noise(100, 120, 4), noise(90, 100)
    views = [
        (whole[5:90:2, 7:99], "rgba8", False),
        (whole[::-1], "rgba8", False),
        (planes[:, 3:69], "yuv420p", False),
        (whole[:, ::2], "rgba8", True),
        (whole[..., 2::-1], "bgr8", True),
        (whole[..., 0].T, "mono8", True),
        (whole.ravel()[1:8001].view(np.uint16).reshape(50, 80), "mono16", True),
    ]
    for view, encoding, copied in views:
        ctx, settings = Counting(), {"size": (24, 24), "interpolation": interpolation}
        out = image_to_tensor(sl.Image(view, encoding=encoding), ctx=ctx, **settings).value
        np.testing.assert_array_equal(out, image_to_tensor(sl.Image(view.copy(), encoding=encoding), **settings).value)
        assert ctx.copied == view.nbytes * copied


def test_threads_do_not_disturb_one_another():
    def shrink(seed):
        return levels(noise(540, 640, seed=seed), encoding="yuv420p", size=(99, 99), interpolation="area")

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(shrink, range(60))), list(map(shrink, range(60))))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"size": (0, 5)}, "size: 0×5"),
        ({"size": 224}, r"Write \[width, height\]"),
        ({"size": (10**6, 10**6)}, "1 to 16384"),
        ({"fit": "leterbox"}, "Did you mean 'letterbox'"),
        ({"std": [1, 0, 1]}, "cannot be 0"),
        ({"mean": [1, 2]}, "mean: it has 2 values"),
        ({"mean": [1, 2, 3], "channels": "gray"}, "mean: it has 3 values"),
        ({"pad": "grey"}, "not a number"),
        ({"scale": float("nan")}, "not finite"),
        ({"boxes": np.zeros((2, 5))}, r"shape \[2, 5\]"),
    ],
)
def test_a_wrong_setting_is_named(settings, words):
    with pytest.raises(sl.InputError, match=words):
        image_to_tensor(sl.Image(noise(8, 8, 3), encoding="rgb8"), **settings)


@pytest.mark.parametrize(
    ("shape", "encoding", "words"),
    [((0, 8, 3), "rgb8", "empty"), ((8, 8, 2), "8UC2", "2 channels"), ((8, 41, 2), "yuyv", "even width")],
)
def test_an_image_that_is_no_picture_is_refused(shape, encoding, words):
    with pytest.raises(sl.InputError, match=words):
        image_to_tensor(sl.Image(np.zeros(shape, np.uint8), encoding=encoding), size=(4, 4))


def test_numpys_dtypes_capitals_and_a_sources_message_are_taken():
    image = sl.Image(noise(40, 48, 3), encoding="rgb8")
    wanted = image_to_tensor(image, size=[8, 8], channels="bgr", dtype="float16").value
    for dtype in (np.float16, np.dtype("float16")):
        got = image_to_tensor(sl.Message(image, 5), size=[8, 8], channels="BGR", dtype=dtype).value
        np.testing.assert_array_equal(got, wanted, strict=True)
