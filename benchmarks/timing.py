"""Times rivals side by side. Only ratios taken in one run mean anything."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@dataclass(frozen=True)
class Timing:
    """Seconds per call."""

    median: float
    p99: float
    cpu: float


def alternate(rivals: Mapping[str, Callable[[], object]], rounds: int = 30, calls: int = 5) -> dict[str, Timing]:
    """Gives each rival `calls` calls in turn, `rounds` times over, so that the machine's moods hit them all alike."""
    walls: dict[str, list[float]] = {name: [] for name in rivals}
    cpus = dict.fromkeys(rivals, 0.0)
    for work in rivals.values():
        work()
    for _ in range(rounds):
        for name, work in rivals.items():
            cpu = time.process_time()
            for _ in range(calls):
                start = time.perf_counter()
                work()
                walls[name].append(time.perf_counter() - start)
            cpus[name] += time.process_time() - cpu
    return {
        name: Timing(float(np.median(wall)), float(np.percentile(wall, 99)), cpus[name] / len(wall))
        for name, wall in walls.items()
    }


def data_folder() -> Path:
    """The folder of real models and recordings (docs/testing.md)."""
    if "SENSORLINE_TEST_DATA" not in os.environ:
        raise SystemExit("Set SENSORLINE_TEST_DATA to the folder of real models and recordings (docs/testing.md).")
    return Path(os.environ["SENSORLINE_TEST_DATA"]).resolve()
