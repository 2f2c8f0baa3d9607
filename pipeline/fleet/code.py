"""Finds the files that a user's node file relies on, by reading it and not by running it."""

import ast
import functools
import os
from collections.abc import Iterator


def with_siblings(file: str) -> set[str]:
    """The file, what it imports from beside it or from its package, and the files that it names. So on, for each."""
    found: set[str] = set()
    waiting = [file]
    while waiting:
        if (path := waiting.pop()) not in found and os.path.isfile(path):
            found.add(path)
            if path.endswith(".py"):
                status = os.stat(path)
                waiting += _candidates(path, status.st_size, status.st_ctime_ns)
    return found


@functools.lru_cache(maxsize=1024)
def _candidates(path: str, *_version: int) -> tuple[str, ...]:
    """Paths that need not exist."""
    try:
        with open(path, "rb") as file:
            tree = ast.parse(file.read())
    except (SyntaxError, ValueError):  # importing it says so better
        return ()
    root = folder = os.path.dirname(path)
    found = []
    while os.path.isfile(init := os.path.join(root, "__init__.py")) and root != os.path.dirname(root):
        found.append(init)
        root = os.path.dirname(root)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            for start in {os.path.normpath(os.path.join(folder, *[".."] * (level - 1)))} if level else {folder, root}:
                for alias in node.names:
                    found += _module_files(start, f"{module}.{alias.name}".strip("."))
        elif (name := _written_path(node)) and not os.path.isabs(name):
            found.append(os.path.normpath(os.path.join(folder, name)))
    return tuple(path for path in found if len(path) < 4096 and "\0" not in path)


def _module_files(folder: str, dotted: str) -> Iterator[str]:
    for part in dotted.split("."):
        folder = os.path.join(folder, part)
        yield f"{folder}.py"
        yield os.path.join(folder, "__init__.py")


def _written_path(node: ast.AST) -> str | None:
    """A text, or the texts that end `HERE / "tables" / "gains.csv"` or `os.path.join(HERE, "tables", "gains.csv")`."""
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else None
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        parts = [_written_path(node.left), _written_path(node.right)]
    elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("join", "joinpath"):
        parts = [_written_path(argument) for argument in node.args]
    else:
        return None
    return "/".join(filter(None, parts)) or None
