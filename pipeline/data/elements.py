"""ONNX's element types as NumPy's. Importing ml_dtypes can take a second, so only the types that need it do."""

import functools
from typing import Any

import numpy as np

from sensorline.data.errors import InputError
from sensorline.data.memory import Array

STRING = 8

# In the order of ONNX's type numbers, from 1.
_NAMES = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool", "float16", "float64"),
    *("uint32", "uint64", "complex64", "complex128", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"),
    *("float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2"),
)
_CODES = {name: code for code, name in enumerate(_NAMES, 1)}
_LAST_BUILT_IN = _CODES["complex128"]
_ALIASES = {"float": "float32", "double": "float64", "string": "object", "float8e8m0": "float8_e8m0fnu"}
_ALIASES |= {"float4e2m1": "float4_e2m1fn"} | {name.replace("_", ""): name for name in _NAMES}

PACKED_BITS = {_CODES[name]: 4 for name in ("uint4", "int4", "float4_e2m1fn")} | {_CODES["uint2"]: 2, _CODES["int2"]: 2}
"""Types that ONNX packs several to a byte, and NumPy keeps in a byte each."""


@functools.cache
def dtype_of(code: int) -> np.dtype[Any]:
    """The dtype of an ONNX type number. Strings are objects."""
    if not 1 <= code <= len(_NAMES):
        raise InputError(f"ONNX element type {code} is not supported")
    if code <= _LAST_BUILT_IN:
        return np.dtype(_NAMES[code - 1])
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _NAMES[code - 1]))
    return dtype


def code_named(name: str) -> int | None:
    """The type number of a name as the runtime spells it (`float` is float32), or None."""
    return _CODES.get(_ALIASES.get(name, name))


def code_of(dtype: np.dtype[Any]) -> int:
    """The ONNX type number of a dtype."""
    code = STRING if dtype.kind in "OSUT" else _CODES.get(dtype.name)
    if code is None:
        raise InputError(f"ONNX has no type for {dtype}. Convert it with astype")
    return code


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """`np.dtype`, which also knows `string`, `bfloat16` and its kin by name."""
    if isinstance(dtype, str) and (dtype in _CODES or dtype == "string"):
        return dtype_of(_CODES.get(dtype, STRING))
    try:
        return np.dtype(dtype)  # type: ignore[no-any-return]
    except (TypeError, ValueError, SyntaxError):
        raise InputError(f"{dtype!r} is not a dtype. Use a name such as float32, uint8, bfloat16 or string") from None


def pack_bits(array: Array, bits: int) -> Array:
    """Elements of a byte each, packed into uint8 with the first in the lowest bits."""
    per_byte = 8 // bits
    padded = np.zeros(-(-array.size // per_byte) * per_byte, np.uint8)
    padded[: array.size] = array.reshape(-1).view(np.uint8) & (2**bits - 1)
    shifted = padded.reshape(-1, per_byte) << np.arange(0, 8, bits, dtype=np.uint8)
    packed: Array = np.bitwise_or.reduce(shifted, axis=1)
    return packed


def unpack_bits(packed: Array, bits: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """The inverse of `pack_bits`."""
    spread: Array = (packed[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
    return spread.reshape(-1)[: int(np.prod(shape, dtype=np.int64))].view(dtype).reshape(shape)
