"""The node as a plain object, with a context that remembers what it handed out."""

import weakref
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import sensorline as sl
from sensorline.nodes.inference import onnx, tensors

SUM = "g (float[N] x, float[N] before) => (float[N] total) {total = Add(x, before)}"
ONE = np.ones(1, np.float32)


class Watching(sl.Context):
    def __init__(self):
        super().__init__()
        self.given, self.counts = [], Counter()

    def empty(self, shape, dtype=np.float64):
        self.given.append(super().empty(shape, dtype))
        return self.given[-1]

    def count(self, name, amount=1):
        self.counts[name] += amount

    def gave(self, array):
        return any(array.ctypes.data == given.ctypes.data for given in self.given)


@pytest.fixture
def ctx():
    return Watching()


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("g (float[N, 2] x) => (float[N, 2] y) {y = Neg(x)}", np.negative),
        ("g (float[N, 2] x) => (float[M, K] y) {y = Concat<axis = 0>(x, x)}", lambda x: np.vstack([x, x])),
        ("g (float[N, 2] x) => (float[N, 2] y) {y = Concat<axis = 0>(x, x)}", lambda x: np.vstack([x, x])),
    ],
    ids=["symbolic", "inferred", "misdeclared"],
)
def test_a_shape_that_follows_from_the_inputs_is_written_in_place(model_file, ctx, graph, expected):
    node = onnx(model=model_file(graph), ctx=ctx)
    inputs = [np.full((rows, 2), i, np.float32) for i, rows in enumerate((3, 3, 1, 0, 7, 3))]
    results = [node(x=x)["y"] for x in inputs]
    for x, y in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(y, expected(x), strict=True)
        assert ctx.gave(y)
    assert not ctx.counts and len(ctx.given) == len(inputs)


def test_a_shape_that_only_a_run_can_show_is_copied_once_or_learnt_when_warming(model_file, ctx):
    body = "s = Shape(x) f = Cast<to = 1>(s) g = Exp(f) n = Cast<to = 7>(g) y = ConstantOfShape(n)"
    node = onnx(model=model_file(f"g (float[N] x) => (float[N] y) {{{body}}}"), ctx=ctx)
    node.warm({"x": sl.Port(shape=(4,))})
    assert ctx.gave(node(x=np.ones(4, np.float32))["y"]) and not ctx.counts
    results = [node(x=np.ones(3, np.float32))["y"] for _ in range(3)]
    assert all(y.shape == (20,) and ctx.gave(y) for y in results) and ctx.counts == {"bytes_copied": 80}


def test_a_fixed_shape_that_is_declared_wrongly_still_gives_the_truth(model_file, ctx):
    path = model_file("g (float[N] x) => (float[3] y) {y = Neg(x)}")
    assert onnx.ports({"x": sl.Port(shape=(5,))}, model=path).outputs["y"].shape == (5,)
    node = onnx(model=path, ctx=ctx)
    assert [node(x=np.ones(n, np.float32))["y"].tolist() for n in (3, 5, 5)] == [[-1] * 3, [-1] * 5, [-1] * 5]


def test_a_shape_that_depends_on_the_data_is_never_taken_as_fixed(model_file, ctx):
    path = model_file("g (float[4] x) => (int64[1, 4] where, float[4] y) {where = NonZero(x) y = Neg(x)}")
    ports = onnx.ports(model=path).outputs
    assert (ports["where"].memory, ports["where"].shape, ports["y"].memory) == ("adopted", (1, None), "shared")
    node = onnx(model=path, ctx=ctx)
    node.warm()
    results = [node(x=np.float32(x)) for x in ([1, 1, 1, 1], [0, 0, 0, 0], [0, 1, 0, 1])]
    assert [result["where"].tolist() for result in results] == [[[0, 1, 2, 3]], [[]], [[1, 3]]]
    assert all(ctx.gave(result["y"]) for result in results) and len(ctx.given) == 3 and not ctx.counts


