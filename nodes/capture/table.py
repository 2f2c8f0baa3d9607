"""Finds the delimiter, the header and the rows of a text table, without reading all of it."""

import collections
import csv
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import sensorline as sl
from sensorline.nodes.capture.cells import MISSING, is_number
from sensorline.nodes.capture.files import text_encoding

MAX_LINE = 2**20  # characters
_SAMPLE_LINES, _SAMPLE_CELLS, _SAMPLE_SIZE = 300, 20_000, 2**22
_DELIMITERS = "\t;,| "  # a tie goes to the earlier
_UNIT = re.compile(r"[(\[].*[)\]]|[mnuµμ]?s|sec|seconds", re.IGNORECASE)


class Row(NamedTuple):
    """Cells without the space around them, and the line on which they start, counted from 1."""

    line: int
    cells: list[str]
    comment: bool


def simplified(name: str) -> str:
    """A column's name without the differences that nobody means."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().lstrip("#%' ").replace("_", " ").split())


def matches(name: str, header: Sequence[str]) -> list[int]:
    """The columns of that name: exactly, or else loosely, or else once a unit in brackets is set aside."""
    loose = [simplified(cell) for cell in header]
    for wanted, names in (
        (name, header),
        (simplified(name), loose),
        (simplified(name), [re.split(r"[(\[]", cell)[0].rstrip() for cell in loose]),
    ):
        if found := [i for i, cell in enumerate(names) if cell == wanted]:
            return found
    return []


def _split(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Every row that holds something. A space as the delimiter stands for any run of white space."""
    comment: list[bool] = []

    def prepared() -> Iterator[str]:
        for line in lines:
            comment.append(line.lstrip().startswith("#") and not line.lstrip().upper().startswith("#N/A"))
            if len(comment) == 1 and comment[0]:  # a comment may leave a quote open
                line = line.lstrip().lstrip("# ").replace('"', "")
            yield re.sub(r"[ \t]+", " ", line.strip()) if delimiter == " " else line

    start = 1
    try:
        for cells in csv.reader(prepared(), delimiter=delimiter, skipinitialspace=True):
            row = Row(start, [cell.strip().strip("\ufeff\u200b\x1a") for cell in cells], comment[0])
            start += len(comment)
            if len(comment) > 1 and any(delimiter in cell and _swallows_rows(cell, delimiter) for cell in cells):
                raise csv.Error("a quotation mark is not closed")
            comment.clear()
            if any(row.cells):
                yield row
    except csv.Error as error:
        raise sl.InputError(f"line {start} cannot be split into cells ({error}). Check its quotation marks") from None


def _swallows_rows(cell: str, delimiter: str) -> bool:
    return any(delimiter in line and is_number(line.split(delimiter)[0]) for line in cell.split("\n")[1:])


def _delimiter(lines: Sequence[str]) -> str:
    """The one that turns the largest share of the last lines' cells into numbers."""
    if stated := re.fullmatch(r'"?sep=([\t;,| ])"?\s*', lines[0]):
        return stated[1]
    tail = [line[:4096] for line in lines if line.strip() and not line.startswith("#")][-40:]

    def score(delimiter: str) -> float:
        rows = []
        for line in tail:
            rows += [row.cells for row in _split([line], delimiter) if any(map(is_number, row.cells))]
        if 2 * sum(len(cells) > 1 for cells in rows) <= len(rows):
            return 0
        filled = [[cell for cell in cells if cell] for cells in rows]
        return sum(sum(map(is_number, cells)) / len(cells) for cells in filled)

    scores = {delimiter: score(delimiter) for delimiter in _DELIMITERS}
    # With one column, only a delimiter that does not occur keeps each line whole.
    return max(scores, key=scores.__getitem__) if any(scores.values()) else "\t"


