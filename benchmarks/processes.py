"""Starts a rival's processes, counts their CPU time and ends them. Linux only."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import psutil

SENSORLINE = str(Path(sys.executable).with_name("sensorline"))
DORA = str(Path(sys.executable).with_name("dora"))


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


def dora_run(dataflow: Path) -> list[str]:
    require("dora", "dora-rs")
    require("dora_cli", "dora-rs-cli")
    return [*isolation(), DORA, "run", str(dataflow)]


class Tree:
    """A command and all its descendants, with their output in a file."""

    def __init__(self, command: Sequence[str], folder: Path, env: Mapping[str, str] | None = None) -> None:
        self._log = folder / "log"
        with self._log.open("wb") as log:
            self.root = psutil.Popen(
                command, cwd=folder, env={**os.environ, **(env or {})}, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def members(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return [self.root, *self.root.children(recursive=True)]
        return []

    def cpu(self) -> float:
        """Seconds used by those that are alive, from the kernel's per-process clocks: /proc counts only in ticks."""
        total = 0.0
        for member in self.members():
            with suppress(OSError):
                total += time.clock_gettime(~member.pid << 3 | 2)
        return total

    def failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"{what}. Its output ends:\n{self._log.read_text(errors='replace')[-2000:]}")

    def end(self, patience: float = 5.0) -> None:
        """Waits for them to leave, then insists."""
        members = self.members()
        for insist in (psutil.Process.terminate, psutil.Process.kill):
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                self.root.wait(patience)
            for member in members:
                with suppress(psutil.NoSuchProcess):
                    insist(member)
            patience = 5.0
        self.root.wait()


@contextmanager
def running(command: Sequence[str], folder: Path, patience: float = 5.0) -> Iterator[Tree]:
    tree = Tree(command, folder)
    try:
        yield tree
    finally:
        tree.end(patience)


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
