"""The rows that benchmarks hand to the closing table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """`holds` is None where there is no target, or where it could not be judged, and then `figure` says why."""

    work: str
    figure: str
    target: str = ""
    holds: bool | None = None

    @property
    def verdict(self) -> str:
        return {True: "yes", False: "**no**", None: "not measured"}[self.holds] if self.target else ""


def table(rows: list[Row]) -> str:
    lines = [f"| {row.work} | {row.figure} | {row.target} | {row.verdict} |" for row in rows]
    return "\n".join(["| Work | Measured | Target | Holds |", "|---|---|---|---|", *lines])
