"""What is sent to a worker that has none of the driver's files."""

import subprocess
import sys

import msgspec
import pytest

from sensorline.fleet import code, delivery
from sensorline.fleet.job import Job, Outcome
from sensorline.fleet.needs import needs_of, relocated
from sensorline.graph.check import load
from sensorline.graph.plan import NodePlan, Plan

WORKER = """
import sys, msgspec
from sensorline.fleet.delivery import serve
packed, files = msgspec.msgpack.decode(sys.stdin.buffer.read())
sys.stdout.buffer.write(serve(packed, files.__getitem__))
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_imports_and_named_files_are_followed_and_nothing_else(tmp_path):
    needed = {
        "nodes.py": "import numpy, helper\ndef f():\n    from kit.deep import tool\n    open(join(HERE, 'a.csv'))",
        "helper.py": "import nodes, os\nos.path.join(HERE, 'tables', 'b.csv')",
        "kit/__init__.py": "",
        "kit/deep/__init__.py": "",
        "kit/deep/tool.py": "from .. import base\nfrom .near import x\nimport kit.whole",
        "kit/deep/near.py": "syntax error (",
        "kit/base.py": "",
        "kit/whole.py": "",
        "a.csv": "",
        "tables/b.csv": "",
    }
    write(tmp_path, needed | {"other.py": "", "kit/unused.py": "", "clip.mp4": ""})
    assert code.with_siblings(str(tmp_path / "nodes.py")) == {str(tmp_path / name) for name in needed}


def test_a_model_from_the_hub_is_the_drivers_copy():
    file = "/cache/snapshots/abc/onnx/model.onnx"
    settings = {"model": "hf://owner/repo@abc/onnx/model.onnx"}
    node = NodePlan(name="n", uses="", target="a.b:c", kind="function", process="", settings=settings, files=(file,))
    job = Job(file="/a.mcap", plan=Plan(name="/g.yaml", nodes={"n": node}, edges=()), function="")
    assert relocated(job, {file}, "/copies").plan.nodes["n"].settings == {"model": f"/copies{file}"}


def test_a_folder_that_a_setting_names_travels_once_it_is_shipped(tmp_path):
    source = "from pathlib import Path\ndef read(*, folder: Path):\n    yield from ()\n"
    write(tmp_path, {"reader.py": source, "maps/a.bin": "", "maps/b.bin": ""})
    folder = str(tmp_path / "maps")
    plan = load({"version": 1, "nodes": {"n": {"uses": f"{tmp_path}/reader.py:read", "with": {"folder": folder}}}})
    job = Job(file=__file__, plan=plan, function="")
    assert folder in needs_of(job, {f"{folder}/a.bin"}).reads
    needs = needs_of(job, {f"{folder}/a.bin", f"{folder}/b.bin"})
    assert needs.reads == (__file__,) and needs.carried == (folder,)


@pytest.mark.parametrize("placement", ["single", "per-node"])
def test_a_module_on_the_drivers_path_reaches_every_process_and_errors_name_its_file(tmp_path, monkeypatch, placement):
    package = f"robot_{placement[:3]}"
    home = tmp_path / "home"
    source = "from .limits import MOST\ndef check(value: int) -> int:\n    raise ValueError(f'over {MOST}')\n"
    write(home / package, {"__init__.py": "", "limits.py": "MOST = 41", "nodes.py": source})
    monkeypatch.syspath_prepend(home)
    nodes = {
        "clock": {"uses": "clock", "with": {"rate": 1, "count": 1}},
        "check": {"uses": f"{package}.nodes:check", "inputs": "clock"},
    }
    options = dict.fromkeys(("seconds", "record", "stats", "trace")) | {"ports": []}
    plan = load({"version": 1, "nodes": nodes}, placement=placement)
    job = Job(file=__file__, plan=plan, function="sensorline.fleet.processing:process", options=options)
    parcel = delivery.pack(job, needs_of(job), 20, str)
    files = {mark: (home / path).read_bytes() for path, mark in parcel.travels.items()}
    home.rename(tmp_path / "gone")

    sent = msgspec.msgpack.encode((msgspec.msgpack.encode(parcel), files))
    answer = subprocess.run([sys.executable, "-c", WORKER], input=sent, stdout=subprocess.PIPE, check=True).stdout

    error = msgspec.msgpack.decode(answer, type=Outcome).error
    assert "over 41" in error and f'File "{home}/{package}/nodes.py"' in error
