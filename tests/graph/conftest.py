import textwrap

import pytest

import sensorline as sl
from sensorline.graph.check import load

NODES = """
from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

import sensorline as sl


def ticks(*, count: int = 3) -> Iterator[sl.Message[np.ndarray]]:
    for i in range(count):
        yield sl.Message(np.array([i]), i)

def frames(ctx: sl.Context) -> Iterator[sl.Message[sl.Image]]: ...
def scale(x: np.ndarray, ctx: sl.Context, *, gain: float = 1.0) -> np.ndarray: ...
def add(a: np.ndarray, b: np.ndarray | None) -> np.ndarray: ...
def pair(a, b): ...
def gather(a, recent: list[sl.Message[np.ndarray]]) -> np.ndarray: ...
def grey(image: sl.Image) -> sl.Image: ...
def drain(**inputs: Any) -> None: ...

def batch(x: np.ndarray) -> Iterator[sl.Message[np.ndarray]]:
    yield from ()

def configured(
    *, value: Any = None, name: str = "", path: str | Path = "", size: tuple[int, int] = (1, 1),
    fit: Literal["stretch", "crop"] = "crop", wait: sl.Duration = 0,
) -> Iterator[sl.Message[int]]: ...
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file under a working directory that has `n.py`, a file of small nodes. Line 1 is the text's first."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return name

    write("n.py", NODES)
    return write


@pytest.fixture
def plan(write):
    return lambda text, **options: load(write("g.yaml", text), **options)


@pytest.fixture
def faults(plan):
    def faults(text, **options):
        with pytest.raises(sl.GraphError) as caught:
            plan(text, **options)
        return caught.value.faults

    return faults


@pytest.fixture
def fault(faults):
    """The text of a graph's only fault: a second one would be a cascade."""

    def fault(text, **options):
        found = faults(text, **options)
        assert len(found) == 1, "\n".join(map(str, found))
        return str(found[0])

    return fault
