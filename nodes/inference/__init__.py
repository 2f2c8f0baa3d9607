"""Models as nodes, and files of tensors to feed them."""

from sensorline.nodes.inference.model import Model

onnx = Model

__all__ = ["onnx"]
