"""A message as self-contained MessagePack, and a value's digest. docs/recording-format.md specifies both."""

import operator
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import msgspec
import numpy as np
import xxhash

from sensorline.data import tree
from sensorline.data.errors import InputError
from sensorline.data.memory import Array
from sensorline.data.message import BEGINNING, END, NO_META, Message

VERSION = 1
_LOOSE_TEXT = 1  # the extension type of a string with lone surrogates, such as a file name that is not UTF-8
_STRIDED_BLOCK = 1 << 18  # a strided array is hashed through copies of about this many bytes, which stay in cache
_X87 = np.finfo(np.longdouble).nmant == 63


def _loose_text(code: int, data: memoryview) -> str:
    if code != _LOOSE_TEXT:
        raise ValueError(f"unknown extension type {code}")
    return str(data, "utf-8", "surrogatepass")


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(ext_hook=_loose_text).decode


def _escaped(node: Any) -> Any:
    if isinstance(node, list | tuple):
        return [_escaped(item) for item in node]
    if isinstance(node, str) and any("\ud800" <= letter <= "\udfff" for letter in node):
        return msgspec.msgpack.Ext(_LOOSE_TEXT, node.encode("utf-8", "surrogatepass"))
    return node


def encode_tree(node: Any) -> bytes:
    """The MessagePack of a tree."""
    try:
        return _encode(node)
    except UnicodeEncodeError:
        return _encode(_escaped(node))
    except (msgspec.EncodeError, RecursionError) as error:
        raise InputError(f"this value cannot be encoded: {error}") from None


def decode_tree(data: bytes | bytearray | memoryview) -> Any:
    """The inverse of `encode_tree`, for untrusted bytes. The result shares no memory with them."""
    try:
        return _decode(data)
    except (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError, MemoryError) as error:
        raise InputError(f"a damaged value: {error}") from None


def pack(value: Any, array: Callable[[Array], Any], name: Callable[[type], str] = tree.type_name) -> Any:
    """`tree.pack`, with a clear error for a value that has no end."""
    try:
        return tree.pack(value, array, name)
    except RecursionError:
        raise InputError("this value contains itself, or is nested too deeply to be sent") from None


def checked_stamp(stamp: Any) -> int:
    """A stamp as a Python int within 64 bits."""
    try:
        whole = operator.index(stamp)
    except TypeError:
        raise InputError(f"a stamp must be integer nanoseconds, not a {type(stamp).__name__}") from None
    if not BEGINNING <= whole <= END:
        raise InputError("a stamp must be nanoseconds that fit in a signed 64-bit integer")
    return whole


def received(value: Any, stamp: Any, meta: Any) -> Message[Any]:
    """A message from unpacked parts, with its `meta` read-only."""
    if type(meta) is not dict:
        raise InputError(f"a damaged message: its meta is a {type(meta).__name__}")
    return Message(value, stamp, MappingProxyType(meta) if meta else NO_META)


def raw_bytes(array: Array) -> memoryview:
    """An array's bytes in C order, whatever its dtype. Only a strided array is copied."""
    if not array.nbytes:
        return memoryview(b"")
    array = np.asarray(array)
    if not array.flags.c_contiguous:  # as opaque items, so that the padding in a structured dtype is copied too
        array = np.ascontiguousarray(array.view(f"V{array.itemsize}") if array.dtype.fields else array)
    return array.reshape(-1).view(np.uint8).data


def _inline(array: Array) -> list[Any]:
    return [tree.INLINE, tree.dtype_name(array.dtype), array.shape, raw_bytes(array)]


def dumps(message: Message[Any]) -> bytes:
    """A message, with its stamp and `meta`, as self-contained MessagePack. Arrays are copied into it once."""
    if not isinstance(message, Message):
        raise InputError(f"dumps takes an sl.Message, not a {type(message).__name__}. Write sl.Message(value, stamp)")
    stamp = None if message.stamp is None else checked_stamp(message.stamp)
    return encode_tree([VERSION, stamp, pack(message.value, _inline), pack(message.meta, _inline)])


def loads(data: bytes | bytearray | memoryview) -> Message[Any]:
    """The inverse of `dumps`. Arrays are aligned, read-only copies, so `data` may be reused at once.

    Safe on untrusted bytes: nothing is imported or run, and any fault is an `InputError`. A dataclass whose module is
    not loaded comes back as a stand-in with the same name and fields.
    """
    parts = decode_tree(data)
    if type(parts) is not list or not parts or type(parts[0]) is not int:
        raise InputError("these bytes are not a sensorline message")
    if parts[0] != VERSION:
        raise InputError(f"a message of format {parts[0]}, where this version reads {VERSION}. Upgrade sensorline")
    if len(parts) != 4 or not (parts[1] is None or type(parts[1]) is int):
        raise InputError("a damaged message: it is not [format, stamp, value, meta]")
    stamp = None if parts[1] is None else checked_stamp(parts[1])
    return received(tree.unpack(parts[2]), stamp, tree.unpack(parts[3]))


def _feed(hasher: Any, array: Array) -> None:
    """Hashes the elements in C order, leaving out padding, which holds whatever was in memory before."""
    if not array.nbytes:
        return
    if array.dtype.names is not None:
        for name in array.dtype.names:
            _feed(hasher, array[name])
    elif _X87 and array.dtype.char in "gG":
        _feed(hasher, np.frombuffer(raw_bytes(array), np.uint8).reshape(-1, np.longdouble().itemsize)[:, :10])
    elif array.flags.c_contiguous or array.nbytes <= _STRIDED_BLOCK:
        hasher.update(raw_bytes(array))
    elif len(array) == 1:
        _feed(hasher, array[0])
    else:
        rows = max(1, _STRIDED_BLOCK * len(array) // array.nbytes)
        for start in range(0, len(array), rows):
            _feed(hasher, array[start : start + rows])


def _array_digest(array: Array) -> list[Any]:
    hasher = xxhash.xxh3_128()
    _feed(hasher, np.asarray(array))
    return [tree.ELSEWHERE, tree.dtype_name(array.dtype), array.shape, hasher.digest()]


def _class_name(kind: type) -> str:
    return tree.type_name(kind).rpartition(":")[2]


def _canonical(node: list[Any]) -> Any:
    tag = node[0]
    if tag == tree.ENUM:  # it is read back as its name where its class is not loaded
        return node[2]
    if tag == tree.NUMBER:  # as an array of one, since it may have padding too
        return [tag, *_array_digest(np.frombuffer(node[2], tree.named_dtype(node[1])))[1::2]]
    if tag not in (tree.LIST, tree.TUPLE, tree.DICT, tree.RECORD, tree.NAMED_TUPLE):
        return node
    items = [_canonical(item) if type(item) is list else item for item in node]
    if tag == tree.DICT and len(items) > 3:
        pairs = sorted(zip(items[1::2], items[2::2], strict=True), key=lambda pair: encode_tree(pair[0]))
        return [tag, *[item for pair in pairs for item in pair]]
    return items


def digest(value: Any, meta: Mapping[str, Any] | None = None) -> bytes:
    """16 bytes of XXH3 that are equal for values and `meta` with equal types, shapes and bits.

    Strides, the order of a dict, where an array lies, whether it is a Tensor, and the module of a user's class make
    no difference. Contiguous arrays are read in place. It finds accidents, and is no defence against forgery.
    """
    packed = pack((value, meta or NO_META), _array_digest, _class_name)
    return xxhash.xxh3_128_digest(encode_tree(_canonical(packed)))
