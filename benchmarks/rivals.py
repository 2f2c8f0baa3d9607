"""Each rival's link between two processes, started once and then given rounds of messages to carry."""

import json
import os
import select
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from processes import SENSORLINE, Tree, Unavailable, dora_run, isolation, require

LINKS = Path(__file__).resolve().with_name("links")
PATIENCE = 90.0

Launcher = Callable[[Path, int, int], list[str]]  # a folder, the queue's length and the largest size give a command


def sensorline(folder: Path, queue: int, largest: int, busy_wait: str | None = None) -> list[str]:
    nodes = {
        "produce": {"uses": f"{LINKS}/with_sensorline.py:produce"},
        "consume": {
            "uses": f"{LINKS}/with_sensorline.py:consume",
            "inputs": {"payload": {"from": "produce", "queue": queue, "copy": "forbid"}},
        },
    }
    options = {"processes": {"main": {"busy_wait": busy_wait}}} if busy_wait else {}
    (folder / "graph.yaml").write_text(json.dumps({"version": 1, "nodes": nodes, **options}))
    return [SENSORLINE, "run", "graph.yaml", "-q"]


def dora(
    folder: Path, queue: int, largest: int, send: str = "produce", policy: str = "drop_oldest", **env: int
) -> list[str]:
    env = {"DORA_NODE_SHM_POOL_SIZE": 256 << 20, **env}  # the default 8 MB stalls on 1080p
    edge = {"source": "produce/out", "queue_size": queue, "queue_policy": policy}
    nodes = [
        {"id": "produce", "args": f"{LINKS}/with_dora.py {send}", "outputs": ["out"]},
        {"id": "consume", "args": f"{LINKS}/with_dora.py consume", "inputs": {"in": edge}},
    ]
    (folder / "flow.yaml").write_text(json.dumps({"nodes": [{**n, "path": sys.executable, "env": env} for n in nodes]}))
    return dora_run(folder / "flow.yaml")


def ezmsg(folder: Path, queue: int, largest: int) -> list[str]:
    require("ezmsg", "ezmsg")
    return [*isolation(), sys.executable, f"{LINKS}/with_ezmsg.py", str(queue), str(largest)]


def iceoryx2(folder: Path, queue: int, largest: int, spin: int = 0) -> list[str]:
    require("iceoryx2", "iceoryx2")
    return [sys.executable, f"{LINKS}/with_iceoryx.py", str(spin), str(queue), str(largest)]


def pyzmq(folder: Path, queue: int, largest: int, mode: str = "bytes") -> list[str]:
    return [sys.executable, f"{LINKS}/with_zmq.py", mode, str(queue), str(largest)]


@dataclass(frozen=True)
class Round:
    """In seconds. `span` runs from the first message's writing to the last one's arrival; `cpu` is every process's."""

    delays: list[float]
    span: float
    cpu: float
    wall: float


class Link:
    """Owns the pipes of links/ends.py, and the processes at their other end."""

    def __init__(self, name: str, command: list[str], folder: Path) -> None:
        self.name = name
        (folder / "count").write_bytes(bytes(8))
        for pipe in ("orders", "results"):
            os.mkfifo(folder / pipe)
        self._orders, self._results = (os.open(folder / pipe, os.O_RDWR) for pipe in ("orders", "results"))
        self._tree = Tree(command, folder)

    def carry(self, size: int, count: int, period: int = 0, window: int = 0) -> Round:
        """Sends `count` messages, `period` ns apart, with at most `window` under way. Zero lifts either limit."""
        cpu, start, reply = self._tree.cpu(), time.monotonic(), b""
        os.write(self._orders, json.dumps([size, count, period, window]).encode() + b"\n")
        while not reply.endswith(b"\n"):
            if select.select([self._results], [], [], 1.0)[0]:
                reply += os.read(self._results, 1 << 16)
            elif self._tree.root.poll() is not None or time.monotonic() > start + PATIENCE:
                raise self._tree.failure(f"{self.name} did not deliver {count} messages of {size} bytes")
        wall, result = time.monotonic() - start, json.loads(reply.splitlines()[0])
        if result.get("size") != size:
            raise self._tree.failure(f"{self.name}: {result.get('error', 'a message had the wrong size')}")
        return Round([delay / 1e9 for delay in result["delays"]], result["span"] / 1e9, self._tree.cpu() - cpu, wall)

    def close(self) -> None:
        os.close(self._orders)
        self._tree.end()
        os.close(self._results)


@contextmanager
def started(
    launchers: Mapping[str, Launcher], queue: int, largest: int
) -> Iterator[tuple[dict[str, Link], dict[str, str]]]:
    """Gives the links that can run here, and for each of the others the reason, which it also prints."""
    links, missing = {}, {}
    with ExitStack() as stack:
        for name, launcher in launchers.items():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            try:
                links[name] = Link(name, launcher(folder, queue, largest), folder)
            except Unavailable as reason:
                missing[name] = str(reason)
                print(f"{name} is left out: {reason}")
            else:
                stack.callback(links[name].close)
        for link in links.values():
            link.carry(64, 1)
        yield links, missing
