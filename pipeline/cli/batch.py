"""Takes a command's files through the fleet, as its options say, with progress on a terminal."""

import argparse
import contextlib
import itertools
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence

from sensorline.data.errors import InputError
from sensorline.fleet import cluster, dispatch, selection
from sensorline.fleet.job import Job, Outcome
from sensorline.fleet.journal import Journal
from sensorline.fleet.workers import Child, Here, Workers
from sensorline.graph.outline import shortest

_log = logging.getLogger("sensorline")


def share(arguments: argparse.Namespace, files: Sequence[str]) -> list[str]:
    return selection.shard(files, *selection.parse_shard(arguments.shard))


def outcomes(
    arguments: argparse.Namespace,
    files: Sequence[str],
    make: Callable[[str], Job],
    rivals: Sequence[str] = (),
    overwrite: bool = False,
) -> Iterator[Outcome]:
    """One for each file of this shard. `rivals` are files of other shards whose outputs might be the same as ours."""
    retries = 2 if arguments.retries is None else arguments.retries
    if retries < 0:
        raise InputError(f"--retries cannot be {retries}. Write 0 or more")
    if arguments.ray is None and arguments.ray_resources is not None:
        raise InputError("--ray-resources needs --ray")
    ours, shipped = share(arguments, files), _shipped(arguments.ship or [])
    if not ours:
        _log.warning("there are only %d files, so the shard %s is empty", len(files), arguments.shard)
    if arguments.resume is not None:
        journal = Journal.named(arguments.resume)
    else:
        journal = Journal.of_command(arguments.command, os.path.abspath(arguments.graph), os.getcwd(), arguments.shard)
    workers: Workers = Here() if len(files) == 1 else Child()
    if arguments.ray is not None:
        workers = cluster.Cluster(arguments.ray, cluster.parse_resources(arguments.ray_resources))
    done = 0
    try:
        with _sigterm_interrupts(), contextlib.closing(workers), _progress(len(ours), arguments.quiet) as show:
            jobs, refused = dispatch.prepare(ours, make, shipped, rivals, files)
            jobs, earlier = dispatch.recall(jobs, journal, bool(arguments.fresh))
            if earlier:
                _log.info("%d of %d files were finished earlier, and are not redone", len(earlier), len(ours))
            if jobs and isinstance(workers, cluster.Cluster):
                show("starting Ray" if arguments.ray == "local" else "connecting", 0)
                workers.connect()
            show("running", 0)
            rest = dispatch.dispatch(jobs, workers, journal, retries, overwrite)
            for count, outcome in enumerate(itertools.chain(refused, earlier, rest), 1):
                for name, level, text in outcome.logs:
                    logging.getLogger(name).log(level, "%s: %s", shortest(outcome.file), text)
                done += outcome.verdict is not None
                show("running", count)
                yield outcome
    except KeyboardInterrupt:
        _log.warning("interrupted with %d of %d files finished. Run the same command again to go on", done, len(ours))
        raise
    journal.close(ours)


def _shipped(patterns: Sequence[str]) -> set[str]:
    files = set()
    for pattern in patterns:
        if not (found := set(selection.files_in(pattern))):
            raise InputError(f"--ship {pattern} matches no file")
        files |= found
    return files


@contextlib.contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    """A batch system stops a job with SIGTERM, which is to be as orderly as Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextlib.contextmanager
def _progress(total: int, quiet: bool) -> Iterator[Callable[[str, int], None]]:
    if quiet or not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import progress
    from rich.console import Console

    columns = "{task.description}", progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    console = Console(stderr=True, soft_wrap=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task("checking", total=total)
        yield lambda doing, done: bar.update(task, description=doing, completed=done)
