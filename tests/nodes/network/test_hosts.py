"""Real graphs in two network namespaces, joined by a cable that the test can pull."""

import contextlib
import json
import os
import runpy
import signal
import subprocess
import sys
import uuid
import zlib
from collections import Counter

import pytest

NODES = """
import os, zlib
from collections.abc import Iterator
import numpy as np
import sensorline as sl

def image(n):
    return np.random.default_rng(n).integers(0, 256, (120, 200, 3), np.uint8)

def cloud(n):
    return np.random.default_rng(n).random((6000, 3), np.float32)

def sensor(ctx: sl.Context, *, kind: str, first: int) -> Iterator[sl.Message]:
    n = first
    while not os.path.exists("finish") and not ctx.wait(0.02):
        value = sl.Image(image(n), encoding="rgb8") if kind == "image" else sl.PointCloud(cloud(n))
        yield sl.Message(value, n, {"frame": kind})
        n += 1

def note(message: sl.Message, *, path: str) -> None:
    array = message.value.data if isinstance(message.value, sl.Image) else message.value.xyz
    with open(path, "a") as file:
        print(message.stamp, message.meta["frame"], zlib.crc32(array), file=file)
"""
ROBOT = """
version: 1
params: {first: 0}
nodes:
  camera: {uses: "own.py:sensor", with: {kind: image, first: "${first}"}}
  lidar: {uses: "own.py:sensor", with: {kind: cloud, first: "${first}"}}
  image:
    uses: publish
    inputs: camera
    with: {address: "10.0.0.1:5001", key: robot.key, clients: [desk.pub]}
  cloud:
    uses: publish
    inputs: lidar
    with: {address: "*:5002", key: robot.key, clients: [desk.pub], overflow: drop_oldest}
"""
DESK = """
version: 1
params: {key: desk.key, run: one}
nodes:
  image: {uses: subscribe, with: {address: "10.0.0.1:5001", key: "${key}", server: robot.pub, payload: Image}}
  cloud: {uses: subscribe, with: {address: "10.0.0.1:5002", key: "${key}", server: robot.pub, payload: PointCloud}}
  note_image: {uses: "own.py:note", inputs: image, with: {path: "${run}.image"}}
  note_cloud: {uses: "own.py:note", inputs: cloud, with: {path: "${run}.cloud"}}
"""
KINDS = ("image", "cloud")
SECOND = 10**6  # the first stamp of the robot's second run


def ip(words):
    subprocess.run(["ip", *words.split()], check=True, capture_output=True)


def power_off(namespace):
    """Kills every process that the test started in one of its namespaces, giving none a chance to say goodbye."""
    pids = subprocess.check_output(["ip", "netns", "pids", namespace], text=True).split()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), number)


@pytest.fixture
def hosts(unavailable):
    names = {host: f"sensorline-{host}-{uuid.uuid4().hex[:8]}" for host in ("robot", "desk")}
    with contextlib.ExitStack() as made:
        try:
            for name in names.values():
                ip(f"netns add {name}")
                made.callback(ip, f"netns delete {name}")
            ip(f"-n {names['robot']} link add name cable type veth peer name cable netns {names['desk']}")
            for number, name in enumerate(names.values(), 1):
                ip(f"-n {name} address add 10.0.0.{number}/24 dev cable")
                ip(f"-n {name} link set cable up")
        except (OSError, subprocess.CalledProcessError) as error:
            unavailable(f"network namespaces cannot be made here: {getattr(error, 'stderr', error)}")
        yield names


@pytest.fixture
def launch(hosts, keys):
    for name, text in {"own.py": NODES, "robot.yaml": ROBOT, "desk.yaml": DESK}.items():
        (keys / name).write_text(text)
    started = []

    def start(host, run, *settings):
        words = ["ip", "netns", "exec", hosts[host], sys.executable, "-m", "sensorline", "run", f"{host}.yaml"]
        words += ["--stats", f"{run}.json", *(word for setting in settings for word in ("--set", setting))]
        with (keys / f"{run}.log").open("w") as log:
            started.append(subprocess.Popen(words, cwd=keys, stdout=log, stderr=log))
        return started[-1]

    yield start
    for namespace in hosts.values():
        power_off(namespace)
    for process in started:
        process.wait()


def test_two_hosts_survive_restarts_and_a_cut_link_and_refuse_a_stranger(hosts, launch, keys, until):
    def log(run):
        return (keys / f"{run}.log").read_text()

    def logs():
        return "\n".join(f"{file.name}:\n{file.read_text()}" for file in keys.glob("*.log"))

    def rows(run, kind):
        file = keys / f"{run}.{kind}"
        return [line.split() for line in file.read_text().split("\n")[:-1]] if file.exists() else []

    def stamps(run, kind, since=SECOND):
        return [int(row[0]) for row in rows(run, kind) if int(row[0]) >= since]

    def flowing(run, since=SECOND):
        before = {kind: len(stamps(run, kind, since)) for kind in KINDS}
        until(lambda: all(len(stamps(run, kind, since)) > before[kind] + 10 for kind in KINDS), logs)

    def counters(run, node):
        return Counter(json.loads((keys / f"{run}.json").read_text())["nodes"][node]["counters"])

    desk, _ = launch("desk", "one"), launch("robot", "crashed")
    flowing("one", since=0)

    power_off(hosts["robot"])
    until(lambda: log("one").count("lost the connection") == 2, logs)
    robot = launch("robot", "robot", f"first={SECOND}")
    flowing("one")

    desk.terminate()
    assert desk.wait(60) == 0, logs()
    desk, stranger = launch("desk", "two", "run=two"), launch("desk", "stranger", "run=stranger", "key=stranger.key")
    assert stranger.wait(90) == 2 and "refused this end's key" in log("stranger"), logs()
    flowing("two")

    ip(f"-n {hosts['robot']} link set cable down")
    until(lambda: log("two").count("lost the connection") == 2, logs)
    ip(f"-n {hosts['robot']} link set cable up")
    flowing("two")
    (keys / "finish").touch()
    assert (robot.wait(60), desk.wait(60)) == (0, 0), logs()

    make = runpy.run_path(str(keys / "own.py"))
    for kind in KINDS:
        assert rows("stranger", kind) == []
        for stamp, frame, checksum in rows("one", kind) + rows("two", kind):
            assert (frame, int(checksum)) == (kind, zlib.crc32(make[kind](int(stamp))))
        sent, one, two = counters("robot", kind), counters("one", kind), counters("two", kind)
        assert sent["published"] == sum(n for name, n in sent.items() if name.startswith(("delivered", "dropped_")))
        assert sent["published"] == two["earlier"] + two["received"] + two["missed"]
        assert two["received"] == len(rows("two", kind))
        assert (one["publisher_restarts"], two["disconnections"]) == (1, 1)
    sent = counters("robot", "image")
    assert {*stamps("one", "image"), *stamps("two", "image")} == set(range(SECOND, SECOND + sent["published"]))
    assert sent["delivered"] == sent["published"] and counters("two", "image")["missed"] == 0
    assert counters("two", "cloud")["missed"] > 0
    assert sent["refused_clients"] + counters("robot", "cloud")["refused_clients"] > 0
