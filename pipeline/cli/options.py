"""The arguments shared by the commands that take a graph."""

import argparse
import os
from typing import Any, get_args

from sensorline.data.errors import InputError
from sensorline.graph import document
from sensorline.graph.items import Faults, Item, Origin, Refusal
from sensorline.graph.plan import Placement


def add_graph_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", metavar="GRAPH", help="the graph's YAML file")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="give one of the graph's params a value, written as in YAML; a path starts at the working directory",
    )
    parser.add_argument(
        "--placement",
        choices=get_args(Placement),
        default="declared",
        help="the processes that the graph declares (the default), a single one, or one per node",
    )


def params(arguments: argparse.Namespace) -> dict[str, Any]:
    """The values of `--set`. The last one for a name holds."""
    found = {}
    for word in arguments.set:
        name, equals, text = word.partition("=")
        if not equals or not name.strip():
            raise InputError(f"--set {word} gives no name and value. Write --set NAME=VALUE")
        found[name.strip()] = _value(word, text)
    return found


def _value(word: str, text: str) -> Any:
    """Only brackets and quotes start YAML's syntax, so `#`, `*` and `: ` are safe in a path."""
    if not text.startswith(("[", "{", '"', "'")) or os.path.exists(text):
        return _scalar(text) if text else ""
    faults = Faults()
    try:
        item = document.read_text(text, Origin(f"--set {word}", ""), faults)
    except Refusal as refusal:
        if text[0] in "[{" and text[-1] not in "]}" and ("]" in text or "}" in text):
            return text  # a glob or a pattern, such as [ab]*.png
        raise InputError(f"--set {word}: {refusal.fault.cause}. Close its brackets and quotes") from None
    faults.raise_any()
    return _plain(item)


def _plain(item: Item) -> Any:
    if isinstance(item.value, list):
        return [_plain(entry) for entry in item.value]
    if isinstance(item.value, dict):
        return {key: _plain(entry) for key, entry in item.value.items()}
    return item.value if item.text is None else _scalar(item.text)


def _scalar(text: str) -> Any:
    """A number whose spelling would be lost, such as `007`, stays as typed until a setting's type decides."""
    value = document.scalar(text)
    return document.Unquoted(text) if isinstance(value, int | float) and str(value).lower() != text else value