def test_scalars_strings_and_awkward_names(model_file):
    graph = """g (float[2] self, string[1] ctx) => (float s, string[1] t) {
        s = ReduceSum<keepdims = 0>(self)  t = Identity(ctx)
    }"""
    node = onnx(model=model_file(graph))
    for _ in range(2):
        result = node(self=np.float32([1, 2]), ctx=np.array(["é"]))
        assert (result["s"].shape, result["s"], result["t"].tolist()) == ((), 3, ["é"])


def test_state_is_fed_back_reset_once_per_message_and_untouched_by_warming(model_file):
    node = onnx(model=model_file(SUM), state={"before": "total"})
    node.warm()
    resets = [None, None, sl.Message(True, 2), sl.Message(True, 2), sl.Message(False, 4), [], [sl.Message("go", 6)]]
    totals = [node(x=ONE, reset=reset)["total"] for reset in resets]
    assert [total.item() for total in totals] == [1, 2, 1, 2, 3, 4, 1]


def test_only_the_state_is_held_between_calls(model_file):
    node, x = onnx(model=model_file(SUM), state={"before": "total"}), ONE.copy()
    watched = [weakref.ref(x)] + [weakref.ref(node(x=x)["total"]) for _ in range(3)]
    del x
    assert [ref() is not None for ref in watched] == [False, False, False, True]


def test_state_may_grow(model_file):
    path = model_file("g (float[1] x, float[N] past) => (float[M] all) {all = Concat<axis = 0>(past, x)}")
    node = onnx(model=path, state={"past": "all"})
    assert [node(x=i * ONE)["all"].tolist() for i in (1, 2)] == [[0, 1], [0, 1, 2]]


def test_constants_take_the_models_dtype_and_fill_its_shape(model_file):
    path = model_file("g (int32[2] x, int32[2] a, int32 b) => (int32[2] y) {t = Mul(x, a) y = Add(t, b)}")
    assert list(onnx.ports(model=path, constants={"a": 3, "b": 1}).inputs) == ["x"]
    assert onnx(model=path, constants={"a": 3, "b": 1.0})(x=np.int32([1, 2]))["y"].tolist() == [4, 7]
    for value in (1.5, 2**40, "7", [1, 2, 3], [[1], [2, 3]], None):
        with pytest.raises(sl.SettingError, match=r"constants: .*'a'"):
            onnx.ports(model=path, constants={"a": value})


def test_rows(model_file, ctx):
    graph = """g (float[1, 2] x, float[1, 2] t) => (float[1, 2] y, float s, float[?] big) {
        y = Add(x, t)  s = ReduceSum<keepdims = 0>(x)  c = Cast<to = 9>(x)  m = Reshape(c, flat)  big = Compress(x, m)
    }"""
    path = model_file(graph, flat=np.array([-1]))
    ports = onnx.ports({"x": sl.Port(shape=(5, 2))}, model=path, batch="rows")
    assert ports.inputs["x"].shape == ports.outputs["y"].shape == (None, 2)
    node, t = onnx(model=path, batch="rows", ctx=ctx), np.float32([[10, 20]])
    for rows in (0, 3, 1, 0):
        x = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)
        result = node(x=x, t=t)
        for name, expected in {"y": x + t, "s": x.sum(axis=1), "big": x[x != 0]}.items():
            np.testing.assert_array_equal(result[name], expected, strict=True)
    assert ctx.counts == {"bytes_copied": 4 * (5 + 1)}  # only `big`
    with pytest.raises(sl.InputError, match="same number of rows"):
        node(x=np.ones((2, 2), np.float32), t=np.ones((3, 2), np.float32))


def test_conversions_are_refused_or_counted(model_file, ctx):
    path, x = model_file(SUM), np.ones(4, np.float32)[::2]
    with pytest.raises(sl.InputError, match="copy required"):
        onnx(model=path)(x=x, before=x)
    assert onnx(model=path, convert=True, ctx=ctx)(x=x, before=np.ones(2))["total"].tolist() == [2, 2]
    assert ctx.counts == {"bytes_copied": 16} and onnx.ports(model=path, convert=True).inputs["x"].dtype is None


