"""Refuses a built-in sink that would destroy one of the graph's own inputs, or another sink's file."""

import os
from collections.abc import Iterator, Mapping

from sensorline.graph.catalogue import BUILT_IN
from sensorline.graph.outline import shortest
from sensorline.graph.plan import NodePlan


def overwrites(nodes: Mapping[str, NodePlan]) -> Iterator[tuple[str, str]]:
    """Each such sink's name, with the cause. Whether a user's own sink writes to its paths cannot be known."""
    readers = {_identity(path): node.name for node in nodes.values() for path in _read_by(node)}
    writers: dict[object, str] = {}
    for node in nodes.values():
        path = node.settings.get("path")
        if node.outputs or node.uses not in BUILT_IN or not isinstance(path, str):
            continue
        if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
            continue  # a device or a pipe
        place, start = _identity(path), f"node '{node.name}' would write over {shortest(path)}"
        is_file = bool(os.path.splitext(path)[1]) and not os.path.isdir(path)  # sinks may share a folder
        if place in readers:
            yield node.name, f"{start}, which node '{readers[place]}' reads"
        elif is_file and writers.setdefault(place, node.name) != node.name:
            yield node.name, f"{start}, which node '{writers[place]}' writes too"


def _read_by(node: NodePlan) -> list[str]:
    """The check has made every path absolute, which tells it from other texts."""
    values = [*node.files, *(node.settings.values() if node.kind == "source" else ())]
    return [value for value in values if isinstance(value, str) and os.path.isabs(value) and os.path.exists(value)]


def _identity(path: str) -> object:
    """The same for all the names of a file, through links of either kind."""
    try:
        facts = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return facts.st_dev, facts.st_ino
