from __future__ import annotations

import enum
import functools
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import msgspec
import numpy as np
import numpy.typing as npt
import pytest

import sensorline as sl
from sensorline.graph.build import build
from sensorline.graph.check import load
from sensorline.graph.plan import PortPlan

if TYPE_CHECKING:
    from decimal import Decimal


class Pair(NamedTuple):
    left: sl.Message[npt.NDArray[np.float32]]
    right: sl.Image | None


@dataclass(frozen=True)
class Zone:
    name: str
    map: Path
    hold: sl.Duration = 0


class Mode(enum.Enum):
    FAST = "fast"


def planned(uses, wires=("x",), settings=None, **matches):
    inputs = {name: {"from": "inputs/x", "match": matches.get(name)} for name in wires}
    graph = {"inputs": {"x": "Any"}, "nodes": {"n": {"uses": uses, "inputs": inputs, "with": settings}}}
    return load(graph, placement="single").nodes["n"]


def returning(hint):
    def node(x): ...

    node.__annotations__["return"] = hint
    return node


@pytest.mark.parametrize(
    ("hint", "kind", "keyed", "outputs"),
    [
        ("None", "function", False, {}),
        ("sl.Message[sl.Image] | None", "function", False, {"out": "Image"}),
        ("sl.Array | sl.Tensor", "function", False, {"out": "Tensor"}),
        ("dict[str, int]", "function", False, {"out": "dict"}),
        ("Decimal", "function", False, {"out": "Any"}),
        ("Zone", "function", False, {"out": f"{__name__}:Zone"}),
        ("Pair | None", "function", True, {"left": "ndarray", "right": "Image"}),
        ("sl.Message[Pair]", "function", True, {"left": "ndarray", "right": "Image"}),
        ("Iterator[Pair | sl.Progress]", "generator", True, {"left": "ndarray", "right": "Image"}),
        ("Iterator[sl.Message[float] | sl.Progress]", "generator", False, {"out": "float"}),
    ],
)
def test_outputs_follow_the_return_hint(hint, kind, keyed, outputs):
    node = planned(returning(hint))
    assert (node.kind, node.keyed, {name: port.type for name, port in node.outputs.items()}) == (kind, keyed, outputs)


def test_inputs_follow_their_hints():
    def node(
        x: sl.Message[npt.NDArray[np.uint8]],
        y: Decimal,
        window: Sequence[sl.Message[sl.Imu]],
        maybe: sl.Message[sl.Pose] | None,
        **more: float,
    ): ...

    assert list(planned(node, ["b", "a", "maybe", "window", "y", "x"], window="window").inputs.items()) == [
        ("x", PortPlan(type="ndarray", dtype="uint8", envelope=True)),
        ("y", PortPlan()),
        ("window", PortPlan(type="Imu", envelope=True)),
        ("maybe", PortPlan(type="Pose", envelope=True, optional=True)),
        ("a", PortPlan(type="float")),
        ("b", PortPlan(type="float")),
    ]


def test_a_declared_port_decides_whether_a_wired_input_takes_none():
    @sl.declare(ports=lambda: sl.Ports(inputs={"x": int, "typed": int, "refined": sl.Port(dtype="uint8")}))
    def node(x, typed: int | None = None, refined: sl.Array | None = None): ...

    assert [port.optional for port in planned(node, ["x", "typed", "refined"]).inputs.values()] == [False, False, True]
    assert list(planned(node).inputs) == ["x"]


def having(hint):
    def node(x, *, value):
        return value

    node.__annotations__["value"] = hint
    return node


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (float, 1, 1.0),
        (tuple[int, int], np.array([1, 2]), (1, 2)),
        (float | list[float] | Literal["mean"], [1, 2], [1.0, 2.0]),
        (float | list[float] | Literal["mean"], "mean", "mean"),
        (int | str, 7, 7),
        (int | str, "7", "7"),
        (list[float | None], ["2.5", None], [2.5, None]),
        (Literal["auto"] | Path, "auto", "auto"),
        (str | Path, "/a/../b", Path("/b")),
        (str | Path, "hf://a/b", "hf://a/b"),
        (list[sl.Duration] | None, ["1.5ms", 0], [1_500_000, 0]),
        (dict[int, str], {1: "a"}, {1: "a"}),
        (list[Zone], [{"name": "z", "map": "/m", "hold": "1s"}], [Zone("z", Path("/m"), 10**9)]),
        (Mode, "fast", Mode.FAST),
        (frozenset[str], ["a"], frozenset("a")),
        (npt.NDArray[np.float32], [1, 2], np.array([1, 2], np.float32)),
    ],
)
def test_settings_arrive_as_their_hints_say(hint, given, expected):
    node = planned(having(hint), settings={"value": given})
    sent = msgspec.structs.replace(node, settings=msgspec.json.decode(msgspec.json.encode(node.settings)))
    built = build(sent, {}, sl.Context())
    assert repr(built.call(**built.keywords, x=0)) == repr(expected)


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (int, 1.5, "must be a whole number, not 1.5"),
        (int, True, "must be a whole number"),
        (bool, "yes", "must be true or false"),
        (tuple[int, int], [1, 2, 3], r"must be a list of 2 whole numbers, not \[1, 2, 3\]"),
        (Annotated[float, msgspec.Meta(gt=0)] | None, 0, r"a number \(above 0\)"),
        (Annotated[list[int], msgspec.Meta(min_length=1)], [], "of length 1 or more"),
        (sl.Duration, 20, "a duration such as 20ms"),
        (Literal["stretch", "crop"], "strech", "Did you mean 'stretch'"),
        (Path, "", "must be a path"),
        (Zone, {"name": "z", "mpa": "m"}, "Did you mean 'map'"),
        (Zone, {"name": "z"}, "Add the field 'map'"),
        (list, [object()], "cannot be part of a graph"),
    ],
)
def test_a_wrong_setting_says_what_is_wanted(hint, given, expected):
    with pytest.raises(sl.GraphError, match=expected):
        planned(having(hint), settings={"value": given})


