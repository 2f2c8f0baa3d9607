"""Builds the quick start's two ONNX models from ResNet-18's published weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, checker, helper, numpy_helper

from sensorline.data.memory import Array

_OPSET, _IR_VERSION = 18, 8  # pinned, since onnx's own defaults can be newer than ONNX Runtime accepts
_EPSILON = 1e-5  # of the batch normalisations

Shapes = Mapping[str, list[int]]


class _Network:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, name: str, *inputs: str | Array, **attributes: Any) -> str:
        """Adds a node whose output is `name`. An array among its inputs becomes a constant."""
        names = []
        for position, source in enumerate(inputs):
            names.append(source if isinstance(source, str) else f"{name}.{position}")
            if not isinstance(source, str):
                self.constants.append(numpy_helper.from_array(source, names[-1]))
        self.nodes.append(helper.make_node(operator, names, [name], name=name, **attributes))
        return name

    def model(self, name: str, inputs: Shapes, outputs: Shapes) -> ModelProto:
        ends = [
            [helper.make_tensor_value_info(port, TensorProto.FLOAT, shape) for port, shape in ports.items()]
            for ports in (inputs, outputs)
        ]
        graph = helper.make_graph(self.nodes, name, ends[0], ends[1], self.constants)
        model = helper.make_model(
            graph, producer_name="sensorline", ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", _OPSET)]
        )
        checker.check_model(model)
        return model


def _features(size: tuple[int, int]) -> list[int]:
    return [1, 512, -(-size[1] // 32), -(-size[0] // 32)]


def backbone(weights: Mapping[str, Array], size: tuple[int, int]) -> ModelProto:
    """`image` of (width, height) `size` to `features`, a 32nd of that each way."""
    network = _Network()

    def convolve(source: str, convolution: str, norm: str, stride: int) -> str:
        """A convolution with its batch normalisation folded in."""
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
        filters = weights[f"{convolution}.weight"] * gain[:, None, None, None]
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        pads = [filters.shape[-1] // 2] * 4
        return network.add("Conv", convolution, source, filters, bias, strides=[stride] * 2, pads=pads)

    x = network.add("Relu", "relu", convolve("image", "conv1", "bn1", 2))
    x = network.add("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in (1, 2, 3, 4) for index in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = network.add("Relu", f"{block}.relu", convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2", 1)
        shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = network.add(
            "Relu", "features" if block == "layer4.1" else block, network.add("Add", f"{block}.sum", y, shortcut)
        )
    return network.model("resnet18_backbone", {"image": [1, 3, size[1], size[0]]}, {"features": _features(size)})


def head(weights: Mapping[str, Array], size: tuple[int, int]) -> ModelProto:
    """`features` to `logits`, and to `heatmap`: what each cell adds to the best class's logit."""
    network = _Network()
    network.constants.append(numpy_helper.from_array(weights["fc.weight"], "fc.weight"))
    pooled = network.add("Flatten", "flat", network.add("GlobalAveragePool", "mean", "features"))
    logits = network.add("Gemm", "logits", pooled, "fc.weight", weights["fc.bias"], transB=1)
    best = network.add("Gather", "best.weights", "fc.weight", network.add("ArgMax", "best", logits, axis=1, keepdims=0))
    filters = network.add("Unsqueeze", "best.filters", best, np.array([2, 3], np.int64))
    evidence = network.add("Mul", "evidence", "features", filters)
    network.add("Relu", "heatmap", network.add("ReduceSum", "total", evidence, np.array([1], np.int64)))
    shape = _features(size)
    outputs = {"logits": [1, len(weights["fc.bias"])], "heatmap": [1, 1, *shape[2:]]}
    return network.model("resnet18_head", {"features": shape}, outputs)
