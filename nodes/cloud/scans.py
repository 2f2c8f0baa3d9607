"""A planar laser scan as points."""

import math

import numpy as np

import sensorline as sl
from sensorline.nodes.arguments import unwrapped
from sensorline.nodes.cloud.points import take


def scan_to_cloud(scan: sl.LaserScan, *, ctx: sl.Context | None = None) -> sl.PointCloud:
    """Turns a planar laser scan into points in the scanner's frame.

    A beam is left out if its range is not finite, not positive, or outside the scan's own limits.

    Args:
        scan: The ranges. Angle zero is along x, and angles grow towards y.

    Returns:
        Points with z = 0. The field `intensity` is there if the scan has intensities, and `time` (seconds after the
        stamp, as `deskew` reads it) if the scan has a time increment.
    """
    ctx, (scan, _) = ctx or sl.Context(), unwrapped(scan)
    if not isinstance(scan, sl.LaserScan):
        raise sl.InputError(f"scan_to_cloud takes an sl.LaserScan, not {type(scan).__name__}")
    if not math.isfinite(scan.angle_min + scan.angle_increment):
        raise sl.InputError(f"the scan starts at angle {scan.angle_min} in steps of {scan.angle_increment}: not finite")
    ranges = scan.ranges
    beams = np.flatnonzero(np.isfinite(ranges) & (ranges > 0) & (ranges >= scan.range_min) & (ranges <= scan.range_max))
    angles = scan.angle_min + beams * float(scan.angle_increment)
    xyz = ctx.empty((len(beams), 3), np.float32)
    np.multiply(ranges[beams], np.cos(angles), out=xyz[:, 0])
    np.multiply(ranges[beams], np.sin(angles), out=xyz[:, 1])
    xyz[:, 2] = 0
    fields = {}
    if scan.intensities is not None:
        fields["intensity"] = take(scan.intensities, beams, ctx)
    if scan.time_increment:
        fields["time"] = np.multiply(beams, scan.time_increment, out=ctx.empty(len(beams), np.float32))
    return sl.PointCloud(xyz, fields=fields)
