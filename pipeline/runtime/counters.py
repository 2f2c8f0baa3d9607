"""Everything that a run counts, as int64 cells in memory that outlives any worker.

Each cell has one writer at a time, so none needs a lock. The two ends of an edge write to separate cache lines.
"""

from typing import TypeAlias

import numpy as np

from sensorline.data.errors import InputError
from sensorline.data.memory import Owner
from sensorline.data.message import BEGINNING
from sensorline.graph.plan import INPUTS, EdgePlan, Plan
from sensorline.transport.arena import Arena, Segment, segment_key

Cells: TypeAlias = "memoryview[int]"

# An edge, written by its sender. HELD: messages wait there for credit. GROWN: places added to break circular waits.
SENT, COPIED, SENDER_OVERFLOW, SENDER_CLOSED, OUT_OF_ORDER, GROWN, HELD, CRASH = range(8)
# The same edge, written by its receiver. ABORTED is the supervisor's, for what a failed run left on the way.
DELIVERED, OVERFLOW, CLOSED, UNREAD, REPLAYED_CRASH, PEAK, TIMEOUTS, ABORTED = range(8, 16)
REASONS = {
    "overflow": (SENDER_OVERFLOW, OVERFLOW),
    "closed": (SENDER_CLOSED, CLOSED),
    "out_of_order": (OUT_OF_ORDER,),
    "crash": (CRASH, REPLAYED_CRASH),
    "unread": (UNREAD,),
    "aborted": (ABORTED,),
}

# An output port. FINAL: its progress when it ended, if ENDED.
LAST, EMITTED, FINAL, ENDED = range(4)

# A node. STARTED: the monotonic clock when its present call began, or 0. CURRENT and COMPLETED: trigger stamps.
# AWAITING: 1 + the index of the side edge that it waits for. POOLED: bytes that the pool grew by for it.
CALLS, BUSY, STARTED, CURRENT, COMPLETED, AWAITING, STATE, SKIPPED, ERRORS, RESTARTS, POOLED = range(11)
RUNNING, CLOSING, FINISHED = range(3)
HISTOGRAM, BUCKETS = 16, 256  # call times: four buckets to each doubling of nanoseconds
_NAMED, _NAME_CELLS, _NAMES = HISTOGRAM + BUCKETS, 8, 32  # `ctx.count`: a value, then 56 bytes of name

_EDGE, _PORT, _NODE = 16, 8, _NAMED + _NAME_CELLS * _NAMES


class _Mapping(Owner):
    __slots__ = ("segment",)
    segment: Segment


def bucket_middle(bucket: int) -> float:
    """The nanoseconds that a bucket of the histogram stands for."""
    bits, quarter = divmod(bucket, 4)
    return (4.5 + quarter) * 2.0 ** (bits - 3)


class Counters:
    """The cells of a plan. Every process lays them out in the same way."""

    def __init__(self, plan: Plan, arena: Arena) -> None:
        nodes = [*plan.nodes, INPUTS]
        ports = [f"{node.name}/{port}" for node in plan.nodes.values() for port in node.outputs]
        ports += [f"{INPUTS}/{port}" for port in plan.inputs]
        count = len(plan.edges) * _EDGE + len(ports) * _PORT + len(nodes) * _NODE
        mapping = _Mapping()
        self.segment = mapping.segment = arena.map(segment_key(0, count * 8), writable=True)
        self._rest: Cells = mapping.view(self.segment.address, (count,), np.dtype(np.int64), writable=True).data
        self.edges = [self._take(_EDGE) for _ in plan.edges]
        self.ports = {port: self._take(_PORT) for port in ports}
        self.nodes = {node: self._take(_NODE) for node in nodes}

    def _take(self, count: int) -> Cells:
        cells, self._rest = self._rest[:count], self._rest[count:]
        return cells

    def begin(self) -> None:
        """Sets the cells that do not start at zero. For the supervisor, once."""
        for cells in self.ports.values():
            cells[LAST] = BEGINNING
        for cells in self.nodes.values():
            cells[CURRENT] = cells[COMPLETED] = BEGINNING

    def reached(self, plan: Plan, edge: EdgePlan) -> int:
        """The last stamp that a dead producer emitted, or had computed and was about to."""
        last, node = self.ports[edge.tail][LAST], plan.nodes.get(edge.source)
        return max(last, self.nodes[node.name][COMPLETED]) if node and node.kind == "function" else last

    def pooled(self) -> int:
        """The bytes in all pools of the run."""
        return sum(cells[POOLED] for cells in self.nodes.values())


def dropped(edge: Cells) -> dict[str, int]:
    """An edge's drops by reason."""
    counts = {reason: sum(edge[cell] for cell in cells) for reason, cells in REASONS.items()}
    return {reason: count for reason, count in counts.items() if count}


def depth(edge: Cells) -> int:
    """Messages that were sent, and neither delivered nor dropped yet."""
    gone = edge[DELIVERED] + sum(dropped(edge).values())
    return edge[SENT] - gone


def named(node: Cells) -> dict[str, int]:
    """The cell of each counter that a node has named."""
    cells = range(_NAMED, _NODE, _NAME_CELLS)
    names = (bytes(node[cell + 1 : cell + _NAME_CELLS]).rstrip(b"\0").decode(errors="replace") for cell in cells)
    return {name: cell for name, cell in zip(names, cells, strict=True) if name}


def add_name(node: Cells, name: str) -> int:
    """The cell of a named counter, which is made if it is new."""
    known, text, room = named(node), name.encode(), (_NAME_CELLS - 1) * 8
    if name in known:
        return known[name]
    if len(known) == _NAMES or not 0 < len(text) <= room:
        raise InputError(f"cannot count {name!r}: a node may have {_NAMES} counters, with names of up to {room} bytes")
    cell = _NAMED + len(known) * _NAME_CELLS
    node[cell + 1 : cell + _NAME_CELLS].cast("B")[: len(text)] = text
    return cell
