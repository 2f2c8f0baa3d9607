"""Shared-memory pools and the links between processes."""

import os

from sensorline.data.errors import SensorlineError

if os.name != "posix":
    raise SensorlineError("running a graph needs Unix sockets, signals and mmap, which Windows lacks. Use WSL")
