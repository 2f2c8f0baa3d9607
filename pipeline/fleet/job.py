"""The work for one file, and what became of it. Both are plain data, so that they can travel and be kept."""

import importlib
import logging
import time
import traceback
from typing import Any, Literal

from msgspec import Struct, structs

from sensorline.data.errors import InputError, SensorlineError
from sensorline.graph.plan import Plan

DOUBTFUL = "doubtful"  # true in a verdict that may owe something to the machine, and is therefore never reused
_MOST_LOGS = 200


class Job(Struct, frozen=True, kw_only=True):
    """`function` is `module:name`. It is called as `function(plan, **options)`, and returns JSON values."""

    file: str  # absolute
    plan: Plan
    function: str
    options: dict[str, Any] = {}
    runs_sinks: bool = True
    writes: tuple[str, ...] = ()  # absolute paths that the function writes, besides those of the plan's nodes
    precious: tuple[str, ...] = ()  # those of `writes` that may replace nothing but an unfinished attempt's
    adds_to: tuple[str, ...] = ()  # folders in which it makes files under names that nothing else has


class Outcome(Struct, frozen=True, kw_only=True):
    """A job that finished has a `verdict`. One that did not has an `error`, and the exit status that goes with it."""

    file: str
    verdict: dict[str, Any] | None = None
    error: str = ""
    status: Literal[0, 1, 2] = 0
    seconds: float = 0.0
    attempts: int = 1
    resumed: bool = False
    logs: tuple[tuple[str, int, str], ...] = ()  # logger, level and text


def failure(file: str, error: Exception) -> Outcome:
    """Only an error from outside the package's family comes with its traceback."""
    text = str(error) if isinstance(error, SensorlineError) else "".join(traceback.format_exception(error)).rstrip()
    return Outcome(file=file, error=printable(text), status=2 if isinstance(error, InputError) else 1)


def printable(text: str) -> str:
    """Without the lone surrogates that stand for the bytes of a file name in a legacy encoding."""
    return text.encode(errors="backslashreplace").decode()


def perform(job: Job) -> Outcome:
    """Runs a job in this process. Only an interruption is raised."""
    start = time.monotonic()
    try:
        module, _, name = job.function.partition(":")
        verdict = getattr(importlib.import_module(module), name)(job.plan, **job.options)
    except Exception as error:
        return structs.replace(failure(job.file, error), seconds=time.monotonic() - start)
    return Outcome(file=job.file, verdict=verdict, seconds=time.monotonic() - start)


class Logs(logging.Handler):
    """Gathers what a job logs in a worker, for the driver to show under the file's name."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._log = logging.getLogger("sensorline")
        self._lines: list[tuple[str, int, str]] = []
        self._more = 0

    def __enter__(self) -> "Logs":
        self._log.setLevel(self.level)
        self._log.propagate = False
        self._log.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._log.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if len(self._lines) < _MOST_LOGS:
            self._lines.append((record.name, record.levelno, printable(self.format(record))))
        else:
            self._more += 1

    def lines(self) -> tuple[tuple[str, int, str], ...]:
        note = (
            "sensorline",
            logging.WARNING,
            f"{self._more} more log lines are left out. Run this file alone to see them",
        )
        return (*self._lines, note) if self._more else tuple(self._lines)
