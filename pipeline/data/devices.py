"""Memory on a device, through ONNX Runtime. A device is `cpu`, `webgpu` or `cuda`, with `:N` for any but the first."""

import functools
import re
import threading
from typing import Any

import numpy as np

from sensorline.data._ort import core, ort
from sensorline.data.elements import PACKED_BITS, STRING, code_of, dtype_of, unpack_bits
from sensorline.data.errors import InputError, SensorlineError, require
from sensorline.data.memory import Adopted, Array, aligned_empty

WEBGPU, CUDA = "WebGpuExecutionProvider", "CUDAExecutionProvider"

_MEMORIES = {"WebGPU_Buf": "webgpu", "WebGPU_Buffer": "webgpu", "Cuda": "cuda"}
_registering = threading.Lock()


def parse_device(device: object) -> tuple[str, int]:
    """`"cuda:1"` as its kind and index."""
    found = re.fullmatch(r"(cpu|webgpu|cuda)(?::([0-9]{1,3}))?", device) if isinstance(device, str) else None
    if found is None:
        raise InputError(f"unknown device {device!r}. Choose from: cpu, webgpu, cuda, cuda:N")
    return found[1], int(found[2] or 0)


def device_name(kind: str, index: int) -> str:
    """The one spelling of a device, so that names can be compared."""
    return f"{kind}:{index}" if index and kind != "cpu" else kind


def device_of_memory(info: Any) -> str:
    """The device of one of the runtime's memory infos. Memory that the host can read counts as `cpu`."""
    return "cpu" if info is None else device_name(_MEMORIES.get(info.name, "cpu"), info.device_id)


def plugin_devices(provider: str) -> list[Any]:
    """What a plugin provider can drive here. WebGPU's library is registered on first use; others by the application."""
    with _registering:
        if provider == WEBGPU and WEBGPU not in ort.get_available_providers():
            library = require("onnxruntime_ep_webgpu", "webgpu").get_library_path()
            _register(library)
    return [d for d in ort.get_ep_devices() if d.ep_name == provider and "library_path" in d.ep_metadata]


@functools.cache
def _register(library: str) -> None:
    try:
        ort.register_execution_provider_library("sensorline_webgpu", library)
    except Exception as error:  # the runtime's errors share no base class
        raise InputError(f"the WebGPU plugin could not be loaded: {error}") from None


@functools.cache
def runtime_device(device: str) -> Any:
    """The runtime's handle for a device, which must exist."""
    kind, index = parse_device(device)
    if kind == "webgpu" and (index or not plugin_devices(WEBGPU)):
        raise InputError(f"there is no device '{device}'. WebGPU uses one GPU, with a Vulkan, Metal or Direct3D driver")
    if kind == "cuda" and CUDA not in ort.get_available_providers():
        raise InputError(f"there is no device '{device}'. Install onnxruntime-gpu in place of onnxruntime")
    return ort.OrtDevice.make(kind, index)._get_c_device()


def memory_info(device: str) -> Any:
    """The runtime's `OrtMemoryInfo` for a device's ordinary memory."""
    kind, index = parse_device(device)
    if kind == "webgpu":
        return plugin_devices(WEBGPU)[0].memory_info(ort.OrtDeviceMemoryType.DEFAULT)
    allocator = ort.OrtAllocatorType.ORT_DEVICE_ALLOCATOR
    return ort.OrtMemoryInfo(kind.capitalize(), allocator, index, ort.OrtMemType.DEFAULT)


borrow = core.OrtValue.ortvalue_from_numpy_with_onnx_type
"""`borrow(array, code)` is a runtime value over the array's memory. It ignores strides and keeps no reference."""


def _allocate(shape: tuple[int, ...], code: int, device: str) -> Any:
    handle = runtime_device(device)
    if code == STRING or code in PACKED_BITS:
        raise InputError(f"a tensor of {'strings' if code == STRING else dtype_of(code)} can only lie on the cpu")
    try:
        return core.OrtValue.ortvalue_from_shape_and_onnx_type(shape, code, handle)
    except Exception as error:
        raise SensorlineError(f"no {dtype_of(code)} {list(shape)} could be allocated on {device}: {error}") from None


def upload(array: Array, device: str) -> Any:
    """A runtime value on the device with the array's contents."""
    code = code_of(array.dtype)
    value = _allocate(array.shape, code, device)
    if array.size:
        array = np.require(array, dtype_of(code), ["C", "A"])
        if device.startswith("cuda"):  # a built-in provider has no copier on the runtime's environment
            value.update_inplace(array)
        else:
            core.copy_tensors([borrow(array, code)], [value], None)
    return value


def download(value: Any, device: str) -> Array:
    """A new array with the contents of a value on a device."""
    if device.startswith("cuda"):
        copied: Array = value.numpy()
        return copied
    code = value.element_type()
    array = aligned_empty(tuple(value.shape()), dtype_of(code))
    if array.size:
        core.copy_tensors([value], [borrow(array, code)], None)
    return array


def duplicate(value: Any, device: str) -> Any:
    """A copy of a value that never leaves its device."""
    copy = _allocate(tuple(value.shape()), value.element_type(), device)
    if value.tensor_size_in_bytes():
        if device.startswith("cuda"):
            copy.update_inplace(value)
        else:
            core.copy_tensors([value], [copy], None)
    return copy


def host_array(value: Any) -> Array:
    """A host value that the runtime allocated, for the types that it cannot give to NumPy. Packed ones are copied."""
    code, shape = value.element_type(), tuple(value.shape())
    dtype, size = dtype_of(code), value.tensor_size_in_bytes()
    if not size:
        return np.empty(shape, dtype)
    if code in PACKED_BITS:
        packed = Adopted(value).view(value.data_ptr(), (size,), np.dtype(np.uint8))
        return unpack_bits(packed, PACKED_BITS[code], shape, dtype)
    return Adopted(value).view(value.data_ptr(), shape, dtype, writable=True)
