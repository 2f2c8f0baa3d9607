"""Nodes that do next to nothing, so that what is timed is the runtime."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import sensorline as sl


def numbers(*, count: int) -> Iterator[sl.Message[int]]:
    for index in range(count):
        yield sl.Message(index, index)


def add_one(value: int) -> int:
    return value + 1


def new_array(value: Any, ctx: sl.Context) -> np.ndarray:
    return ctx.empty(16, np.float32)


def discard(value: Any) -> None:
    pass


class Stopwatch:
    """At the end, gives the seconds per message, and its own process's CPU seconds per message."""

    def __init__(self) -> None:
        self._calls = 0
        self._start = 0.0, 0.0

    def __call__(self, value: Any) -> list[float] | None:
        if not self._calls:
            self._start = time.perf_counter(), time.process_time()
        self._calls += 1
        return None

    def flush(self) -> list[float]:
        now = time.perf_counter(), time.process_time()
        return [(end - start) / (self._calls - 1) for start, end in zip(self._start, now, strict=True)]


def one_frame(ctx: sl.Context) -> Iterator[sl.Message[sl.Image]]:
    """A camera that falls silent."""
    yield sl.Message(sl.Image(np.zeros((480, 640, 3), np.uint8), encoding="rgb8"), 0)
    ctx.wait(3600)


class Announce:
    """Tells the benchmark when the first result came."""

    def __init__(self) -> None:
        self._told = False

    def __call__(self, value: Any) -> None:
        if not self._told:
            self._told = True
            Path("results").write_text(f"{time.monotonic()}\n")
