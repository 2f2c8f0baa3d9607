"""Sources: files and devices."""

from sensorline.nodes.capture.intrinsics import calibration, load_calibration
from sensorline.nodes.capture.video_file import video

__all__ = ["calibration", "load_calibration", "video"]
