"""The only module that imports ONNX Runtime, whose telemetry can be switched off only before that import.

`core` is the extension module beneath its Python classes. Their wrappers cost more per call than a small model does.
It is private to the runtime, so a release that lacks a part of it is refused here and not half-way through a run.
"""

import operator
import os
import re
from typing import Any

from sensorline.data.errors import SensorlineError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort

__all__ = ["core", "core_session", "ort"]

# Older ones hand out results that the next run overwrites. The installer cannot see to this, since the builds for
# accelerators are packages of other names.
_OLDEST = (1, 31, 1)
_NEEDED = {
    "": "RunOptions SessionOptions copy_tensors",
    "InferenceSession.": "input_meminfos inputs_meta model_meta output_meminfos outputs_meta overridable_initializers "
    "run run_with_iobinding",
    "OrtValue.": "ortvalue_from_numpy_with_onnx_type ortvalue_from_shape_and_onnx_type",
    "SessionIOBinding.": "bind_input bind_ortvalue_input bind_ortvalue_output bind_output clear_binding_inputs "
    "clear_binding_outputs get_outputs",
}


def _private(owner: Any, path: str) -> Any:
    try:
        return operator.attrgetter(path)(owner)
    except AttributeError:
        raise SensorlineError(
            f"ONNX Runtime {ort.__version__} lacks {path}, which sensorline needs. "
            "Upgrade sensorline, or install version 1.32 of the runtime"
        ) from None


def core_session(session: Any) -> Any:
    """The extension's object beneath an `InferenceSession`."""
    return _private(session, "_sess")


if tuple(map(int, re.findall("[0-9]+", ort.__version__)[:3])) < _OLDEST:
    raise SensorlineError(f"ONNX Runtime {ort.__version__} is too old. Install {'.'.join(map(str, _OLDEST))} or later")
for _owner, _names in _NEEDED.items():
    for _name in _names.split():
        _private(ort, f"capi._pybind_state.{_owner}{_name}")
_private(ort, "OrtDevice._get_c_device")
core = ort.capi._pybind_state
