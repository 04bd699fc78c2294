"""Atomic file writes, interprocess locks and a disk space check."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from ..errors import InputError


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that is synced and renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    temporary_path.unlink(missing_ok=True)  # stale if a previous process was killed
    try:
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically."""
    with atomic_write(path) as file:
        file.write(data)


@contextmanager
def hold_lock(lock_path: Path, subject: Path, timeout: float = 0) -> Iterator[None]:
    """Hold an operating system lock on `lock_path`, which ends with the block or the process.

    Raise `InputError` naming `subject` if another holder keeps it for `timeout` seconds.
    """
    lock = FileLock(lock_path, timeout)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{subject}: another process is writing it; wait until it exits, or use another path"
        ) from None
    try:
        yield
    finally:
        # filelock discards a lock on an unlinked file. On Windows, it unlinks the file itself.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()


def lock_output(path: Path, timeout: float = 0) -> AbstractContextManager[None]:
    """Return a context in which no other command writes the file `path`. See `hold_lock`."""
    return hold_lock(path.with_name(f".{path.name}.lock"), path, timeout)


def find_existing_ancestor(path: Path) -> Path:
    """Return `path` if it exists, or else its nearest ancestor that does."""
    return next(filter(Path.exists, (path, *path.absolute().parents)))


def require_disk_space(directory: Path, required_bytes: int) -> None:
    """Raise `InputError` if the file system of `directory` has less than `required_bytes` free."""
    if required_bytes > (free_bytes := shutil.disk_usage(find_existing_ancestor(directory)).free):
        raise InputError(
            f"{directory}: requires {required_bytes / 1e9:.4g} GB, "
            f"but only {free_bytes / 1e9:.4g} GB are free"
        )
