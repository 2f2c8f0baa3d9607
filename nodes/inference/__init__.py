"""Models as nodes, and files of tensors to feed them."""

from sensorline.nodes.inference.model import Model
from sensorline.nodes.inference.tensor_source import tensors

onnx = Model

__all__ = ["onnx", "tensors"]
