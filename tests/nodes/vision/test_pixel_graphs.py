"""`image_to_tensor`, `undistort` and `align_depth` as parts of real graphs."""

import subprocess
import sys

import cv2
import numpy as np
import pytest

import sensorline as sl
from sensorline.nodes.vision import align_depth, image_to_tensor, undistort

CAMERA = sl.CameraInfo((64, 48), K=[60, 0, 32, 0, 60, 24, 0, 0, 1], D=[-0.1, 0.01, 0, 0, 0])


def graph(inputs, **nodes):
    return {"version": 1, "inputs": inputs, "nodes": nodes, "outputs": {name: name for name in nodes}}


def frames(*shapes):
    rng = np.random.default_rng(0)
    images = [sl.Image(rng.integers(0, 256, shape, np.uint8), encoding=encoding) for encoding, shape in shapes]
    return [sl.Message(image, stamp, {"frame": "color"}) for stamp, image in enumerate(images)]


def test_size_and_encoding_may_change_in_mid_stream_and_nothing_is_copied(placement):
    sent = frames(("rgb8", (48, 64, 3)), ("yuv420p", (150, 40)), ("mono8", (300, 500)), ("rgb8", (48, 64, 3)))
    settings = {"size": [40, 40], "fit": "letterbox", "pad": "mean", "std": [1, 2, 3]}
    nodes = graph({"frames": "Image"}, prep={"uses": "image_to_tensor", "inputs": "inputs/frames", "with": settings})
    out = sl.run(nodes, inputs={"frames": sent}, placement=placement)
    for given, got in zip(sent, out["prep"], strict=True):
        wanted = image_to_tensor(given.value, **settings)
        np.testing.assert_array_equal(got.value, wanted.value)
        np.testing.assert_array_equal(got.meta["to_source"], wanted.meta["to_source"])
        assert (tuple(got.meta["source_size"]), got.meta["frame"]) == (given.value.size, "color")
    assert not out.stats["nodes"]["prep"]["counters"].get("bytes_copied")


def test_a_frame_whose_boxes_never_came_is_skipped_rather_than_taken_whole():
    sent = frames(*[("bgr8", (48, 64, 3))] * 3)
    two, none = (
        sl.Detections([[0, 0, 9, 9]] * 2, scores=[1, 1], classes=[0, 0]),
        sl.Detections([], scores=[], classes=[]),
    )
    wires = {"image": "inputs/frames", "boxes": "inputs/found"}
    crops = {"uses": "image_to_tensor", "inputs": wires, "with": {"size": [8, 8]}}
    inputs = {"frames": sent, "found": [sl.Message(two, 0), sl.Message(none, 2)]}
    out = sl.run(graph({"frames": "Image", "found": "Detections"}, crops=crops), inputs=inputs, placement="single")
    assert [(message.stamp, len(message.value)) for message in out["crops"]] == [(0, 2), (2, 0)]


def test_depth_is_aligned_with_a_straightened_image_from_wired_calibrations():
    [color] = frames(("rgb8", (48, 64, 3)))
    depth = sl.Image(np.full((48, 64), 900, np.uint16), encoding="16UC1", camera=CAMERA)
    pose = sl.Pose([0.05, 0, 0], parent="color", child="depth")
    nodes = graph(
        {"color": "Image", "depth": "Image", "camera": "CameraInfo", "pose": "Pose"},
        straight={"uses": "undistort", "inputs": {"image": "inputs/color", "camera": "inputs/camera"}},
        aligned={
            "uses": "align_depth",
            "inputs": {"depth": "inputs/depth", "color": "straight", "pose": "inputs/pose"},
        },
    )
    inputs = {"color": [color], "camera": [sl.Message(CAMERA, 0)], "pose": [sl.Message(pose, 0)]}
    out = sl.run(nodes, inputs={**inputs, "depth": [sl.Message(depth, 0, {"frame": "depth"})]}, placement="single")
    straight = undistort(color.value, CAMERA)
    assert out["straight"][0].value == straight
    assert out["aligned"][0].value == align_depth(depth, straight, pose).value
    assert out["aligned"][0].meta["frame"] == "color"


