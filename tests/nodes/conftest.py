import collections
import threading

import numpy as np
import pytest

import sensorline as sl


class Observed(sl.Context):
    """Keeps its `counts`, hands out dirty memory as a pool does, and asks the node to stop once `stop` is set."""

    def __init__(self):
        super().__init__()
        self.counts, self.stop = collections.Counter(), threading.Event()

    def count(self, name, amount=1):
        self.counts[name] += amount

    def empty(self, shape, dtype=np.float64):
        array = super().empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(0x7B)
        return array

    def wait(self, seconds):
        return self.stop.wait(seconds)


@pytest.fixture
def observed():
    """Makes a context that a test can look into."""
    return Observed
