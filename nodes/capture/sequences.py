"""The files of a sequence and their stamps: from an index file, from their names, or from a rate."""

import itertools
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import sensorline as sl
from sensorline.nodes.arguments import one_of
from sensorline.nodes.capture.cells import UNITS, Numbers, date_stamp, epoch_unit, exact_stamp, is_number, unit_in
from sensorline.nodes.capture.files import input_file, list_files, local, positive, read_text, tick
from sensorline.nodes.capture.table import Table

_INDEXES = (".txt", ".csv", ".tsv")
_MAX_INDEX = 2**28  # bytes
_MONTH = 30 * 86_400 * 10**9
_COMPACT_DATE = re.compile(r"([0-9]{8})T([0-9]{2})([0-9]{2})([0-9]{2}(?:\.[0-9]{1,9})?)")


class Stamped(NamedTuple):
    """Files in the order of their stamps, and what the user should know about how those were found."""

    items: list[tuple[int, Path]]
    warnings: list[str]

    @property
    def rate(self) -> float | None:
        """The mean number of files per second."""
        span = self.items[-1][0] - self.items[0][0]
        return (len(self.items) - 1) * 1e9 / span if span > 0 else None


def stamped_files(
    path: str | Path, suffixes: Collection[str], fps: float | None, time_unit: str | None, usual_fps: int
) -> Stamped:
    """What the `path`, `fps` and `time_unit` settings of a sequence name."""
    positive("fps", fps)
    if time_unit is not None:
        one_of("time_unit", time_unit, UNITS)
    where = local(path)
    if os.path.isdir(where / "data"):  # EuRoC's and KITTI's layout
        where = next((index for index in (where / "data.csv", where / "timestamps.txt") if index.is_file()), where)
    files = (
        _only_names(input_file(where), suffixes) if where.suffix.lower() in _INDEXES else list_files(where, suffixes)
    )
    if not files:
        items = _indexed(input_file(where), suffixes, time_unit)
        files = [file for _, file in items]
    else:
        items = [] if fps else _named(files, time_unit)
    if fps or not items:
        guessed = not fps and len(files) > 1
        warning = f"the files' names hold no times, so they are stamped at {usual_fps} per second. Set fps"
        return Stamped([(tick(i, fps or usual_fps), file) for i, file in enumerate(files)], [warning] * guessed)
    items.sort(key=lambda item: item[0])
    for (stamp, one), (following, other) in itertools.pairwise(items):
        if stamp == following:
            raise sl.InputError(
                f"{one.name} and {other.name} have the same stamp. Pick one sensor's files with a glob such as "
                "'*_rgb.png', or set 'fps'"
            )
    return Stamped(items, [])


def stamp_in_name(name: str, unit: str | None) -> int | None:
    """The time that a file's name holds. A mere counter is none, unless a unit is given."""
    if date := _COMPACT_DATE.search(name):
        return date_stamp("{}T{}:{}:{}".format(*date.groups()))
    if whole := re.fullmatch(r"(-?[0-9]+\.[0-9]+)(\.[A-Za-z]\w*)+", name):
        return exact_stamp(whole[1], unit or "s")
    numbers = re.findall(r"([0-9]+)(\.[0-9]+|_[0-9]{9}(?![0-9]))?", name)[::-1]
    # The last that can be a time, but a date with a fraction first: a device's tick count may look like a date too.
    for seconds, fraction in sorted(numbers, key=lambda number: not (number[1] and epoch_unit(number[0]))):
        if found := unit or epoch_unit(seconds):
            return exact_stamp(seconds + fraction.replace("_", "."), found)
    return None


