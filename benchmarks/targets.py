"""The rows that benchmarks hand to the closing table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """`holds` is None where the target could not be judged, and then `figure` says why."""

    work: str
    figure: str
    target: str
    holds: bool | None


def table(rows: list[Row]) -> str:
    verdicts = {True: "yes", False: "**no**", None: "not measured"}
    lines = [f"| {row.work} | {row.figure} | {row.target} | {verdicts[row.holds]} |" for row in rows]
    return "\n".join(["| Work | Measured | Target | Holds |", "|---|---|---|---|", *lines])
