import gc

import numpy as np
import onnxruntime
import pytest

import sensorline as sl
from sensorline.data import devices
from sensorline.models import Session, place_operators
from sensorline.models.placement import choose_provider

X = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
RELU = "g (float[8, 8] x) => (float[8, 8] y) {y = Relu(x)}"
MIXED = """g (float[8, 8] x) => (float[4] y) {
    a = MatMul(x, x)  b = Relu(a)  c = Reshape(b, shape)  d = Gather(c, row)  y = Softmax(d)
}"""
no_cuda = pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA is here")


@pytest.fixture
def mixed(make_model):
    return make_model(MIXED, shape=np.array([16, 4]), row=np.array(3))


@pytest.mark.parametrize("array", [X, X.T, X.astype(">f2"), np.uint8([1, 2, 3]), np.array(7), X[:0]])
def test_to_and_clone(gpu, array):
    tensor = sl.Tensor(array).to(gpu)
    clone = tensor.clone()
    assert (clone.device, clone.shape, clone.dtype.name, clone.nbytes) == (
        gpu,
        array.shape,
        array.dtype.name,
        array.nbytes,
    )
    assert tensor.to(f"{gpu}:0") is tensor and (clone.data_ptr != tensor.data_ptr or not array.size)
    del tensor
    np.testing.assert_array_equal(clone.to("cpu").numpy(), array)


def test_zeros_are_zero_in_reused_memory(gpu):
    sl.Tensor(X).to(gpu)
    zeros = sl.Tensor.zeros(X.shape, device=gpu)
    assert not zeros.to("cpu").numpy().any() and "WebGPU" in zeros.memory_info.name


def test_the_host_cannot_read_a_device_by_accident(gpu):
    tensor = sl.Tensor(X).to(gpu)
    for read in (tensor.numpy, lambda: tensor[0], lambda: np.asarray(tensor), lambda: np.from_dlpack(tensor)):
        with pytest.raises(sl.InputError, match=r"on webgpu.*\.to\('cpu'\)"):
            read()
    with pytest.raises(sl.InputError, match="strings can only lie on the cpu"):
        sl.Tensor(["a"]).to(gpu)


def test_the_middle_of_a_chain_never_touches_the_host(gpu, make_model, monkeypatch):
    first = Session(make_model("g (float[8, 8] x) => (float[8, 8] y) {y = MatMul(x, x)}"), providers=[gpu])
    second = Session(make_model(RELU), providers=[gpu])
    with monkeypatch.context() as patch:
        patch.delattr(devices, "download")
        middle = first.run({"x": X})["y"]
        later = first.run({"x": 0 * X})["y"]
        result = second.run({"x": middle})["y"]
    assert middle._value.device_name() == result.device == gpu and later.data_ptr != middle.data_ptr
    assert (first.bytes_copied, second.bytes_copied) == (2 * X.nbytes, 0)
    del first, second
    gc.collect()
    np.testing.assert_allclose(result.to("cpu"), np.maximum(X @ X, 0), atol=1e-5)


def test_buffers_on_either_side_and_counted_transfers(gpu, make_model):
    session, host = Session(make_model(RELU), providers=gpu), Session(make_model(RELU))
    x, there, here = sl.Tensor(X).to(gpu), sl.Tensor.zeros(X.shape, device=gpu), np.zeros_like(X)
    assert session.run({"x": x}, out={"y": there})["y"].data_ptr == there.data_ptr and session.bytes_copied == 0
    session.run({"x": x}, out={"y": here})
    for result in (there.to("cpu"), here, host.run({"x": x})["y"]):
        np.testing.assert_array_equal(result, np.maximum(X, 0))
    assert session.bytes_copied == host.bytes_copied == X.nbytes
    with pytest.raises(sl.InputError, match="overlaps"):
        session.run({"x": x}, out={"y": x})
    with pytest.raises(sl.InputError, match="does not use"):
        host.run({"x": X}, out={"y": there})


