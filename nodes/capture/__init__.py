"""Sources: files and devices."""

from sensorline.nodes.capture.bags import bag
from sensorline.nodes.capture.calibration_files import calibration, load_calibration
from sensorline.nodes.capture.cloud_files import clouds
from sensorline.nodes.capture.csv_file import csv
from sensorline.nodes.capture.devices import camera, microphone
from sensorline.nodes.capture.image_files import images
from sensorline.nodes.capture.sound_file import audio
from sensorline.nodes.capture.video_file import video

__all__ = [
    "audio",
    "bag",
    "calibration",
    "camera",
    "clouds",
    "csv",
    "images",
    "load_calibration",
    "microphone",
    "video",
]
