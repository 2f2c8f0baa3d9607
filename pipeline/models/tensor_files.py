"""One tensor in a file: an ONNX TensorProto (`.pb`), NumPy's `.npy`, or raw little-endian bytes (any other name)."""

import io
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from sensorline.data.elements import PACKED_BITS, STRING, as_dtype, code_of, dtype_of, pack_bits, unpack_bits
from sensorline.data.errors import InputError, SensorlineError
from sensorline.data.memory import Array
from sensorline.data.tensor import Tensor
from sensorline.models.protos import schema

# Where a TensorProto keeps values that are not raw. Every other type is in `int32_data`, as its bits.
_FIELDS = {
    **dict.fromkeys(("float32", "complex64"), ("float_data", "<f4")),
    **dict.fromkeys(("float64", "complex128"), ("double_data", "<f8")),
    "int64": ("int64_data", "<i8"),
    "uint32": ("uint64_data", "<u4"),
    "uint64": ("uint64_data", "<u8"),
}


def read_tensor(
    path: str | os.PathLike[str], *, dtype: npt.DTypeLike | None = None, shape: Sequence[int] | None = None
) -> Array:
    """The array in a file. Sizes that a header claims are checked against the file before anything is allocated.

    Args:
        path: A `.pb` or `.npy` file. Any other is raw bytes, where each string ends with a zero byte.
        dtype: Required for raw bytes, and for a `.npy` file of a type that NumPy lacks (bfloat16, float8, int4).
            Otherwise the file must have this dtype.
        shape: For raw bytes, where one size may be -1; by default they are flat. Otherwise the file must have it.
    """
    file, wanted = Path(path), None if dtype is None else as_dtype(dtype)
    try:
        if file.exists() and not file.is_file():
            raise InputError("it is not an ordinary file. Name a file")
        content = file.read_bytes()
        if file.suffix.lower() == ".pb":
            array = _from_proto(content)
        elif file.suffix.lower() == ".npy":
            array = _from_npy(content, wanted)
        elif wanted is None:
            raise InputError("raw bytes do not say what they hold. Give a dtype, or use a .pb or .npy file")
        else:
            array = _from_raw(content, wanted, (-1,) if shape is None else tuple(shape))
        if wanted is not None and code_of(array.dtype) != code_of(wanted):
            raise InputError(f"it holds {array.dtype}, not {wanted}. Leave out the dtype, or save it again")
        if shape is not None and _resolve(tuple(shape), array.size) != array.shape:
            raise InputError(f"it has shape {list(array.shape)}, not {list(shape)}. Leave out the shape")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}. Check the path") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"cannot read {file}: {error}") from None
    return array


def write_tensor(
    path: str | os.PathLike[str], tensor: Tensor | npt.ArrayLike, *, name: str = "", raw: bool = True
) -> None:
    """Writes a tensor in the format that the path's suffix names, creating its folder.

    Args:
        path: As for `read_tensor`. A file that exists is replaced only once the new one is complete.
        tensor: An array, or a Tensor on any device.
        name: For `.pb`, the tensor's name.
        raw: For `.pb`, keep the values in `raw_data` and not in the field for their type. Strings never are.
    """
    file, array = Path(path), Tensor(tensor).to("cpu").numpy()
    array = array.astype(dtype_of(code_of(array.dtype)), copy=False)
    if file.suffix.lower() == ".pb":
        content = _to_proto(array, name, raw)
    else:
        content = _to_npy(array) if file.suffix.lower() == ".npy" else _to_raw(array)
    replace_file(file, content)


def replace_file(file: Path, content: bytes) -> None:
    """Writes a whole file, or leaves what was there."""
    partial = file.with_name(f".{os.getpid()}.{id(content):x}.partial")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise SensorlineError(f"cannot write {file}: {error.strerror}. Check the folder and its free space") from None


def tensor_name(path: Path) -> str:
    """The name that a `.pb` file gives its tensor, if any."""
    return str(_parse(path.read_bytes()).name)


