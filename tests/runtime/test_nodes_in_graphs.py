"""The rules for results, stamps and settings."""

import time

import numpy as np
import plain_nodes as n
import pytest

import sensorline as sl


def run(stamps, uses, placement="single", outputs=None, **options):
    nodes = {"s": {"uses": n.stamped, "with": {"stamps": stamps}}, "n": {"uses": uses, "inputs": "s", **options}}
    return sl.run({"version": 1, "nodes": nodes, "outputs": outputs or {"n": "n"}}, placement=placement)


def pairs(messages):
    return [(message.stamp, message.value) for message in messages]


def test_a_source_that_repeats_or_goes_back_is_mended_and_counted(edge_of, caplog):
    out = run([10, 10, 10, 11, 5, 20], n.same)
    assert pairs(out["n"]) == [(10, 0), (11, 1), (12, 2), (13, 3), (20, 5)]
    assert edge_of(out.stats, "n/x")["dropped"] == {"out_of_order": 1}
    assert out.stats["nodes"]["s"]["counters"] == {"stamps_moved": 3, "out_of_order": 1}
    assert len(caplog.records) == 2


def test_a_jump_back_of_over_a_second_fails_with_the_remedy():
    with pytest.raises(sl.RunError, match=r"node 's'.*jumped back by 2 s.*never reset"):
        run([3 * 10**9, 10**9], n.same)


@pytest.mark.parametrize(("stamp", "complaint"), [(1.5, "whole number"), (None, "must stamp"), (2**63 - 1, "64 bits")])
def test_a_bad_stamp_is_named(stamp, complaint):
    with pytest.raises(sl.RunError, match=complaint):
        run([stamp], n.same)


@pytest.mark.parametrize(("uses", "complaint"), [(n.backdate, "Only a generator"), (n.twice, "stamps must rise")])
def test_another_nodes_stamps_must_rise(uses, complaint):
    with pytest.raises(sl.RunError, match=complaint) as failure:
        run([7], uses)
    assert (failure.value.node, failure.value.stamp) == ("n", 7)


def test_a_named_tuple_gives_several_ports_and_none_emits_nothing():
    out = run([1, 2, 3], n.parity, outputs={"even": "n/even", "odd": "n/odd"})
    assert (pairs(out["even"]), pairs(out["odd"])) == ([(1, 0), (3, 2)], [(2, 1)])


def test_meta_is_inherited_added_to_and_read_only(placement):
    nodes = {"a": {"uses": n.tagged, "inputs": "inputs/x"}, "b": {"uses": n.same, "inputs": "a"}}
    graph = {"version": 1, "inputs": {"x": "int"}, "nodes": nodes, "outputs": {"b": "b"}}
    (message,) = sl.run(graph, inputs={"x": [sl.Message(2, 5, {"frame": "base"})]}, placement=placement)["b"]
    assert message.meta["frame"] == "base" and message.meta["tag"].tolist() == [2, 3, 4]
    assert not message.meta["tag"].flags.writeable
    with pytest.raises(TypeError):
        message.meta["frame"] = "other"


def test_a_wired_setting_keeps_its_value_until_a_message_changes_it():
    node = {"uses": n.scale, "with": {"gain": 2}, "inputs": {"x": "inputs/x", "gain": "inputs/gain"}}
    graph = {"version": 1, "inputs": {"x": "int", "gain": "float"}, "nodes": {"n": node}, "outputs": {"n": "n"}}
    inputs = {"x": [sl.Message(1, t) for t in range(5)], "gain": [sl.Message(10.0, 2), sl.Message(0.5, 4)]}
    assert [m.value for m in sl.run(graph, inputs=inputs, placement="single")["n"]] == [2, 2, 10, 10, 0.5]


def test_an_exception_names_node_stamp_and_line(placement):
    with pytest.raises(sl.RunError) as failure:
        run([10, 20, 30], n.fail_at, placement, **{"with": {"at": 1}})
    assert (failure.value.node, failure.value.stamp) == ("n", 20)
    assert 'raise ZeroDivisionError("on purpose")' in str(failure.value) and "calling.py" not in str(failure.value)


