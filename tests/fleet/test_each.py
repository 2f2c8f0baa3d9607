import json
import os
import random
import signal
import sys

import pytest

import sensorline as sl
from sensorline.fleet import selection


def result(site, stem):
    return json.loads((site.shared / f"out/{stem}.jsonl").read_text())["value"]


def test_every_file_gets_outputs_of_its_own_and_bad_ones_stop_no_other(site, command):
    site.fill(4)
    (site.shared / "data/01.txt").write_text("<not \x1b a number>")
    (site.shared / "kill-2").write_text("always")
    (site.shared / "kill-3").write_text("once")
    extras = "--record", "{stem}.mcap", "--stats", "stats/{name}.json", "--junit", "report.xml", "--retries", 1

    status, text = command(site.each("--set", "offset=1", *extras))

    assert status == 1 and "4 files: 2 done, 2 failed" in text
    assert site.numbers() == [0, 2, 2, 3, 3]
    assert (result(site, "00"), result(site, "03")) == ([2], [20])
    assert sl.read("03.mcap")["result"][0].value == [20]
    assert json.loads((site.project / "stats/03.txt.json").read_text())["nodes"]["part.scale"]["calls"] == 1
    cases = site.cases("report.xml")
    assert [tag for tag, _ in cases.values()] == ["system-out", "failure", "failure", "system-out"]
    assert "node 'numbers' failed" in cases["01.txt"][1]
    assert "lost on each of 2 attempts" in cases["02.txt"][1]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--set", "output=one.jsonl"], "would both write one.jsonl"),
        (["--set", "output=one.jsonl", "--shard", "0/2"], "would both write one.jsonl"),
        (["--stats", "stats.json"], "would both write stats.json"),
        (["--record", "run.mcap"], "would both write run.mcap"),
        (["--stats", "{stem}.json", "--trace", "{stem}.json"], "00.json twice"),
        (["--stats", "{folder}/{name}"], "which is also an input"),
        (["--set", "ofset=1"], "Did you mean 'offset'?"),
        (["--set", "data=a"], "both --each and --set"),
        (["--each", "offset=*"], "varies one parameter"),
        (["--each", "data=none/*.txt"], "matches no file"),
        (["--each", "data"], "gives no parameter and files"),
        (["--shard", "2/2"], "i from 0 to N-1"),
        (["--ship", "none.bin"], "matches no file"),
        (["--retries", "-1"], "0 or more"),
        (["--resume", "graph.yaml"], "cannot keep its notes"),
        (["--metrics", "127.0.0.1:0"], "cannot go with --each"),
        (["--ray-resources", "CPU=2"], "needs --ray"),
        (["--ray", "local", "--ray-resources", "CPU=many"], "amounts above 0"),
    ],
)
def test_a_mistake_is_reported_once_before_anything_runs(site, command, words, expected):
    site.fill(2)
    status, text = command(site.each(*words))
    assert status == 2 and text.count(expected) == 1, text
    assert not site.calls() and not (site.shared / "out").exists()


def test_the_options_for_many_files_need_each(site, command):
    assert command(["run", "graph.yaml", "--shard", "0/2"]) == (
        2,
        "error: --shard is for many files. Add --each PARAM=GLOB\n",
    )


def test_without_ray_the_error_names_the_extra(site, command, monkeypatch):
    site.fill(1)
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    status, text = command(site.each("--ray", "auto"))
    assert status == 2 and "pip install '.[ray]'" in text
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"


def test_files_that_share_a_name_clash_across_shards_and_tree_parts_them(site, command):
    for name in ("a/x", "a/y", "b/w", "b/x"):
        (site.project / name).parent.mkdir(exist_ok=True)
        (site.project / f"{name}.txt").write_text("1")
    words = ["run", "graph.yaml", "--placement", "single", "--each", "data=[ab]/**/*.txt", "--shard", "0/4", "--set"]
    status, text = command([*words, "output=out/{stem}.jsonl"])
    assert status == 2 and "a/x.txt and b/x.txt would both write out/x.jsonl" in text
    assert command([*words, "output=out/{tree}.jsonl"])[0] == 0
    assert (site.project / "out/a/x.jsonl").exists()


def test_odd_names_stay_names(site, command):
    names = ["007", "[a]", "${offset}", "{stem}", "é x"]
    for name in names:
        (site.shared / f"data/{name}.txt").write_text("1")
    (site.shared / os.fsdecode(b"data/\xe9.txt")).write_text("1")
    status, text = command(site.each("--junit", "report.xml"))
    assert status == 2 and "not valid Unicode" in text
    assert [result(site, name) for name in names] == [[6]] * 5
    assert len(site.cases("report.xml")) == 6


def test_shards_are_disjoint_complete_even_and_ignore_the_order_and_spelling_of_paths():
    generator = random.Random(1)
    for _ in range(100):
        files = [os.path.abspath(f"{generator.random()}.mcap") for _ in range(generator.randrange(30))]
        count, shards = generator.randrange(1, 9), []
        for index in range(count):
            typed = [generator.choice([file, f"./{os.path.basename(file)}"]) for file in files + files[:2]]
            shards.append(selection.shard(generator.sample(typed, len(typed)), index, count))
        assert sorted(file for shard in shards for file in shard) == sorted(files)
        assert max(map(len, shards)) - min(map(len, shards)) <= 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_command_goes_on_where_it_was_and_then_forgets(site, command, number):
    site.fill(3)
    (site.shared / "hold-1").touch()
    words = site.each("--record", "{stem}.mcap", "--junit", "report.xml")
    driver = site.start(words)
    site.await_call(1, driver)
    os.killpg(driver.pid, number)
    driver.wait(60) if number == signal.SIGKILL else driver.stderr.readline()
    (site.shared / "hold-1").unlink()
    _, errors = driver.communicate(timeout=60)  # the pipes close once the worker has gone too
    assert driver.returncode == (-number if number == signal.SIGKILL else 130) and "Traceback" not in errors
    assert site.cases("report.xml")["02.txt"][0] == "error"
    site.calls()

    status, text = command(words)

    assert status == 0 and "3 done (1 of them earlier)" in text
    assert site.numbers() == [1, 2]
    assert sl.read("01.mcap").complete
    assert not list((site.root / "cache/sensorline/fleet").iterdir())
    status, text = command(words)
    assert status == 2 and text.count("pass --overwrite") == 3
