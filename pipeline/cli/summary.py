"""What `sensorline run` shows: a progress bar, and the closing tables."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sensorline.data.units import format_bytes, format_duration
from sensorline.runtime import counters as c
from sensorline.runtime.run import Run


@contextlib.contextmanager
def progress_bar(run: Run, seconds: float | None) -> Iterator[Callable[[], None]]:
    """Follows the source that will send the most, or the time where that is the limit."""
    ports = [
        (f"{n.name}/{name}", p.count)
        for n in run.plan.nodes.values()
        if n.kind == "source"
        for name, p in n.outputs.items()
    ]
    port, total = max(ports, key=lambda pair: pair[1] or 0, default=("", None))
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}", markup=False),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("warming up", total=None, count="")

        def update() -> None:
            if run.supervisor.started_at and port:
                sent, elapsed = run.counters.ports[port][c.EMITTED], run.seconds()
                drops = sum(c.dropped(cells).get("overflow", 0) for cells in run.counters.edges)
                count = f"{sent}{f'/{total}' if total else ''}  {sent / max(elapsed, 1e-9):.1f}/s"
                bar.update(
                    task,
                    description="stopping (again to force)" if run.supervisor.stopping else port,
                    total=seconds or (total and total + 1),  # a full bar would stop its clock while the graph drains
                    completed=elapsed if seconds else sent,
                    count=f"{count}  {drops} dropped" if drops else count,
                )
            bar.refresh()

        yield update


def _table(left: list[str], right: list[str], rows: list[list[str]]) -> Table:
    """The last column is for notes, and is left out if there are none."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in (*left, *right):
        table.add_column(name, justify="left" if name in left else "right", overflow="fold", no_wrap=name in right)
    if noted := any(row[-1] for row in rows):
        table.add_column("notes", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row if noted else row[:-1]))
    return table


def _node_row(name: str, node: dict[str, Any], seconds: float) -> list[str]:
    counts = {key: node[key] for key in ("skipped", "errors", "restarts")} | node["counters"]
    notes = [
        f"{format_bytes(n)} copied inside" if key == "bytes_copied" else f"{key} {n}" for key, n in counts.items() if n
    ]
    times = [format_duration(node[key] * 1e9) if node[key] else "" for key in ("median_s", "p99_s")]
    return [name, node["process"], str(node["calls"]), f"{node['calls'] / seconds:.1f}/s", *times, ", ".join(notes)]


def _edge_row(edge: dict[str, Any]) -> list[str]:
    notes = [f"{reason} {count}" for reason, count in edge["dropped"].items()]
    notes += [f"{edge['timeouts']} timeouts"] if edge["timeouts"] else []
    notes += [f"queue grew by {edge['grown']}"] if edge["grown"] else []
    counts = edge["sent"], edge["delivered"], sum(edge["dropped"].values())
    return [edge["from"], edge["to"], *map(str, counts), format_bytes(edge["bytes_copied"]), ", ".join(notes)]


def print_summary(stats: dict[str, Any]) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    seconds = max(stats["seconds"], 1e-9)
    nodes = [_node_row(name, node, seconds) for name, node in stats["nodes"].items()]
    console.print(_table(["node", "process"], ["calls", "rate", "median", "p99"], nodes))
    taps = [tap | {"to": "(recording)"} for tap in stats.get("taps", ()) if tap["dropped"] or tap["bytes_copied"]]
    if edges := [_edge_row(edge) for edge in (*stats["edges"], *taps)]:
        console.print()
        console.print(_table(["from", "to"], ["sent", "delivered", "dropped", "copied"], edges))
    console.print(f"\nran for {format_duration(seconds * 1e9)}")