class Table:
    """A table's layout, found from its first few hundred lines.

    Attributes:
        header: The columns' names, or nothing.
        width: The number of columns.
        numeric: The columns that mostly hold numbers.
        sample: The first rows of data.
    """

    def __init__(self, file: Path, names: Sequence[str] = (), delimiter: str | None = None) -> None:
        self._file = file
        lines, size = [], 0
        for line in itertools.islice(self._lines(), _SAMPLE_LINES):
            lines.append(line)
            if (size := size + len(line)) > _SAMPLE_SIZE:
                break
        if not lines or any("\0" in line for line in lines[:2]):
            raise sl.InputError("it is not a text table. Export a spreadsheet as CSV, and unpack an archive")
        self.delimiter = delimiter or _delimiter(lines)
        rows, cells = [], 0
        for row in _split(self._lines(), self.delimiter):
            rows.append(row)
            if row.line >= len(lines) or ((cells := cells + len(row.cells)) > _SAMPLE_CELLS and len(rows) > 8):
                break
        self._find_columns(rows)
        self._find_header(rows, names)
        self.sample = [row for row in rows if self._is_data(row)]

    def _lines(self) -> Iterator[str]:
        try:
            with self._file.open("rb") as raw:
                encoding = text_encoding(raw.read(2**16))
            with self._file.open(encoding=encoding, errors="replace") as text:
                while line := text.readline(MAX_LINE + 1):
                    if len(line) > MAX_LINE:
                        raise sl.InputError(f"it has a line of over {MAX_LINE:,} characters. Check the path")
                    yield line
        except (OSError, UnicodeError) as error:
            raise sl.InputError(f"it cannot be read ({error}). Check the file") from None

    def _find_columns(self, rows: list[Row]) -> None:
        filled = [row.cells for row in rows if not row.comment and any(map(is_number, row.cells))]
        if not filled:
            raise sl.InputError("it has no row of numbers. Check the path, and that the recording holds data")
        # Titles come first, so a tie goes to the later rows.
        self.width = collections.Counter(map(len, reversed(filled))).most_common(1)[0][0]
        body = [cells for cells in filled if len(cells) == self.width]
        self.numeric = []
        for i, column in enumerate(zip(*body, strict=True)):
            given = [is_number(cell) for cell in column if cell.lower() not in MISSING]
            if given and (2 * sum(given) > len(given) or given[-1]):
                self.numeric.append(i)
        if not self.numeric:
            raise sl.InputError("it has no column of numbers. Check the path, or set 'delimiter'")

    def _find_header(self, rows: list[Row], names: Sequence[str]) -> None:
        key = self.numeric[0]

        def keyed(row: Row) -> bool:
            return not row.comment and key < len(row.cells) and is_number(row.cells[key])

        def clean(row: Row) -> bool:
            cells = [row.cells[i] if i < len(row.cells) else "?" for i in self.numeric]
            return keyed(row) and all(is_number(cell) or cell.lower() in MISSING for cell in cells)

        def could_name(row: Row) -> bool:
            named = sum(bool(row.cells[i]) for i in self.numeric if i < len(row.cells))
            if keyed(row) or (row.comment and len(row.cells) != self.width):
                return False
            if key < len(row.cells) and row.cells[key].lower() in MISSING and any(map(is_number, row.cells)):
                return False
            return named >= max(min(2, len(self.numeric)), len(self.numeric) - 1)

        # A title such as "2024,,," is followed by the header, so it does not end the search.
        solid = (
            i for i, row in enumerate(rows) if clean(row) and (len(self.numeric) < 2 or sum(map(bool, row.cells)) > 1)
        )
        top = rows[: next(solid, len(rows))]
        candidates = [row for row in top if could_name(row)]
        named = [row for row in rows[: len(top) + 1] if names and all(matches(name, row.cells) for name in names)]
        if len(candidates) > 1 and _UNIT.fullmatch(candidates[-1].cells[key]):
            self.units = candidates.pop().cells
        else:
            self.units = []
        candidates = [row for row in candidates if not row.comment] or candidates
        header = next(reversed(named or candidates), None)
        self.header = header.cells if header else []
        below = [row for row in rows if not row.comment and (header is None or row.line > header.line)]
        if header is None:
            below = [row for row in below if len(row.cells) > key and (keyed(row) or len(row.cells) == self.width)]
            if top and len(top[-1].cells) == 1 < self.width == 2 and self.delimiter == "," and not top[-1].comment:
                raise sl.InputError(
                    f"line {top[-1].line} has one name for two columns. Name both, or if there is one column with "
                    "decimal commas, set 'delimiter' to ';'"
                )
        first = next((row for row in below if any(map(is_number, row.cells))), None)
        if first is None:
            raise sl.InputError("it has no row of numbers below its header. Check that the recording holds data")
        self._start = first.line
        if header:
            self.width = max(i + 1 for i, name in enumerate(self.header) if name)

    def _is_data(self, row: Row) -> bool:
        return row.line >= self._start and not row.comment and row.cells != self.header

    def rows(self) -> Iterator[Row]:
        """Every row of data. Comments and repeats of the header are left out."""
        return filter(self._is_data, _split(self._lines(), self.delimiter))

    def column(self, setting: str, wanted: str | int) -> int:
        """The position of a column given by name, or by position from 0."""
        if isinstance(wanted, int):
            if not 0 <= wanted < self.width:
                raise sl.SettingError(setting, f"there is no column {wanted}", f"They count 0 to {self.width - 1}")
            return wanted
        if not self.header:
            raise sl.SettingError(setting, f"{self._file} has no header to find '{wanted}' in", "Count columns from 0")
        found = matches(wanted, self.header)
        if not found:
            choices = [name[:80] for name in self.header[:200] if name]
            raise sl.SettingError(setting, f"{self._file} has no column '{wanted}'", sl.suggest(wanted, choices))
        if len(found) > 1:
            raise sl.SettingError(setting, f"columns {found} are all called '{wanted}'", "Give the number instead")
        return found[0]

    def name(self, column: int) -> str:
        """What to call a column in a message."""
        return self.header[column] if column < len(self.header) and self.header[column] else str(column)

    def unit_text(self, column: int) -> str:
        """A column's name, and its cell in a row of units."""
        return " ".join([self.name(column), *self.units[column : column + 1]])
