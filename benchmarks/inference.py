"""The cost of one call on a trivial model, and of handing a 25 MB tensor between two models in two processes."""

import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import alternate

import sensorline as sl
from sensorline.models import Session
from sensorline.nodes.inference import onnx as onnx_node

FLOATS, MESSAGES, SETTLING = 6_250_000, 60, 10
TRIVIAL = "g (float[1, 4] x) => (float[1, 4] y) {y = Relu(x)}"
FIRST = f"g (float[1] x) => (float[{FLOATS}] y) {{n = Constant<value_ints = [{FLOATS}]>() y = Expand(x, n)}}"
SECOND = f"g (float[{FLOATS}] x) => (float[1] y) {{y = ReduceMax(x)}}"


def save(graph: str, path: Path) -> str:
    import onnx

    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}'), path)
    return str(path)


def plain_session(path: str):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def one_call(path: str) -> None:
    plain, session, node = plain_session(path), Session(path), onnx_node(model=path)
    # The arrays take turns, as a stream's do, so that nothing can stay bound.
    arrays, buffers = ([np.ones((1, 4), np.float32) for _ in range(100)] for _ in range(2))
    rivals = {
        "plain run()": lambda: [plain.run(None, {"x": x}) for x in arrays],
        "Session.run": lambda: [session.run({"x": x}) for x in arrays],
        "Session.run with out": lambda: [
            session.run({"x": x}, out={"y": y}) for x, y in zip(arrays, buffers, strict=True)
        ],
        "onnx node, with ctx.empty": lambda: [node(x=x) for x in arrays],
    }
    timings = alternate(rivals, rounds=100, calls=2)
    print("One call on a trivial model (CPU time)")
    for name, timing in timings.items():
        print(f"  {name:28}{timing.cpu * 1e4:7.1f} µs {timing.cpu / timings['plain run()'].cpu:6.2f}×")


def round_trips(step) -> float:
    """The median seconds from an input to its result, one at a time."""
    times = []
    for i in range(SETTLING + MESSAGES):
        start = time.perf_counter()
        result = step(np.float32([i]), i)
        times.append(time.perf_counter() - start)
        assert result[0] == i
    return float(np.median(times[SETTLING:]))


def in_one_process(first: str, second: str) -> float:
    a, b = plain_session(first), plain_session(second)
    return round_trips(lambda x, _: b.run(None, {"x": a.run(None, {"x": x})[0]})[0])


def through_sensorline(first: str, second: str) -> float:
    nodes = {
        "first": {"uses": "onnx", "inputs": "inputs/x", "with": {"model": first}},
        "second": {"uses": "onnx", "inputs": "first", "with": {"model": second}, "process": "second"},
    }
    with sl.Pipeline({"version": 1, "inputs": {"x": "ndarray"}, "nodes": nodes, "outputs": {"y": "second"}}) as p:

        def step(x, stamp):
            p.input("x").send(x, stamp=stamp)
            return p.output("y").get().value

        return round_trips(step)


def stage(path: str, source: str, target: str) -> None:
    """One model between two sockets, with no copy on the Python side. An empty frame ends it."""
    import zmq

    session = plain_session(path)
    with zmq.Context() as context, context.socket(zmq.PULL) as pull, context.socket(zmq.PUSH) as push:
        pull.bind(source)
        push.connect(target)
        while len(frame := pull.recv(copy=False)):
            push.send(session.run(None, {"x": np.frombuffer(frame, np.float32)})[0], copy=False)
        push.send(b"")


def through_pyzmq(first: str, second: str, folder: Path) -> float:
    import zmq

    a, b, c = (f"ipc://{folder / name}" for name in "abc")
    spawn = multiprocessing.get_context("spawn")
    workers = [spawn.Process(target=stage, args=job, daemon=True) for job in ((first, a, b), (second, b, c))]
    for worker in workers:
        worker.start()
    with zmq.Context() as context, context.socket(zmq.PULL) as pull, context.socket(zmq.PUSH) as push:
        pull.bind(c)
        push.connect(a)

        def step(x, _):
            push.send(x)
            return np.frombuffer(pull.recv(), np.float32)

        median = round_trips(step)
        push.send(b"")
        pull.recv()
    for worker in workers:
        worker.join()
    return median


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trivial, first, second = (save(g, folder / f"{i}.onnx") for i, g in enumerate((TRIVIAL, FIRST, SECOND)))
        one_call(trivial)
        medians = {
            "both in one process, plain": in_one_process(first, second),
            "two processes, sensorline": through_sensorline(first, second),
            "two processes, pyzmq bytes": through_pyzmq(first, second, folder),
        }
    print(f"A chain with a {FLOATS * 4 // 10**6} MB middle tensor (median from input to result)")
    for name, median in medians.items():
        print(f"  {name:28}{median * 1e3:7.1f} ms {median / medians['two processes, sensorline']:6.2f}×")


if __name__ == "__main__":
    main()
