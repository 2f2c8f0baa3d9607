import os

import pytest

TABLE = "time,x\n0,1\n1,2\n"


def graph(*paths):
    sinks = [f"  save{n}: {{uses: write_csv, inputs: rows, with: {{path: {path}}}}}\n" for n, path in enumerate(paths)]
    return "nodes:\n  rows: {uses: csv, with: {path: log.csv, time: time}}\n" + "".join(sinks)


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_a_sink_may_not_replace_a_sources_file_under_any_name(write, fault, link):
    write("log.csv", TABLE)
    if link:
        link("log.csv", "other.csv")
    text = fault(graph("other.csv" if link else "./log.csv"))
    assert text.startswith("g.yaml:3: node 'save0' would write over") and "which node 'rows' reads" in text


def test_two_sinks_may_not_share_a_file(write, fault):
    write("log.csv", TABLE)
    assert "which node 'save0' writes too" in fault(graph("new/a.csv", "new/a.csv"))


def test_an_earlier_result_may_be_replaced(write, plan):
    write("log.csv", TABLE)
    write("a.csv", TABLE)
    assert len(plan(graph("a.csv", "b.csv")).nodes) == 3
