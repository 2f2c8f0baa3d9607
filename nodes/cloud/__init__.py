"""Nodes that make, move, thin and segment point clouds."""

from sensorline.nodes.cloud.clustering import cluster
from sensorline.nodes.cloud.cropping import crop_box
from sensorline.nodes.cloud.depth import depth_to_cloud
from sensorline.nodes.cloud.frames import transform
from sensorline.nodes.cloud.ground import remove_ground
from sensorline.nodes.cloud.motion import Deskew
from sensorline.nodes.cloud.panorama import range_image
from sensorline.nodes.cloud.pillars import pillarize
from sensorline.nodes.cloud.projection import project_to_image
from sensorline.nodes.cloud.scans import scan_to_cloud
from sensorline.nodes.cloud.voxels import voxel_downsample

deskew = Deskew

__all__ = [
    "cluster",
    "crop_box",
    "depth_to_cloud",
    "deskew",
    "pillarize",
    "project_to_image",
    "range_image",
    "remove_ground",
    "scan_to_cloud",
    "transform",
    "voxel_downsample",
]