@pytest.mark.parametrize(
    ("uses", "settings", "words"),
    [
        ("image_to_tensor", {"std": [1, 0, 1]}, "cannot be 0"),
        ("image_to_tensor", {"size": [0, 4]}, "out of range"),
        ("image_to_tensor", {"encodings": ["yuv420"]}, "yuv420p"),
        ("align_depth", {"depth_scale": 1000, "size": [4, 4], "color_intrinsics": [1, 1, 0, 0]}, "Write 0.001"),
        ("undistort", {"intrinsics": [1, 1, 0, 0]}, "Also set distortion"),
        ("undistort", {"distortion": [1, 1, 1, 1, 1], "model": "fisheye"}, "at most 4"),
        ("align_depth", {}, "nothing describes the colour camera"),
    ],
)
def test_a_mistake_is_caught_before_launch(uses, settings, words):
    nodes = graph({"frames": "Image"}, node={"uses": uses, "inputs": "inputs/frames", "with": settings})
    with pytest.raises(sl.GraphError, match=words):
        sl.run(nodes, inputs={"frames": []}, placement="single")


def test_real_video_gives_the_same_tensor_from_the_decoders_planes_as_opencv_does(data):
    nodes = graph(
        {},
        camera={"uses": "video", "with": {"path": str(data / "video/intel/person.mp4"), "encoding": "yuv420p"}},
        prep={"uses": "image_to_tensor", "inputs": "camera", "with": {"size": [96, 96], "interpolation": "area"}},
    )
    out = sl.run(nodes, placement="single")
    assert len(out["prep"]) == 140
    for frame, tensor in zip(out["camera"], out["prep"], strict=True):
        rgb = cv2.cvtColor(frame.value.data, cv2.COLOR_YUV2RGB_I420).astype(np.float32)
        wanted = cv2.resize(rgb, (96, 96), interpolation=cv2.INTER_AREA)
        np.testing.assert_allclose(tensor.value[0].transpose(1, 2, 0) * 255, wanted, atol=1)


WARMING = """
import sys
import sensorline as sl
from sensorline.nodes.vision import image_to_tensor
from sensorline.nodes.vision.color import blank_image
assert "numba" not in sys.modules
from sensorline.nodes.vision.resampling import resampler
settings = {**image_to_tensor.__kwdefaults__, "size": (352, 352), "interpolation": "area"}
image_to_tensor.warm(upstream={"image": sl.Port(facts={"encoding": "yuv420p", "size": [1920, 1080]})}, **settings)
warmed = resampler.cache_info().currsize
image_to_tensor(blank_image("yuv420p", 1920, 1080), **settings)
print(warmed, resampler.cache_info().currsize)
"""


def test_warming_prepares_the_one_kernel_that_the_first_frame_needs():
    assert subprocess.check_output([sys.executable, "-c", WARMING], text=True).split() == ["1", "1"]


def test_an_encoding_that_was_not_expected_is_counted_and_one_that_was_named_is_warm():
    size = {"size": [40, 40]}
    nodes = graph(
        {"frames": "Image", "depth": "Image"},
        told={"uses": "image_to_tensor", "inputs": "inputs/frames", "with": {**size, "encodings": ["nv12"]}},
        untold={"uses": "image_to_tensor", "inputs": "inputs/depth", "with": size},
    )
    depth = sl.Message(sl.Image(np.ones((48, 64), np.float32), encoding="32FC1"), 0)
    stats = sl.run(nodes, inputs={"frames": frames(("nv12", (72, 64))), "depth": [depth]}).stats["nodes"]
    assert [stats[name]["counters"].get("cold_kernels", 0) for name in ("told", "untold")] == [0, 1]


FOUND = sl.Detections([[0, 0, 9, 9]], scores=[1], classes=[0], fields={"extra": np.ones((1, 2))})
DEPTH = sl.Image(np.full((48, 64), 900, np.uint16), encoding="16UC1")


@pytest.mark.parametrize(
    ("uses", "settings", "always", "late"),
    [
        ("decode_mask", {}, {"scores": np.ones((1, 2, 16, 16), np.float32)}, {"detections": FOUND}),
        ("decode_boxes", {"format": "corners"}, {"predictions": FOUND.boxes}, {"scores": FOUND.scores}),
        ("boxes_to_3d", {}, {"detections": FOUND, "depth": DEPTH}, {"camera": CAMERA}),
    ],
)
def test_a_frame_is_skipped_where_a_wired_input_that_changes_its_meaning_has_no_match(uses, settings, always, late):
    values = always | late
    node = {"uses": uses, "inputs": {name: f"inputs/{name}" for name in values}, "with": settings}
    sent = {name: [sl.Message(value, stamp) for stamp in range(name in late, 2)] for name, value in values.items()}
    nodes = graph({name: type(value).__name__ for name, value in values.items()}, node=node)
    assert [message.stamp for message in sl.run(nodes, inputs=sent, placement="single")["node"]] == [1]
