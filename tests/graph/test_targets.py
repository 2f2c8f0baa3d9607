import gc
import importlib
import json
import subprocess
import sys
import weakref

import pytest

import sensorline as sl
from sensorline.graph.check import load
from sensorline.graph.targets import find_type, resolve


def python(*words):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_files_and_siblings_with_one_name_do_not_collide(write, tmp_path):
    for folder in "ab":
        write(f"{folder}/twin.py", "import twin_helper\ndef f():\n    from twin_helper import NAME\n    return NAME")
        write(f"{folder}/twin_helper.py", f"NAME = {folder!r}")
    assert [resolve(f"{tmp_path}/{folder}/twin.py:f")() for folder in "abab"] == list("abab")


@pytest.mark.parametrize("stem", ["json", "numpy", "nodes", "pipeline", "my nodes-2"])
def test_a_file_with_an_awkward_name(write, tmp_path, stem):
    write(f"{stem}.py", "import json, numpy\ndef f():\n    return json.dumps(numpy.arange(2).tolist())")
    assert resolve(f"{tmp_path}/{stem}.py:f")() == "[0, 1]"
    assert sys.modules["json"] is json
    if stem in ("nodes", "pipeline"):
        sys.modules.pop(stem, None)


@pytest.mark.parametrize("application_first", [True, False])
def test_the_application_and_the_graph_share_one_module(write, tmp_path, monkeypatch, application_first):
    name = f"shared_{application_first}"
    write(f"{name}.py", "class Thing: ...")
    monkeypatch.syspath_prepend(tmp_path)
    own = application_first and importlib.import_module(name)
    thing = resolve(f"{tmp_path}/{name}.py:Thing")
    assert thing is (own or importlib.import_module(name)).Thing
    assert find_type("its_name_elsewhere", str(tmp_path / f"{name}.py"), "Thing") is thing


def test_a_file_in_a_package_may_import_relatively(write, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write("robot_kit/__init__.py", "")
    write("robot_kit/base.py", "VALUE = 4")
    write("robot_kit/extra.py", "from .base import VALUE")
    assert resolve(f"{tmp_path}/robot_kit/extra.py:VALUE") == 4


def test_a_type_that_cannot_be_had_is_none(write, tmp_path):
    write("broken.py", "raise SystemExit")
    assert find_type("broken", str(tmp_path / "broken.py"), "Thing") is None
    assert find_type("__main__", __file__, "Thing") is None
    assert find_type("json", None, "dumps") is None
    assert find_type("json", None, "JSONDecoder") is json.JSONDecoder


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = 1\nimport no_such_package", "mine.py:2: node 'a' cannot import 'mine.py:f': ModuleNotFoundError"),
        ("x = 1\ndef f(:\n", "mine.py:2: node 'a' cannot import 'mine.py:f': SyntaxError"),
        ("import json\n\njson.loads('')", "mine.py:3: node 'a' cannot import 'mine.py:f': JSONDecodeError"),
        ("import sys\nsys.exit(3)", "mine.py:2: node 'a' cannot import 'mine.py:f': SystemExit"),
        ("def g(): ...", "g.yaml:1: node 'a' cannot import 'mine.py:f': mine.py has no 'f'. Choose from: g."),
        ("class f:\n  def __call__(s): yield\n  @staticmethod\n  def ports(): 1 / 0", "mine.py:4: ports() of node 'a'"),
    ],
)
def test_a_fault_in_a_users_file_has_that_files_line(write, fault, code, expected):
    write("mine.py", code)
    assert fault("nodes: {a: {uses: mine.py:f}}").startswith(expected)


def test_the_check_neither_makes_nor_calls_a_node(write, plan):
    write("mine.py", "class f:\n  def __init__(s): 1 / 0\n  def __call__(s): yield 1 / 0\n  def warm(): 1 / 0")
    assert plan("nodes: {a: {uses: mine.py:f}}").nodes["a"].kind == "source"


def test_a_refused_setting_is_reported_at_its_own_line(fault):
    assert fault("nodes:\n  a:\n    uses: clock\n    with:\n      rate: 1\n      start: 1s").startswith("g.yaml:6: ")


def source():
    yield sl.Message(1, 0)


def test_a_function_at_the_top_of_a_file_can_run_in_any_process():
    target = load({"nodes": {"a": {"uses": source}}}).nodes["a"].target
    assert resolve(target) is source
    code = f"from sensorline.graph.targets import resolve; print(next(resolve({target!r})()).value)"
    assert python("-c", code) == "1\n"


def test_a_local_function_needs_one_process_and_is_forgotten_with_its_plan():
    def local():
        yield

    with pytest.raises(sl.GraphError, match="use placement 'single'"):
        load({"nodes": {"a": {"uses": local}}})
    checked = load({"nodes": {"a": {"uses": local}}}, placement="single")
    alive = weakref.ref(local)
    del local
    gc.collect()
    assert resolve(checked.nodes["a"].target) is alive() is not None
    del checked
    gc.collect()
    assert alive() is None


def test_the_running_script_is_never_run_again(write):
    script = """
        import sensorline as sl
        from sensorline.graph.check import load
        print("started")
        def f(): yield
        for uses in (f, "script.py:f", "__main__:f"):
            load({"nodes": {"a": {"uses": uses}}}, placement="single")
            try:
                load({"nodes": {"a": {"uses": uses}}})
            except sl.GraphError as error:
                print("no other process can import" in str(error))
    """
    assert python(write("script.py", script)).split() == ["started", "True", "True", "True"]


def test_another_package_offers_nodes_by_entry_point(write, plan, tmp_path, monkeypatch):
    write("site/acme_sensors.py", "def sonar():\n    yield")
    write("site/acme-1.dist-info/METADATA", "Name: acme\nVersion: 1")
    write("site/acme-1.dist-info/entry_points.txt", "[sensorline.nodes]\nsonar = acme_sensors:sonar")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert plan("nodes: {a: {uses: sonar}}").nodes["a"].target == "acme_sensors:sonar"


def test_a_module_that_is_not_installed_is_found_beside_the_graph(write):
    write("robot/arm_kit/__init__.py", "")
    write("robot/arm_kit/joints.py", "def read():\n    yield")
    node = load(write("robot/g.yaml", "nodes: {a: {uses: arm_kit.joints:read}}")).nodes["a"]
    assert node.target.endswith("/robot/arm_kit/joints.py:read")


def test_a_siblings_dataclass_crosses_processes_as_the_applications_own(write):
    write("app/kinds.py", "from dataclasses import dataclass\n@dataclass(frozen=True)\nclass Reading:\n    value: int")
    nodes = """
        import sensorline as sl
        from kinds import Reading
        def make():
            yield sl.Message(Reading(1), 0)
        def double(reading: Reading) -> Reading:
            assert type(reading) is Reading
            return Reading(2 * reading.value)
    """
    write("app/steps.py", nodes)
    script = """
        import sensorline as sl
        import kinds, steps
        nodes = {"a": {"uses": steps.make}, "b": {"uses": "app/steps.py:double", "inputs": "a"}}
        print(sl.run({"nodes": nodes, "outputs": {"o": "b"}})["o"][0].value == kinds.Reading(2))
    """
    assert python(write("app/main.py", script)) == "True\n"
