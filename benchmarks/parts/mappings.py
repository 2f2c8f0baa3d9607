"""Tells whether an array was really handed over in place."""

from pathlib import Path

import numpy as np


def in_shared_memory(array: np.ndarray) -> bool:
    """Slow: not for a timed message."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, modes = line.split()[:2]
        start, end = (int(address, 16) for address in span.split("-"))
        if start <= array.ctypes.data < end:
            return modes.endswith("s")
    return False
