import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import sensorline as sl
from sensorline.models import Session
from sensorline.models.cores import cgroup_quota, usable_cores

ADD = "g (float[N, 2] a, float[N, 2] b) => (float[N, 2] sum, float[N, 2] gap) {sum = Add(a, b) gap = Sub(a, b)}"
ONES = np.ones((3, 2), np.float32)


@pytest.fixture
def add(make_model):
    return Session(make_model(ADD))


def misaligned():
    array = np.zeros(25, np.uint8)[1:].view(np.float32).reshape(3, 2)
    array[:] = 1
    return array


def test_results_survive_later_runs_other_shapes_and_the_session(make_model):
    session = Session(make_model(ADD))
    inputs = [np.full((rows, 2), i, np.float32) for i, rows in enumerate((3, 3, 0, 5, 1, 3))]
    results = [session.run({"a": a, "b": a})["sum"].numpy() for a in inputs]
    del session
    gc.collect()
    for a, result in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(result, 2 * a, strict=True)


def test_inputs_are_read_in_place_and_outputs_written_in_place(add, monkeypatch):
    from sensorline.models import session

    bound, borrow = [], session.borrow
    monkeypatch.setattr(session, "borrow", lambda *given: bound.append(borrow(*given)) or bound[-1])
    first = add.run({"a": ONES, "b": ONES})["sum"]
    buffer = np.zeros_like(ONES)
    results = add.run({"a": first, "b": ONES}, out={"sum": buffer})
    assert [value.data_ptr() for value in bound[2:]] == [first.data_ptr, ONES.ctypes.data, buffer.ctypes.data]
    assert results["sum"].data_ptr == buffer.ctypes.data and (buffer == 3).all() and (results["gap"].numpy() == 1).all()
    assert add.bytes_copied == 0


def test_nothing_is_held_after_a_run(add):
    a, buffer = ONES.copy(), ONES.copy()
    watched = [weakref.ref(a), weakref.ref(buffer)]
    add.run({"a": a, "b": a}, out={"sum": buffer})
    del a, buffer
    assert [ref() for ref in watched] == [None, None]


def test_a_subset_of_outputs(add):
    assert list(add.run({"a": ONES, "b": ONES}, ["gap"])) == ["gap"]
    assert list(add.run({"a": ONES, "b": ONES}, [], out={"sum": ONES.copy()})) == ["sum"]
    with pytest.raises(sl.InputError, match="Did you mean 'gap'"):
        add.run({"a": ONES, "b": ONES}, ["gapp"])
    with pytest.raises(sl.InputError, match="no output was asked for"):
        add.run({"a": ONES, "b": ONES}, [])


@pytest.mark.parametrize(
    ("feed", "words"),
    [
        (ONES, "by name"),
        ({"a": ONES}, "missing input 'b'"),
        ({"a": ONES, "b": ONES, "c": ONES}, "no input 'c'"),
        ({"a": ONES, "b": ONES[0]}, r"\[N, 2\], not \[2\] \(rank 2, not 1\)"),
        ({"a": ONES, "b": ONES.reshape(2, 3)}, r"\[N, 2\], not \[2, 3\]"),
        ({"a": ONES, "b": ONES[:1]}, "'N' .* is 3 in input 'a' but 1 in input 'b'"),
        ({"a": ONES, "b": None}, "array of float32, not a NoneType"),
    ],
)
def test_a_bad_feed_is_refused_even_after_a_good_one(add, feed, words):
    add.run({"a": ONES, "b": ONES})
    with pytest.raises(sl.InputError, match=words):
        add.run(feed)
    assert (add.run({"a": ONES, "b": ONES})["sum"].numpy() == 2).all()


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.ones((3, 4), np.float32)[:, ::2], "strided"),
        (np.asfortranarray(ONES), "strided"),
        (np.broadcast_to(np.float32(1), (3, 2)), "strided"),
        (misaligned(), "misaligned"),
        (ONES.astype(">f4"), "big-endian"),
        (ONES.astype(np.float64), "float64 where the model has float32"),
    ],
)
def test_a_copy_is_refused_or_counted(add, make_model, array, words):
    with pytest.raises(sl.InputError, match=f"copy required: input 'b' is {words}.*convert"):
        add.run({"a": ONES, "b": array})
    converting = Session(make_model(ADD), convert=True)
    assert (converting.run({"a": ONES, "b": array})["sum"].numpy() == 2).all()
    assert converting.bytes_copied == ONES.nbytes


@pytest.mark.parametrize("value", [256, -1, np.nan])
def test_conversion_never_wraps_around(make_model, value):
    session = Session(make_model("g (uint8[1] x) => (uint8[1] y) {y = Identity(x)}"), convert=True)
    with pytest.raises(sl.InputError, match="uint8 cannot hold"):
        session.run({"x": np.array([value])})


