"""Each sink writes in a child process until the system refuses it more bytes."""

import json
import subprocess
import sys

import pytest

from sensorline.nodes.capture import audio, csv, video

WRITER = """
import os, resource, sys
import numpy as np
import sensorline as sl
from sensorline.nodes import sinks

def write(name, port, path, make, limit, count=10**6, **settings):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    rng, node = np.random.default_rng(0), getattr(sinks, name)
    sink = node(path=path, **settings) if isinstance(node, type) else lambda **given: node(**given, path=path)
    try:
        try:
            for i in range(count):
                sink(**{port: sl.Message(make(rng), i * 100_000_000)})
            if "killed" in path:
                os._exit(0)
        finally:
            getattr(sink, "close", int)()
    except sl.SensorlineError as error:
        print(path, type(error).__name__, error, flush=True)

def image(rng):
    return sl.Image(rng.integers(0, 256, (48, 64, 3), np.uint8), encoding="rgb8")

for suffix in ("mp4", "mkv", "webm"):
    write("write_video", "image", f"a.{suffix}", image, 150_001)
write("write_video", "image", "whole.mp4", image, 10**9, 40)
write("write_video", "image", "last.mp4", image, os.path.getsize("whole.mp4") - 50, 40)
write("write_jsonl", "x", "a.jsonl", lambda rng: rng.random(9), 5001)
write("write_csv", "x", "a.csv", lambda rng: rng.random(9), 5001)
write("write_audio", "audio", "a.wav", lambda rng: sl.Audio(rng.random(100), sample_rate=1000), 5001)
write("write_images", "image", "images", image, 5001)
write("write_clouds", "cloud", "clouds", lambda rng: sl.PointCloud(rng.random((999, 3))), 5001)
write("write_video", "image", "killed.mp4", image, 10**9, 300)
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    done = subprocess.run([sys.executable, "-c", WRITER], cwd=folder, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stderr) == (0, "")
    return folder, dict(line.split(" ", 1) for line in done.stdout.splitlines())


def test_every_sink_names_its_file_and_the_cause(written):
    _, errors = written
    assert len(errors) == 9
    for name, error in errors.items():
        assert error.startswith("SensorlineError cannot write") and name in error and "File too large" in error


@pytest.mark.parametrize(
    ("name", "least"), [("a.mp4", 30), ("a.mkv", 30), ("a.webm", 10), ("last.mp4", 40), ("killed.mp4", 200)]
)
def test_the_video_still_plays(written, name, least):
    stamps = [m.stamp for m in video(path=written[0] / name)]
    assert len(stamps) >= least and stamps == [i * 100_000_000 for i in range(len(stamps))]


def test_text_and_sound_end_on_a_whole_message(written):
    folder, _ = written
    lines = [json.loads(line) for line in (folder / "a.jsonl").read_text().splitlines()]
    rows = [m.value.tolist() for m in csv(path=folder / "a.csv")]
    assert len(lines) > 20 and [line["x"] for line in lines] == rows[: len(lines)]
    assert (folder / "a.csv").read_text().endswith("\n")
    assert [len(m.value.data) for m in audio(path=folder / "a.wav", chunk=100)] == [100] * 12


def test_no_half_written_image_or_cloud_is_left(written):
    assert not [*(written[0] / "images").iterdir(), *(written[0] / "clouds").iterdir()]