class Complete:
    def __init__(self, start: int, /, ctx: sl.Context, *, step: int = 1):
        self.events = [("init", start, step, ctx)]

    @staticmethod
    def ports(*, step, gain, upstream):
        assert (step, gain, list(upstream)) == (1, 2.0, ["x", "a/b:0", "gain"])
        return sl.Ports(inputs={"x": int, "a/b:0": int}, outputs={"sum": int}, warnings=["mind"], files=[Path("/m")])

    def warm(self, start, upstream):
        self.events.append(("warm", start, upstream["x"].type, upstream["x"].shape))

    def __call__(self, x, unwired=5, missing: int | None = None, /, *, gain: float = 2.0, **inputs) -> dict[str, int]:
        return {"sum": (x + unwired + inputs["a/b:0"]) * gain, "missing": missing}

    def progress(self, stamp, ctx: sl.Context):
        self.events.append(("progress", stamp, ctx))

    def flush(self, ctx: sl.Context | None = None):
        self.events.append(("flush", ctx))

    def close(self):
        return self.events


def test_a_class_with_every_hook():
    node, ctx = planned(Complete, ["x", "a/b:0", "gain"], {"start": 7}), sl.Context()
    assert (node.keyed, node.files, list(node.outputs)) == (True, ("/m",), ["sum"])
    built = build(node, {"x": PortPlan(type="ndarray", shape=(2,))}, ctx)
    assert built.call(**built.keywords, **{"x": 1, "a/b:0": 4}) == {"sum": 20, "missing": None}
    built.warm()
    built.progress(9)
    built.flush()
    assert built.close() == [("init", 7, 1, ctx), ("warm", 7, np.ndarray, (2,)), ("progress", 9, ctx), ("flush", ctx)]
    assert [built.convert["gain"](value) for value in (3, np.float32(0.5), np.array([4.0]))] == [3.0, 0.5, 4.0]
    with pytest.raises(sl.InputError, match="the setting 'gain' must be a number"):
        built.convert["gain"]("loud")


@dataclass
class Counter:
    count: int

    def __iter__(self) -> Iterator[sl.Message[int]]:
        return (sl.Message(i, i) for i in range(self.count))


def test_an_iterable_class_or_instance_is_a_source():
    for node in (planned(Counter, [], {"count": 2}), planned(Counter(2), [])):
        assert node.kind == "source"
        assert [message.value for message in build(node, {}, sl.Context()).call()] == [0, 1]


def test_partials_and_bound_methods_are_nodes():
    def shift(x: float, *, by: float) -> float:
        return x + by

    built = build(planned(functools.partial(shift, by=2)), {}, sl.Context())
    assert built.call(**built.keywords, x=1) == 3
    seen = []
    build(planned(seen.append, ["object"]), {}, sl.Context()).call(object=1)
    assert seen == [1]


def test_a_node_that_only_flushes_is_no_sink():
    class Total:
        def __call__(self, x) -> None: ...
        def flush(self) -> int: ...

    assert planned(Total).outputs["out"].type == "int"


def test_what_cannot_be_a_node():
    async def waits(x): ...

    class Unbound:
        def ports(self): ...
        def __call__(self, x): ...

    for uses, expected in ((waits, "it is async"), (Zone, "no __call__"), (Unbound, "@staticmethod"), (3, "use 3")):
        with pytest.raises(sl.GraphError, match=expected):
            planned(uses)


def test_workers_import_neither_the_parser_nor_the_checker():
    code = "import sys, sensorline.graph.build; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "sensorline.graph.build" in modules
    assert not {"ruamel.yaml", "sensorline.graph.check", "sensorline.graph.items", "numba"} & set(modules)
