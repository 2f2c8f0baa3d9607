"""`voxel_downsample` and `depth_to_cloud` beside Open3D's legacy and tensor APIs, as whole public calls.

Open3D's inputs are built beforehand in its own types, its outputs are not converted, and it may use every core.
It needs `pip install open3d-cpu`, and Debian's libusb-1.0-0 and libtbb12.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
from targets import Row
from timing import alternate, data_folder

import sensorline as sl
from sensorline.nodes.cloud import depth_to_cloud, voxel_downsample

Rivals = dict[str, Callable[[], Any]]
TARGET = "3 × Open3D's faster API"


def voxels(o3d: Any, xyz: sl.Array, size: float) -> Rivals:
    cloud = sl.PointCloud(xyz)
    legacy = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(xyz.astype(np.float64)))
    tensor = o3d.t.geometry.PointCloud(o3d.core.Tensor(xyz))
    return {
        "sensorline": lambda: voxel_downsample(cloud, size=size).xyz,
        "Open3D legacy": lambda: legacy.voxel_down_sample(size).points,
        "Open3D tensor": lambda: tensor.voxel_down_sample(size).point.positions,
    }


def depths(o3d: Any, depth: sl.Array, units: float, intrinsics: tuple[float, float, float, float]) -> Rivals:
    image = sl.Image(depth, encoding="16UC1")
    camera = o3d.camera.PinholeCameraIntrinsic(*image.size, *intrinsics)
    matrix = o3d.core.Tensor(camera.intrinsic_matrix)
    legacy, tensor = o3d.geometry.Image(depth), o3d.t.geometry.Image(o3d.core.Tensor(depth))
    from_legacy = o3d.geometry.PointCloud.create_from_depth_image
    from_tensor = o3d.t.geometry.PointCloud.create_from_depth_image
    return {
        "sensorline": lambda: depth_to_cloud(image, depth_scale=1 / units, intrinsics=intrinsics).xyz,
        "Open3D legacy": lambda: from_legacy(legacy, camera, depth_scale=units, depth_trunc=100.0).points,
        "Open3D tensor": lambda: from_tensor(tensor, matrix, depth_scale=units, depth_max=100.0).point.positions,
    }


def report(work: str, rivals: Rivals) -> float:
    timings = alternate(rivals, rounds=12)
    ours, *peers = timings.values()
    print(work)
    for name, timing in timings.items():
        print(
            f"  {name:14} median {timing.median * 1e3:6.2f} ms   p99 {timing.p99 * 1e3:6.2f} ms   "
            f"CPU {timing.cpu * 1e3:6.2f} ms   {len(rivals[name]()):7,} points"
        )
    wall, cpu = min(p.median for p in peers) / ours.median, min(p.cpu for p in peers) / ours.cpu
    print(f"  {wall:.1f} × Open3D's best by the median, {cpu:.1f} × by CPU time")
    return wall


def judge(node: str, ratios: dict[str, float]) -> Row:
    figure = ", ".join(f"{ratio:.1f} × ({case})" for case, ratio in ratios.items())
    least = min(ratios.values())
    return Row(f"`{node}`, median", f"**{least:.1f} ×** at least: {figure}", TARGET, least >= 3)


def main() -> list[Row]:
    try:
        import open3d as o3d
    except ImportError as error:
        reason = f"Open3D is left out ({error}): pip install open3d-cpu"
        print(reason)
        return [Row("`voxel_downsample`, `depth_to_cloud`", reason, TARGET, None)]
    data = data_folder()
    sweep = np.asarray(o3d.io.read_point_cloud(str(data / "lidar/cloudini/lidar.pcd")).points, np.float32)
    grids, cameras = {}, {}
    for size in (0.1, 0.2, 0.5):
        grids[f"{size} m"] = report(
            f"voxel_downsample, {len(sweep):,} LiDAR points, {size} m", voxels(o3d, sweep, size)
        )
    for name, pattern, units, intrinsics in (
        ("Kinect", "rgbd/pcl_kinect/*_depth.tiff", 1000.0, (525.0, 525.0, 320.0, 240.0)),
        ("TUM", "rgbd/tum_fr1/depth/*.png", 5000.0, (517.3, 516.5, 318.6, 255.3)),
    ):
        depth = np.array(PIL.Image.open(min(data.glob(pattern))), np.uint16)
        cameras[name] = report(f"depth_to_cloud, 640×480 from {name}", depths(o3d, depth, units, intrinsics))
    return [judge("voxel_downsample", grids), judge("depth_to_cloud", cameras)]


if __name__ == "__main__":
    main()
