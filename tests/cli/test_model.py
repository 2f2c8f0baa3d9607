import numpy as np
import onnx
import pytest

import sensorline as sl
from sensorline.cli.main import main
from sensorline.models import write_tensor

X = np.float32([[1, -2, np.nan]])


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]>
        g (float[N, 3] "input.1", float[N, 3] b) => (float[N, 3] "758") {
            "../a/b: c" = Sub("input.1", b)  "758" = Abs("../a/b: c")
        }"""
    )
    proto.metadata_props.add(key="note", value="\x1b[2J[bold]")
    onnx.save(proto, "net.onnx")
    for i in (0, 1):
        write_tensor(f"sets/test_data_set_{i}/input_0.pb", X)
        write_tensor(f"sets/test_data_set_{i}/input_1.pb", 3 * X)
        write_tensor(f"sets/test_data_set_{i}/output_0.pb", 2 * abs(X))
    return "net.onnx"


def test_verify_reports_the_worst_difference(model, capsys):
    assert main(["model", "verify", model, "sets"]) == 0
    assert "Every output agrees" in capsys.readouterr().out
    write_tensor("sets/test_data_set_1/output_0.pb", np.float32([[2, 4.25, np.nan]]))
    assert main(["model", "verify", model, "sets"]) == 1
    out = capsys.readouterr().out
    assert "worst 0.25 at [0, 1]" in out and "1 of 2 outputs differ" in out and "'758' of test_data_set_1" in out
    assert main(["model", "verify", model, "sets/test_data_set_1", "--atol", "0.3"]) == 0


@pytest.mark.parametrize("expected", [np.float32([[2, 4, 0]]), np.float32([[2, np.inf, np.nan]]), 2 * abs(X[0])])
def test_no_tolerance_excuses_nan_infinity_or_another_shape(model, expected):
    write_tensor("sets/test_data_set_0/output_0.pb", expected)
    assert main(["model", "verify", model, "sets", "--atol", "1e9"]) == 1


def test_dump_writes_every_tensor_inside_its_folder_and_names_in_files_beat_their_order(model, tmp_path):
    write_tensor("sets/test_data_set_1/input_0.pb", 3 * X, name="b")
    write_tensor("sets/test_data_set_1/input_1.pb", X, name="input.1")
    assert main(["model", "verify", model, "sets", "--dump", "dump"]) == 0
    for folder in (tmp_path / "dump/test_data_set_0", tmp_path / "dump/test_data_set_1"):
        assert sorted(path.name for path in folder.iterdir()) == ["..%2Fa%2Fb%3A%20c.npy", "758.npy"]
        np.testing.assert_array_equal(np.load(folder / "..%2Fa%2Fb%3A%20c.npy"), -2 * X)


def test_verify_refuses_what_it_cannot_compare(model, tmp_path, capsys):
    assert main(["model", "verify", model, "."]) == 2
    (tmp_path / "sets/test_data_set_0/output_0.pb").unlink()
    assert main(["model", "verify", model, "sets"]) == 2
    (tmp_path / "sets/test_data_set_1/input_1.pb").unlink()
    assert main(["model", "verify", model, "sets/test_data_set_1"]) == 2
    errors = capsys.readouterr().err
    assert all(words in errors for words in ("no test_data_set_N", "no output_N.pb", "missing input 'b'"))


def test_split_prints_a_graph_that_runs(model, tmp_path, capsys):
    words = ["model", "split", model, "--at", "../a/b: c", "--out", "a ${folder} #1"]
    assert main(words) == 0
    (tmp_path / "chain.yaml").write_text(capsys.readouterr().out)
    out = sl.run("chain.yaml", inputs={"input.1": [sl.Message(X, 0)], "b": [sl.Message(3 * X, 0)]}, placement="single")
    np.testing.assert_array_equal(out["758"][0].value, 2 * abs(X))
    assert main(words) == 2 and "--force" in capsys.readouterr().err
    assert main([*words, "--force"]) == 0


def test_inspect(model, capsys):
    assert main(["inspect", model, "--tensors"]) == 0
    out = capsys.readouterr().out
    lines = {" ".join(line.split()) for line in out.splitlines()}
    assert {"opsets ai.onnx 21", "input.1 float32 [N, 3]", "758 float32 [N, 3]", "Sub 1 cpu"} <= lines
    assert "../a/b: c float32 [N, 3] Sub" in lines and "\x1b" not in out and "[bold]" in out
