import numpy as np
import pytest

import sensorline as sl
from sensorline.graph.check import load
from sensorline.nodes.flow import stack, unstack
from sensorline.nodes.vision import image_to_tensor


def camera(name, width, height):
    pixels = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    tensor = image_to_tensor(sl.Image(pixels, encoding="rgb8"), size=(8, 8), fit="letterbox")
    return sl.Message(tensor.value, 0, {**tensor.meta, "frame": name})


@pytest.mark.parametrize("absent", ["zeros", "omit"])
def test_rows_keep_their_geometry_there_and_back(absent):
    front, rear = camera("front", 32, 16), camera("rear", 20, 40)
    batch, mask = stack(absent=absent, rear=rear, left=None, front=front)
    for joined, first, last in (
        (batch.value, front.value, rear.value),
        (batch.meta["to_source"], front.meta["to_source"], rear.meta["to_source"]),
    ):
        gap = [np.zeros_like(first)] if absent == "zeros" else []
        assert np.array_equal(joined, np.concatenate([first, *gap, last]))
    assert (mask.tolist(), batch.meta["source_size"]) == ([True, False, True], (32, 40))
    parts = unstack(batch)
    assert list(parts) == ["front", "rear"]
    for part, original in zip(parts.values(), (front, rear), strict=True):
        assert np.array_equal(part.value, original.value)
        assert np.shares_memory(part.value, batch.value)
        assert all(np.array_equal(part.meta[key], value) for key, value in original.meta.items())


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 3)])
def test_plain_arrays_get_an_axis_and_lose_it_again(shape):
    a, b = np.full(shape, 1), np.full(shape, 2)
    batch, _ = stack(b=b, a=a)
    assert np.array_equal(batch.value, np.stack([a, b]))
    (only,) = unstack(batch, names=["b"]).values()
    assert isinstance(only.value, np.ndarray)
    assert np.array_equal(only.value, b)


def test_nothing_present_emits_nothing():
    assert stack(0, a=None, b=None) is None


def test_rows_that_differ_are_refused():
    with pytest.raises(sl.InputError, match=r"'b' is float64 \[4\] and 'a' is float64 \[3\]"):
        stack(a=np.zeros(3), b=np.zeros(4))


def test_any_batch_can_be_split_by_name():
    assert unstack(np.eye(2), names=["x", "y"])["y"].value.tolist() == [[0, 1]]
    assert unstack(np.eye(2), names=["x", "y"], keep_axis=False)["y"].value.tolist() == [0, 1]
    with pytest.raises(sl.InputError, match="a name for each row"):
        unstack(np.eye(3), names=["x", "y"])


def test_the_check_knows_the_batch_and_its_rows():
    def graph(right, **settings):
        row = {"type": "ndarray", "dtype": "float32", "shape": [1, 3, 8, 8]}
        nodes = {"s": {"uses": "stack", "inputs": {"right": "inputs/b", "left": "inputs/a"}}}
        nodes["u"] = {"uses": "unstack", "inputs": "s/batch", "with": settings}
        return {"inputs": {"a": row, "b": row | {"shape": right}}, "nodes": nodes}

    nodes = load(graph([1, 3, 8, 8])).nodes
    assert (nodes["s"].outputs["batch"].shape, list(nodes["u"].outputs)) == ((2, 3, 8, 8), ["left", "right"])
    with pytest.raises(sl.GraphError, match="same size and dtype"):
        load(graph([1, 3, 8, 9]))
    with pytest.raises(sl.GraphError, match="Did you mean 'right'"):
        load(graph([1, 3, 8, 8], names=["rihgt"]))
