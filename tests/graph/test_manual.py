import shlex
from pathlib import Path

import numpy as np
import pytest

import sensorline as sl
from sensorline.cli.main import main
from sensorline.nodes.sinks import write_video

PAGE = "docs/graph-file.md"


@pytest.fixture(autouse=True)
def examples(write, doc_blocks):
    """The page's graphs under the names in their first lines, beside two seconds of video."""
    for text in doc_blocks(PAGE, "yaml"):
        write(text.partition("\n")[0].removeprefix("# "), text)
    video = write_video(path=Path("clip.mp4").absolute())
    for frame in range(20):
        video(sl.Message(sl.Image(np.full((48, 64, 3), 10 * frame, np.uint8), encoding="rgb8"), frame * 10**8))
    video.close()


def test_the_commands(doc_blocks):
    for line in "".join(doc_blocks(PAGE, "sh")).splitlines():
        assert main(shlex.split(line.partition(" > ")[0])[1:]) == 0


def test_the_first_graph():
    tensors = sl.run("frames.yaml", params={"video": "clip.mp4"}, placement="single")["tensors"]
    assert [(m.stamp, m.value.shape) for m in tensors] == [(i * 5 * 10**8, (1, 3, 224, 224)) for i in range(4)]


def test_a_graph_as_a_node():
    batches = sl.run("rig.yaml", params={"video": "clip.mp4"})["batch"]
    assert [(m.stamp, m.value.shape) for m in batches] == [(0, (2, 3, 32, 32)), (10**9, (2, 3, 32, 32))]