def test_what_cannot_be_sent_is_refused_in_every_placement(placement):
    graph = {"version": 1, "inputs": {"x": "Any"}, "nodes": {"n": {"uses": n.same, "inputs": "inputs/x"}}}
    with sl.Pipeline(graph, placement=placement) as pipeline:
        for value in ({1, 2}, np.array([object()]), np.ma.masked_array([1]), [time]):
            with pytest.raises(sl.InputError, match=r"cannot be sent|mask"):
                pipeline.input("x").send(value)


def test_replicas_keep_the_order_and_the_answer(placement):
    def graph(replicas):
        inputs = {"x": "s", "gain": {"from": "g", "match": "latest"}}
        nodes = {
            "s": {"uses": n.stamped, "with": {"stamps": list(range(60))}},
            "g": {"uses": n.stamped, "with": {"stamps": list(range(5, 60, 7))}},
            "n": {"uses": n.jitter, "inputs": inputs, "replicas": replicas},
        }
        return {"version": 1, "nodes": nodes, "outputs": {"n": "n"}}

    alone, shared = sl.run(graph(1), placement="single"), sl.run(graph(3), placement=placement)
    assert [(m.stamp, m.value[0]) for m in shared["n"]] == [(m.stamp, m.value[0]) for m in alone["n"]]
    assert len({m.value[1] for m in shared["n"]}) == (1 if placement == "single" else 3)
    assert [shared.stats["nodes"][f"n#{i}"]["calls"] for i in range(3)] == [20, 20, 20]


def test_a_live_source_stops_once_nothing_needs_it(edge_of):
    nodes = {
        "s": {"uses": n.stamped, "with": {"stamps": [1, 2]}},
        "live": {"uses": n.endless, "live": True},
        "n": {"uses": n.jitter, "inputs": {"x": "s", "gain": {"from": "live", "match": "latest"}}},
    }
    out = sl.run({"version": 1, "nodes": nodes, "outputs": {"n": "n"}}, placement="single")
    assert len(out["n"]) == 2 and edge_of(out.stats, "n/gain")["delivered"] == 0


def test_an_endless_file_is_not_read_for_nobody():
    nodes = {
        "s": {"uses": n.stamped, "with": {"stamps": [1, 2]}},
        "endless": {"uses": n.counting},
        "n": {"uses": n.add, "inputs": {"a": "s", "b": "endless"}},
    }
    assert pairs(sl.run({"version": 1, "nodes": nodes, "outputs": {"n": "n"}}, placement="single")["n"]) == [
        (1, 1),
        (2, 3),
    ]


def test_flush_may_stamp_its_result_though_later_triggers_were_filtered_out():
    nodes = {
        "s": {"uses": n.stamped, "with": {"stamps": [10, 20, 30, 40]}},
        "early": {"uses": n.early, "inputs": "s"},
        "n": {"uses": n.Summary, "inputs": "early"},
    }
    assert pairs(sl.run({"version": 1, "nodes": nodes, "outputs": {"n": "n"}}, placement="single")["n"]) == [(41, 1)]


def test_combined_flags_cross_processes():
    assert [m.value for m in run([1, 2, 3, 4], n.lights, "declared")["n"]] == [n.Lights(bits) for bits in range(4)]


def test_any_named_inputs_come_in_the_order_of_their_names():
    def names(**inputs: int) -> list:
        return list(inputs)

    node = {"uses": names, "inputs": dict.fromkeys("cab", "s")}
    graph = {
        "version": 1,
        "nodes": {"s": {"uses": n.stamped, "with": {"stamps": [1]}}, "n": node},
        "outputs": {"n": "n"},
    }
    assert sl.run(graph, placement="single")["n"][0].value == ["a", "b", "c"]


def test_a_sink_that_returns_something_is_warned_of_once(caplog):
    def forgetful(x: int) -> None:
        return x

    run([1, 2, 3], forgetful, outputs={"s": "s"})
    assert [record.getMessage() for record in caplog.records] == [
        "it returned a value (int), but has no output. Is '-> None' right?"
    ]


def test_a_result_that_cannot_be_sent_is_explained_with_no_traceback_of_ours():
    with pytest.raises(sl.RunError, match="a set cannot be sent") as failure:
        run([1], lambda x: {x})
    assert not failure.value.trace
