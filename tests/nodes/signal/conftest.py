import wave

import numpy as np
import pytest

import sensorline as sl

START = 1_700_000_000_123_456_789  # more digits than a float holds


@pytest.fixture
def start():
    return START


@pytest.fixture
def chunked():
    """Sound as stamped chunks of one size, or of seeded random sizes."""

    def cut(samples, rate, size=None, seed=0):
        rng, at, chunks = np.random.default_rng(seed), 0, []
        while at < len(samples):
            count = size or int(rng.integers(1, 700))
            chunks.append(
                sl.Message(sl.Audio(samples[at : at + count], sample_rate=rate), START + round(at * 10**9 / rate))
            )
            at += count
        return chunks

    return cut


@pytest.fixture
def drive():
    """All that a streaming node emits for some messages, its tail included."""

    def run(node, messages):
        return [*(result for message in messages for result in node(message)), *node.flush()]

    return run


@pytest.fixture
def speech(data):
    with wave.open(str(data / "audio/gtcrn_mix.wav")) as file:
        return np.frombuffer(file.readframes(40_000), "<i2").astype(np.float32)[:, None] / 32768
