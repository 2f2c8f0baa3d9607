import pytest

import sensorline as sl
from sensorline.graph.check import load


def chain(length):
    nodes = {f"n{i}": {"uses": "n.py:scale", "inputs": f"n{i - 1}"} for i in range(1, length)}
    return {"nodes": nodes | {"n0": {"uses": "n.py:ticks"}}}


def test_a_file_that_is_too_large(fault):
    assert "larger than the 1 MiB" in fault(b"#" * 2**20 + b"\nnodes: {}")


def test_nesting_that_is_too_deep(fault):
    assert "nested more than 64 deep" in fault("nodes: " + "[" * 100_000)


def test_a_dict_that_contains_itself():
    graph = {"nodes": {}}
    graph["nodes"]["a"] = graph
    with pytest.raises(sl.GraphError, match="contains itself"):
        load(graph)


def test_aliases_that_expand_too_far(fault):
    lines = [f"  p{i}: &p{i} [{', '.join([f'*p{i - 1}'] * 9)}]" for i in range(1, 12)]
    assert "more than 500,000 values" in fault("\n".join(["params:", "  p0: &p0 [1]", *lines, "nodes: {}"]))


def test_parameters_that_expand_too_far(fault):
    lines = [f"  p{i}: " + f"${{p{i - 1}}}" * 50 for i in range(1, 8)]
    text = "\n".join(["params:", "  p0: text", *lines, "nodes: {a: {uses: n.py:ticks}}"])
    assert "more than 500,000 values" in fault(text)


def test_the_longest_chain_is_checked_and_one_more_node_is_refused(write):
    assert list(load(chain(2000)).nodes) == [f"n{i}" for i in range(2000)]
    with pytest.raises(sl.GraphError, match="more than 2,000 nodes") as caught:
        load(chain(2001))
    assert len(caught.value.faults) == 1


def test_sub_graphs_that_multiply(write, fault):
    write("0.yaml", "nodes: {a: {uses: n.py:ticks}}")
    for level in range(1, 10):
        write(f"{level}.yaml", "nodes:\n" + "".join(f"  n{i}: {{uses: {level - 1}.yaml}}\n" for i in range(9)))
    assert "more than 2,000 nodes" in fault("nodes: {a: {uses: 9.yaml}}")


def test_sub_graphs_nested_too_deep(write, fault):
    for level in range(20):
        write(f"{level}.yaml", f"nodes: {{a: {{uses: {level + 1}.yaml}}}}")
    assert "nested more than 12 deep" in fault("nodes: {a: {uses: 0.yaml}}")


def test_a_graph_that_includes_itself(write, fault):
    write("other.yaml", "nodes: {b: {uses: ./sub/../g.yaml}}")
    assert fault("nodes: {a: {uses: other.yaml}}").startswith("other.yaml:1: './sub/../g.yaml' includes itself")


def test_the_list_of_faults_ends(faults):
    found = faults("nodes:\n" + "".join(f"  n{i}: {{uses: n.py:ticks, x: 1}}\n" for i in range(300)))
    assert len(found) == 201
    assert "stopped after 200 faults" in found[-1].cause
