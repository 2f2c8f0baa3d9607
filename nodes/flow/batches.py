"""Several sensors' arrays as one batch for a model, and its output as one message per sensor again."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

import sensorline as sl

_PER_ROW = {"to_source": (2, 3), "K": (3, 3)}  # the entries of `meta` that have a matrix for each batch row


class Stacked(NamedTuple):
    batch: sl.Message[sl.Array]
    mask: sl.Array


def _is_batch(shape: tuple[Any, ...]) -> bool:
    return len(shape) > 1 and shape[0] == 1


def _stack_ports(*, absent: str, upstream: Mapping[str, sl.Port]) -> sl.Ports:
    rows = {name: port for name, port in sorted(upstream.items()) if name != "trigger"}
    if not upstream:  # the check is asking what the inputs are called
        return sl.Ports()
    if not rows:
        raise sl.InputError("it has nothing to stack. Wire arrays under any names, as in inputs: {left: A, right: B}")
    fixed = {name: p for name, p in rows.items() if p.shape is not None and all(type(n) is int for n in p.shape)}
    first, like = next(iter((fixed or rows).items()))
    for name, port in fixed.items():
        if port.shape != like.shape or (port.dtype and like.dtype and port.dtype != like.dtype):
            cause = (
                f"it is {port.dtype} {list(port.shape or ())}, but '{first}' is {like.dtype} {list(like.shape or ())}"
            )
            raise sl.SettingError(name, cause, "Give every input the same size and dtype.")
    count = len(rows) if absent == "zeros" else "present"
    shape = (count, *like.shape[_is_batch(like.shape) :]) if fixed and like.shape is not None else None
    facts = {**like.facts, "rows": list(rows)}
    return sl.Ports(
        outputs={
            "batch": sl.Port(np.ndarray, dtype=like.dtype, shape=shape, facts=facts),
            "mask": sl.Port(np.ndarray, dtype="bool", shape=(len(rows),)),
        }
    )


@sl.declare(ports=_stack_ports)
def stack(
    trigger: Any | None = None,
    *,
    absent: Literal["zeros", "omit"] = "zeros",
    ctx: sl.Context | None = None,
    **inputs: sl.Message[sl.Array] | None,
) -> Stacked | None:
    """Joins one array from each of several sensors into a batch, so that a model runs once for all of them.

    Rows are in the order of the inputs' names. An array whose first axis has size 1, like `image_to_tensor`'s, is
    taken as a batch of one; any other gets a new first axis. With nothing present, nothing is emitted, which is counted
    as `empty`. The rows are copied, and their bytes counted.

    Args:
        trigger: What sets the pace, usually a `clock`, with `match: latest` and a `within` on the other inputs. Without
            it the first input by name does, and the batches stop whenever that one is silent.
        **inputs: Arrays of one shape and dtype, under any names.
        absent: The row of an input with no message: `zeros` keeps the batch's size, and `omit` leaves it out.

    Returns:
        `batch`, whose `meta` has each row's `to_source` and what `unstack` needs; and `mask`, a bool for each input
        that says whether it was present.
    """
    ctx = ctx or sl.Context()
    if absent not in ("zeros", "omit"):
        raise sl.SettingError("absent", f"it cannot be {absent!r}", sl.suggest(absent, ("zeros", "omit")))
    names = sorted(inputs)
    present = {name: _enveloped(message) for name in names if (message := inputs[name]) is not None}
    if not present:
        ctx.count("empty")
        return None
    arrays = {name: np.asarray(message.value) for name, message in present.items()}
    first, like = next(iter(arrays.items()))
    for name, array in arrays.items():
        if array.shape != like.shape or array.dtype != like.dtype or array.dtype.hasobject:
            raise sl.InputError(
                f"'{name}' is {array.dtype} {list(array.shape)} and '{first}' is {like.dtype} {list(like.shape)}. "
                "Give every input arrays of numbers, of the same size and dtype"
            )
    rows = names if absent == "zeros" else list(present)
    batched = _is_batch(like.shape)
    batch = ctx.empty((len(rows), *like.shape[batched:]), like.dtype)
    for row, name in enumerate(rows):
        batch[row] = arrays[name].reshape(batch.shape[1:]) if name in arrays else np.zeros((), like.dtype)
    ctx.count("bytes_copied", like.nbytes * len(arrays))
    mask = ctx.empty(len(names), bool)
    mask[:] = [name in present for name in names]
    metas = {name: dict(message.meta) for name, message in present.items()}
    meta = _joined(rows, metas) | {"stack": {"inputs": names, "rows": rows, "batched": batched, "meta": metas}}
    return Stacked(sl.Message(batch, meta=meta), mask)


def _enveloped(value: Any) -> sl.Message[Any]:
    return value if isinstance(value, sl.Message) else sl.Message(value)


def _joined(rows: list[str], metas: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The geometry of the whole batch. A row that lacks it has zeros, like a row of padding."""
    joined: dict[str, Any] = {}
    for key, shape in _PER_ROW.items():
        given = {name: np.asarray(meta[key], np.float64) for name, meta in metas.items() if key in meta}
        for name, matrices in given.items():
            if matrices.shape not in (shape, (1, *shape)):
                raise sl.InputError(f"'{name}' has {len(matrices)} batch rows, and stack takes one from each input")
        if given:
            joined[key] = np.stack([given.get(name, np.zeros(shape)).reshape(shape) for name in rows])
    for key in ("tensor_size", "source_size"):  # the largest, so that clipping to it cuts nothing off any row
        if sizes := [meta[key] for meta in metas.values() if key in meta]:
            joined[key] = tuple(max(axis) for axis in zip(*sizes, strict=True))
    return joined


