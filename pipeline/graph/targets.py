"""Finds the function or class that a node's `target` names, and names the ones that an application hands over."""

import builtins
import functools
import hashlib
import importlib
import importlib.util
import itertools
import os
import re
import sys
import threading
import weakref
from types import ModuleType
from typing import Any

from sensorline.data.errors import InputError, suggest

_lock = threading.RLock()
_files: dict[str, ModuleType] = {}
_held: "weakref.WeakValueDictionary[str, Keeper]" = weakref.WeakValueDictionary()
_keys = itertools.count(1)


class Keeper(dict[str, Any]):
    """A node's settings, which also keep its `object:KEY` target alive: it is forgotten along with the last plan."""

    def __init__(self, node: object) -> None:
        super().__init__()
        self.node, self.target = node, f"object:{next(_keys)}"
        _held[self.target] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def resolve(target: str) -> object:
    """Imports `package.module:name` or `/absolute/file.py:name`. What the module itself raises passes through."""
    place, _, path = target.rpartition(":")
    if place == "object":
        if (keeper := _held.get(target)) is None:
            raise InputError("this node exists only in the process that checked the graph. Use placement 'single'")
        return keeper.node
    found: Any = load_file(place) if place.lower().endswith(".py") else importlib.import_module(place)
    for part in path.split("."):
        if not hasattr(found, part):
            home = getattr(found, "__name__", None)
            own = [name for name, value in vars(found).items() if getattr(value, "__module__", "") == home]
            raise InputError(f"{os.path.basename(place)} has no '{part}'. {suggest(part, own)}")
        found = getattr(found, part)
    return found


def find_type(module: str, file: str | None, qualname: str) -> type | None:
    """A class that another process of this run has named, or None if it cannot be had here."""
    if module == "__main__":
        return None
    try:
        home = sys.modules.get(module)
        if file and file.endswith(".py") and not _lies_in(home, os.path.realpath(file)):
            home = load_file(file)
        found = functools.reduce(getattr, qualname.split("."), home or importlib.import_module(module))
    except (Exception, SystemExit):  # whatever the user's module raises, the value still arrives, as a stand-in
        return None
    return found if isinstance(found, type) else None


def target_of(node: object) -> str | None:
    """A target by which a fresh process finds this very function or class, if there is one."""
    name, qualname = getattr(node, "__module__", None) or "", getattr(node, "__qualname__", "")
    module = sys.modules.get(name)
    if (
        name == "__main__"
        or functools.reduce(lambda o, a: getattr(o, a, None), qualname.split("."), module) is not node
    ):
        return None
    file = getattr(module, "__file__", None) or ""
    if file.endswith(".py") and os.path.isfile(file) and not _installed(name, file):
        return f"{os.path.realpath(file)}:{qualname}"
    return f"{name}:{qualname}" if getattr(module, "__spec__", None) else None


def is_running_script(path: str) -> bool:
    """Whether this file is `__main__`, which another process could only get by running it again."""
    return _lies_in(sys.modules.get("__main__"), os.path.realpath(path))


def is_importable(module: str) -> bool:
    """Whether `import` finds that module, other than because a graph has loaded a file of that name."""
    found = _found_at(module.partition(".")[0])
    return found is not None and found not in _files


def load_file(path: str) -> ModuleType:
    """A user's file as a module: once per path, and the application's own module if it has imported that file."""
    path = os.path.realpath(path)
    with _lock:
        if path not in _files:
            known = next((module for module in list(sys.modules.values()) if _lies_in(module, path)), None)
            _files[path] = known or _import_from_package(path) or _execute(path)
        return _files[path]


def _lies_in(module: object, path: str) -> bool:
    # Not getattr, which would wake lazy modules.
    file = object.__getattribute__(module, "__dict__").get("__file__") if isinstance(module, ModuleType) else None
    return isinstance(file, str) and file.endswith(os.path.basename(path)) and os.path.realpath(file) == path


def _installed(name: str, file: str) -> bool:
    top = name.partition(".")[0]
    return top == "sensorline" or top in sys.stdlib_module_names or bool(re.search(r"(site|dist)-packages", file))


def _found_at(name: str) -> str | None:
    """Where `import name` would lead: a file, "" for a module that has none, or None."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    elif spec := importlib.util.find_spec(name):
        file = spec.origin if spec.has_location else None
    else:
        return None
    return os.path.realpath(file) if file else ""


def _import_from_package(path: str) -> ModuleType | None:
    """Imports a file under its full name, if it is part of a package that is importable or that it relies on."""
    folder, stem = os.path.split(path[:-3])
    parts = [] if stem == "__init__" else [stem]
    while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder).isidentifier():
        folder, package = os.path.split(folder)
        parts.insert(0, package)
    if parts == [stem] or not parts or not stem.isidentifier():
        return None
    if _found_at(parts[0]) is None:
        with open(path, "rb") as file:
            if re.search(rb"(?m)^\s*(from\s+\.|(from|import)\s+%b\b)" % re.escape(parts[0].encode()), file.read()):
                sys.path.append(folder)
    if _found_at(parts[0]) != os.path.realpath(os.path.join(folder, parts[0], "__init__.py")):
        return None
    return importlib.import_module(".".join(parts))


def _execute(path: str) -> ModuleType:
    name = os.path.basename(path)[:-3]
    if not name.isidentifier() or name in sys.stdlib_module_names or _found_at(name) not in (None, path):
        name = re.sub(r"\W", "_", name) + "_" + hashlib.sha256(os.fsencode(path)).hexdigest()[:10]
    with open(path, "rb") as file:
        # Compiled afresh: cached bytecode misses an edit that keeps the size and comes within the same second.
        code = compile(file.read(), path, "exec", dont_inherit=True)
    module = ModuleType(name)
    module.__file__, module.__spec__ = path, importlib.util.spec_from_file_location(name, path)
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": functools.partial(_import_beside, path)}
    sys.modules[name] = _files[path] = module
    try:
        exec(code, vars(module))
    except BaseException:
        del sys.modules[name], _files[path]
        raise
    return module


def _import_beside(
    importer: str, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    """`import` in a user's file. It finds the files next to it, though two folders may each have a `helpers.py`."""
    folder, top = os.path.dirname(importer), name.partition(".")[0]
    beside = os.path.join(folder, top)
    if level == 0 and top not in sys.stdlib_module_names:
        if name == top and os.path.isfile(f"{beside}.py") and f"{beside}.py" != importer:
            if not _installed(top, _found_at(top) or ""):
                return load_file(f"{beside}.py")
        elif os.path.isdir(beside) and folder not in sys.path and _found_at(top) is None:
            sys.path.append(folder)
    return builtins.__import__(name, globals, locals, fromlist, level)