def test_ports(model_file):
    path = model_file(SUM)
    ports = onnx.ports({"x": sl.Port(shape=(7,), facts={"fit": "crop"})}, model=path)
    total = ports.outputs["total"]
    assert (total.type, total.dtype, total.shape, total.facts) == (
        np.ndarray,
        "float32",
        (7,),
        {"input": {"fit": "crop"}},
    )
    assert list(ports.inputs) == ["x", "before"] and ports.stateless and [str(file) for file in ports.files] == [path]
    ports = onnx.ports(model=path, state={"before": "total"})
    assert list(ports.inputs) == ["x", "reset"] and ports.inputs["reset"].optional and not ports.stateless
    with pytest.raises(sl.SettingError, match=r"before: dimension 'N' .* is 7 in input 'x' but 2"):
        onnx.ports({"x": sl.Port(shape=(7,)), "before": sl.Port(shape=(2,))}, model=path)


def test_a_model_that_is_saved_again_is_read_again(model_file):
    for name in ("first", "second"):
        path = Path(model_file(f"g (float[1] x) => (float[1] {name}) {{{name} = Neg(x)}}"))
        assert list(onnx.ports(model=path).outputs) == list(onnx.ports(model=path).outputs) == [name]


def test_a_size_that_only_an_operator_objects_to_is_refused_before_launch(model_file):
    path = model_file("g (float[N, K] x) => (float[N, 2] y) {y = MatMul(x, w)}", w=np.ones((3, 2), np.float32))
    with pytest.raises(sl.SettingError, match=r"cannot take 'x' \[1, 4\].*MatMul"):
        onnx.ports({"x": sl.Port(shape=(1, 4))}, model=path)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"state": {"befor": "total"}}, "state: .*Did you mean 'before'"),
        ({"state": {"before": "totl"}}, "state: .*Did you mean 'total'"),
        ({"state": {"before": "total"}, "constants": {"before": 0}}, "state as well"),
        ({"state": {"before": "total"}, "constants": {"x": 0}}, "no input is left"),
        ({"state": {"before": "total"}, "batch": "rows"}, "share one state"),
    ],
)
def test_bad_settings(model_file, settings, words):
    for build in (onnx, onnx.ports):
        with pytest.raises(sl.SettingError, match=words):
            build(model=model_file(SUM), **settings)


def test_state_and_constants_stay_on_the_device(gpu, model_file, ctx):
    path = model_file("g (float[1] x, float[1] s, float[1] k) => (float[1] y) {a = Mul(x, k) y = Add(a, s)}")
    node = onnx(model=path, providers=[gpu], state={"s": "y"}, constants={"k": 2}, ctx=ctx)
    node.warm()
    results = [node(x=sl.Tensor(ONE).to(gpu))["y"] for _ in range(3)]
    assert [(y.device, y.to("cpu")[0]) for y in results] == [(gpu, 2), (gpu, 4), (gpu, 6)] and not ctx.counts


def test_tensor_files_stream_in_natural_order(tmp_path):
    for i in (10, 2, 1):
        np.full((i, 2), i, np.int16).tofile(tmp_path / f"t{i}.bin")
    settings = {"path": tmp_path, "dtype": "int16", "shape": [-1, 2], "fps": 4}
    port = tensors.ports(**settings, time_unit=None, speed=None).outputs["out"]
    assert (port.dtype, port.shape, port.count) == ("int16", (None, 2), 3)
    found = [(message.stamp, message.value.shape, message.value[0, 0]) for message in tensors(**settings)]
    assert found == [(0, (1, 2), 1), (250_000_000, (2, 2), 2), (500_000_000, (10, 2), 10)]


def test_tensor_files_of_two_dtypes_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", ONE)
    np.save(tmp_path / "b.npy", np.ones(1))
    with pytest.raises(sl.SettingError, match=r"b\.npy holds float64, and the first file float32"):
        list(tensors(path=tmp_path))
