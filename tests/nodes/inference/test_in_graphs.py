import json
import os
import wave

import numpy as np
import pytest

import sensorline as sl
from sensorline.graph.check import load
from sensorline.graph.copies import copy_plan
from sensorline.nodes.capture import video
from sensorline.nodes.vision import image_to_tensor

# The real node, reporting where the runtime itself was told to read and write, by the kernel's account of that address.
WITNESS = """
import json, os, threading
from sensorline.models import session
from sensorline.nodes.inference import onnx

bound, borrow = threading.local(), vars(session).setdefault("real_borrow", session.borrow)

def spy(array, code):
    value = borrow(array, code)
    if value.shape() == [1, 96, 16, 16]:
        bound.address = value.data_ptr()
    return value

class Witness(onnx):
    def __call__(self, /, **inputs: object) -> dict:
        session.borrow = spy
        try:
            results = super().__call__(**inputs)
        finally:
            session.borrow = borrow
        for line in open("/proc/self/maps"):
            span, mode, offset, device, inode = line.split()[:5]
            start, end = (int(part, 16) for part in span.split("-"))
            if start <= bound.address < end:
                place = [device, int(inode), int(offset, 16) + bound.address - start]
                report = {"pid": os.getpid(), "address": bound.address, "mode": mode, "place": place}
                with open(f"{__file__}.{next(iter(inputs))}", "a") as file:
                    print(json.dumps(report), file=file)
        return results
"""
PREPARE = {"size": [255, 255], "channels": "bgr", "scale": 1.0}
TEMPLATE = np.random.default_rng(0).normal(size=(1, 96, 8, 8)).astype(np.float32)


def tracker(data, source, uses="onnx"):
    folder = data / "models/nanotrack/v3"
    head = {"model": str(folder / "nanotrack_head.onnx"), "constants": {"input1": TEMPLATE.tolist()}}
    nodes = {
        "backbone": {"uses": uses, "inputs": "prepare", "with": {"model": str(folder / "nanotrack_backbone.onnx")}},
        "head": {"uses": uses, "inputs": {"input2": "backbone/output"}, "with": head, "process": "second"},
    }
    return {"version": 1, "nodes": source | nodes, "outputs": {name: f"head/{name}" for name in ("output1", "output2")}}


@pytest.fixture(scope="module")
def tracked(data, plain):
    backbone, head = (plain(data / f"models/nanotrack/v3/nanotrack_{part}.onnx") for part in ("backbone", "head"))
    expected = {}
    for message in video(path=data / "video/intel/person.mp4"):
        features = backbone({"input": image_to_tensor(message.value, **PREPARE).value})["output"]
        expected[message.stamp] = head({"input1": TEMPLATE, "input2": features})
    return expected


def test_nanotrack_equals_the_plain_runtime_on_every_frame(data, tracked, placement):
    source = {
        "camera": {"uses": "video", "with": {"path": str(data / "video/intel/person.mp4")}},
        "prepare": {"uses": "image_to_tensor", "inputs": "camera", "with": PREPARE},
    }
    out = sl.run(tracker(data, source), placement=placement)
    for name in ("output1", "output2"):
        assert [message.stamp for message in out[name]] == list(tracked) and len(tracked) == 140
        for message in out[name]:
            np.testing.assert_array_equal(message.value, tracked[message.stamp][name], strict=True)
    assert [edge["bytes_copied"] for edge in out.stats["edges"] if edge["to"].startswith(("backbone", "head"))] == [
        0,
        0,
    ]


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="the witness is /proc")
@pytest.mark.parametrize("placement", ["single", "declared"])
def test_the_head_reads_the_very_bytes_that_the_backbone_wrote(data, tmp_path, placement):
    witness = tmp_path / f"witness_{placement}.py"
    witness.write_text(WITNESS)
    for i in range(6):
        np.save(tmp_path / f"{i}.npy", np.full((1, 3, 255, 255), i, np.float32))
    source = {"prepare": {"uses": "tensors", "with": {"path": str(tmp_path), "fps": 10}}}
    sl.run(tracker(data, source, f"{witness}:Witness"), placement=placement)
    reports = ((tmp_path / f"{witness.name}.{port}").read_text().splitlines() for port in ("input", "input2"))
    written, read = ([json.loads(line) for line in lines] for lines in reports)
    assert len(written) == 6
    for wrote, got in zip(written, read, strict=True):
        if placement == "single":
            assert (wrote["pid"], wrote["address"]) == (got["pid"], got["address"])
        else:
            assert wrote["pid"] != got["pid"] and wrote["place"] == got["place"] and wrote["place"][1] != 0
            assert (wrote["mode"], got["mode"]) == ("rw-s", "r--s")


