import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

NODES = Path(__file__).with_name("fragile_nodes.py")


class Bench:
    """Runs the real command in a folder of its own, and can tell what a run has left behind."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="sl-", dir="/tmp"))  # short enough to hold sockets
        self.diary, self.sockets = self.folder / "diary", self.folder / "tmp"
        self.sockets.mkdir()
        self.diary.touch()
        self.environment = os.environ | {"TMPDIR": str(self.sockets)}

    def node(self, name, inputs=None, settings=None, **keys):
        diary = {} if name in ("Total", "SlowStart", "keep_last", "forks") else {"diary": str(self.diary)}
        wiring = {"inputs": inputs} if inputs else {}
        return {"uses": f"{NODES}:{name}", "with": diary | (settings or {}), **wiring, **keys}

    def write(self, nodes, **top):
        (self.folder / "graph.yaml").write_text(json.dumps({"version": 1, "nodes": nodes, **top}))
        return self.folder / "graph.yaml"

    def spawn(self, *command):
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdout=log,
                stderr=log,
                env=self.environment,
                cwd=self.folder,
                start_new_session=True,
            )
        return self.process

    def start(self, nodes, *options, **top):
        stats = self.folder / "stats.json"
        return self.spawn(
            sys.executable, "-m", "sensorline", "run", self.write(nodes, **top), "--stats", stats, *options
        )

    def finish(self):
        """The exit status, once nothing of the run is left."""
        self.until(lambda: self.process.poll() is not None, 60, "the run hangs")
        status = self.process.returncode
        self.until(lambda: not self.processes() and not list(self.sockets.iterdir()), 3, "something outlived the run")
        return status

    def until(self, condition, seconds=60, complaint="it never happened"):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, (
                f"{complaint}: {self.processes()} {list(self.sockets.iterdir())}\n{self.log}"
            )
            time.sleep(0.01)

    def processes(self):
        """Everything with this run's environment. A nameless segment goes when the last of them does."""
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if f"TMPDIR={self.sockets}\0".encode() in path.read_bytes():
                    found.append(int(path.parent.name))
        return sorted(found)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def lines(self):
        return self.diary.read_text().splitlines()

    @property
    def got(self):
        assert not [line for line in self.lines if "TORN" in line]
        return [int(line.split()[1]) for line in self.lines if line.startswith("got")]

    @property
    def stats(self):
        stats = json.loads((self.folder / "stats.json").read_text())
        for edge in stats["edges"]:
            assert edge["sent"] == edge["delivered"] + sum(edge["dropped"].values()), edge
            assert all(count > 0 for count in edge["dropped"].values()), edge
        return stats


@pytest.fixture
def bench():
    bench = Bench()
    yield bench
    for pid in bench.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    shutil.rmtree(bench.folder)
