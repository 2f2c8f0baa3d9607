"""Jobs as Ray tasks. Nothing else in the package touches Ray."""

import contextlib
import logging
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

import sensorline
from sensorline.data.errors import InputError, SensorlineError, require
from sensorline.fleet import delivery
from sensorline.fleet.job import Job, Outcome
from sensorline.fleet.needs import Needs
from sensorline.fleet.workers import Lost, log_level

_log = logging.getLogger("sensorline")
_PATIENCE = 30  # seconds with no result, after which it looks whether any machine could give one


def parse_resources(text: str | None) -> dict[str, float]:
    """What one task asks of the cluster, from `CPU=2,GPU=0.5`."""
    asked = {"CPU": 1.0}
    for part in text.split(",") if text is not None else ():
        name, _, number = (word.strip() for word in part.partition("="))
        try:
            amount = float(number)
        except ValueError:
            amount = math.nan
        if not name or not 0 < amount < math.inf:
            raise InputError(f"--ray-resources cannot be '{text}'. Write amounts above 0, as in CPU=2,GPU=0.5")
        asked[name.upper() if name.upper() in ("CPU", "GPU") else name] = amount
    return asked


def _task() -> Any:
    """The function that Ray runs. Being nested, it travels whole, so it can report a worker that lacks the package."""
    version = sensorline.__version__

    def sensorline_job(packed: bytes, files: dict[str, Any]) -> bytes | str:
        import platform

        import ray

        try:
            import sensorline

            if sensorline.__version__ != version:
                raise ImportError(f"it has {sensorline.__version__}")
            from sensorline.fleet.delivery import serve
        except ImportError as error:
            return f"the worker on {platform.node()} needs sensorline {version} ({error}). Install it on every machine"
        return serve(packed, lambda mark: ray.get(files[mark]))

    return sensorline_job


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Ray leaves processes behind if it is interrupted as it starts or stops, and it takes SIGTERM for itself."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []

    def hold(number: int, _: object) -> None:
        if caught:
            raise KeyboardInterrupt
        caught.append(number)
        _log.warning("stopping as soon as Ray allows (again to force)")

    before = {number: signal.signal(number, hold) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        raise KeyboardInterrupt


def knock(address: str) -> None:
    """Ray itself would try a wrong address for many minutes, also one that a dead cluster has left for `auto`."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS", "")
        with contextlib.suppress(OSError):
            folder = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
            address = address or Path(folder, "ray", "ray_current_cluster").read_text().strip()
    if address in ("", "auto", "local"):
        return
    remedy = "Give 'local', 'auto', or the HOST:PORT that `ray start --head` printed"
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise InputError(f"--ray cannot be '{address}'. {remedy}") from None
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address} ({error.strerror or error}). {remedy}") from None


def load_ray(address: str) -> Any:
    """Imports Ray, which reads some of its settings from the environment as it does."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # despite its name, it keeps Linux on loopback too
    return require("ray", "ray")


class Cluster:
    """Connects, or starts Ray, when the first job comes: a command with nothing left to do needs no cluster."""

    room = 1000  # enough of a backlog for an autoscaler to act on

    def __init__(self, address: str, resources: Mapping[str, float]) -> None:
        self._ray, self._address, self._resources = load_ray(address), address, resources
        self._stack = contextlib.ExitStack()
        self._beacon = self._stack.enter_context(delivery.beacons())
        self._remote: Any = None
        self._running: dict[Any, str] = {}
        self._stored: dict[str, Any] = {}

    def connect(self) -> None:
        ray, address = self._ray, self._address
        knock(address)
        self._stack.callback(self._disconnect)
        try:
            if address == "local":
                with _signals_held():
                    ray.init("local", include_dashboard=False, object_store_memory=2**27, logging_level=logging.ERROR)
            else:
                handler = signal.getsignal(signal.SIGTERM)
                ray.init(address, logging_level=logging.ERROR)
                with contextlib.suppress(ValueError):  # not the main thread
                    signal.signal(signal.SIGTERM, handler)
            others = dict(self._resources)
            shares = {
                "num_cpus": others.pop("CPU"),
                "num_gpus": others.pop("GPU", 0),
                "memory": others.pop("memory", 0),
            }
            # The driver does the retrying, so that it can count each attempt and say so.
            self._remote = ray.remote(**shares, resources=others, max_retries=0, max_calls=0)(_task())
        except Exception as error:
            raise InputError(f"cannot use Ray at '{address}': {error}") from None
        if address == "local" and (shortage := self._shortage()):
            raise InputError(f"{shortage}. Ask for less with --ray-resources")

    def _shortage(self) -> str | None:
        machines = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if any(all(has.get(name, 0) >= amount for name, amount in self._resources.items()) for has in machines):
            return None
        asked = ",".join(f"{name}={amount:g}" for name, amount in self._resources.items())
        return f"no machine of the cluster has what one file needs ({asked})"

    def submit(self, job: Job, needs: Needs) -> None:
        if self._address == "local":
            parcel = delivery.Parcel(job, log_level(), os.getcwd())
        else:
            parcel = delivery.pack(job, needs, log_level(), self._beacon)
        for path, mark in parcel.travels.items():
            if mark not in self._stored:
                try:
                    self._stored[mark] = self._ray.put(Path(path).read_bytes())
                except OSError as error:
                    raise InputError(f"cannot read {path}, to send it to the workers: {error.strerror}") from None
        # Inside a dict, a reference is fetched only by a worker that turns out to need it.
        files = {mark: self._stored[mark] for mark in parcel.travels.values()}
        self._running[self._remote.remote(msgspec.msgpack.encode(parcel), files)] = job.file

    def collect(self) -> Outcome | Lost:
        ray, look_at = self._ray, time.monotonic() + _PATIENCE
        while not (ready := ray.wait(list(self._running), timeout=0.5)[0]):
            if time.monotonic() > look_at:
                look_at = time.monotonic() + 10 * _PATIENCE
                if shortage := self._shortage():
                    _log.warning("%s, so the work waits for one to join", shortage)
        file = self._running.pop(ready[0])
        try:
            answer = ray.get(ready[0])
        except ray.exceptions.RayError as error:  # a job's own errors come back as outcomes
            return Lost(file, type(error).__name__)
        except ConnectionError as error:
            raise SensorlineError(f"the cluster is gone ({error}). Run the command again to go on") from None
        if isinstance(answer, str):
            return Outcome(file=file, error=answer, status=2)
        return msgspec.msgpack.decode(answer, type=Outcome)

    def _disconnect(self) -> None:
        with _signals_held():
            running = list(self._running)
            with contextlib.suppress(Exception):  # the cluster may be gone
                for task in reversed(running):  # those that wait go first, or they would start in the others' place
                    self._ray.cancel(task)
                if running:
                    self._ray.wait(running, num_returns=len(running), timeout=5)  # for sinks to close their files
            self._ray.shutdown(wait_for_processes=True)

    def close(self) -> None:
        self._stack.close()
