"""Decides where the jobs of a command run."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Running them here takes no options."""


def map_jobs(
    arguments: argparse.Namespace, function: Callable[[dict[str, Any]], dict[str, Any]], jobs: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Each job's verdict, in any order."""
    return map(function, jobs)