def _named(files: list[Path], unit: str | None) -> list[tuple[int, Path]]:
    stamps = [(stamp_in_name(file.name, unit), file) for file in files]
    items = [(stamp, file) for stamp, file in stamps if stamp is not None]
    if 0 < len(items) < len(files):
        odd = next(file for stamp, file in stamps if stamp is None)
        raise sl.InputError(
            f"the name {items[0][1].name} holds a time, and {odd.name} does not. Leave it out with a glob, or set 'fps'"
        )
    gaps = [abs(b - a) for (a, _), (b, _) in itertools.pairwise(items)]
    # A simulator's nanoseconds look like a date in seconds.
    if unit is None and files[0].stem.isdigit() and min(gaps, default=0) > _MONTH:
        cause = f"read as dates, {files[0].name} and the names after it are each over a month apart"
        raise sl.SettingError("time_unit", cause, "Give the unit of their times, or set 'fps'")
    return items


def _only_names(index: Path, suffixes: Collection[str]) -> list[Path]:
    """The files of an index that has a name on each line and no times. Of any other index, none."""
    files: list[Path] = []
    for line in map(str.strip, read_text(index, _MAX_INDEX, "an index").splitlines()):
        if line and not line.startswith("#"):
            file = index.parent / line.replace("\\", "/")
            if file.suffix.lower() not in suffixes or not (files or os.path.isfile(file)):
                return []
            files.append(file)
    return [input_file(file) for file in files]


def _indexed(index: Path, suffixes: Collection[str], unit: str | None) -> list[tuple[int, Path]]:
    try:
        table = Table(index)
        rows = list(table.rows())
    except sl.InputError as error:
        raise sl.InputError(f"{index}: {error}") from None
    timed = [i for i in table.numeric if re.search(r"time|stamp|^t\b", table.name(i), re.IGNORECASE)]
    if not timed and len(table.numeric) > 1 and table.delimiter != " ":
        raise sl.InputError(f"{index} has several columns of numbers. Call the one with the times 'timestamp'")
    column = (timed or table.numeric)[0]
    numbers = Numbers(None, table.delimiter)
    times = [row.cell(column) for row in rows]
    for text in times:
        numbers.learn(text)
    unit = unit or unit_in(table.unit_text(column))
    whole = [text for text in times if is_number(text)]
    if unit is None and whole and all(map(str.isdigit, whole)) and (unit := epoch_unit(whole[0])) is None:
        raise sl.SettingError("time_unit", f"the times in {index} are whole numbers with no unit", "Give their unit")
    bare = all(sum(map(bool, row.cells)) == 1 for row in rows)
    beside = _beside(index, suffixes, len(rows)) if bare else []
    items = []
    for number, (row, text) in enumerate(zip(rows, times, strict=True)):
        try:
            cells = row.cells[:column] + row.cells[column + 1 :]
            file = beside[number] if bare else _listed(index.parent, cells, table.delimiter, suffixes)
            items.append((numbers.stamp(text, unit or "s"), file))
        except sl.InputError as error:
            raise sl.InputError(f"{index}:{row.line}: {error}") from None
    return items


def _beside(index: Path, suffixes: Collection[str], count: int) -> list[Path]:
    """The files of an index that holds only times."""
    folder = index.parent / "data" if (index.parent / "data").is_dir() else index.parent
    files = list_files(folder, suffixes)
    if len(files) != count:
        raise sl.InputError(f"{index} has {count} times, and {folder} has {len(files)} files. Add each file's name")
    return files


def _listed(folder: Path, cells: list[str], delimiter: str, suffixes: Collection[str]) -> Path:
    found = [i for i, cell in enumerate(cells) if cell.lower().endswith(tuple(suffixes))]
    if len(found) != 1:
        raise sl.InputError(f"the line names {len(found)} files that can be read. Give one time and one file per line")
    spellings = [cells[found[0]], " ".join(cells[: found[0] + 1])] if delimiter == " " else [cells[found[0]]]
    for name in reversed(spellings):
        for file in (folder / name, folder / "data" / name, folder / name.replace("\\", "/")):
            if os.path.isfile(file):
                return file
    raise sl.InputError(f"{folder / spellings[-1][:300]} does not exist. Names in an index are relative to it")