@pytest.mark.parametrize(
    ("settings", "on_device"),
    [
        ({"op_placement": "cpu"}, set()),
        ({"op_placement": "auto"}, set()),
        ({"op_placement": "auto", "op_threshold": 257}, set()),
        ({"op_placement": "auto", "op_threshold": "256B"}, {"MatMul", "Relu"}),
        ({"op_placement": "auto", "op_threshold": 0}, {"MatMul", "Relu", "Softmax"}),
        ({"op_placement": {"Relu": "webgpu", "Softmax": "WebGpuExecutionProvider"}}, {"Relu", "Softmax"}),
    ],
)
def test_operators_run_where_they_were_placed(gpu, mixed, plain, settings, on_device):
    session = Session(mixed, providers=[gpu], **settings)
    plan = place_operators(mixed, providers=[gpu], **settings)
    expected = {node.op_type: gpu if node.op_type in on_device else "cpu" for node in mixed.graph.node}
    assert {op.type: op.provider for op in session.assignment} == {op.type: op.provider for op in plan.operators}
    assert {op.type: op.provider for op in plan.operators} == expected
    result = session.run({"x": X})["y"]
    assert result.device == plan.devices["y"] == expected["Softmax"] and plan.devices["x"] == expected["MatMul"]
    np.testing.assert_allclose(result.to("cpu"), plain(mixed)({"x": X})["y"], atol=1e-5)


def test_an_operator_that_the_provider_lacks_is_never_moved_in_silence(gpu, make_model, caplog):
    model = make_model("g (float[8, 8] x) => (float y) {a = Relu(x) y = Det(a)}")
    with pytest.raises(sl.SettingError, match="1 Det on cpu instead of webgpu"):
        Session(model, op_placement={"Det": gpu})
    with caplog.at_level("WARNING", "sensorline"):
        Session(model, providers=[gpu, "cpu"])
        assert not caplog.text
        Session(model, op_placement={"Det": gpu}, fallback=True)
        Session(model, providers=[gpu])
    assert caplog.text.count("1 Det on cpu instead of webgpu") == 2


def test_options_reach_the_provider(gpu, make_model):
    model = make_model(RELU)
    model.graph.node[0].name = "only"
    session = Session(model, providers=[{gpu: {"forceCpuNodeNames": "only"}}, "cpu"])
    assert [op.provider for op in session.assignment] == ["cpu"]


def test_the_decision_for_one_operator():
    for kind in ("MatMul", "Gemm", "Conv", "Softmax", "Relu", "ReduceMean"):
        assert [choose_provider(kind, size, "auto", "cuda", 100) for size in (99, 100)] == ["cpu", "cuda"]
    for kind in ("Reshape", "Gather", "Shape", "Unsqueeze", "Unheard"):
        assert choose_provider(kind, 2**40, "auto", "cuda") == "cpu"


@no_cuda
def test_a_missing_provider_is_an_error_unless_fallback_is_asked_for(mixed, caplog):
    for ask in (lambda: Session(mixed, providers=["cuda", "cpu"]), lambda: sl.Tensor(X).to("cuda")):
        with pytest.raises(sl.InputError, match="onnxruntime-gpu"):
            ask()
    with caplog.at_level("WARNING", "sensorline"):
        session = Session(mixed, providers=[("CUDAExecutionProvider", {"device_id": 1})], fallback=True)
    assert session.providers == ("cpu",) and "'cuda' is not available" in caplog.text


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"providers": ["cudaa"], "fallback": True}, "Did you mean 'cuda'"),
        ({"providers": []}, "names no provider"),
        ({"providers": ["cpu", "cuda"]}, "Put cpu last"),
        ({"providers": [{"cuda": {"enable_cuda_graph": True}}]}, "replays the first call's buffers"),
        ({"providers": ["cpu"], "op_placement": {"Relu": "cuda"}}, "not among the providers"),
        ({"op_placement": "gpu"}, "not a placement"),
        ({"op_threshold": "big"}, "op_threshold"),
    ],
)
def test_bad_placement_settings(mixed, settings, words):
    with pytest.raises(sl.SettingError, match=words):
        Session(mixed, **settings)
