import logging
import socket
import threading
import time
from argparse import Namespace
from collections import Counter

import pytest

import sensorline as sl
from sensorline.cli.keys import main
from sensorline.nodes.network import publish, subscribe


class Counting(sl.Context):
    """A context that keeps its counters, and can be asked to stop."""

    def __init__(self):
        super().__init__()
        self.counts, self.stop = Counter(), threading.Event()

    def count(self, name, amount=1):
        self.counts[name] += amount

    def wait(self, seconds):
        return self.stop.wait(seconds)


class Listener(threading.Thread):
    """A subscriber that collects everything, on a thread of its own."""

    def __init__(self, **settings):
        super().__init__(daemon=True)
        self.ctx, self.items, self.error = Counting(), [], None
        self.source = subscribe(**settings)(self.ctx)
        self.start()

    def run(self):
        try:
            for item in self.source:
                self.items.append(item)
        except sl.SensorlineError as error:
            self.error = error

    @property
    def messages(self):
        return [item for item in self.items if isinstance(item, sl.Message)]

    def stamps(self):
        """Waits for the stream's end."""
        self.join(60)
        assert not self.is_alive() and self.error is None
        return [message.stamp for message in self.messages]


@pytest.fixture(autouse=True)
def warnings_are_logged(caplog):
    caplog.set_level(logging.WARNING, "sensorline")


@pytest.fixture
def counting():
    return Counting


@pytest.fixture
def free_address():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as holder:
            return f"127.0.0.1:{holder.getsockname()[1]}"

    return find


@pytest.fixture
def address(free_address):
    return free_address()


@pytest.fixture
def until():
    def wait(condition, explain=lambda: ""):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline, f"it never happened. {explain()}"
            time.sleep(0.01)

    return wait


@pytest.fixture
def keys(tmp_path):
    """A folder with the key pairs robot, desk and stranger."""
    for name in ("robot", "desk", "stranger"):
        assert main(Namespace(name=tmp_path / name, quiet=True)) == 0
    return tmp_path


@pytest.fixture
def listen(address):
    started = []

    def start(**settings):
        started.append(Listener(**{"address": address, **settings}))
        return started[-1]

    yield start
    for listener in started:
        listener.ctx.stop.set()
        listener.join()


@pytest.fixture
def serve(address):
    """Makes a publisher on `address`, and its context."""
    started = []

    def start(**settings):
        started.append(publish(address=address, ctx=(ctx := Counting()), **settings))
        return started[-1], ctx

    yield start
    for node in started:
        node.close()
