"""Who owns an array's memory, which decides whether it can be handed on without a copy."""

import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]

ALIGNMENT = 64


class Owner:
    """Memory that nobody writes once it has been emitted.

    `np.asarray(owner)` makes a root array of its own, and NumPy points every view at that root, so an owner lives
    exactly as long as its last view. It has no buffer protocol, so a view made read-only cannot be made writable again.
    """

    __slots__ = ("__array_interface__",)
    __array_interface__: dict[str, Any]

    def view(
        self, address: int, shape: Any, dtype: np.dtype[Any], strides: Any = None, writable: bool = False
    ) -> Array:
        """An array over this owner's memory."""
        self.__array_interface__ = interface(address, shape, dtype, strides, writable)
        array = np.asarray(self)
        return array if array.dtype is dtype else array.view(dtype)


def interface(address: int, shape: Any, dtype: np.dtype[Any], strides: Any, writable: bool) -> dict[str, Any]:
    """An `__array_interface__`. It can name only NumPy's own numbers, so anything else is opaque items of that size."""
    plain = dtype.kind in "biufc" and dtype.isbuiltin != 2
    typestr = dtype.str if plain else f"|V{dtype.itemsize}"
    return {"version": 3, "data": (address, not writable), "shape": shape, "strides": strides, "typestr": typestr}


class Adopted(Owner):
    """An ordinary array that its maker has given up."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array


def address_of(array: Array) -> int:
    """Where an array's first element lies."""
    address: int = array.__array_interface__["data"][0]
    return address


def lineage(array: Array) -> list[Any]:
    """An array, and each thing in turn whose memory it views."""
    found: list[Any] = [array]
    while True:
        last = found[-1]
        if isinstance(last, np.ndarray) or type(last).__name__ == "DummyArray":  # which `as_strided` puts between
            base = last.base
        else:
            base = last.obj if type(last) is memoryview else None
        if base is None:
            return found
        found.append(base)


def owner_of(array: Array) -> object:
    """The object at the end of an array's chain of bases, or None if NumPy allocated the memory."""
    last = lineage(array)[-1]
    return None if isinstance(last, np.ndarray) else last


def adopt(array: Array) -> Array:
    """A read-only view that is trusted never to change."""
    if not array.size or array.dtype.hasobject or isinstance(owner_of(array), Owner):
        return array
    return Adopted(array).view(address_of(array), array.shape, array.dtype, array.strides)


def aligned_empty(shape: int | tuple[int, ...], dtype: npt.DTypeLike) -> Array:
    """`np.empty`, on a 64-byte boundary."""
    dtype = np.dtype(dtype)
    size = int(math.prod(shape) if isinstance(shape, tuple | list) else shape) * dtype.itemsize
    if size <= 0 or dtype.hasobject:
        return np.empty(shape, dtype)
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -address_of(raw) % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)
