import contextlib
import shlex

import numpy as np
import pytest

import sensorline as sl
from sensorline.cli.main import main
from sensorline.models import write_tensor

PAGE = "docs/inference.md"


@pytest.fixture(autouse=True)
def files(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = "pooled = GlobalAveragePool(image) features = Flatten(pooled)"
    model_file(f"g (float[N, 3, 8, 8] image) => (float[N, 3] features) {{{body}}}", "backbone.onnx")
    model_file("g (float[N, 3] features) => (float[N, 3] scores) {scores = Softmax(features)}", "head.onnx")
    model_file(
        """g (float[1, 3, 8, 8] image, float[1, 3, 8, 8] memory, float gain) => (float[] change, float[] memory_out) {
            memory_out = Mul(image, gain)  change = Sub(memory_out, memory)
        }""",
        "recurrent.onnx",
    )
    for i in range(3):
        write_tensor(f"sets/test_data_set_{i}/input_0.pb", np.full((1, 3, 8, 8), i, np.float32))
        write_tensor(f"sets/test_data_set_{i}/output_0.pb", np.full((1, 3), i, np.float32))


def test_the_python_examples(doc_blocks, capsys):
    for block in doc_blocks(PAGE, "python"):
        if "webgpu" not in block:
            exec(block, {})
    assert capsys.readouterr().out == "float32 [N, 3, 8, 8]\n"


def test_the_device_example(doc_blocks, gpu, capsys):
    (block,) = (block for block in doc_blocks(PAGE, "python") if gpu in block)
    exec(block, {})
    assert "[('Softmax', 'webgpu')]\n[[0.333" in capsys.readouterr().out


def test_the_graph(doc_blocks, tmp_path):
    (tmp_path / "graph.yaml").write_text(doc_blocks(PAGE, "yaml")[0])
    out = sl.run("graph.yaml", inputs={"restart": [sl.Message(True, 50_000_000)]}, placement="single")
    assert [message.value.mean() for message in out["change"]] == [0, 2, 4]


def test_the_commands(doc_blocks):
    for line in doc_blocks(PAGE, "sh")[0].splitlines():
        command, _, target = line.partition(" > ")
        with open(target or "printed", "w") as file, contextlib.redirect_stdout(file):
            assert main(shlex.split(command)[1:]) == 0
