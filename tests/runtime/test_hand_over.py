"""Arrays cross without a copy where they can, are counted where they cannot, and never change once emitted."""

from pathlib import Path

import numpy as np
import pytest
from plain_nodes import Lane, Side

import sensorline as sl

PLAIN = Path(__file__).with_name("plain_nodes.py")


def node(name, inputs=None, process=None, **settings):
    extras = {"inputs": inputs, "process": process}
    return {"uses": f"{PLAIN}:{name}", "with": settings} | {key: value for key, value in extras.items() if value}


def run(placement, outputs, memory="2GiB", **nodes):
    graph = {"version": 1, "memory": memory, "nodes": nodes, "outputs": {name: name for name in outputs}}
    return sl.run(graph, placement=placement)


def test_a_forwarded_view_is_still_the_producers_memory(placement):
    nodes = {"s": node("frames"), "view": node("every_other", "s"), "seen": node("where", "view", "third")}
    out = run(placement, ["seen", "view", "write"], write=node("overwrite", "s"), **nodes)
    assert len(out["seen"]) == 20
    for message in out["seen"]:
        made, seen = message.meta["place"], message.value
        assert made["address"] % 64 == 0
        if placement == "single":
            assert seen["address"] == made["address"] + 4095 * 4
        else:
            assert (seen["inode"], seen["offset"]) == (made["inode"], made["offset"] + 4095 * 4)
            assert made["inode"] and seen["rights"] == "r--s"
    assert [m.value.tolist() for m in out["view"]] == [[index] * 2048 for index in range(20)]
    assert {m.value for m in out["write"]} == {"refused"}
    assert all(edge["bytes_copied"] == 0 for edge in out.stats["edges"])


@pytest.mark.parametrize("memory", ["pool", "reused", "adopted"])
def test_a_consumer_that_keeps_a_hundred_inputs_finds_them_unchanged(placement, memory):
    source = node("frames", count=100, memory=memory)
    out = run(
        placement, ["hoard"], s=source, via=node("same", "s"), also=node("first", "s"), hoard=node("Hoard", "via")
    )
    assert [m.value for m in out["hoard"]] == [[(index, index) for index in range(100)]]
    copies = memory == "reused" or (memory == "adopted" and placement != "single")
    assert sum(edge["bytes_copied"] for edge in out.stats["edges"]) == copies * 100 * 4096 * 4


def test_a_small_reused_buffer_is_not_corrupted_either(placement):
    out = run(placement, ["via"], s=node("frames", count=50, size=3, memory="reused"), via=node("same", "s"))
    assert [m.value.tolist() for m in out["via"]] == [[index] * 3 for index in range(50)]
    assert [edge["bytes_copied"] for edge in out.stats["edges"]] == [50 * 12, 0]


@pytest.mark.parametrize("placement", ["single", "declared"])
def test_memory_is_flat_over_ten_thousand_frames(placement):
    def peak(count):
        source = node("frames", count=count, size=50_000)
        out = run(placement, ["rss"], s=source, via=node("same", "s"), rss=node("memory_at", "via", every=1000))
        return out.stats["nodes"]["s"]["pool_bytes"], [m.value for m in out["rss"]]

    (short, _), (long, resident) = peak(1000), peak(10_000)
    assert max(short, long) <= 16 * 230_000, "the pool holds no more than the queues do, however long the input"
    assert resident[-1] - resident[0] < 4_000_000


def test_copy_forbid_fails_the_run_when_a_copy_is_needed():
    with pytest.raises(sl.RunError, match=r"s/out -> via/x has 'copy: forbid'.*ctx\.empty"):
        run("single", [], s=node("frames", memory="reused"), via=node("same", {"x": {"from": "s", "copy": "forbid"}}))


def test_a_hoarder_is_named_at_the_memory_limit(placement):
    with pytest.raises(sl.RunError, match=r"memory limit of 5\.0 MB.*made by 's' is still held, by hoard"):
        run(placement, [], "5MB", s=node("frames", count=1000, size=50_000), hoard=node("Hoard", "s"))


def test_a_users_dataclass_arrives_as_itself(placement):
    source = node("stamped", stamps=[1, 2])
    out = run(placement, ["checked"], s=source, lane=node("lane", "s"), checked=node("check_lane", "lane"))
    lane = out["checked"][1].value
    assert type(lane) is Lane and lane.side is Side.LEFT
    assert lane.notes == {"n": (1, "é", None), 3: [0.5]} and type(lane.notes[3][0]) is np.float32
    assert np.array_equal(lane.points, np.ones((200, 2)))


def test_one_consumer_cannot_change_anothers_list():
    nodes = {name: node("spoil", "inputs/x") for name in "ab"}
    graph = {"version": 1, "inputs": {"x": "list"}, "nodes": nodes, "outputs": {"a": "a", "b": "b"}}
    mine = [1]
    out = sl.run(graph, inputs={"x": [sl.Message(mine, 0)]}, placement="single")
    assert (out["a"][0].value, out["b"][0].value, mine) == (2, 2, [1])


def test_nor_a_list_in_anothers_meta():
    nodes = {name: node("spoil_meta", "inputs/x") for name in "ab"}
    graph = {"version": 1, "inputs": {"x": "int"}, "nodes": nodes, "outputs": {"a": "a", "b": "b"}}
    out = sl.run(graph, inputs={"x": [sl.Message(1, 0, {"seen": []})]}, placement="single")
    assert (out["a"][0].value, out["b"][0].value) == (1, 1)


def test_a_sliding_window_is_a_view_like_any_other():
    out = run("declared", ["windows"], s=node("frames", count=2), windows=node("windows", "s"))
    assert out["windows"][1].value.shape == (4093, 4) and (out["windows"][1].value == 1).all()
    assert all(edge["bytes_copied"] == 0 for edge in out.stats["edges"])


def test_a_state_that_goes_round_through_another_process_is_copied_so_that_loans_do_not_chain(edge_of):
    state = node("keep_state", {"tick": "s", "state": {"from": "back", "match": "previous"}})
    nodes = {
        "s": node("stamped", stamps=list(range(20))),
        "away": node("same", "x", "far"),
        "back": node("same", "away"),
    }
    out = run("declared", ["x"], x=state, **nodes)
    assert all((m.value == 1).all() for m in out["x"]) and edge_of(out.stats, "x/state")["bytes_copied"] == 20 * 8000


def test_a_window_counts_against_the_memory_limit():
    join = node("gather", {"tick": "s", "frames": {"from": "f", "match": "window"}})
    frames = node("frames", count=100, size=250_000, memory="adopted")
    with pytest.raises(sl.RunError, match="the window of f/out -> join/frames holds"):
        run("single", ["join"], "20MB", s=node("stamped", stamps=[10**12]), f=frames, join=join)
