"""Messages as bytes, ROS message conversion, and the reading of bags."""

from sensorline.formats.values import digest, dumps, loads

__all__ = ["digest", "dumps", "loads"]
