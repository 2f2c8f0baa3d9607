"""The `write_jsonl` sink."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import sensorline as sl
from sensorline.nodes.sinks.output import GrowingFile, after_restarts, check_output
from sensorline.nodes.sinks.plain import plain


def _check_names(names: Iterable[str]) -> None:
    if taken := sorted({"stamp", "stamps", "meta"}.intersection(names)):
        raise sl.InputError(f"each line has a key '{taken[0]}' of its own. Give the input another name")


class WriteJsonl:
    """Writes a line of JSON for each message, whatever its payload.

    A line holds `stamp` in integer nanoseconds, each input under its port's name, `meta` if there is any, and `stamps`
    for inputs that were matched from another time. Arrays become nested lists, and payloads objects. JSON has no NaN or
    infinity, so they are written as the strings "NaN", "Infinity" and "-Infinity". Bytes are written in base64.

    Args:
        inputs: Any number of ports, with any names. A window is written as a list, and no match as null.
        path: The file, which is replaced.
    """

    def __init__(self, *, path: str | Path, ctx: sl.Context | None = None) -> None:
        self._file = GrowingFile(after_restarts(check_output(path), ctx))

    @staticmethod
    def ports(path: str | Path, upstream: Mapping[str, sl.Port]) -> sl.Ports:
        check_output(path)
        _check_names(upstream)
        return sl.Ports()

    def __call__(self, ctx: sl.Context | None = None, **inputs: sl.Message[Any] | list[sl.Message[Any]] | None) -> None:
        _check_names(inputs)
        stamp = ctx.stamp if ctx else next(m.stamp for m in inputs.values() if isinstance(m, sl.Message))
        line: dict[str, Any] = {"stamp": int(stamp)}
        stamps: dict[str, Any] = {}
        meta: dict[str, Any] = {}
        for name, given in inputs.items():
            if given is None:
                line[name] = None
            elif not isinstance(given, sl.Message):
                line[name], stamps[name] = [plain(m.value) for m in given], [m.stamp for m in given]
            else:
                line[name] = plain(given.value)
                if given.stamp == stamp:
                    meta = {**given.meta, **meta}
                else:
                    stamps[name] = given.stamp
        line.update({name: plain(part) for name, part in (("stamps", stamps), ("meta", meta)) if part})
        self._file.append(json.dumps(line, allow_nan=False, separators=(",", ":")).encode() + b"\n")

    def flush(self) -> None:
        self._file.append(b"")  # a run with no messages leaves an empty file, not the last run's

    def close(self) -> None:
        self._file.close()
