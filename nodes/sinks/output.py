"""Files that stay valid when a write fails."""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

import sensorline as sl


def check_output(path: str | Path, suffixes: Collection[str] = (), folder: bool = False) -> Path:
    """Refuses a path that could not be written, and creates nothing."""
    if "://" in str(path):
        raise sl.SettingError("path", "this is a URL, and the node writes only files", "Give a path on this machine")
    target = Path(path).absolute()
    if suffixes and target.suffix.lower() not in suffixes:
        raise sl.SettingError("path", f"'{target.name}' names no known format", f"End it in {', '.join(suffixes)}")
    nearest = next(place for place in (target, *target.parents) if os.path.exists(place))
    if nearest == target and not folder:
        if target.is_dir():
            raise sl.SettingError("path", f"{target} is a folder", "Name a file in it")
    elif not nearest.is_dir():
        raise sl.SettingError("path", f"{nearest} is a file, where a folder is needed", "Choose another path")
    if not os.access(nearest, os.W_OK):
        raise sl.SettingError("path", f"{nearest} may not be written", "Choose another path, or change its permissions")
    return target


def after_restarts(path: Path, ctx: sl.Context | None) -> Path:
    """A restarted sink goes on in `NAME.restartN.EXT`, since its predecessor's file must not be replaced."""
    if ctx is None or not ctx.restarts:
        return path
    path = path.with_stem(f"{path.stem}.restart{ctx.restarts}")
    ctx.log.warning("after the restart it writes to %s", path)
    return path


def write_failed(path: Path, error: OSError) -> sl.SensorlineError:
    """The error for a full disk and its kin."""
    return sl.SensorlineError(
        f"cannot write {path}: {error.strerror or error}. What was written before is kept. "
        "Free some space, or choose another path"
    )


def write_whole(path: Path, *parts: bytes | memoryview) -> None:
    """Writes a file that appears complete or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines(parts)
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise write_failed(path, error) from None


class GrowingFile:
    """A file that grows by whole records, each handed to the system at once. It is created by the first write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self._descriptor: int | None = None

    def _open(self) -> int:
        if self._descriptor is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            flags = os.O_WRONLY | os.O_CREAT | (0 if self.size else os.O_TRUNC)
            self._descriptor = os.open(self.path, flags, 0o666)
            if self.size:
                os.lseek(self._descriptor, self.size, os.SEEK_SET)
        return self._descriptor

    def append(self, record: bytes) -> None:
        """Adds all of `record`, or none of it."""
        try:
            descriptor, rest = self._open(), memoryview(record)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        except OSError as error:
            self.cut(self.size)
            raise write_failed(self.path, error) from None
        self.size += len(record)

    def patch(self, offset: int, content: bytes) -> None:
        """Replaces bytes that are already there."""
        try:
            os.pwrite(self._open(), content, offset)
        except OSError as error:
            raise write_failed(self.path, error) from None

    def cut(self, size: int) -> None:
        """Shortens the file, if it is of a kind that can be."""
        self.size = size
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.ftruncate(self._descriptor, size)
                os.lseek(self._descriptor, size, os.SEEK_SET)

    def close(self) -> None:
        """May be called twice. A network file system may report a failed write only now."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            try:
                os.close(descriptor)
            except OSError as error:
                raise write_failed(self.path, error) from None
