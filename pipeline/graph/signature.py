"""What a function or class declares through its parameters and type hints."""

import collections.abc
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sensorline.data.context import Context
from sensorline.data.errors import InputError
from sensorline.data.message import Progress
from sensorline.graph import hints

REQUIRED: Any = inspect.Parameter.empty
_STREAMS = (collections.abc.Iterator, collections.abc.Generator, collections.abc.Iterable)


@dataclass(frozen=True)
class Parameter:
    hint: Any
    default: Any = REQUIRED

    @property
    def takes_none(self) -> bool:
        return self.default is None or hints.NONE in hints.members(self.hint)


@dataclass
class Parameters:
    """The parameters of one callable, by role."""

    leading: dict[str, Parameter] = field(default_factory=dict)  # before the `*`
    keywords: dict[str, Parameter] = field(default_factory=dict)
    rest: Parameter | None = None
    contexts: list[str] = field(default_factory=list)
    positional: list[str] = field(default_factory=list)  # those that cannot be passed by name
    result: Any = Any


@dataclass
class Signature:
    """A node. `create` is a class's `__init__`, and `call` what runs for each trigger, or once for a source."""

    create: Parameters
    call: Parameters
    method: str | None  # what to call on an instance, or None to call the object itself
    generator: bool
    outputs: dict[str, Any]
    keyed: bool
    gives_dict: bool

    @property
    def settings(self) -> dict[str, Parameter]:
        return self.create.leading | self.create.keywords | self.call.keywords

    @property
    def has_context(self) -> bool:
        return bool(self.create.contexts or self.call.contexts)


def parameters_of(function: Callable[..., Any], unbound: bool = False) -> Parameters:
    """`unbound` leaves out the first parameter, which is `self`."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        raise InputError("its parameters cannot be read. Wrap it in a Python function") from None
    owner, listed = _code_of(function), list(signature.parameters.values())
    found = Parameters(result=hints.evaluate(signature.return_annotation, owner))
    for parameter in listed[1:] if unbound else listed:
        name, kind = parameter.name, parameter.kind
        entry = Parameter(hints.evaluate(parameter.annotation, owner), parameter.default)
        if kind is parameter.POSITIONAL_ONLY:
            found.positional.append(name)
        if Context in hints.members(entry.hint) or (name == "ctx" and entry.hint is Any):
            found.contexts.append(name)
        elif kind is parameter.VAR_KEYWORD:
            found.rest = entry
        elif kind is parameter.KEYWORD_ONLY:
            found.keywords[name] = entry
        elif kind is not parameter.VAR_POSITIONAL:
            found.leading[name] = entry
    return found


def _code_of(function: Any) -> Any:
    """The plain function under decorators, partials, methods and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _code_of(function.func)
    if inspect.ismethod(function):
        return _code_of(function.__func__)
    method = inspect.getattr_static(type(function), "__call__", None)
    return _code_of(method) if inspect.isfunction(method) and not isinstance(function, type) else function


def _method(kind: type, name: str) -> Any:
    """Looked up past the metaclass, which makes every class callable."""
    return next((vars(parent)[name] for parent in kind.__mro__[:-1] if name in vars(parent)), None)


def _read_method(node: Any, name: str) -> Parameters:
    unbound = isinstance(node, type) and not isinstance(_method(node, name), staticmethod | classmethod)
    return parameters_of(getattr(node, name), unbound)


def read_signature(node: Any) -> Signature:
    """Raises `InputError` for something that cannot be a node."""
    create, method = Parameters(), None
    if isinstance(node, type) or not callable(node):
        kind = node if isinstance(node, type) else type(node)
        method = next((name for name in ("__call__", "__iter__") if inspect.isroutine(_method(kind, name))), None)
        if method is None or (kind is not node and kind.__module__ == "builtins"):
            what = "a class with no __call__" if kind is node else f"a {kind.__name__}"
            raise InputError(f"it is {what}. A node is a function, or a class with __call__")
        if kind is node and _method(kind, "__init__"):
            create = _read_method(node, "__init__")
    code = _code_of(getattr(node, method) if method else node)
    if inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code):
        raise InputError("it is async. A node is a plain function or generator, which the runtime calls")
    call = _read_method(node, method) if method else parameters_of(node)
    streams = [member for member in hints.members(call.result) if hints.base(member) in _STREAMS]
    generator = bool(streams) or method == "__iter__" or inspect.isgeneratorfunction(code)
    results = [m for stream in streams for m in hints.members(hints.first_argument(stream))]
    results = [m for m in results or hints.members(call.result) if m not in (hints.NONE, Progress)]
    if not results and callable(getattr(node, "flush", None)):
        results = _flushed(node)
    payloads, _ = hints.opened(results)
    if len(payloads) == 1 and _is_named_tuple(record := hints.base(payloads[0])):
        written = getattr(record, "__annotations__", {})
        outputs = {name: hints.evaluate(written.get(name, Any), record) for name in record._fields}
        return Signature(create, call, method, generator, outputs, keyed=True, gives_dict=False)
    outputs = {"out": _union(payloads)} if results else {}
    gives_dict = bool(payloads) and all(hints.base(payload) in hints.MAPPINGS for payload in payloads)
    return Signature(create, call, method, generator, outputs, keyed=False, gives_dict=gives_dict)


def _flushed(node: Any) -> list[Any]:
    """What `flush` is annotated to give: a node that emits only a summary at the end is no sink."""
    result = _read_method(node, "flush").result
    found = [hints.first_argument(m) if hints.base(m) in _STREAMS else m for m in hints.members(result)]
    return [] if result is Any else [member for member in found if member is not hints.NONE]


def _union(payloads: list[Any]) -> Any:
    return functools.reduce(lambda a, b: a | b, payloads) if payloads else Any


def _is_named_tuple(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def call_hook(hook: Callable[..., Any], settings: Mapping[str, Any], upstream: Mapping[str, Any], ctx: Any) -> Any:
    """Calls `ports` or `warm` with what it names."""
    wanted = parameters_of(hook)
    names = wanted.leading | wanted.keywords
    arguments = {name: value for name, value in settings.items() if wanted.rest or name in names}
    if "upstream" in names:
        arguments["upstream"] = upstream
    return hook(**arguments, **dict.fromkeys(wanted.contexts, ctx))
