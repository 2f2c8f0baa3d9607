"""Small nodes for the engine's tests."""

import enum
import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import sensorline as sl

MS = 1_000_000


def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def place_of(array):
    """The file and offset behind an array, by the kernel's account."""
    address = array.ctypes.data
    with open("/proc/self/maps") as maps:
        for line in maps:
            span, rights, offset, _, inode = line.split()[:5]
            start, end = (int(part, 16) for part in span.split("-"))
            if start <= address < end:
                return {
                    "address": address,
                    "inode": int(inode),
                    "offset": int(offset, 16) + address - start,
                    "rights": rights,
                }


def frames(
    ctx: sl.Context, *, count: int = 20, size: int = 4096, memory: str = "pool", step: int = 10 * MS
) -> Iterator[sl.Message[np.ndarray]]:
    own = np.empty(size, np.int32)
    for index in range(count):
        frame = {"pool": ctx.empty, "adopted": np.empty}[memory](size, np.int32) if memory != "reused" else own
        frame[:] = index
        meta = {"place": place_of(frame)} if count <= 20 else {}
        yield sl.Message(ctx.adopt(frame) if memory == "adopted" else frame, index * step, meta)


def stamped(*, stamps: list[Any]) -> Iterator[sl.Message[int]]:
    for index, stamp in enumerate(stamps):
        yield sl.Message(index, stamp)


def paced(ctx: sl.Context, *, count: int, period_ms: int) -> Iterator[sl.Message[sl.Image]]:
    for index in range(count):
        data = ctx.empty((8, 8), np.uint8)
        data[:] = index % 256
        yield sl.Message(sl.Image(data, encoding="mono8"), index * period_ms * MS)
        ctx.wait(period_ms / 1000)


def endless(ctx: sl.Context) -> Iterator[int]:
    while not ctx.wait(0.002):
        yield 1


def slow(image: sl.Image, ctx: sl.Context, *, ms: int) -> int:
    time.sleep(ms / 1000)
    return ctx.dropped


def same(x: Any) -> Any:
    return x


def every_other(x: np.ndarray) -> np.ndarray:
    return x[::-2]


def first(x: np.ndarray) -> int:
    return int(x.flat[0])


def pair(a: Any, b: Any) -> int:
    return 1


def add(a: int, b: int) -> int:
    return a + b


def where(x: np.ndarray) -> dict:
    return place_of(x)


def overwrite(x: np.ndarray) -> str:
    try:
        x.setflags(write=True)
    except ValueError:
        return "refused"
    return "allowed"


def memory_at(x: np.ndarray, ctx: sl.Context, *, every: int) -> int | None:
    return resident() if (int(x[-1]) + 1) % every == 0 else None


class Hoard:
    def __init__(self):
        self.kept = []

    def __call__(self, x: np.ndarray) -> list | None:
        self.kept.append(x[1:-1].reshape(-1, 2))

    def flush(self):
        return [(int(view.min()), int(view.max())) for view in self.kept]


def scale(x: int, *, gain: float = 1.0) -> float:
    return x * gain


def fail_at(x: int, *, at: int) -> int:
    if x == at:
        raise ZeroDivisionError("on purpose")
    return x


def backdate(x: int, ctx: sl.Context) -> sl.Message[int]:
    return sl.Message(x, ctx.stamp - 1)


def twice(x: int) -> Iterator[int]:
    yield x
    yield x


def tagged(x: int) -> sl.Message[int]:
    return sl.Message(x, meta={"tag": np.arange(3) + x})


class Parity(NamedTuple):
    even: int | None
    odd: int | None


def parity(x: int) -> Parity:
    return Parity(None, x) if x % 2 else Parity(x, None)


class Side(enum.Enum):
    LEFT = 1


@dataclass(frozen=True)
class Lane:
    points: np.ndarray
    side: Side
    notes: dict


def lane(x: int) -> Lane:
    return Lane(np.full((200, 2), x, np.float32), Side.LEFT, {"n": (x, "é", None), 3: [np.float32(0.5)]})


def check_lane(lane: Lane) -> Lane:
    assert type(lane) is Lane and lane.side is Side.LEFT and not lane.points.flags.writeable
    return lane


def spoil(x: list) -> int:
    x.append("spoilt")
    return len(x)


def jitter(x: int, gain: int | None, ctx: sl.Context) -> tuple | None:
    time.sleep(x * 7 % 4 / 1000)
    return None if x % 5 == 3 else (x * (gain or 0), os.getpid())


class Lights(enum.Flag):
    LEFT = 1
    RIGHT = 2


def lights(x: int) -> Lights:
    return Lights(x)


def windows(x: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(x, 4)


def corner(x: np.ndarray) -> np.ndarray:
    return x[:4]


def spoil_meta(x: sl.Message[Any]) -> int:
    x.meta["seen"].append("spoilt")
    return len(x.meta["seen"])


def early(x: int) -> int | None:
    return x if x < 2 else None


class Summary:
    def __call__(self, x: sl.Message[int]) -> int | None:
        self.last = x.stamp

    def flush(self):
        return sl.Message(1, self.last + 1)


def counting() -> Iterator[sl.Message[int]]:
    for index in itertools.count():
        yield sl.Message(index, index)
        time.sleep(0.001)


def keep_state(tick: int, state: np.ndarray | None) -> np.ndarray:
    return np.ones(1000) if state is None else state


def gather(tick: int, frames: list[np.ndarray]) -> int:
    return len(frames)
