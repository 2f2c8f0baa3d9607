"""A graph's parameters, and `${name}` in its values."""

import dataclasses
import re
from collections.abc import Callable, Mapping

from sensorline.data.errors import Fault, GraphError, suggest
from sensorline.graph.items import MAX_VALUES, Faults, Item, Origin

_MAX_CHAIN = 8
_REFERENCE = re.compile(r"\$\$\{|\$\{([^${}]*)(\}?)")


class Budget:
    """What all the values of a graph may expand to, over every use of every parameter and file."""

    def __init__(self) -> None:
        self._left = MAX_VALUES

    def spend(self, values: int, item: Item) -> None:
        self._left -= values
        if self._left < 0:
            cause = f"the graph expands to more than {MAX_VALUES:,} values"
            raise GraphError([Fault(item.origin.file, item.line, cause, "Keep bulk data in a file of its own.")])


class Params:
    """Values are worked out when first used, so a required one is missed only if something needs it."""

    def __init__(
        self, declared: dict[str, Item], given: Mapping[str, Callable[[], Item]], user: Item | None, budget: Budget
    ) -> None:
        """`user` is the node that uses this graph, or None for the outermost."""
        self.declared, self._given, self._user, self._budget = declared, given, user, budget
        self.values: dict[str, Item] = {}
        self._open: list[str] = []

    def get(self, name: str) -> Item:
        if name not in self.values:
            self.values[name] = self._given[name]() if name in self._given else self._default(name)
        return self.values[name]

    def require_all(self, faults: Faults) -> None:
        for name in self.declared:
            with faults.guard():
                self.get(name).plain()

    def _default(self, name: str) -> Item:
        item = self.declared[name]
        if isinstance(item.value, dict) and item.value.keys() == {"required"}:
            if item.value["required"].value is not True:
                raise item.refuse(f"the parameter '{name}' can only have 'required: true'", "Or write its default.")
            remedy = "Give it under 'with'." if self._user else f"Give it with --set {name}=VALUE, or in params=."
            raise (self._user or item).refuse(f"the parameter '{name}' is required", remedy)
        if name in self._open or len(self._open) > _MAX_CHAIN:
            first = min(self._open)
            cause = f"the parameter '{first}' depends on itself, or on a chain of more than {_MAX_CHAIN} others"
            raise self.declared[first].refuse(cause, "Give it a plain default.")
        self._open.append(name)
        try:
            return self.fill(item)
        finally:
            self._open.pop()

    def fill(self, item: Item) -> Item:
        """An item with every reference replaced. `$${` stands for the characters `${`."""
        self._budget.spend(1, item)
        if isinstance(item.value, list):
            return dataclasses.replace(item, value=[self.fill(entry) for entry in item.value])
        if isinstance(item.value, dict):
            return dataclasses.replace(item, value={key: self.fill(entry) for key, entry in item.value.items()})
        if not isinstance(item.value, str) or "${" not in item.value:
            return item
        if (whole := _REFERENCE.fullmatch(item.value)) and whole[1] is not None:
            return _moved(self._lookup(whole, item), item, whole[1].strip())
        return self._join(item)

    def _lookup(self, reference: re.Match[str], item: Item) -> Item:
        name = reference[1].strip()
        if not reference[2]:
            raise item.refuse(f"'${{{name}' is not closed", "Write ${name}, or $${ for those two characters.")
        if name not in self.declared:
            remedy = suggest(name, self.declared) if self.declared else "Declare it under 'params'."
            raise item.refuse(f"there is no parameter '{name}'", remedy)
        value = self.get(name)
        self._budget.spend(value.size + len(value.typed() or "") // 100, item)
        return value

    def _join(self, item: Item) -> Item:
        folder = item.origin.folder

        def text_of(reference: re.Match[str]) -> str:
            nonlocal folder
            if reference[1] is None:
                return "${"
            value = self._lookup(reference, item)
            text = value.typed()
            if text is None:
                cause = f"the parameter '{reference[1]}' is {value.shown()}, so it cannot be part of a text"
                raise item.refuse(cause, f'Write "{reference[0]}" alone.')
            if reference.start() == 0:  # whoever wrote the start of a path decides what it is relative to
                folder = value.origin.folder
            return text

        text = _REFERENCE.sub(text_of, item.value)
        return Item(text, Origin(item.origin.file, folder), item.line)


def _moved(value: Item, use: Item, name: str) -> Item:
    """A parameter's value, reported at the place that uses it, with its paths still relative to where they were."""
    inner = value.value
    if isinstance(inner, list):
        inner = [_moved(entry, use, name) for entry in inner]
    elif isinstance(inner, dict):
        inner = {key: _moved(entry, use, name) for key, entry in inner.items()}
    return Item(inner, Origin(use.origin.file, value.origin.folder), use.line, value.text, name)
