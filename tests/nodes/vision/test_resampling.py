"""The vector kernels check no bounds and differ by processor, so they are also tried in processes of their own."""

import os
import subprocess
import sys

import numpy as np

# Each array that a kernel is given ends, or begins, against a page that may not be touched.
FENCED = """
import ctypes, mmap, sys
import numpy as np
import sensorline as sl
from sensorline.nodes.vision import align_depth, fitting, image_to_tensor, undistort
from sensorline.nodes.vision.color import to_rgb

rng, page = np.random.default_rng(0), mmap.PAGESIZE
protect = ctypes.CDLL(None).mprotect

def fenced(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    room = -(-size // page) * page
    block = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, room + page):
        assert protect(ctypes.c_void_p(block.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    start = page + (room - size) * rng.integers(2)
    return block[start : start + size].view(dtype).reshape(shape)

class Fenced(sl.Context):
    empty = staticmethod(fenced)

scratch = fitting._scratch
fitting._scratch = lambda *wanted: fenced(scratch(*wanted).shape, wanted[2])
sums = []
for turn in range(int(sys.argv[1])):
    encoding = str(rng.choice(sys.argv[2:]))
    dtype, channels = sl.Image.layout(encoding)
    width, height = (rng.integers(1, 70, 2) * (2 if encoding[0] in "ynu" else 1)).tolist()
    shape = (height * 3 // 2, width) if encoding in ("yuv420p", "nv12") else (height, width, channels)
    pixels = fenced(shape, dtype)
    pixels[...] = rng.integers(0, 256, shape)
    image = sl.Image(pixels, encoding=encoding)
    wild = rng.normal(0, 10.0 ** rng.integers(-3, 9, (6, 1)), (6, 2))
    start = rng.uniform(-20, 90, (6, 2)) - wild * rng.integers(0, 2, (6, 1))
    settings = {
        "size": np.exp(rng.uniform(0, 4.5, 2)).astype(int).tolist(),
        "fit": str(rng.choice(["stretch", "letterbox", "crop"])),
        "interpolation": str(rng.choice(["bilinear", "area", "antialias", "nearest", "nearest_exact"])),
        "layout": str(rng.choice(["nchw", "nhwc"])),
        "channels": str(rng.choice(["rgb", "gray"])),
    }
    for boxes in (None, np.hstack([start, start + np.abs(wild) * 2])):
        out = image_to_tensor(image, boxes, scale=1, ctx=Fenced(), **settings).value
        assert out.min() >= -1e-3 and out.max() <= 255.001
        sums.append(out.mean())
    if len(sys.argv) > 4:
        to_rgb(image, fenced((height, width, 3), np.uint8))
        camera = (*rng.uniform(5, 90, 2), *rng.uniform(-20, 90, 2))
        if encoding in ("rgb8", "mono16"):
            how = ("nearest", "bilinear")[turn % 2]
            undistort(image, intrinsics=camera, distortion=rng.normal(0, 0.3, 8), interpolation=how, ctx=Fenced())
        if encoding == "mono16":
            pose = sl.Pose(rng.normal(0, 0.1, 3), rotation=rng.normal([0, 0, 0, 3]))
            align_depth(image, pose=pose, depth_intrinsics=camera, color_intrinsics=camera, size=(40, 30), ctx=Fenced())
print(*sums)
"""


def fenced(*words, **environment):
    command = [sys.executable, "-c", FENCED, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return np.array(done.stdout.split(), float)


def test_no_shape_or_box_makes_a_kernel_touch_memory_outside_its_arrays():
    means = fenced(900, "rgb8", "bgra8", "mono8", "mono16", "32FC3", "yuv420p", "nv12", "yuyv", "uyvy")
    assert len(means) == 1800 and means.any()


def test_a_processor_with_no_wide_vectors_gives_the_same_tensors():
    plain = fenced(60, "rgb8", "yuv420p", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    np.testing.assert_allclose(plain, fenced(60, "rgb8", "yuv420p"), atol=1e-4)
