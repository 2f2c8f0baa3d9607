"""Takes every file to an outcome: checks it, looks for an earlier one, hands it to a worker, and tries again."""

import collections
import logging
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from msgspec import structs

from sensorline.data.errors import InputError
from sensorline.fleet.job import Job, Outcome, failure, printable
from sensorline.fleet.journal import Journal, key_of
from sensorline.fleet.needs import Needs, needs_of, refuse_overwriting
from sensorline.fleet.workers import Lost, Workers
from sensorline.graph.outline import shortest

_log = logging.getLogger("sensorline")


@dataclass
class Ready:
    """A job that has passed its check."""

    job: Job
    needs: Needs
    key: str
    attempts: int = 0


def prepare(
    files: Sequence[str],
    make: Callable[[str], Job],
    shipped: Collection[str],
    rivals: Sequence[str],
    every: Collection[str],
) -> tuple[list[Ready], list[Outcome]]:
    """The jobs that can run, and the outcomes of those that cannot.

    Args:
        rivals: Files of other shards, whose outputs must differ from those of `files`.
        every: The files of all shards, which no output may replace.

    Raises:
        InputError: Outputs would overwrite one another, or every file fails alike, so that none is to blame.
    """
    ready, refused, foreign = [], [], []
    for file in files:
        try:
            if printable(file) != file:
                raise InputError("its name is not valid Unicode. Rename it")
            job = make(file)
            needs = needs_of(job, shipped)
            ready.append(Ready(job, needs, key_of(job, needs)))
        except Exception as error:
            refused.append(failure(file, error))
    if len(files) > 1 and not ready and len({outcome.error for outcome in refused}) == 1:
        raise InputError(refused[0].error)
    for file in rivals:
        try:
            job = make(file)
            foreign.append((job, needs_of(job, shipped)))
        except Exception:  # its own shard reports it
            continue
    refuse_overwriting([(entry.job, entry.needs) for entry in ready] + foreign, every)
    for warning in dict.fromkeys(warning for entry in ready for warning in entry.job.plan.warnings):
        _log.warning("%s", warning)
    return ready, refused


def recall(jobs: Sequence[Ready], journal: Journal, fresh: bool) -> tuple[list[Ready], list[Outcome]]:
    """The jobs that are left to do, and the outcomes of the rest."""
    for entry in jobs if fresh else ():
        journal.forget(entry.job)  # or it would come back, should this attempt fail
    earlier = [None if fresh else journal.finished(entry.job, entry.needs, entry.key) for entry in jobs]
    left = [entry for entry, outcome in zip(jobs, earlier, strict=True) if outcome is None]
    return left, [outcome for outcome in earlier if outcome is not None]


def dispatch(
    jobs: Sequence[Ready], workers: Workers, journal: Journal, retries: int, overwrite: bool
) -> Iterator[Outcome]:
    """Outcomes as they come. Each is in the journal by the time that it is yielded."""
    waiting = collections.deque(jobs)
    running: dict[str, Ready] = {}
    while waiting or running:
        while waiting and len(running) < workers.room:
            entry = waiting.popleft()
            try:
                if not entry.attempts:
                    _claim(entry.job, journal, overwrite)
                workers.submit(entry.job, entry.needs)
            except InputError as error:
                yield failure(entry.job.file, error)
                continue
            entry.attempts += 1
            running[entry.job.file] = entry
        if not running:
            break
        result = workers.collect()
        entry = running.pop(result.file)
        if isinstance(result, Lost):
            if entry.attempts <= retries:
                _log.warning("%s: its worker was lost (%s). Trying again", shortest(result.file), result.reason)
                waiting.appendleft(entry)
                continue
            times = "" if entry.attempts == 1 else f" on each of {entry.attempts} attempts"
            cause = f"its worker was lost{times} ({result.reason}). Run it alone, to see what it does to a process"
            result = Outcome(file=result.file, error=cause, status=1)
        outcome = structs.replace(result, attempts=entry.attempts)
        journal.finish(entry.job, entry.needs, entry.key, outcome)
        yield outcome


def _claim(job: Job, journal: Journal, overwrite: bool) -> None:
    """From here on, whatever lies at the job's precious paths is its own, for a later attempt to replace."""
    for path in () if overwrite else job.precious:
        if os.path.lexists(path) and path not in journal.claimed(job):
            raise InputError(f"{shortest(path)} exists. Choose another path, or pass --overwrite")
    journal.start(job)
