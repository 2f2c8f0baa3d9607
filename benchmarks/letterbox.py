"""`image_to_tensor` beside OpenCV, one thread each, on a real frame.

The whole public call is timed. A context whose `empty` hands back one buffer stands for a graph's pool, and OpenCV is
likewise given its output buffers wherever it takes them.
"""

import statistics
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from targets import Row
from timing import alternate, data_folder

import sensorline as sl
from sensorline.nodes.vision import image_to_tensor

SIZES = ((1280, 720), (1920, 1080), (1600, 1200))
SIDE, PAD = 640, 114
MEAN, STD = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)
LETTERBOX: dict[str, Any] = {"size": (SIDE, SIDE), "fit": "letterbox", "pad": PAD}
LETTERBOX |= {"mean": MEAN.tolist(), "std": STD.tolist()}

Work = Callable[[], Any]


class Pool(sl.Context):
    """Gives out the same memory again, as a pool does once a slot is released."""

    buffer: Any = None

    def empty(self, shape: Any, dtype: Any = np.float64) -> sl.Array:
        if self.buffer is None:
            self.buffer = super().empty(shape, dtype)
        return self.buffer


def ours(pixels: sl.Array, encoding: str, settings: dict[str, Any]) -> Work:
    image, pool = sl.Image(pixels, encoding=encoding), Pool()
    return lambda: image_to_tensor(image, ctx=pool, **settings).value


def usual_calls(bgr: sl.Array) -> sl.Array:
    zoom = SIDE / max(bgr.shape[:2])
    small = cv2.resize(bgr, None, fx=zoom, fy=zoom)
    top = (SIDE - len(small)) // 2
    boxed = cv2.copyMakeBorder(small, top, SIDE - len(small) - top, 0, 0, cv2.BORDER_CONSTANT, value=(PAD,) * 3)
    values = (cv2.cvtColor(boxed, cv2.COLOR_BGR2RGB).astype(np.float32) / 255 - MEAN) / STD
    return np.ascontiguousarray(values.transpose(2, 0, 1)[None])


def blob_maker() -> Callable[[sl.Array], sl.Array]:
    params = cv2.dnn.Image2BlobParams()
    params.size, params.paddingmode, params.borderValue = (SIDE, SIDE), cv2.dnn.DNN_PMODE_LETTERBOX, (PAD,) * 3
    params.scalefactor, params.mean, params.swapRB = (1 / 255 / STD).tolist(), (MEAN * 255).tolist(), True
    blob = np.empty((1, 3, SIDE, SIDE), np.float32)
    return lambda bgr: cv2.dnn.blobFromImageWithParams(bgr, blob, params)


def from_yuv(yuv: sl.Array, then: Callable[[sl.Array], sl.Array]) -> Work:
    bgr = cv2.cvtColor(yuv, cv2.COLOR_YUV2BGR_I420)
    return lambda: then(cv2.cvtColor(yuv, cv2.COLOR_YUV2BGR_I420, bgr))


def area_blob(bgr: sl.Array) -> sl.Array:
    return cv2.dnn.blobFromImage(cv2.resize(bgr, (352, 352), interpolation=cv2.INTER_AREA), 1 / 255)


def compare(title: str, mine: Work, rival: Work, level: float) -> float:
    """Prints a row and returns how many times faster we are. `level` is one grey level in the tensor's units."""
    apart = np.abs(mine() - rival()).max() / level
    times = alternate({"ours": mine, "rival": rival}, rounds=30, calls=10)
    a, b = times["ours"].cpu, times["rival"].cpu  # a busy machine interrupts the longer call more often
    print(f"{title:<44}{a * 1e3:8.2f}{b * 1e3:8.2f}{b / a:8.1f}×{apart:9.2f}")
    return b / a


def judge(encoding: str, ratios: list[float]) -> Row:
    mean, each = statistics.geometric_mean(ratios), ", ".join(f"{ratio:.1f} ×" for ratio in ratios)
    least, rival = (3.0, "`cvtColor`, then ") if encoding == "yuv420p" else (2.5, "")
    return Row(
        f"Letterbox to 640×640 from {encoding}, CPU time",
        f"**{mean:.1f} ×** (geometric mean of {each} at 720p, 1080p and 1600×1200)",
        f"{least:g} × {rival}`blobFromImageWithParams`, and ahead at each size",
        mean >= least and min(ratios) > 1,
    )


def main() -> list[Row]:
    cv2.setNumThreads(1)
    frame = cv2.imread(str(data_folder() / "rgbd/tum_fr1/color/1305031790.645155.png"))
    frames = {size: cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC) for size in SIZES}
    planes = {size: cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420) for size, bgr in frames.items()}
    blob, level, full_hd = blob_maker(), 1 / 255 / float(STD.min()), (1920, 1080)
    print(f"{'CPU ms a call':<44}{'ours':>8}{'OpenCV':>8}{'ratio':>9}{'levels apart':>14}")
    bgr = frames[full_hd]
    compare("1920×1080 bgr8, OpenCV and NumPy calls", ours(bgr, "bgr8", LETTERBOX), lambda: usual_calls(bgr), level)
    rows = []
    for encoding, images in (("bgr8", frames), ("yuv420p", planes)):
        ratios = [
            compare(
                f"{width}×{height} {encoding}, blobFromImageWithParams",
                ours(pixels, encoding, LETTERBOX),
                from_yuv(pixels, blob) if encoding == "yuv420p" else lambda pixels=pixels: blob(pixels),
                level,
            )
            for (width, height), pixels in images.items()
        ]
        print(f"{'  geometric mean':<60}{statistics.geometric_mean(ratios):8.1f}×")
        rows.append(judge(encoding, ratios))
    area = ours(planes[full_hd], "yuv420p", {"size": (352, 352), "channels": "bgr", "interpolation": "area"})
    compare("1920×1080 yuv420p, area to 352×352", area, from_yuv(planes[full_hd], area_blob), 1 / 255)
    return rows


if __name__ == "__main__":
    main()
