import io

import numpy as np
import onnx
import pytest

import sensorline as sl
from sensorline.models import read_tensor, write_tensor


def example(code, shape):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    values = np.arange(int(np.prod(shape))).reshape(shape) % 3 - (dtype.name[0] != "u" and "e8m0" not in dtype.name)
    if dtype.hasobject:
        return np.array([f"é{value}" for value in values.flat], object).reshape(shape)
    return np.asarray(values * (1 + 2j) if dtype.kind == "c" else values + ("e8m0" in dtype.name)).astype(dtype)


def same(a, b):
    equal = a.tolist() == b.tolist() if a.dtype.hasobject else a.tobytes() == b.tobytes()
    return equal and (a.dtype, a.shape) == (b.dtype, b.shape)


@pytest.mark.parametrize("code", range(1, 27), ids=onnx.TensorProto.DataType.Name)
def test_every_dtype_in_every_format_agrees_with_onnx(tmp_path, code):
    path = tmp_path / "deep/t.pb"
    for array in (example(code, shape) for shape in ((3, 5), (), (0, 2))):
        for raw in (True, False):
            write_tensor(path, array, name="t", raw=raw)
            proto = onnx.load_tensor(path)
            assert same(onnx.numpy_helper.to_array(proto), array) and proto.name == "t"
            assert proto.HasField("raw_data") == (raw and code != onnx.TensorProto.STRING)
        for proto in (
            onnx.numpy_helper.from_array(array),
            onnx.helper.make_tensor("t", code, array.shape, array.ravel()),
        ):
            onnx.save_tensor(proto, path)
            assert same(read_tensor(path), onnx.numpy_helper.to_array(proto))
        for name in ("t.npy", "t.bin"):
            write_tensor(tmp_path / name, sl.Tensor(array))
            assert same(read_tensor(tmp_path / name, dtype=array.dtype, shape=array.shape), array)
        assert (
            array.dtype.hasobject or (tmp_path / "t.bin").read_bytes() == onnx.numpy_helper.from_array(array).raw_data
        )


def test_byte_order_and_layout_do_not_change_the_values(tmp_path):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    awkward = np.asfortranarray(array.astype(">f4"))
    np.save(tmp_path / "numpy.npy", awkward)
    assert same(read_tensor(tmp_path / "numpy.npy"), array) and read_tensor(tmp_path / "numpy.npy").flags.c_contiguous
    for name in ("t.pb", "t.npy", "t.raw"):
        write_tensor(tmp_path / name, awkward)
        assert same(read_tensor(tmp_path / name, dtype="float32", shape=[-1, 3]), array)
    np.testing.assert_array_equal(np.load(tmp_path / "t.npy"), array)


def npy(shape, descr="<f4"):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": descr, "fortran_order": False, "shape": shape})
    return stream.getvalue() + bytes(8)


@pytest.mark.parametrize(
    ("name", "content", "options", "words"),
    [
        ("t.pb", b"", {}, "not an ONNX TensorProto"),
        ("t.pb", b"\xff\xff", {}, "not an ONNX TensorProto"),
        ("t.pb", onnx.TensorProto(data_type=1, dims=[2**40], float_data=[1]).SerializeToString(), {}, "holds 4"),
        ("t.pb", onnx.TensorProto(data_type=8, dims=[2]).SerializeToString(), {}, "needs 2 strings"),
        ("t.npy", npy((2**40,)), {}, "8 bytes follow"),
        ("t.npy", npy((1,), "|O"), {}, "pickled"),
        ("t.npy", npy((4,), "|V2"), {}, "Give the dtype"),
        ("t.npy", npy((2,)), {"dtype": "int32"}, "holds float32, not int32"),
        ("t.npy", npy((2,)), {"shape": [1, 2]}, r"shape \[2\], not \[1, 2\]"),
        ("t.npy", b"PK", {}, "not a .npy file"),
        ("t.bin", bytes(8), {}, "Give a dtype"),
        ("t.bin", bytes(7), {"dtype": "float32"}, "holds 7"),
    ],
)
def test_bad_files_are_named(tmp_path, name, content, options, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sl.InputError, match=f"{name}: .*{words}"):
        read_tensor(tmp_path / name, **options)


def test_a_write_that_is_refused_leaves_the_old_file(tmp_path):
    write_tensor(tmp_path / "t.bin", np.array(["a"]))
    with pytest.raises(sl.InputError, match="zero byte"):
        write_tensor(tmp_path / "t.bin", np.array(["a\0b"]))
    assert read_tensor(tmp_path / "t.bin", dtype="string").tolist() == ["a"]
