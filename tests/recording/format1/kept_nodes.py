"""The nodes of run.mcap. They use whole numbers, so that every machine computes the same."""

import time
from collections.abc import Iterator

import numpy as np

import sensorline as sl


@sl.declare(ports=lambda: sl.Ports(outputs={"image": sl.Image, "imu": sl.Imu, "cloud": sl.PointCloud}))
def sensors(ctx: sl.Context) -> Iterator[dict]:
    camera = sl.CameraInfo((8, 6), K=np.diag([8, 8, 1]))
    yield {"cloud": sl.Message(sl.PointCloud(np.eye(2, 3), fields={"ring": np.uint16([0, 1])}), -1)}
    for i in range(24):
        image = sl.Image(np.full((6, 8, 3), i, np.uint8), encoding="rgb8", camera=camera)
        yield {"image": sl.Message(image, i * 10**7, {"frame": "eye"})}
        ctx.wait(0.02 * (i % 3 == 0))
        yield {"imu": sl.Message(sl.Imu([0, 0, i], angular_velocity=[0, 0, 0]), i * 10**7)}


class Count:
    def __init__(self) -> None:
        self.total = 0

    def __call__(self, image: sl.Image, imu: list[sl.Imu], ctx: sl.Context) -> np.ndarray:
        time.sleep(0.003)
        if image.data[0, 0, 0] == 12:
            raise RuntimeError("the frame that restarts this node")
        self.total += int(image.data[0, 0, 0]) + ctx.dropped + sum(int(sample.acceleration[2]) for sample in imu)
        return np.int64([self.total])


def boxes(total: np.ndarray) -> sl.Detections:
    return sl.Detections([[0, 0, total[0], 4]], scores=[0.5], classes=total % 3)