def _resolve(shape: tuple[int, ...], count: int) -> tuple[int, ...]:
    known = math.prod(size for size in shape if size != -1)
    if shape.count(-1) > 1 or any(size < -1 for size in shape):
        raise InputError(f"{list(shape)} is not a shape. Sizes are not negative, except for a single -1")
    return tuple(count // max(known, 1) if size == -1 else size for size in shape)


def _strings(items: Sequence[bytes], shape: tuple[int, ...]) -> Array:
    if len(items) != math.prod(shape):
        raise InputError(f"shape {list(shape)} needs {math.prod(shape):,} strings, but it holds {len(items):,}")
    texts: list[str | bytes] = []
    for item in items:
        try:
            texts.append(item.decode())
        except UnicodeError:  # ONNX's strings may hold any bytes
            texts.append(item)
    return np.array(texts, object).reshape(shape)


def _encoded(array: Array) -> list[bytes]:
    items = array.reshape(-1).tolist()
    if not all(isinstance(item, str | bytes) for item in items):
        raise InputError("an array of Python objects other than strings cannot be saved. Convert it with astype")
    return [item.encode() if isinstance(item, str) else item for item in items]


def _from_raw(content: bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    code = code_of(dtype)
    if code == STRING:
        *items, rest = content.split(b"\0")
        if rest:
            raise InputError("its last string does not end with a zero byte, so it may be cut short")
        return _strings(items, _resolve(shape, len(items)))
    bits = PACKED_BITS.get(code, dtype.itemsize * 8)
    shape = _resolve(shape, len(content) * 8 // bits)
    if (needed := -(-math.prod(shape) * bits // 8)) != len(content):
        raise InputError(
            f"{dtype} {list(shape)} takes {needed:,} bytes, but it holds {len(content):,}. Check the dtype and shape"
        )
    if code in PACKED_BITS:
        return unpack_bits(np.frombuffer(content, np.uint8), bits, shape, dtype)
    return np.frombuffer(content, np.uint8 if dtype.kind == "b" else dtype).astype(dtype_of(code)).reshape(shape)


def _to_raw(array: Array) -> bytes:
    code = code_of(array.dtype)
    if code != STRING:
        return (pack_bits(np.ascontiguousarray(array), PACKED_BITS[code]) if code in PACKED_BITS else array).tobytes()
    if any(b"\0" in item for item in _encoded(array)):
        raise InputError("a string with a zero byte in it cannot be saved as raw bytes. Use a .pb file")
    return b"".join(item + b"\0" for item in _encoded(array))


def _parse(content: bytes) -> Any:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    proto = schema().TensorProto()
    try:
        proto.ParseFromString(content)
    except DecodeError:
        proto.Clear()
    if not proto.data_type or any(size < 0 for size in proto.dims):
        raise InputError("it is not an ONNX TensorProto, or is damaged. Save it again")
    return proto


def _field(dtype: np.dtype[Any]) -> tuple[str, str]:
    return _FIELDS.get(dtype.name, ("int32_data", f"<{'i' if dtype.kind == 'i' else 'u'}{dtype.itemsize}"))


def _from_proto(content: bytes) -> Array:
    proto = _parse(content)
    dtype, shape = dtype_of(proto.data_type), tuple(proto.dims)
    if proto.external_data:
        raise InputError("its values are in another file. Save it with the data inside")
    if proto.data_type == STRING:
        return _strings(proto.string_data, shape)
    if proto.HasField("raw_data"):
        return _from_raw(proto.raw_data, dtype, shape)
    field, stored = _field(dtype)
    values = np.array(getattr(proto, field), np.int64 if field == "int32_data" else stored)
    return _from_raw(values.astype(stored).tobytes(), dtype, shape)


def _to_proto(array: Array, name: str, raw: bool) -> bytes:
    proto = schema().TensorProto(dims=array.shape, data_type=code_of(array.dtype), name=name or None)
    if array.nbytes >= 2**31:
        raise InputError(f"a .pb file holds less than 2 GiB, and this tensor has {array.nbytes:,} bytes. Use .npy")
    if array.dtype.hasobject:
        proto.string_data.extend(_encoded(array))
    elif raw:
        proto.raw_data = _to_raw(array)
    else:
        field, stored = _field(array.dtype)
        getattr(proto, field).extend(np.frombuffer(_to_raw(array), stored).tolist())
    return bytes(proto.SerializeToString())


def _from_npy(content: bytes, wanted: np.dtype[Any] | None) -> Array:
    stream, npy = io.BytesIO(content), np.lib.format
    try:
        header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = header(stream)
    except Exception as error:  # the header is Python text, and its parser has many errors
        raise InputError(f"it is not a .npy file, or is damaged ({error}). Save it again with np.save") from None
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which could run code. Save numbers, or strings as dtype U")
    held, count = len(content) - stream.tell(), math.prod(shape)
    if min(shape, default=0) < 0 or count * dtype.itemsize != held or (count and not dtype.itemsize):
        raise InputError(f"its header says {dtype} {list(shape)}, but {held:,} bytes follow. Copy or save it again")
    array = np.frombuffer(content, dtype, count, stream.tell()).reshape(shape, order="F" if fortran else "C")
    if dtype.kind == "V" and not dtype.fields:
        if wanted is None or wanted.isbuiltin != 2 or wanted.itemsize != dtype.itemsize:
            raise InputError(f"it holds {dtype.itemsize}-byte values of no type. Give the dtype, such as bfloat16")
        return np.array(array, order="C").view(wanted)
    return np.array(array, dtype_of(code_of(dtype)), order="C")


def _to_npy(array: Array) -> bytes:
    if array.dtype.hasobject:
        texts = _strings(_encoded(array), array.shape)
        if any(isinstance(text, bytes) or text.endswith("\0") for text in texts.flat):
            raise InputError("a .npy file cannot hold these strings, which are not plain text. Use a .pb file")
        array = texts.astype(str)
    elif array.dtype.isbuiltin == 2:
        array = array.view(f"V{array.dtype.itemsize}")
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return stream.getvalue()
