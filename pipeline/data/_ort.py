"""The only module that imports ONNX Runtime, whose telemetry can be switched off only before that import.

`core` is the extension module beneath its Python classes. Their wrappers cost more per call than a small model does.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort
from onnxruntime.capi import _pybind_state as core

__all__ = ["core", "ort"]
