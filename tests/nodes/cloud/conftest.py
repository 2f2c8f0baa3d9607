import numpy as np
import pytest

import sensorline as sl


@pytest.fixture
def ctx(observed):
    return observed()


@pytest.fixture(scope="session")
def sweep(data):
    """115,385 points of a street, as read-only strided views of the file's bytes."""
    content = (data / "lidar/cloudini/lidar.pcd").read_bytes().partition(b"DATA binary\n")[2]
    table = np.frombuffer(content, "<f4", 115_385 * 4).reshape(-1, 4)
    return sl.PointCloud(table[:, :3], fields={"intensity": table[:, 3]})


@pytest.fixture
def messy():
    """A seeded cloud with NaN, infinite and huge points, by turns contiguous, strided and misaligned."""

    def make(seed, spread=3.0):
        rng = np.random.default_rng(seed)
        count = int(rng.choice([1, 2, 511, 513, rng.integers(3, 3000)]))
        xyz = rng.normal(scale=spread, size=(count, 3)).astype(np.float32)
        for odd in (np.nan, np.inf, -np.inf, 3e38, -1e12):
            xyz[rng.integers(count, size=count // 100), rng.integers(3, size=count // 100)] = odd
        if seed % 3:
            records = np.zeros(count, [("xyz", "f4", 3), ("pad", "u1", 4 if seed % 3 == 1 else 1)])
            records["xyz"] = xyz
            xyz = records["xyz"]
        xyz.flags.writeable = False
        return sl.PointCloud(xyz, fields={"row": np.arange(count), "intensity": rng.random(count, np.float32)})

    return make
