import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import sensorline as sl


def test_wrapping_copies_nothing_and_keeps_the_owner_alive():
    array = np.arange(6, dtype=np.int16).reshape(2, 3)
    tensor, alive = sl.Tensor(array), weakref.ref(array)
    assert tensor.numpy() is array and np.asarray(tensor) is array and tensor.to("cpu") is tensor
    assert (tensor.shape, tensor.dtype, tensor.nbytes, tensor.device) == ((2, 3), np.int16, 12, "cpu")
    assert (tensor.data_ptr, len(tensor), tensor.ndim, tensor.size) == (array.ctypes.data, 2, 2, 6)
    assert tensor.memory_info.name == "Cpu"
    del array
    gc.collect()
    assert alive() is not None
    del tensor
    assert alive() is None


def test_indexing_gives_views():
    tensor = sl.Tensor.zeros((2, 3))
    tensor[1] = 5
    tensor[0][1:] = 2
    assert tensor.numpy().tolist() == [[0, 2, 2], [5, 5, 5]] == [row.tolist() for row in tensor]


@pytest.mark.parametrize("dtype", ["float32", "bool", "uint64", "float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
def test_zeros(dtype, shape):
    tensor = sl.Tensor.zeros(shape, dtype)
    assert (tensor.shape, tensor.dtype.name) == (shape, dtype) and not any(tensor.numpy().tobytes())


def test_a_clone_of_a_strided_read_only_array_is_contiguous_and_its_own():
    view = np.arange(12.0).reshape(3, 4).T
    view.flags.writeable = False
    clone = sl.Tensor(view).clone()
    np.testing.assert_array_equal(clone, view)
    assert clone.numpy().flags.c_contiguous and clone.numpy().flags.writeable and not np.shares_memory(clone, view)


def test_strings():
    tensor = sl.Tensor.zeros(2, "string")
    clone = tensor.clone()
    clone[0] = "longer than before"
    assert tensor.numpy().tolist() == ["", ""] and clone[0] == "longer than before"


def test_dlpack_shares_memory_both_ways():
    array = np.arange(4, dtype=np.float32)
    assert np.from_dlpack(sl.Tensor(array)).ctypes.data == sl.Tensor.from_dlpack(array).data_ptr == array.ctypes.data


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: sl.Tensor.zeros(1).to("gpu"), "unknown device 'gpu'"),
        (lambda: sl.Tensor.zeros(1, "float33"), "not a dtype"),
        (lambda: sl.Tensor.zeros((-1, 2)), "not a shape"),
        (lambda: sl.Tensor([[1], [2, 3]]), "cannot be made"),
        (lambda: sl.Tensor.from_dlpack([1]), "DLPack"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(sl.InputError, match=words):
        mistake()


def test_a_host_tensor_does_not_load_the_runtime():
    code = (
        "import sys, sensorline as sl, sensorline.models, sensorline.nodes.inference;"
        "sl.Tensor.zeros(3).clone().to('cpu');"
        "assert not {'onnxruntime', 'onnx', 'ml_dtypes'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
