"""Starts a rival's processes, counts their CPU time and ends them. Linux only."""

import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

SENSORLINE = str(Path(sys.executable).with_name("sensorline"))
DORA = str(Path(sys.executable).with_name("dora"))
PARTS = Path(__file__).resolve().with_name("parts")
PATIENCE = 60.0
DORA_STARTS = 4
NO_DIRECT_ROUTE = f"it fell back to copying through its daemon in {DORA_STARTS} starts; is the machine busy?"


class Unavailable(Exception):
    """A peer cannot run here. The text says why, and is printed in the place of its figures."""


def require(module: str, package: str) -> None:
    if find_spec(module) is None:
        raise Unavailable(f"not installed: pip install {package}")


@cache
def isolation() -> tuple[str, ...]:
    """The words to put before a command so that loopback is its only network. dora-rs multicasts to find neighbours."""
    prefix = ("unshare", "-n" if os.geteuid() == 0 else "-rn", sys.executable, __file__)
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        raise Unavailable(f"it needs a network namespace of its own, and `unshare {prefix[1]}` fails here") from None
    return prefix


def sensorline_run(folder: Path, nodes: dict[str, Any], *options: str, **keys: Any) -> list[str]:
    (folder / "graph.yaml").write_text(json.dumps({"version": 1, "nodes": nodes, **keys}))
    return [SENSORLINE, "run", "graph.yaml", *options]


def dora_run(folder: Path, nodes: list[dict[str, Any]], **env: int) -> list[str]:
    """Each node's `args` are given to this Python."""
    require("dora", "dora-rs")
    require("dora_cli", "dora-rs-cli")
    env = {"DORA_NODE_SHM_POOL_SIZE": 256 << 20, **env}  # the default 8 MB stalls on 1080p
    (folder / "flow.yaml").write_text(json.dumps({"nodes": [{**n, "path": sys.executable, "env": env} for n in nodes]}))
    return [*isolation(), DORA, "run", "flow.yaml"]


class Tree:
    """A command and all its descendants, run in `folder`. They answer in lines of JSON on the pipe `results` there."""

    def __init__(self, name: str, command: Sequence[str], folder: Path) -> None:
        self.name, self.folder, self._log, self._unread = name, folder, folder / "log", b""
        os.mkfifo(folder / "results")
        self._results = os.open(folder / "results", os.O_RDWR)
        with self._log.open("wb") as log:
            self._root = psutil.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def members(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return [self._root, *self._root.children(recursive=True)]
        return []

    def cpu(self) -> float:
        """Seconds used by those that are alive, from the kernel's per-process clocks: /proc counts only in ticks."""
        total = 0.0
        for member in self.members():
            with suppress(OSError):
                total += time.clock_gettime(~member.pid << 3 | 2)
        return total

    def result(self) -> Any:
        """Sleeps until the next answer."""
        deadline = time.monotonic() + PATIENCE
        while b"\n" not in self._unread:
            ended = self._root.poll() is not None
            if select.select([self._results], [], [], 1.0)[0]:
                self._unread += os.read(self._results, 1 << 16)
            elif ended or time.monotonic() > deadline:
                raise self.failure("it gave no result")
        line, self._unread = self._unread.split(b"\n", 1)
        return json.loads(line)

    def failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"{self.name}: {what}. Its output ends:\n{self._log.read_text(errors='replace')[-2000:]}")

    def interrupt(self) -> None:
        self._root.send_signal(signal.SIGINT)

    def close(self) -> None:
        """Waits for them to leave, then insists."""
        members = self.members()
        for insist in (psutil.Process.terminate, psutil.Process.kill):
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                self._root.wait(5.0)
            for member in members:
                with suppress(psutil.NoSuchProcess):
                    insist(member)
        self._root.wait()
        os.close(self._results)


@contextmanager
def running(name: str, launcher: Callable[[Path], Sequence[str]]) -> Iterator[Tree]:
    """Runs the command that `launcher` gives for a new folder."""
    with tempfile.TemporaryDirectory() as folder, closing(Tree(name, launcher(Path(folder)), Path(folder))) as tree:
        yield tree


def _exec_with_loopback(command: list[str]) -> None:
    """Runs inside the new namespace, where loopback starts down."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("This network namespace has more than loopback.")
    set_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))
    os.execvp(command[0], command)


if __name__ == "__main__":
    _exec_with_loopback(sys.argv[1:])
