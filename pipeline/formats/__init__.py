"""Messages as bytes, ROS message conversion, and the reading of bags. Each name is imported when it is first used."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sensorline.formats.bag import Bag
    from sensorline.formats.ros import from_ros, to_ros
    from sensorline.formats.values import digest, dumps, loads

__all__ = ["Bag", "digest", "dumps", "from_ros", "loads", "to_ros"]

_HOMES = {"Bag": "bag", "digest": "values", "dumps": "values", "loads": "values", "from_ros": "ros", "to_ros": "ros"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'sensorline.formats' has no attribute '{name}'")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
