"""The `csv` source."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

import sensorline as sl
from sensorline.nodes.arguments import one_of
from sensorline.nodes.capture.cells import MISSING, UNITS, Numbers, TimeUnit, is_number, unit_in
from sensorline.nodes.capture.files import blaming, frame_meta, input_file, positive, tick
from sensorline.nodes.capture.table import Row, Table, simplified

_TIME = re.compile(r"(t|ts|time|stamp|time ?stamp|date ?time|seconds)( ?[(\[].*| [mnuμ]?s(ec)?| seconds)?")


class _Reader:
    """A table with its columns chosen."""

    def __init__(
        self,
        path: str | Path,
        columns: Sequence[str | int] | None,
        time: str | int | None,
        time_unit: str | None,
        rate: float | None,
        delimiter: str | None,
        decimal: str | None,
    ) -> None:
        positive("rate", rate)
        if time_unit is not None:
            one_of("time_unit", time_unit, UNITS)
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise sl.SettingError("delimiter", f"{delimiter!r} cannot separate cells", "Give one character")
        if decimal not in (None, ".", ","):
            raise sl.SettingError("decimal", f"{decimal!r} is no decimal mark", "Give '.' or ','")
        if time is not None and rate is not None:
            raise sl.SettingError("rate", "both 'time' and 'rate' would stamp the rows", "Leave one out")
        if columns is not None and (isinstance(columns, str) or not len(columns)):
            raise sl.SettingError("columns", f"{columns!r} is not a list of columns", "List some, or leave it out")
        self._file, self._rate = input_file(path), rate
        names = [name for name in (time, *(columns or ())) if isinstance(name, str)]
        try:
            self.table = table = Table(self._file, names, delimiter)
        except sl.InputError as error:
            raise sl.InputError(f"{self._file}: {error}") from None
        self._time = table.column("time", time) if time is not None else None if rate else self._find_time()
        self.warnings: list[str] = []
        if columns is None:
            every = [i for i in self._all_columns() if i != self._time]
            self.columns = [i for i in every if not self._is_text(i)]
            if text := [table.name(i) for i in every if i not in self.columns]:
                self.warnings.append(f"columns that hold text are left out: {', '.join(text)}. Set columns to choose")
        else:
            self.columns = [table.column("columns", column) for column in columns]
        used = self.columns if self._time is None else [self._time, *self.columns]
        self._needed = max(used + [i for i in table.numeric if i < table.width]) + 1
        self._numbers = Numbers(decimal, table.delimiter)
        for row in table.sample:
            for i in {*used, *table.numeric}:
                self._numbers.learn(row.cell(i))
        self.warnings += self._choose_unit(time_unit)

    def _all_columns(self) -> Sequence[int]:
        table = self.table
        if table.header:  # a column with no name is a row number or an empty margin
            return [i for i, name in enumerate(table.header) if name]
        filled = (i for row in table.sample for i, cell in enumerate(row.cells[: table.width]) if cell)
        return range(max(filled, default=0) + 1)

    def _is_text(self, column: int) -> bool:
        """A column such as "5 m" is not: it was meant as numbers, so reading it must fail."""
        cells = [cell for row in self.table.sample if (cell := row.cell(column)).lower() not in MISSING]
        return bool(cells) and not any(is_number(cell) or re.match(r"\W{0,2}\d", cell) for cell in cells)

    def _find_time(self) -> int:
        found = [i for i, name in enumerate(self.table.header) if _TIME.fullmatch(simplified(name))]
        if len(found) != 1:
            names = ", ".join(self.table.name(i) for i in found or range(min(self.table.width, 20)))
            raise sl.SettingError(
                "time",
                f"it is not clear which column of {self._file} holds the time",
                f"Set 'time' to one of {names}, or 'rate' to the rows per second",
            )
        return found[0]

    def _choose_unit(self, given: str | None) -> list[str]:
        self._unit = "s"
        if self._time is None:
            return []
        name, stated = self.table.name(self._time), unit_in(self.table.unit_text(self._time))
        self._unit = given or stated or "s"
        if given and stated and given != stated:
            return [f"time_unit is {given}, and the column '{name}' says {stated}"]
        times = (row.cell(self._time) for row in self.table.sample)
        if not given and not stated and all(map(str.isdigit, times)):
            return [f"the column '{name}' has whole numbers and no unit, so they are taken as seconds. Set time_unit"]
        return []

    def read(self, row: Row, index: int) -> tuple[int, list[float]]:
        """The stamp and the values of the row with that index."""
        cells, width, column = row.cells, self.table.width, 0
        if len(cells) < self._needed or any(cells[width:]):
            raise sl.InputError(
                f"{self._file}:{row.line}: the row has {len(cells)} cells, and the table {width} columns. "
                "Look for a line cut short, a note that does not start with #, or a decimal comma without quotes"
            )
        try:
            values = []
            for column in self.columns:
                values.append(self._numbers.value(cells[column]))
            if self._time is None:
                return tick(index, self._rate or 1), values
            column = self._time
            return self._numbers.stamp(cells[column], self._unit), values
        except sl.InputError as error:
            raise sl.InputError(f"{self._file}:{row.line}: column '{self.table.name(column)}': {error}") from None

    def rows(self) -> Iterator[Row]:
        try:
            yield from self.table.rows()
        except sl.InputError as error:
            raise sl.InputError(f"{self._file}: {error}") from None


def _ports(
    path: str | Path,
    columns: list[str | int] | None,
    time: str | int | None,
    time_unit: str | None,
    rate: float | None,
    delimiter: str | None,
    decimal: str | None,
    speed: float | None,
) -> sl.Ports:
    positive("speed", speed)
    with blaming("path"):
        reader = _Reader(path, columns, time, time_unit, rate, delimiter, decimal)
        for index, row in enumerate(reader.table.sample):
            reader.read(row, index)
    facts = {"columns": [reader.table.name(column) for column in reader.columns]}
    port = sl.Port(np.ndarray, dtype="float64", shape=(len(reader.columns),), memory="shared", facts=facts)
    return sl.Ports(outputs={"out": port}, speed=speed, warnings=reader.warnings)


@sl.declare(ports=_ports)
def csv(
    *,
    path: str | Path,
    columns: list[str | int] | None = None,
    time: str | int | None = None,
    time_unit: TimeUnit | None = None,
    rate: float | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    speed: float | None = None,
    frame: str | None = None,
    ctx: sl.Context | None = None,
) -> Iterator[sl.Message[sl.Array]]:
    """Reads a table of numbers, one message per row.

    The encoding, delimiter, decimal mark and header are found from the file; what cannot be told for sure is an error
    that names the setting to give. An empty cell is NaN, and is counted as `missing`. `to_imu` makes an Imu of a row.

    Args:
        path: A text table: CSV, TSV, or columns set apart by spaces.
        columns: Names, or positions from 0, in the order wanted. Unset, every column of numbers but the time.
        time: The column that holds a number or an ISO 8601 date. Unset, the one called time, timestamp, stamp or t.
        time_unit: The unit of a numeric time. Unset, the one in the column's name, as in `t (ms)`, or else seconds.
        rate: Rows per second, for a table without times. The first is stamped 0.
        delimiter: The character between cells, where a space stands for any white space. Unset, it is found.
        decimal: The decimal mark. Unset, it is found.
        speed: Plays at this multiple of real time, as a live source. Unset, it goes as fast as the graph does.
        frame: The sensor's coordinate frame, for `meta["frame"]`.

    Returns:
        float64 [columns] for each row.
    """
    ctx = ctx or sl.Context()
    reader, meta = _Reader(path, columns, time, time_unit, rate, delimiter, decimal), frame_meta(frame)
    for index, row in enumerate(reader.rows()):
        stamp, values = reader.read(row, index)
        if math.isnan(sum(values)) and (empty := sum(row.cells[i].lower() in MISSING for i in reader.columns)):
            ctx.count("missing", empty)
        out = ctx.empty(len(values), np.float64)
        out[:] = values
        yield sl.Message(out, stamp, meta)
