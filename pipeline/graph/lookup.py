"""From what `uses` says to the function or class, with a fault at the right line when that fails."""

import logging
import os
import re
import traceback
from typing import Any

from sensorline.data.errors import Fault, InputError, suggest
from sensorline.graph import targets
from sensorline.graph.catalogue import BUILT_IN
from sensorline.graph.items import Item, Refusal
from sensorline.graph.outline import absolute, shortest
from sensorline.graph.signature import read_signature

_FORMS = "Or write file.py:name, package.module:name or graph.yaml."


def installed_nodes() -> dict[str, str]:
    """The targets of other packages' nodes. It reads the metadata of every installed package, which is slow."""
    from importlib.metadata import entry_points

    found = entry_points(group="sensorline.nodes")
    return {point.name: f"{point.module}:{point.attr}" for point in found if point.name not in BUILT_IN}


def find_node(uses: Item, owner: str) -> tuple[Any, str | None]:
    """The node and its target, which is None for one that no other process could import."""
    if not isinstance(uses.value, str):
        if uses.value is None or isinstance(uses.value, int | float | bytes | list | dict):
            raise uses.refuse(f"{owner} cannot use {uses.shown()}", f"`sensorline nodes` lists the names. {_FORMS}")
        return uses.value, targets.target_of(uses.value)
    target = _target(uses, owner)
    place = target.rpartition(":")[0]
    try:
        node = targets.resolve(target)
    except (Exception, SystemExit) as error:  # importing runs the user's own code
        raise code_fault(error, uses, f"{owner} cannot import '{uses.value}'", place) from None
    return node, None if place == "__main__" or targets.is_running_script(place) else target


def _target(uses: Item, owner: str) -> str:
    text: str = uses.value
    place, colon, name = text.rpartition(":")
    if text.lower().endswith(".py"):
        raise uses.refuse(f"{owner} names a file but nothing in it", f"Write {text}:NAME, with a function or class.")
    if text.lower().endswith((".onnx", ".ort")):
        remedy = f"Write 'uses: onnx', and 'with: {{model: {text}}}'."
        raise uses.refuse(f"{owner} names a model where a node belongs", remedy)
    if not colon:
        known = BUILT_IN if text in BUILT_IN else installed_nodes() | BUILT_IN
        if text not in known:
            raise uses.refuse(
                f"{owner} uses '{text}', which is not a known node", f"{suggest(text.lower(), known)} {_FORMS}"
            )
        return known[text]
    if place.lower().endswith(".py"):
        path = absolute(place, uses.origin.folder)
        if not os.path.isfile(path):
            raise uses.refuse(f"{owner} uses the file {path}, which does not exist", "Its path starts at the graph's.")
        return f"{path}:{name}"
    if place == "object" or not all(part.isidentifier() for part in re.split("[.:]", text)):
        raise uses.refuse(f"{owner} cannot use '{text}'", f"`sensorline nodes` lists the names. {_FORMS}")
    beside = os.path.join(uses.origin.folder, *place.split("."))
    for file in (f"{beside}.py", os.path.join(beside, "__init__.py")):
        if os.path.isfile(file) and not targets.is_importable(place):
            return f"{file}:{name}"
    return text


def code_fault(error: BaseException, item: Item, doing: str, file: str) -> Refusal:
    """A fault at the line of the user's code that raised, or else at `item`. `file` is where that code starts."""
    frames = [(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)]
    detail = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0))
        detail = error.msg
    cause = f"{doing}: {detail}" if isinstance(error, InputError) else f"{doing}: {type(error).__name__}: {detail}"
    own = os.path.dirname(os.path.realpath(__file__))
    theirs = [f for f in frames if os.path.isfile(f[0]) and not os.path.realpath(f[0]).startswith(own)]
    theirs = [frame for frame in theirs if not re.search(r"[/\\]lib[/\\]python3", frame[0]) or frame[0] == file]
    if not theirs:
        missing = isinstance(error, ModuleNotFoundError)
        return item.refuse(cause, "Install that package, or give a file's path: file.py:name." if missing else "")
    return Refusal(Fault(shortest(theirs[-1][0]), theirs[-1][1], cause, f"Mend that code. {item.where} uses it."))


def catalogue(installed: bool) -> dict[str, Any]:
    """Every built-in node by name, and those of other packages if `installed`. One that cannot load is logged."""
    found = {}
    for name, target in (BUILT_IN | (installed_nodes() if installed else {})).items():
        try:
            node = targets.resolve(target)
            read_signature(node)
        except Exception as error:  # one broken package must not hide the rest
            logging.getLogger("sensorline").warning("the node '%s' cannot be loaded: %s", name, error)
        else:
            found[name] = node
    return found