def one_model(inputs, outputs, **settings):
    nodes = {"model": {"uses": "onnx", "inputs": inputs, "with": settings}}
    ports = {port["from"].partition("/")[2]: "Any" for port in inputs.values()}
    return {"version": 1, "inputs": ports, "nodes": nodes, "outputs": {name: f"model/{name}" for name in outputs}}


def test_silero_with_state_equals_a_loop_written_by_hand(data, plain):
    with wave.open(str(next((data / "audio/librivox").glob("*.wav")))) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / 32768
    chunks = [samples[None, start : start + 576] for start in range(0, len(samples) - 576, 512)]
    path, expected = data / "models/silero/silero_vad.onnx", []
    oracle = plain(path)
    for i, chunk in enumerate(chunks):
        if i in (0, 100):
            state = np.zeros((2, 1, 128), np.float32)
        result = oracle({"input": chunk, "state": state, "sr": np.array(16000)})
        state = result["stateN"]
        expected.append(result["output"])
    wires = {"input": {"from": "inputs/chunks"}, "reset": {"from": "inputs/resets", "match": "latest"}}
    graph = one_model(wires, ["output"], model=str(path), state={"state": "stateN"}, constants={"sr": 16000})
    inputs = {"chunks": [sl.Message(chunk, i) for i, chunk in enumerate(chunks)], "resets": [sl.Message(True, 100)]}
    out = sl.run(graph, inputs=inputs, placement="declared")
    np.testing.assert_array_equal([message.value for message in out["output"]], expected, strict=True)
    assert np.mean(np.array(expected) > 0.5) > 0.8


@pytest.mark.parametrize("match", [{}, {"match": "window"}, {"match": "latest"}])
def test_a_reset_acts_once_however_it_is_matched(model_file, match):
    path = model_file("g (float[1] x, float[1] s) => (float[1] y) {y = Add(x, s)}")
    wires = {"x": {"from": "inputs/x"}, "reset": {"from": "inputs/r", **match}}
    inputs = {"x": [sl.Message(np.ones(1, np.float32), i) for i in range(5)], "r": [sl.Message(True, 2)]}
    out = sl.run(one_model(wires, ["y"], model=path, state={"s": "y"}), inputs=inputs, placement="single")
    assert [message.value.item() for message in out["y"]] == [1, 2, 1, 2, 3]


def test_a_tensor_that_cannot_fit_and_a_corrupt_model_are_refused_at_their_lines(model_file, tmp_path):
    model_file("g (float[1, 4] x) => (float[1, 4] y) {y = Neg(x)}")
    (tmp_path / "bad.onnx").write_text("nonsense")
    np.save(tmp_path / "x.npy", np.ones((1, 5), np.float32))
    (tmp_path / "g.yaml").write_text(
        "version: 1\nnodes:\n  x: {uses: tensors, with: {path: x.npy}}\n"
        "  a: {uses: onnx, inputs: x, with: {model: model.onnx}}\n"
        "  b: {uses: onnx, inputs: x, with: {model: bad.onnx}}\n"
    )
    with pytest.raises(sl.GraphError) as caught:
        load(tmp_path / "g.yaml", {})
    misfit, corrupt = caught.value.faults
    assert misfit.line == 4 and "[1, 5]" in misfit.cause and "[1, 4]" in misfit.cause
    assert corrupt.line == 5 and "not an ONNX model" in corrupt.cause and corrupt.remedy


def test_a_tensor_stays_on_its_device_between_models_and_leaving_is_planned_and_counted(gpu, model_file):
    path = model_file("g (float[4, 4] x) => (float[4, 4] y) {y = MatMul(x, x)}")
    chain = {"a": ("inputs/x", gpu), "b": ("a", gpu), "c": ("b", "cpu")}
    nodes = {n: {"uses": "onnx", "inputs": i, "with": {"model": path, "providers": [p]}} for n, (i, p) in chain.items()}
    graph = {"version": 1, "inputs": {"x": "ndarray"}, "nodes": nodes, "outputs": {"y": "c"}}
    planned = {copy.edge.target: copy.copies for copy in copy_plan(load(graph, {}))}
    assert (planned["a"], planned["b"], planned["c"]) == (True, False, True)
    x = np.random.default_rng(0).uniform(0, 0.5, (4, 4)).astype(np.float32)
    out = sl.run(graph, inputs={"x": [sl.Message(x, i) for i in range(3)]}, placement="single")
    for message in out["y"]:
        np.testing.assert_allclose(message.value, np.linalg.matrix_power(x, 8), rtol=1e-4)
    copied = {edge["to"]: edge["bytes_copied"] for edge in out.stats["edges"]}
    assert len(out["y"]) == 3 and (copied["b/x"], copied["c/x"]) == (0, 3 * x.nbytes)
