"""The files that a job touches: those that travel to a worker, those it reads in place, and those it writes."""

import dataclasses
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from msgspec import Struct, structs

from sensorline.data.errors import InputError
from sensorline.fleet import code
from sensorline.fleet.job import Job
from sensorline.fleet.selection import files_in
from sensorline.graph import settings, targets
from sensorline.graph.outline import shortest
from sensorline.graph.plan import NodePlan, Plan
from sensorline.graph.signature import read_signature

_OUTPUT_NAMES = ("path", "file", "filename", "folder", "output", "out")


class Needs(Struct, frozen=True):
    """Absolute paths, sorted. An entry of `reads` or `writes` may be a folder, and one of `reads` a glob."""

    travels: tuple[str, ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    installed: tuple[str, ...]  # the files of other packages' nodes, which every worker has its own copy of
    carried: tuple[str, ...]  # folders and globs all of whose files travel


def needs_of(job: Job, extra: Collection[str] = ()) -> Needs:
    """`extra` are further files that travel."""
    travels, reads, writes, installed = set(extra), {job.file}, list(job.writes), set()
    for node in job.plan.nodes.values():
        sink = not node.outputs and node.kind != "source"
        if not node.target or (sink and not job.runs_sinks):  # a replay's stand-in has no target
            continue
        travels |= {os.path.abspath(file) for file in node.files}
        if own := _own_file(node):
            travels |= code.with_siblings(own)
        elif not _built_in(node) and (file := _module_file(node)):
            installed.add(file)
        for name, path in _paths(node, sink):
            if path in extra or path in node.files:
                continue
            if sink and (name == "path" or not _built_in(node)):
                writes.append(path)
            elif path.endswith((".onnx", ".ort")) and os.path.isfile(path):
                travels |= _model_files(path)
            elif node.kind == "source" or os.path.exists(path):
                reads.add(path)
            else:
                writes.append(path)
    writes = [path for path in writes if not os.path.exists(path) or os.path.isfile(path) or os.path.isdir(path)]
    travels -= set(writes)
    carried = {path for path in reads if extra and (files := set(files_in(path))) and files <= travels}
    return Needs(*(tuple(sorted(paths)) for paths in (travels, reads - travels - carried, writes, installed, carried)))


def _built_in(node: NodePlan) -> bool:
    return node.target.startswith("sensorline.")


def _module_file(node: NodePlan) -> str | None:
    file: str | None = getattr(sys.modules.get(node.target.rpartition(":")[0]), "__file__", None)
    return file and os.path.realpath(file)


def _own_file(node: NodePlan) -> str | None:
    """The file of a node that is not installed, however the graph names it."""
    place = node.target.rpartition(":")[0]
    if place.lower().endswith(".py"):
        return os.path.realpath(place)
    file = None if not node.target or _built_in(node) else _module_file(node)
    return file if file and file.endswith(".py") and not re.search(r"(site|dist)-packages", file) else None


def _paths(node: NodePlan, sink: bool) -> Iterator[tuple[str, str]]:
    """Each path among the settings, with the setting's name. A sink that types its path as a text is understood."""
    for name, value in settings.with_defaults(read_signature(targets.resolve(node.target)), node.settings).items():
        if sink and name in _OUTPUT_NAMES and isinstance(value, str) and value and "://" not in value:
            value = PurePath(value)
        yield from ((name, os.path.abspath(path)) for path in _within(value))


def _within(value: Any) -> Iterator[PurePath]:
    if isinstance(value, PurePath):
        yield value
        return
    if isinstance(value, Struct):
        value = structs.astuple(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, Mapping):
        value = list(value.values())
    for entry in value if isinstance(value, list | tuple | set | frozenset) else ():
        yield from _within(entry)


def _model_files(path: str) -> set[str]:
    from sensorline.models.source import load_source

    return {str(file) for file in load_source(path).files}


def with_file_targets(plan: Plan) -> Plan:
    """The plan with the user's own modules named by their files, which a worker needs no `PYTHONPATH` to find."""
    nodes = {
        name: structs.replace(node, target=f"{file}:{node.target.rpartition(':')[2]}")
        for name, node in plan.nodes.items()
        if (file := _own_file(node))
    }
    name = os.path.join(os.path.realpath(os.path.dirname(plan.name)), os.path.basename(plan.name))
    return structs.replace(plan, name=name, nodes=plan.nodes | nodes)


def relocated(job: Job, files: Collection[str], root: str) -> Job:
    """The job for a worker that has `files` under `root`, each at its whole path."""

    def moved(value: Any, declared: Sequence[str] = ()) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(moved(entry, declared) for entry in value)
        if isinstance(value, dict):
            return {key: moved(entry, declared) for key, entry in value.items()}
        if isinstance(value, str) and value.startswith("hf://"):  # the driver has fetched it
            value = next((file for file in declared if file.endswith("/" + value.split("/", 4)[-1])), value)
        return root + value if isinstance(value, str) and value in files else value

    plan, nodes = job.plan, {}
    for name, node in plan.nodes.items():
        place, _, attribute = node.target.rpartition(":")
        target = node.target and f"{moved(place)}:{attribute}"
        nodes[name] = structs.replace(
            node, target=target, settings=moved(node.settings, node.files), files=moved(node.files)
        )
    # A recording keeps the paths below the graph's folder relative to it.
    plan = structs.replace(plan, name=root + plan.name, nodes=nodes)
    return structs.replace(job, plan=plan, options=moved(job.options))


def refuse_overwriting(jobs: Sequence[tuple[Job, Needs]], files: Collection[str]) -> None:
    """Raises if two outputs share a path, or one would replace any of `files` or anything else that is read."""
    inputs = {*files, *(path for _, needs in jobs for path in (*needs.reads, *needs.travels))}
    sources = {os.path.realpath(path) for path in inputs}
    writers: dict[str, str] = {}
    for job, needs in jobs:
        for path in needs.writes:
            real, shown = os.path.realpath(path), shortest(path)
            if real in sources:
                raise InputError(
                    f"the run for {shortest(job.file)} would write {shown}, which is also an input. "
                    "Send the outputs to a folder of their own"
                )
            if writers.get(real) == job.file:
                raise InputError(f"the run for {shortest(job.file)} would write {shown} twice. Give each its own path")
            if real in writers:
                raise InputError(
                    f"the runs for {shortest(writers[real])} and {shortest(job.file)} would both write {shown}. "
                    "Put {stem} in that path, or {tree} where files in several folders share a name, as in "
                    "--set 'output=out/{stem}.jsonl'. If a sink only reads that file, name it with --ship"
                )
            writers[real] = job.file
