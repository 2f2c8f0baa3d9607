"""New models from an old one: two halves that chain, or one that shows every tensor."""

from collections.abc import Iterable, Sequence
from typing import Any

from sensorline.data.elements import code_named, dtype_of
from sensorline.data.errors import InputError, suggest
from sensorline.models.info import ModelInfo, TensorSpec, describe_source
from sensorline.models.protos import all_tensors, declare_tensor, reads, schema
from sensorline.models.shapes import Shape, infer_types
from sensorline.models.source import ModelLike, Source, load_source


def split_model(model: ModelLike, at: Sequence[str]) -> tuple[Any, Any]:
    """Cuts a model at the named tensors into two `ModelProto`s that together compute what it did.

    The first makes those tensors. Anything else that crosses the cut, such as a skip connection, becomes an output of
    the first and an input of the second too. Either half may have some of the model's own inputs and outputs.
    """
    source = load_source(model)
    info, whole = _editable(source)
    graph, cuts = whole.graph, list(dict.fromkeys([at] if isinstance(at, str) else at))
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    if not cuts:
        raise InputError("there is nowhere to cut. Name at least one tensor")
    for name in cuts:
        if name not in makers:
            guess = suggest(name, makers).partition(" Choose from")[0]
            hint = f"{guess} " if guess.startswith("Did") or len(makers) <= 12 else ""
            remedy = f"{hint}To list them, run: sensorline inspect MODEL --tensors"
            raise InputError(f"no operator of {source.name} makes a tensor called '{name}'. {remedy}")
    early = _ancestors(graph, makers, cuts, set())
    # What follows from weights alone is made again where it is needed, rather than sent with every message.
    varying, before = {*info.inputs, *info.overridable}, -1
    while before < len(varying):
        before = len(varying)
        for node in graph.node:
            if node.op_type.startswith("Random") or not varying.isdisjoint(reads(node)):
                varying.update(node.output)
    if idle := [name for name in cuts if name not in varying]:
        raise InputError(f"'{idle[0]}' does not depend on any input of {source.name}. Cut at a tensor that does")
    made = {name for index in early for name in graph.node[index].output if name in varying}
    late_outputs = [name for name in info.outputs if name not in made]
    late = _ancestors(graph, makers, late_outputs, made)
    crossing = [name for index in sorted(late) for name in reads(graph.node[index]) if name in made]
    if not crossing:
        raise InputError(f"nothing in {source.name} comes after {', '.join(cuts)}. Cut at an earlier tensor")
    middle = list(dict.fromkeys([*cuts, *crossing]))
    types = _tensor_types(info, whole, middle)
    if missing := [name for name in middle if name not in types]:
        raise InputError(f"'{missing[0]}' would cross the cut, but it is not a plain tensor. Cut somewhere else")
    early_outputs = list(dict.fromkeys([*middle, *(name for name in info.outputs if name in made)]))
    first = _part(whole, early, [], early_outputs, types)
    return first, _part(whole, late, [name for name in middle if name in crossing], late_outputs, types)


def expose_tensors(source: Source) -> Any:
    """The model with every plain tensor that an operator of its main graph makes as an output."""
    info, whole = _editable(source)
    names = [name for node in whole.graph.node for name in node.output if name and name not in info.outputs]
    for name, (code, _) in _tensor_types(info, whole, names).items():
        declare_tensor(whole.graph.output, name, code, None)
    return whole


def inner_tensors(info: ModelInfo) -> list[tuple[TensorSpec, str]]:
    """Each tensor between the operators of the main graph, with the type of the operator that makes it."""
    if info._outline is None:
        raise InputError(f"{info.name} is in the .ort format, which does not show its tensors. Use its .onnx file")
    nodes = [node for node in info._outline.graph.node if node.op_type != "Constant"]
    makers = {name: node.op_type for node in nodes for name in node.output if name and name not in info.outputs}
    types = _tensor_types(info, info._outline, list(makers))
    return [(TensorSpec(name, dtype_of(code), shape), makers[name]) for name, (code, shape) in types.items()]


def _editable(source: Source) -> tuple[ModelInfo, Any]:
    """The model's description, and a copy of it with all its weights inside."""
    if source.proto is None:
        raise InputError(f"{source.name} is in the .ort format, which cannot be taken apart. Use its .onnx file")
    info, whole = describe_source(source), schema().ModelProto()
    whole.CopyFrom(source.proto)
    for tensor in all_tensors(whole):
        if entries := {entry.key: entry.value for entry in tensor.external_data}:
            path = source.files[0].parent / entries["location"]
            try:
                offset, size = int(entries.get("offset", 0)), path.stat().st_size
                length = int(entries.get("length", size - offset))
                if not 0 <= offset <= offset + length <= size:
                    raise ValueError("it is cut short")
                with path.open("rb") as file:
                    file.seek(offset)
                    tensor.raw_data = file.read(length)
            except (OSError, ValueError) as error:
                raise InputError(f"cannot read the weights in {path}: {error}. Export the model again") from None
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return info, whole


def _tensor_types(info: ModelInfo, whole: Any, names: Sequence[str]) -> dict[str, tuple[int, Shape | None]]:
    """The type number and shape of each of these that is a tensor."""
    declared = {item.name: item.type.tensor_type for item in whole.graph.value_info}
    types: dict[str, tuple[int, Shape | None]] = {}
    for name, (kind, shape) in (infer_types(info._outline, info._typed({}), names) if names else {}).items():
        if code := code_named(kind.removeprefix("tensor(").removesuffix(")")):
            ranked = name in declared and declared[name].HasField("shape")
            types[name] = code, shape or ((None,) * len(declared[name].shape.dim) if ranked else None)
    return types


def _ancestors(graph: Any, makers: dict[str, int], names: Iterable[str], given: set[str]) -> set[int]:
    """The nodes that it takes to make these tensors from the `given` ones."""
    found: set[int] = set()
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in makers and name not in given and makers[name] not in found:
            found.add(makers[name])
            waiting += reads(graph.node[makers[name]])
    return found


def _part(whole: Any, nodes: set[int], inputs: list[str], outputs: list[str], types: dict[str, Any]) -> Any:
    part = schema().ModelProto(ir_version=whole.ir_version, producer_name=whole.producer_name)
    for field in ("opset_import", "functions", "metadata_props"):
        getattr(part, field).extend(getattr(whole, field))
    old, graph = whole.graph, part.graph
    graph.name = old.name or "part"
    graph.node.extend(old.node[index] for index in sorted(nodes))
    used = {name for node in graph.node for name in reads(node)} | set(outputs)
    for name in inputs:
        declare_tensor(graph.input, name, *types[name])
    graph.input.extend(item for item in old.input if item.name in used)
    graph.initializer.extend(item for item in old.initializer if item.name in used)
    graph.sparse_initializer.extend(item for item in old.sparse_initializer if item.values.name in used)
    declared = {item.name: item for item in old.output}
    for name in outputs:
        if name in declared:
            graph.output.append(declared[name])
        else:
            declare_tensor(graph.output, name, *types[name])
    return part