def test_unfit_buffers_are_refused(add):
    a, both = ONES.copy(), np.zeros((4, 2), np.float32)
    for out, words in [
        ({"sum": np.frombuffer(ONES.tobytes(), np.float32).reshape(3, 2)}, "read-only"),
        ({"sum": np.zeros((3, 4), np.float32)[:, ::2]}, "strided"),
        ({"sum": np.zeros((3, 2))}, "float64"),
        ({"sum": both}, "exactly the result's shape"),
        ({"sum": np.zeros((2, 3), np.float32)}, "exactly the result's shape"),
        ({"sum": a}, "overlaps 'a'"),
        ({"sum": both[:3], "gap": both[1:]}, "overlaps"),
        ({"sum": [0]}, "not a list"),
    ]:
        with pytest.raises(sl.InputError, match=words):
            add.run({"a": a, "b": ONES}, out=out)
    assert (a == 1).all()


def test_outputs_that_are_an_input_or_a_weight_have_memory_of_their_own(make_model):
    session = Session(make_model("g (float[3, 2] x) => (float[3, 2] x, float[3, 2] w) {}", w=2 * ONES))
    x, buffer = ONES.copy(), np.zeros_like(ONES)
    results = session.run({"x": x})
    results["w"][:] = 9
    assert (session.run({"x": x}, out={"x": buffer})["w"].numpy() == 2).all()
    x[:] = 7
    assert (results["x"].numpy() == 1).all() and (buffer == 1).all() and session.bytes_copied > 0


def test_shapes_that_depend_on_the_data(make_model, plain):
    model = make_model(
        "g (float[1, 3, 4] boxes, float[1, 1, 3] scores, float least) => (int64[?, 3] kept)"
        "{kept = NonMaxSuppression(boxes, scores, most, iou, least)}",
        most=np.int64(9),
        iou=np.float32(0.5),
    )
    session, oracle, counts = Session(model), plain(model), []
    boxes = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]])
    for least in (0.0, 0.95, 0.4, 0.7):
        feed = {"boxes": boxes, "scores": np.float32([[[0.9, 0.6, 0.3]]]), "least": np.array(least, np.float32)}
        kept = session.run(feed | {"least": np.float32(least)})["kept"]
        np.testing.assert_array_equal(kept.numpy(), oracle(feed)["kept"], strict=True)
        counts.append(len(kept))
    assert counts == [3, 0, 2, 1]


@pytest.mark.parametrize(
    "dtype",
    [
        *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "int4", "uint4"),
        *("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"),
    ],
)
def test_every_dtype_goes_in_and_comes_out(make_model, dtype):
    import onnx

    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    name = onnx.TensorProto.DataType.Name(code).lower()
    narrow = Session(make_model(f"g (float[N] x) => ({name}[N] y) {{y = Cast<to = {code}>(x)}}"))
    widen = Session(make_model(f"g ({name}[N] x) => (float[N] y) {{y = Cast<to = 1>(x)}}"))
    x = np.float32([0, 1, 6, 3, 7 if dtype.name.startswith("u") else -2])
    expected = x.astype(dtype)
    for y in (narrow.run({"x": x})["y"], narrow.run({"x": x}, out={"y": np.zeros(5, dtype)})["y"]):
        assert y.dtype == dtype and y.numpy().tobytes() == expected.tobytes()
        np.testing.assert_array_equal(widen.run({"x": y})["y"], expected.astype(np.float32))
    assert narrow.run({"x": x[:0]})["y"].shape == (0,)
    assert (narrow.bytes_copied > 0) == (widen.bytes_copied > 0) == dtype.name.endswith("int4")


@pytest.mark.parametrize("texts", [np.array(["é", ""]), np.array(["é".encode(), b""], object), ["é", ""]])
def test_strings_go_by_a_counted_copy(make_model, texts):
    graph = "g (string[2] a, int64[2] n) => (string[2] y) {b = Cast<to = 8>(n) y = StringConcat(a, b)}"
    session = Session(make_model(graph))
    assert session.run({"a": texts, "n": np.array([1, 2])})["y"].numpy().tolist() == ["é1", "2"]
    assert session.bytes_copied == 2 + 4
    with pytest.raises(sl.InputError, match="must hold strings"):
        session.run({"a": np.array([1, 2]), "n": np.array([1, 2])})


def test_an_overridden_initializer_holds_for_that_run_only(make_model):
    session = Session(make_model("g (float[3, 2] x, float[3, 2] w) => (float[3, 2] y) {y = Mul(x, w)}", w=2 * ONES))
    assert list(session.inputs) == ["x"] and list(session.info.overridable) == list(session.info.initializers) == ["w"]
    feeds = ({"x": ONES}, {"x": ONES, "w": 5 * ONES}, {"x": ONES})
    assert [session.run(feed)["y"][0, 0] for feed in feeds] == [2, 5, 2]