def _check_names(names: list[str], rows: list[str]) -> None:
    for name in names:
        if name not in rows:
            raise sl.SettingError("names", f"the batch has no row '{name}'", sl.suggest(name, rows))


def _unstack_ports(*, names: list[str] | None, keep_axis: bool | None, upstream: Mapping[str, sl.Port]) -> sl.Ports:
    given = upstream.get("batch", sl.Port())
    facts = given.facts
    while "rows" not in facts and "input" in facts:  # through models
        facts = facts["input"]
    rows = facts.get("rows")
    names = names or rows
    if not names or len(set(names)) < len(names):
        cause = "a name is repeated" if names else "no stack node is known to feed this one"
        raise sl.SettingError("names", cause, "Name each row once, as in names: [left, right].")
    if rows:
        _check_names(names, rows)
    if not rows and given.shape and isinstance(given.shape[0], int) and given.shape[0] != len(names):
        raise sl.SettingError("names", f"the batch has {given.shape[0]} rows, not {len(names)}", "Name each row.")
    keep = keep_axis if keep_axis is not None or rows else True
    shape = None if not given.shape or keep is None else (1,) * keep + given.shape[1:]
    row = sl.Port(
        np.ndarray,
        dtype=given.dtype,
        shape=shape,
        facts={key: fact for key, fact in given.facts.items() if key != "rows"},
        memory="adopted" if given.memory == "adopted" else "shared",
    )
    return sl.Ports(outputs=dict.fromkeys(names, row))


@sl.declare(ports=_unstack_ports)
def unstack(
    batch: sl.Message[sl.Array], *, names: list[str] | None = None, keep_axis: bool | None = None
) -> dict[str, sl.Message[sl.Array]]:
    """Splits a batch into an output for each row, with no copy.

    After `stack`, with or without models between, each row gets back its input's name and `meta`, and a row that was
    absent emits nothing.

    Args:
        batch: An array whose first axis is the batch.
        names: The outputs. After `stack` they are the names of its inputs, or those of them that are listed here.
            Otherwise there must be one for each row, in order.
        keep_axis: Whether a row keeps a first axis of size 1. By default it does, unless `stack` added that axis.

    Returns:
        A view of one row on each output.
    """
    batch = _enveloped(batch)
    array, stacked = np.asarray(batch.value), batch.meta.get("stack") or {}
    rows = stacked.get("rows") or names or []
    if array.shape[:1] != (len(rows),):
        raise sl.InputError(
            f"the batch has shape {list(array.shape)}, but its rows are named {rows}. "
            "Keep the batch as the first axis, with a name for each row"
        )
    if names and stacked:
        _check_names(names, stacked["inputs"])
    keep = stacked.get("batched", True) if keep_axis is None else keep_axis
    parts = {}
    for row, name in enumerate(rows):
        if (names and name not in names) or (stacked and name not in stacked["meta"]):
            continue
        meta = {key: batch.meta[key][row : row + 1] for key in _PER_ROW if np.ndim(batch.meta.get(key, 0)) == 3}
        meta |= {"stack": None, **stacked["meta"][name]} if stacked else {}
        parts[name] = sl.Message(array[row : row + 1] if keep else array[row, ...], meta=meta)
    return parts
