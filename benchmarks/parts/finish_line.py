"""Where every rival's detections end up."""

import json
import time
from pathlib import Path

MARGIN = 24  # frames left untimed at each end, while queues fill and drain


class FinishLine:
    """Reports the clock at both ends of the timed stretch, and at last each frame's [x0, y0, x1, y1, class] rows."""

    def __init__(self, frames: int) -> None:
        self._frames = frames
        self.found: dict[int, list[list[float]]] = {}

    def __call__(self, index: int, rows: list[list[float]]) -> None:
        self.found[index] = rows
        if len(self.found) in (MARGIN, self._frames - MARGIN):
            Path("results").write_text(f"{time.monotonic()}\n")
        elif len(self.found) == self._frames:
            Path("results").write_text(json.dumps([self.found[i] for i in range(self._frames)]) + "\n")
