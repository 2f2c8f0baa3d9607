import numpy as np
import onnx
import pytest

import sensorline as sl
from sensorline.models import Session, split_model

X = np.float32([[1, -2]])


def chained(halves, feed):
    for half in halves:
        session = Session(half)
        feed = feed | session.run({name: feed[name] for name in session.inputs})
    return feed


def test_yolox_in_two_equals_yolox_whole(data, plain):
    path = data / "models/yolox/yolox_nano.onnx"
    nodes = onnx.load(path).graph.node
    cut = [node.output[0] for node in nodes if node.op_type == "Mul"][50]
    halves = split_model(path, [cut])
    for half in halves:
        onnx.checker.check_model(half, full_check=True)
        assert 50 < len(half.graph.node) < len(nodes) - 50
    feed = {"images": np.random.default_rng(0).uniform(0, 255, (1, 3, 416, 416)).astype(np.float32)}
    np.testing.assert_allclose(chained(halves, feed)["output"], plain(path)(feed)["output"], atol=1e-4)


def test_skips_subgraphs_side_inputs_and_early_outputs_all_find_their_half(make_model, plain):
    model = make_model(
        """g (float[N, 2] x, bool c) => (float[N, 2] early, float[N, 2] y) {
            k = Neg(w)  early = Mul(x, k)  skip = Abs(early)  cut = Exp(skip)  d = Add(cut, k)
            y = If(c) <then_branch = t () => (float[N, 2] a) {a = Add(d, skip)},
                       else_branch = e () => (float[N, 2] b) {b = Mul(d, x)}>
        }""",
        w=np.float32([1, 2]),
    )
    first, second = halves = split_model(model, ["cut"])
    assert [item.name for item in first.graph.output] == ["cut", "skip", "early"]
    assert [item.name for item in second.graph.input] == ["cut", "skip", "x", "c"]
    for c in (True, False):
        feed = {"x": X, "c": np.array(c)}
        for name, expected in plain(model)(feed).items():
            np.testing.assert_array_equal(chained(halves, feed)[name], expected)


def test_external_weights_are_brought_along(make_model, tmp_path):
    model = make_model("g (float[1, 2] x) => (float[1, 2] y) {a = Mul(x, w) y = Add(a, v)}", w=X, v=3 * X)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    np.testing.assert_array_equal(chained(split_model(tmp_path / "m.onnx", ["a"]), {"x": X})["y"], X * X + 3 * X)


@pytest.mark.parametrize(
    ("at", "words"),
    [
        (["midle"], "Did you mean 'middle'"),
        (["y"], "nothing .* comes after"),
        (["k"], "does not depend"),
        ([], "nowhere"),
    ],
)
def test_cuts_that_make_no_sense(make_model, at, words):
    model = make_model("g (float[1, 2] x) => (float[1, 2] y) {k = Neg(w) middle = Mul(x, k) y = Relu(middle)}", w=X)
    with pytest.raises(sl.InputError, match=words):
        split_model(model, at)
