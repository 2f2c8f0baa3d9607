"""The kernel cache on disk: one checksummed file per compiled signature, named after all that went into it.

There is no index to fall out of step, and a file appears whole or not at all, so reading needs no lock. Entries are
machine code, so a folder is used only if it is ours alone, and through a descriptor, so that it cannot be swapped.
"""

import contextlib
import fcntl
import hashlib
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_PATIENCE = 60.0  # seconds to wait for another process's compiler, which might have been stopped
_KEEP = 90 * 86400  # seconds that an unused entry is kept

_log = logging.getLogger("sensorline.kernel")


def _candidates() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, f"sensorline-kernels-{os.geteuid()}")
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if home.is_absolute():
        yield home / "sensorline" / "kernels"
    with contextlib.suppress(OSError):
        yield Path(tempfile.gettempdir(), f"sensorline-kernels-{os.geteuid()}")


def _open_private(path: Path) -> int | None:
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return None
    status = os.fstat(folder)
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        _log.warning("the kernel cache %s is not used, because another user could write to it", path)
        os.close(folder)
        return None
    if status.st_mode & 0o077:
        with contextlib.suppress(OSError):
            os.fchmod(folder, status.st_mode & 0o700)
    return folder


class Store:
    """The first private folder that can be written, and any read-only ones before it, such as one built into an image.

    Trouble with the disk never raises: it only costs a compilation.
    """

    def __init__(self) -> None:
        self._readable: list[int] = []
        self._writable: int | None = None

    def __enter__(self) -> "Store":
        for path in _candidates():
            if (folder := _open_private(path)) is not None:
                self._readable.append(folder)
                if os.access(".", os.W_OK, dir_fd=folder):
                    self._writable = folder
                    break
        return self

    def __exit__(self, *_: object) -> None:
        for folder in self._readable:
            os.close(folder)

    def read(self, key: str) -> bytes | None:
        """An entry, or None if it is missing or damaged."""
        for folder in self._readable:
            with contextlib.suppress(OSError), open(os.open(key, os.O_RDONLY, dir_fd=folder), "rb") as file:
                checksum, content = file.read(32), file.read()
                if checksum == _checksum(key, content):
                    with contextlib.suppress(OSError):
                        os.utime(file.fileno())
                    return content
        return None

    def write(self, key: str, content: bytes) -> None:
        """Adds or replaces an entry, and removes those that have long been unused."""
        folder, draft = self._writable, f"{key}.{os.urandom(6).hex()}.draft"
        if folder is None:
            _log.warning("no folder can hold the kernel cache, so every start compiles. Set NUMBA_CACHE_DIR to one")
            return
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                file.write(_checksum(key, content) + content)
            os.replace(draft, key, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError as error:
            _log.warning("a kernel could not be cached (%s). Set NUMBA_CACHE_DIR to a folder with room", error)
            with contextlib.suppress(OSError):
                os.unlink(draft, dir_fd=folder)
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                if os.stat(name, dir_fd=folder).st_mtime < time.time() - _KEEP:
                    os.unlink(name, dir_fd=folder)

    @contextlib.contextmanager
    def locked(self, key: str) -> Iterator[None]:
        """Lets one process compile an entry while the others wait. The system frees the lock if its holder dies."""
        with contextlib.ExitStack() as stack:
            if self._writable is not None:
                with contextlib.suppress(OSError):
                    lock = os.open(f"{key}.lock", os.O_RDWR | os.O_CREAT, 0o600, dir_fd=self._writable)
                    stack.callback(os.close, lock)
                    if _acquire(lock):
                        stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a forked child may share the descriptor
            yield


def _acquire(lock: int) -> bool:
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            time.sleep(0.02)
    return False


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