def test_a_failing_operator_is_named_and_nothing_is_printed(make_model, capfd):
    session = Session(make_model("g (float[3, 2] x, int64 i) => (float[2] y) {y = Gather(x, i)}"))
    with pytest.raises(sl.SensorlineError, match=r"Gather.*out of data bounds") as caught:
        session.run({"x": ONES, "i": np.int64(5)})
    assert ".cc" not in str(caught.value) and capfd.readouterr() == ("", "")


def test_threads_may_share_a_session(add):
    def work(i):
        a = np.full((i % 5, 2), i, np.float32)
        return np.array_equal(add.run({"a": a, "b": a})["sum"], 2 * a)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1000)))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="threads are counted in /proc")
def test_pools_exist_only_where_asked_for(make_model):
    def started(**options):
        before = set(os.listdir("/proc/self/task"))
        session = Session(make_model(ADD), **options)
        session.run({"a": ONES, "b": ONES})
        return len(set(os.listdir("/proc/self/task")) - before)

    counts = started(), started(threads=4), started(inter_threads=3), started(threads="auto")
    assert counts == (0, 3, 2, usable_cores() - 1)


def test_options_do_not_change_a_real_models_result(data, plain):
    path = data / "models/fastestdet/FastestDet.onnx"
    feed = {"input.1": np.random.default_rng(0).random((1, 3, 352, 352), np.float32)}
    expected = plain(path)(feed)["758"]
    for options in ({}, {"threads": 4, "deterministic": True}, {"threads": 4}, {"inter_threads": 2}):
        np.testing.assert_array_equal(Session(path, **options).run(feed)["758"], expected)
    for level in ("none", "basic", "extended"):
        np.testing.assert_allclose(Session(path, optimization=level).run(feed)["758"], expected, atol=1e-4)


@pytest.mark.parametrize("options", [{"threads": 0}, {"inter_threads": "2"}, {"optimization": "best"}])
def test_bad_options_are_named(make_model, options):
    with pytest.raises(sl.SettingError, match=f"^{next(iter(options))}: "):
        Session(make_model(ADD), **options)


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000", "cpu.max": "400000 100000"}, 2.5),
        ("0::/named/by/the/host", {"cpu.max": "50000 100000"}, 0.5),
        ("3:cpuset:/x\n2:cpu,cpuacct:/x", {"cpu/x/cpu.cfs_quota_us": "300", "cpu/x/cpu.cfs_period_us": "100"}, 3),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, np.inf),
        ("", {}, np.inf),
    ],
)
def test_the_tightest_cgroup_quota_counts(tmp_path, membership, files, quota):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_quota(tmp_path / "membership", tmp_path) == quota


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="there is no affinity here")
def test_affinity_limits_the_cores():
    def confined():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        return usable_cores()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(confined).result() == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"outputs": {"sum": ONES.copy()}}, "For buffers, write out="),
        ({"outputs": 1}, "list of names"),
        ({"out": ONES.copy()}, "by name, not a ndarray"),
        ({"out": [ONES.copy()]}, "by name, not a list"),
        ({"out": {"sum": np.empty((4, 2), np.float32)}}, r"is \[4, 2\]: .*(\[3, 2\]$|\{3,2\})"),
    ],
)
def test_buffers_given_the_wrong_way_are_refused_and_not_ignored(add, arguments, words):
    with pytest.raises(sl.InputError, match=words):
        add.run({"a": ONES, "b": ONES}, **arguments)
    assert list(add.run({"a": ONES, "b": ONES}, add.outputs)) == ["sum", "gap"]


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "float"])
def test_conversion_never_makes_a_number_infinite(make_model, kind):
    model = make_model(f"g ({kind}[N] x) => ({kind}[N] y) {{y = Identity(x)}}")
    session = Session(model, convert=True, threads=np.int64(1))
    kept = np.array([1, np.inf, np.nan])
    np.testing.assert_array_equal(session.run({"x": kept})["y"].numpy().astype(float), kept)
    with pytest.raises(sl.InputError, match=r"reaches 1e\+60, which .* cannot hold"):
        session.run({"x": np.array([np.nan, 1e60])})


def test_too_many_rows_are_told_from_a_wrong_size(make_model):
    session = Session(make_model("g (float[1, 2] x) => (float[1, 2] y) {y = Relu(x)}"))
    with pytest.raises(sl.InputError, match="batch: rows"):
        session.run({"x": ONES})
    with pytest.raises(sl.InputError, match="Resize"):
        session.run({"x": np.ones((3, 3), np.float32)})
