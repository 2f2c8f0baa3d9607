"""The nodes in real graphs, on loopback."""

import configparser
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sensorline as sl


@pytest.mark.parametrize("uses", ["publish", "subscribe"])
def test_an_open_address_without_keys_fails_the_check_at_its_line(cli, tmp_path, uses):
    wiring = "\n    inputs: tick" if uses == "publish" else ""
    (tmp_path / "g.yaml").write_text(
        f"version: 1\nnodes:\n  link:\n    uses: {uses}\n    with: {{address: '192.0.2.1:5870'}}{wiring}\n"
        "  tick: {uses: subscribe}\n"
    )
    result = cli("check", tmp_path / "g.yaml")
    assert result.returncode == 2 and "g.yaml:5" in result.stderr and "insecure: true" in result.stderr


def pair(fast: sl.Message[int], slow: sl.Message[int] | None) -> tuple:
    return fast.value, slow and slow.value


def rarely(n: int) -> int | None:
    return n if n % 20 == 19 else None


def test_progress_lets_the_far_graph_match_a_sparse_stream_without_deadlock(address, free_address):
    near = {
        "version": 1,
        "inputs": {"n": "int"},
        "nodes": {
            "rare": {"uses": rarely, "inputs": "inputs/n"},
            "fast": {"uses": "publish", "inputs": "inputs/n", "with": {"address": address, "queue": 1}},
            "slow": {"uses": "publish", "inputs": "rare", "with": {"address": (other := free_address())}},
        },
    }
    far = {
        "version": 1,
        "nodes": {
            "fast": {"uses": "subscribe", "with": {"address": address}},
            "slow": {"uses": "subscribe", "with": {"address": other}},
            "pair": {"uses": pair, "inputs": {"fast": "fast", "slow": "slow"}},
        },
        "outputs": {"pairs": "pair"},
    }
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(sl.run, near, inputs={"n": [sl.Message(n, n) for n in range(70)]}, placement="single")
        pairs = sl.run(far, placement="single")["pairs"]
        sending.result()
    assert [message.value for message in pairs] == [(n, rarely(n)) for n in range(70)]


def test_a_publisher_with_nobody_listening_stops_when_asked(cli, tmp_path, address):
    np.savetxt(tmp_path / "t.csv", np.arange(200).reshape(100, 2), "%d", ",", header="t,x", comments="")
    (tmp_path / "g.yaml").write_text(
        "version: 1\nnodes:\n  rows: {uses: csv, with: {path: t.csv, time: t, time_unit: s}}\n"
        f"  link: {{uses: publish, inputs: rows, with: {{address: '{address}'}}}}\n"
    )
    result = cli("run", tmp_path / "g.yaml", "--for", "1s")
    assert result.returncode == 0, result.stderr
    assert "dropped_closed" in result.stdout + result.stderr


def test_the_examples_in_the_manual_work_together(cli, doc_blocks, tmp_path, address, unavailable):
    try:
        import av
        import rerun
    except ImportError as error:
        unavailable(f"the video and view extras are needed: {error}")
    with av.open(tmp_path / "clip.mp4", "w") as clip:
        stream = clip.add_stream("mpeg4", 10, width=64, height=48)
        for shade in range(12):
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), shade * 20, np.uint8), "rgb24")))
        clip.mux(stream.encode())
    for line in doc_blocks("docs/network.md", "sh")[0].splitlines():
        assert cli(*shlex.split(line)[1:], cwd=tmp_path).returncode == 0
    for name, text in zip(("robot", "desk"), doc_blocks("docs/network.md", "yaml"), strict=True):
        (tmp_path / f"{name}.yaml").write_text(text)
    unit = configparser.ConfigParser()
    unit.read_string(doc_blocks("docs/network.md", "ini")[0])
    service = unit["Service"]["ExecStart"].replace("/opt/robot/", "").replace("0.0.0.0:5870", address)
    robot = subprocess.Popen([sys.executable, "-m", "sensorline", *shlex.split(service)[1:]], cwd=tmp_path)
    try:
        desk = cli("run", "desk.yaml", "--set", f"address={address}", cwd=tmp_path)
        assert desk.returncode == 0, desk.stderr
        assert robot.wait(60) == 0
    finally:
        robot.kill()
    chunks = rerun.chunk.RrdReader(tmp_path / "frames.rrd").stream()
    assert sum(chunk.num_rows for chunk in chunks if chunk.entity_path == "/image") == 12
