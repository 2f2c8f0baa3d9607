import argparse
import pickle

import pytest

import sensorline as sl
from sensorline.cli import options
from sensorline.graph.check import load

PART = """
params: {path: own.bin, size: [1, 1], name: x}
nodes:
  a: {uses: ../../n.py:configured, with: {path: "${path}", size: "${size}", name: "${name}"}}
"""


def given(*words):
    parser = argparse.ArgumentParser()
    options.add_graph_arguments(parser)
    return options.params(parser.parse_args(["g.yaml", *(f"--set={word}" for word in words)]))


def test_a_reference_alone_keeps_its_type_and_others_are_joined(plan):
    checked = plan("""
        params: {size: [4, 5], n: 007, label: "run-${n}"}
        nodes:
          a: {uses: n.py:configured, with: {size: "${size}", value: ["${n}", "$${n}"], name: "${label}/${ n }"}}
    """)
    assert checked.nodes["a"].settings == {"size": [4, 5], "value": [7, "${n}"], "name": "run-007/007"}


def test_a_null_parameter_leaves_the_default_but_a_forgotten_value_is_a_fault(plan, fault):
    assert plan('params: {n: null}\nnodes: {a: {uses: n.py:ticks, with: {count: "${n}"}}}').nodes["a"].settings == {}
    assert "must be a whole number, not nothing" in fault("nodes: {a: {uses: n.py:ticks, with: {count: }}}")


def test_paths_are_relative_to_whoever_wrote_them(write, tmp_path):
    write("top/parts/part.yaml", PART)
    write(
        "top/g.yaml",
        """
        params: {file: default.bin, folder: data}
        nodes:
          own: {uses: parts/part.yaml}
          outer: {uses: parts/part.yaml, with: {path: outer.bin}}
          passed: {uses: parts/part.yaml, with: {path: "${file}"}}
          joined: {uses: parts/part.yaml, with: {path: "${folder}/x.bin"}}
          within: {uses: parts/part.yaml, with: {path: "in/${file}"}}
          url: {uses: parts/part.yaml, with: {path: "rtsp://127.0.0.1/a//b"}}
        """,
    )

    def paths(**params):
        nodes = load("top/g.yaml", params).nodes
        return {name[:-2]: node.settings["path"].removeprefix(f"{tmp_path}/") for name, node in nodes.items()}

    fixed = {"own": "top/parts/own.bin", "outer": "top/outer.bin", "url": "rtsp://127.0.0.1/a//b"}
    assert paths() == fixed | {"passed": "top/default.bin", "joined": "top/data/x.bin", "within": "top/in/default.bin"}
    assert paths(file="mine.bin", folder=tmp_path / "d") == fixed | {
        "passed": "mine.bin",
        "joined": "d/x.bin",
        "within": "top/in/mine.bin",
    }


def test_a_required_parameter_is_missed_once_however_often_it_is_used(fault):
    text = fault("""
        params:
          n: {required: true}
        nodes:
          a: {uses: n.py:ticks, with: {count: "${n}"}}
          b: {uses: n.py:ticks, with: {count: "${n}"}}
    """)
    assert text == "g.yaml:2: the parameter 'n' is required\n    Give it with --set n=VALUE, or in params=."


@pytest.mark.parametrize(
    ("declared", "value", "params", "expected"),
    [
        ("{count: 1}", "${cuont}", {}, "g.yaml:2: there is no parameter 'cuont'\n    Did you mean 'count'?"),
        ("{count: 1}", "${count}", {"cuont": 2}, "has no parameter 'cuont'\n    Did you mean 'count'?"),
        ("{}", "1", {"count": 2}, "has no parameter 'count'\n    It has none. Declare one"),
        ("{count: 1}", "${count}", {"count": "x"}, "not 'x' (from the parameter 'count')"),
        ("{count: 1}", "${count", {}, "is not closed"),
        ("{count: [1]}", "n${count}", {}, "is a list, so it cannot be part of a text"),
        ("{a: '${b}', b: '${a}'}", "${b}", {}, "the parameter 'a' depends on itself"),
    ],
)
def test_mistakes_with_parameters(fault, declared, value, params, expected):
    text = f"params: {declared}\nnodes: {{a: {{uses: n.py:ticks, with: {{count: '{value}'}}}}}}"
    assert expected in fault(text, params=params)


def test_values_on_the_command_line_are_yaml():
    words = ("a=3", "b=0.5", "c=[1, x]", "d=true", "e=no", "f=", "g=a=b #1: *", "h='3'", "i=[ab]*.png", "j=null")
    expected = [3, 0.5, [1, "x"], True, "no", "", "a=b #1: *", "3", "[ab]*.png", None]
    assert list(given(*words).values()) == expected


@pytest.mark.parametrize("word", ["size", "=3", "size=[1, 2"])
def test_a_malformed_set_is_refused(word):
    with pytest.raises(sl.InputError, match="--set"):
        given(word)


def test_the_setting_decides_whether_a_typed_number_is_a_text(write, tmp_path):
    params = pickle.loads(pickle.dumps(given("path=007", "name=1.10", "size=[010, 1e2]")))
    settings = load(write("a/b/part.yaml", PART), params).nodes["a"].settings
    assert settings == {"path": str(tmp_path / "007"), "name": "1.10", "size": [10, 100]}
