import os

import pytest


def edit(path, old, new):
    """Keeps the time of modification, as a restore from a backup would."""
    status = path.stat()
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "graph": lambda site: edit(site.project / "graph.yaml", "offset: 0", "offset: 1"),
    "sub-graph": lambda site: edit(site.project / "parts/part.yaml", '"${offset}"', "5"),
    "node file": lambda site: edit(site.project / "code/steps.py", ") + offset", ") - offset"),
    "sibling": lambda site: edit(site.project / "code/gains.py", "float", "int"),
    "table": lambda site: edit(site.project / "code/tables/gain.txt", "3", "4"),
    "weights": lambda site: site.weigh(5),
    "shipped": lambda site: edit(site.project / "extra.cfg", "a", "b"),
    "data": lambda site: edit(site.shared / "data/00.txt", "0", "7"),
    "output": lambda site: (site.shared / "out/00.jsonl").unlink(),
    "notes": lambda site: [note.write_bytes(b"\x93") for note in (site.project / "notes").iterdir()] and None,
    "parameter": lambda site: ["--set", "offset=2"],
    "option": lambda site: ["--for", "100s"],
    "fresh": lambda site: ["--fresh"],
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_run_is_not_redone_until_something_changes(site, command, change):
    site.fill(1)
    (site.project / "extra.cfg").write_text("a")
    words = site.each("--resume", "notes", "--ship", "*.cfg")
    assert command(words)[0] == 0 and site.calls()
    assert command(words)[0] == 0 and not site.calls()
    assert command(words + (CHANGES[change](site) or []))[0] == 0 and site.calls()


def test_a_verdict_is_kept_until_the_recording_or_a_tolerance_changes(site, command):
    site.fill(1)
    assert command(site.each("--record", "a.mcap"))[0] == 0
    words = site.replay("a.mcap", "--resume", "notes", "--set", "offset=1")
    site.calls()
    status, first = command(words)
    assert status == 1 and site.calls()
    again = site.run(words)  # another process, in which sets have another order
    assert (again.returncode, again.stdout) == (1, first) and not site.calls()
    assert command(site.each("--record", "a.mcap", "--overwrite", "--set", "offset=1"))[0] == 0 and site.calls()
    assert command(words)[0] == 0 and site.calls()
    assert command([*words, "--atol", "2"])[0] == 0 and site.calls()


def test_a_failure_is_not_remembered_nor_is_the_success_before_it(site, command):
    site.fill(1)
    assert command(site.each("--record", "a.mcap"))[0] == 0
    for words in (site.each("--resume", "notes"), site.replay("a.mcap", "--resume", "notes")):
        assert command(words)[0] == 0 and site.calls()
        (site.shared / "calls").mkdir()  # which the node then cannot open
        assert command([*words, "--fresh"])[0] == 1
        (site.shared / "calls").rmdir()
        assert command(words)[0] == 0 and site.calls()


def test_a_verdict_is_not_remembered_if_a_file_changed_while_it_was_reached(site, command):
    site.fill(1)
    (site.shared / "hold-0").touch()
    words = site.each("--resume", "notes")
    driver = site.start(words)
    site.await_call(0, driver)
    edit(site.project / "code/tables/gain.txt", "3", "4")
    (site.shared / "hold-0").unlink()
    driver.communicate(timeout=120)
    edit(site.project / "code/tables/gain.txt", "4", "3")
    site.calls()
    assert command(words)[0] == 0 and site.calls()
