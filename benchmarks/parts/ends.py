"""What every rival's producer and consumer do with a message, so that only the link between them differs.

Both run in a folder that holds two pipes, `orders` and `results`, and `count`, in which the consumer shows how many
messages of the round it has had. Between rounds they sleep, so rivals can take turns without starting again.
"""

import json
import mmap
import struct
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from mappings import in_shared_memory

HEADER = struct.Struct("qqq40x")  # the index, the round's length, and the clock when the payload was complete
clock = time.monotonic_ns  # the same in every process


def _shared_count() -> memoryview:
    with open("count", "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("q")


def orders() -> Iterator[tuple[int, int, int]]:
    """Yields the size, index and round's length of each message when it is due. Ends when the pipe is closed."""
    received = _shared_count()
    with open("orders") as pipe:
        for line in pipe:
            size, count, period, window = json.loads(line)
            due = clock()
            for index in range(count):
                if period:
                    now = clock()
                    due += period * (1 + (now - due) // period)
                    time.sleep((due - now) / 1e9)
                while window and index - received[0] >= window:
                    time.sleep(0.001 if period else 0.0001)
                yield size, index, count


def write(payload: np.ndarray, index: int, count: int) -> None:
    """Writes every byte, and then starts the clock."""
    if len(payload) > HEADER.size:
        payload.fill(index & 255)
    HEADER.pack_into(payload, 0, index, count, clock())


class Tally:
    """Stops the clock, checks that nothing was lost or reordered, and reports at the end of each round."""

    def __init__(self) -> None:
        self._received = _shared_count()
        self._delays: list[int] = []
        self._first = 0

    def __call__(self, payload: np.ndarray) -> None:
        now = clock()
        index, count, sent = HEADER.unpack_from(payload)
        if index != len(self._delays):
            self._report({"lost": f"message {index} came in the place of {len(self._delays)}"})
            raise SystemExit(1)
        if index == 0:
            self._first = sent
        self._delays.append(now - sent)
        self._received[0] = index + 1
        if index + 1 == count:
            if len(payload) > HEADER.size and payload[-1] != index & 255:
                self._report({"error": "the payload's end was not what was written"})
            timed = {"size": len(payload), "span": now - self._first, "delays": self._delays[-1000:]}
            self._report(timed | {"shared": count == 1 and in_shared_memory(payload)})
            self._delays = []
            self._received[0] = 0

    def _report(self, result: dict[str, object]) -> None:
        Path("results").write_text(json.dumps(result) + "\n")
