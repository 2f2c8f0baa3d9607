"""What travels on an edge: stamped values, and promises about stamps."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

T_co = TypeVar("T_co", covariant=True)

NO_META: Mapping[str, Any] = MappingProxyType({})
END = 2**63 - 1  # the progress of a stream that has ended
BEGINNING = -(2**63)  # the progress of a stream that has promised nothing


class Message(msgspec.Struct, Generic[T_co], frozen=True):
    """A value with its sensor time in integer nanoseconds, and a small read-only mapping of facts about it.

    A node with a trigger may leave `stamp` out, to inherit the trigger's. A message that is received always has one.
    """

    value: T_co
    stamp: int = None  # type: ignore[assignment]
    meta: Mapping[str, Any] = NO_META


class Progress(msgspec.Struct, frozen=True):
    """A source's or generator's promise that nothing stamped before `stamp` will follow.

    `Progress.END` ends a port. Yielded alone it holds for every port; in a port's place, for that port.
    """

    stamp: int
    END: ClassVar["Progress"]


Progress.END = Progress(END)
