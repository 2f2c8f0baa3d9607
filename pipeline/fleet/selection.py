"""Which files a command covers, and the names that are made from each."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sensorline.data.errors import InputError

PLACEHOLDER = re.compile(r"\{(stem|name|folder|tree)\}")


def matches(pattern: str) -> list[str]:
    """Absolute paths. `**` spans folders, and whatever exists is taken literally, since a name may hold brackets."""
    root = whole = os.path.abspath(os.path.expanduser(pattern))
    while not os.path.lexists(root):
        root = os.path.dirname(root)
    if root == whole:
        return [whole]
    found = glob.iglob(os.path.relpath(whole, root), root_dir=root, recursive=True)
    return sorted(os.path.normpath(os.path.join(root, name)) for name in found)


def files_in(path: str) -> Iterator[str]:
    """The files of a file, folder or glob, in a fixed order. Sources pass over hidden ones, and so does this."""
    for match in matches(path):
        if os.path.isfile(match):
            yield match
        for folder, folders, names in os.walk(match):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            yield from (os.path.join(folder, name) for name in sorted(names) if not name.startswith("."))


def fixed_folder(patterns: Iterable[str]) -> str:
    """The deepest folder above every wildcard. Unlike the matches' common folder, it stays as files come and go."""
    folders = []
    for pattern in patterns:
        folder = os.path.dirname(os.path.abspath(os.path.expanduser(pattern)))
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        folders.append(folder)
    return os.path.commonpath(folders)


def ordered(paths: Iterable[str]) -> list[str]:
    """Absolute paths, each once, in an order that owes nothing to the shell or the locale."""
    return sorted({os.path.abspath(path) for path in paths}, key=os.fsencode)


def parse_shard(text: str | None) -> tuple[int, int]:
    if text is None:
        return 0, 1
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(f"--shard cannot be '{text}'. Write i/N, with i from 0 to N-1: 0/4 is the first of four")
    return int(found[1]), int(found[2])


def shard(files: Sequence[str], index: int, count: int) -> list[str]:
    """Dealt in turn, so that a stretch of long recordings is spread over all shards."""
    return ordered(files)[index::count]


def names_of(file: str, root: str) -> dict[str, str]:
    """What each placeholder stands for. `root` is the `fixed_folder`."""
    tree = os.path.relpath(file, root)
    tree = tree if os.path.isdir(file) else os.path.splitext(tree)[0]
    return {
        "stem": os.path.basename(tree),
        "name": os.path.basename(file),
        "folder": os.path.dirname(file),
        "tree": tree,
    }


def fill(value: Any, names: Mapping[str, str]) -> Any:
    """A value with the placeholders in its texts replaced. Other braces stay as they are."""
    if isinstance(value, list):
        return [fill(entry, names) for entry in value]
    if isinstance(value, dict):
        return {key: fill(entry, names) for key, entry in value.items()}
    if isinstance(value, str) and PLACEHOLDER.search(value):
        return PLACEHOLDER.sub(lambda found: names[found[1]], value)
    return value


def rivals(files: Sequence[str], ours: Sequence[str], root: str, templates: Sequence[Any]) -> list[str]:
    """A few files of other shards: enough to show any clash with this one's outputs, without checking them all."""
    mine, found = set(ours), set()
    names = {file: names_of(file, root) for file in files} if len(mine) < len(files) else {}
    for template in (None, *templates):  # None stands for the paths that are written in the graph itself
        values = {file: repr(fill(template, each)) for file, each in names.items()}
        others = {value: file for file, value in values.items() if file not in mine}
        found |= {others[value] for file, value in values.items() if file in mine and value in others}
    return ordered(found)
