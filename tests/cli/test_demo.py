import io
import itertools
import json
import os
import shlex
import shutil
import socket
import sys

import av
import cv2
import numpy as np
import onnxruntime
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import sensorline as sl
from sensorline.cli import demo
from sensorline.cli.main import main


@pytest.fixture(scope="module")
def made(cli, tmp_path_factory, unavailable):
    """A finished demo. To save time, it finds every tenth frame of its footage there already."""
    folder = tmp_path_factory.mktemp("demo") / "my démo"
    folder.mkdir()
    try:
        footage = io.BytesIO(demo._footage())
    except sl.InputError as error:
        unavailable(str(error))
    write_clip(folder / "bikes.mp4", frames(footage, 5, None, 10))
    result = cli("demo", folder)
    if "cannot download" in result.stderr or "'demo' extra" in result.stderr:
        unavailable(result.stderr)
    assert result.returncode == 0, result.stderr
    return folder, result.stdout


@pytest.fixture
def offline(tmp_path):
    """An environment with an empty cache, whose hub is a port of our own that refuses connections."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        yield kept | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{port.getsockname()[1]}"}


def write_clip(path, pictures):
    with av.open(path, "w") as video:
        stream = video.add_stream(
            "libx264", rate=25, width=640, height=272, options={"crf": "0", "preset": "ultrafast"}
        )
        for frame in [*(av.VideoFrame.from_ndarray(picture, format="rgb24") for picture in pictures), None]:
            video.mux(stream.encode(frame))


def frames(path, *span):
    with av.open(path) as video:
        return [frame.to_ndarray(format="rgb24") for frame in itertools.islice(video.decode(video=0), *span)]


def resnet18(weights, x):
    """The network layer by layer in NumPy, from the same weights: logits and the last feature map."""

    def windows(x, size, stride):
        padded = np.pad(x, ((0, 0), *[(size // 2, size // 2)] * 2))
        return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]

    def layer(x, convolution, norm, stride=1):
        filters = weights[f"{convolution}.weight"]
        y = np.tensordot(filters, windows(x, filters.shape[-1], stride), ((1, 2, 3), (0, 3, 4)))
        gain, bias, mean, variance = (
            weights[f"{norm}.{n}"][:, None, None] for n in ("weight", "bias", "running_mean", "running_var")
        )
        return (y - mean) / np.sqrt(variance + 1e-5) * gain + bias

    x = windows(layer(x, "conv1", "bn1", 2).clip(0), 3, 2).max((3, 4))
    for stage, index in itertools.product((1, 2, 3, 4), (0, 1)):
        block, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
        y = layer(layer(x, f"{block}.conv1", f"{block}.bn1", stride).clip(0), f"{block}.conv2", f"{block}.bn2")
        x = (y + (x if stride == 1 else layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2))).clip(0)
    return weights["fc.weight"] @ x.mean((1, 2)) + weights["fc.bias"], x


def test_the_models_are_resnet18_and_its_class_activation_map(made):
    from safetensors.numpy import load_file

    folder, _ = made
    weights = load_file(demo._download(*demo._WEIGHTS, print))
    (frame,) = frames(folder / "bikes.mp4", 12, 13)
    image = np.float32((cv2.resize(frame, (320, 160)) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(
        2, 0, 1
    )
    expected, features = resnet18(weights, image)

    (middle,) = onnxruntime.InferenceSession(folder / "backbone.onnx").run(None, {"image": image[None]})
    logits, heatmap = onnxruntime.InferenceSession(folder / "head.onnx").run(None, {"features": middle})
    np.testing.assert_allclose(logits[0], expected, atol=1e-3)
    evidence = np.tensordot(weights["fc.weight"][expected.argmax()], features, 1)
    np.testing.assert_allclose(heatmap[0, 0], evidence.clip(0), atol=1e-2)


def test_every_frame_is_labelled_and_drawn_on(made):
    folder, printed = made
    labels = [json.loads(line)["best"]["labels"][0] for line in (folder / "results.jsonl").read_text().splitlines()]
    assert len(labels) == 25
    assert "cab" in labels[6] and {"mountain bike", "bicycle-built-for-two"} & set(labels[24])
    (before,), (after,) = frames(folder / "bikes.mp4", 12, 13), frames(folder / "annotated.mp4", 12, 13)
    warmth = (after.astype(int) - before) @ [1, 0, -1]
    assert warmth[170:260, 390:460].mean() > 40 and abs(warmth[100:, :250].mean()) < 5  # the bicycle, and not the van
    assert f"run '{folder / 'graph.yaml'}'" in printed


def test_a_second_run_keeps_the_edited_graph_and_needs_no_network(made, cli, offline, tmp_path):
    folder = shutil.copytree(made[0], tmp_path / "copy")
    (folder / "graph.yaml").write_text("version: 1\nnodes: {mine: {uses: vidoe}}\n")
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    result = cli("demo", folder, env=offline)
    assert result.returncode == 2 and "Keeping your" in result.stdout and "vidoe" in result.stderr
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before


def test_the_documented_commands_run_it_on_other_footage(made, doc_blocks, tmp_path, monkeypatch):
    folder = shutil.copytree(made[0], tmp_path / "quickstart")
    pictures = frames(folder / "bikes.mp4", 2)
    write_clip(folder / "bikes.mp4", pictures[:1])
    write_clip(tmp_path / "person.mp4", pictures)
    monkeypatch.chdir(tmp_path)
    for count, line in enumerate(doc_blocks("docs/examples.md", "sh")[0].splitlines(), 1):
        words = shlex.split(line)[1:]
        assert main(words + ["--placement", "single"] * (words[0] == "run")) == 0
        assert len(frames(folder / "annotated.mp4", None)) == count


def test_with_no_network_it_says_so_without_retrying(cli, offline, tmp_path, unavailable):
    result = cli("demo", tmp_path / "demo", env=offline)
    if "'demo' extra" in result.stderr:
        unavailable(result.stderr)
    assert result.returncode == 1 and "The demo needs the network once" in result.stderr
    assert "Traceback" not in result.stderr and "Retrying" not in result.stderr
    assert [path.name for path in (tmp_path / "demo").iterdir()] == ["bikes.mp4"]
    assert len(frames(tmp_path / "demo/bikes.mp4", None)) == 250


def test_a_missing_extra_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert main(["demo", str(tmp_path)]) == 2
    assert "pip install '.[demo]'" in capsys.readouterr().err


def test_a_file_in_the_default_folders_place_is_left_alone(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").write_text("mine")
    assert main(["demo"]) == 2
    assert "cannot set up the demo in demo:" in capsys.readouterr().err and (tmp_path / "demo").read_text() == "mine"
