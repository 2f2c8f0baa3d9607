"""What the numbers in a depth image mean."""

from collections.abc import Collection

import sensorline as sl
from sensorline.nodes.arguments import Meta, positive

METRES_PER_UNIT = {"16UC1": 0.001, "mono16": 0.001, "32FC1": 1.0, "64FC1": 1.0}
_INVERTED = 100  # no sensor counts in such steps, but other libraries take units per metre: 256, 1000 or 5000


def check_depth(encoding: str | None, depth_scale: float | None, known: Collection[str] = METRES_PER_UNIT) -> None:
    """Refuses an encoding that is not depth, and a scale that no sensor has. Either is None if it is not known."""
    if encoding is not None and encoding not in known:
        raise sl.InputError(f"a depth image must be one of {', '.join(known)}, not {encoding}. Wire one to 'depth'")
    if depth_scale is not None and positive("depth_scale", depth_scale) >= _INVERTED:
        raise sl.SettingError(
            "depth_scale",
            f"it is in metres per unit, and {depth_scale:g} looks like units per metre",
            f"Write {1 / depth_scale:.10g}",
        )


def metres_per_unit(image: sl.Image, meta: Meta, depth_scale: float | None) -> float:
    """The setting if there is one, else what the message says, else the encoding's usual unit."""
    scale = meta.get("depth_scale") if depth_scale is None else depth_scale
    check_depth(image.encoding, scale)
    return float(scale or METRES_PER_UNIT[image.encoding])
