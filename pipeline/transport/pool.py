"""Slots of the arena for one process to write in. A slot is reused when its last view, here or elsewhere, is gone."""

import math
import operator
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from sensorline.data.errors import RunError
from sensorline.data.memory import ALIGNMENT, Array, Owner, interface
from sensorline.transport.arena import REGION, Arena, Segment, segment_key

_SEGMENT = 2**25
_PAGED = 2**18  # slots of this size and more are whole pages on any system, so they can be given back

_asarray = np.asarray


@dataclass(slots=True, eq=False)
class Layout:
    """A shape and dtype, worked out once."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    size: int  # of its blocks
    free: "list[Block]"


@dataclass(slots=True, eq=False)
class Block:
    """A piece of a segment. It remembers how it was last used, since a stream uses it in the same way each time."""

    address: int
    segment: Segment
    user: str = ""
    layout: Layout | None = None
    interface: dict[str, Any] = field(default_factory=dict)
    descriptor: Any = None  # these two are for whoever sends it
    body: Any = None


class Slot(Owner):
    """One use of a block."""

    __slots__ = ("arena", "block", "layout")
    arena: Arena
    block: Block
    layout: Layout

    def __del__(self) -> None:
        self.layout.free.append(self.block)  # this runs on any thread at any moment, so it is one atomic step


def size_class(size: int) -> int:
    """Rounds up by at most a quarter, so that arrays of nearly the same size share slots."""
    step = max(ALIGNMENT, 1 << max((size - 1).bit_length() - 3, 0))
    if size >= _PAGED - step:
        step = max(step, 65536)
    return -(-size // step) * step


class Pool:
    """Never waits for a slot: it grows until `reserve` refuses. Safe on any thread.

    `reserve(user, bytes)` is asked before the pool grows for a user, and returns False at the memory limit. It is told
    of shrinking with a negative number. `refuse(user, bytes)` makes the error.
    """

    def __init__(
        self,
        arena: Arena,
        region: int,
        reserve: Callable[[str, int], bool],
        refuse: Callable[[str, int], Exception],
    ) -> None:
        self.arena = arena
        self._reserve, self._refuse = reserve, refuse
        self._unmapped, self._region_end = region * REGION, (region + 1) * REGION
        self._segment: Segment | None = None
        self._used = 0
        self._free: dict[int, list[Block]] = defaultdict(list)  # last in, first out: the newest is still in the cache
        self._discarded: dict[int, list[Block]] = defaultdict(list)
        self._layouts: dict[Any, Layout] = {}
        self._lock = threading.Lock()

    def empty(self, user: str, shape: Any, dtype: npt.DTypeLike = np.float64) -> Array:
        """A writable array in a slot of its own."""
        try:
            layout = self._layouts[shape, dtype]
        except (KeyError, TypeError):
            layout = self._lay_out(shape, dtype)
        try:
            block = layout.free.pop()
        except IndexError:
            if not layout.size:
                return np.empty(layout.shape, layout.dtype)
            block = self._grow(layout.size, user)
        if block.layout is not layout:
            block.layout, block.descriptor, block.body = layout, None, None
            block.interface = interface(block.address, layout.shape, layout.dtype, None, True)
        slot = Slot()
        slot.arena = self.arena
        slot.block = block
        slot.layout = layout
        slot.__array_interface__ = block.interface
        array = _asarray(slot)
        return array if array.dtype is layout.dtype else array.view(layout.dtype)

    def _lay_out(self, shape: Any, dtype: npt.DTypeLike) -> Layout:
        sizes = tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)
        if min(sizes, default=0) < 0:
            raise ValueError(f"an array cannot have the shape {sizes}")
        element = np.dtype(dtype)
        size = 0 if element.hasobject else size_class(math.prod(sizes) * element.itemsize)
        with self._lock:
            layout = Layout(sizes, element, size, self._free[size])
        if len(self._layouts) > 1024:
            self._layouts.clear()
        if isinstance(shape, int | tuple) and not isinstance(dtype, list | dict):
            self._layouts[shape, dtype] = layout
        return layout

    def _grow(self, size: int, user: str) -> Block:
        with self._lock:
            if not self._reserve(user, size):
                self._trim()
                if not self._reserve(user, size):
                    raise self._refuse(user, size)
            block = self._discarded[size].pop() if self._discarded[size] else self._carve(size)
            block.user = user
            return block

    def _carve(self, size: int) -> Block:
        start = -(-self._used // 65536) * 65536 if size >= _PAGED else self._used
        if self._segment is None or start + size > self._segment.size:
            if self._unmapped + 2 * size > self._region_end:
                raise RunError("a process has used up its part of the shared memory's address space")
            self._segment = self.arena.map(segment_key(self._unmapped, max(size, _SEGMENT)), writable=True)
            self._unmapped += self._segment.size
            start = 0
        self._used = start + size
        return Block(self._segment.address + start, self._segment)

    def _trim(self) -> None:
        for size, free in self._free.items():
            while size >= _PAGED:
                try:
                    block = free.pop()
                except IndexError:
                    break
                block.segment.discard(block.address - block.segment.address, size)
                self._discarded[size].append(block)
                self._reserve(block.user, -size)

    def close(self) -> None:
        """Gives free slots back to the system. Arrays that are still in use stay valid."""
        with self._lock:
            self._trim()
            for free in self._free.values():
                free.clear()
            self._free.clear()
            self._layouts.clear()
            self._discarded.clear()
            self._segment = None
