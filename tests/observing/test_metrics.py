import http.client
import re
import signal
import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families


def scrape(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    connection.close()
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name, *(sample.labels[key] for key in sorted(sample.labels))): sample.value for sample in samples}


def test_a_scrape_tells_of_calls_drops_and_latency(chain, launch, until, doc_blocks):
    camera = "camera", "camera", {"age": 0}, {"live": True}
    child = launch("run", chain(camera, ("model", "slow", {"seconds": 0.07})), "--metrics", "127.0.0.1:0")
    port = int(re.search(r"127.0.0.1:(\d+)/metrics", child.stderr.readline())[1])
    with socket.create_connection(("127.0.0.1", port)):  # a scraper that never speaks delays no other, nor the end
        dropped = "sensorline_edge_dropped_total", "camera/out", "overflow", "model/value"
        timed = "sensorline_latency_seconds_count", "camera/out", "model"
        until(lambda: (seen := scrape(port))[timed] >= 3 and seen[dropped])
        seen = scrape(port)
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 0
    calls = seen["sensorline_node_calls_total", "model"]
    assert calls >= 3 and seen["sensorline_running",] == 1
    assert seen["sensorline_node_call_seconds_bucket", "0.067108864", "model"] == 0
    assert abs(seen["sensorline_node_call_seconds_bucket", "68.719476736", "model"] - calls) <= 1
    assert seen["sensorline_latency_seconds_bucket", "camera/out", "0.067108864", "model"] == 0
    assert seen["sensorline_latency_seconds_sum", "camera/out", "model"] >= 0.07 * 3
    for name in re.findall(r"sensorline_\w+", "".join(doc_blocks("docs/observing.md", "promql"))):
        assert name in {key[0] for key in seen}


@pytest.mark.parametrize("address", ["9464", "127.0.0.1:", "127.0.0.1:70000", "http://127.0.0.1:1", "::1:80"])
def test_an_address_that_is_none_is_refused(chain, command, address):
    status, _, err = command("run", chain(("file", "numbers", {"count": 1})), "--metrics", address)
    assert status == 2 and "HOST:PORT" in err


def test_a_port_in_use_stops_the_launch_and_spares_the_old_trace(chain, command, tmp_path):
    (tmp_path / "trace.json").write_text("old")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = "--metrics", f":{taken.getsockname()[1]}", "--trace", tmp_path / "trace.json"
        status, _, err = command("run", chain(("file", "numbers", {"count": 1})), *options)
    assert status == 2 and "in use" in err
    assert (tmp_path / "trace.json").read_text() == "old"
