"""Identifies an input by sampled bytes, and an output by all of its bytes."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

BLOCK_SIZE = 1 << 14  # bytes
BYTES_PER_BLOCK = 1 << 20  # of a large file, so that each frame of a stack is sampled
MIN_BLOCK_COUNT, MAX_BLOCK_COUNT = 16, 4096
DIGEST_LENGTH = 32  # hexadecimal digits


@dataclass(frozen=True)
class FileState:
    """The SHA-256 of an output, and the time that shows whether it must be computed again."""

    sha256: str
    change_time_ns: int = 0


def compute_fingerprint(path: Path) -> str:
    """Hash the size of `path` and evenly spaced blocks of it, including the first and the last.

    The result is independent of the name, inode and times. Blocks cover a file of up to 256 KiB.
    """
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        digest = hashlib.sha256(str(size).encode())
        block_count = min(max(size // BYTES_PER_BLOCK, MIN_BLOCK_COUNT), MAX_BLOCK_COUNT)
        block_count = min(block_count, -(-size // BLOCK_SIZE))
        for index in range(block_count):
            file.seek((size - BLOCK_SIZE) * index // max(1, block_count - 1))
            digest.update(file.read(BLOCK_SIZE))
    return digest.hexdigest()[:DIGEST_LENGTH]


def compute_sha256(path: Path) -> str:
    """Hash the whole content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def get_change_time(path: Path) -> int:
    """Return a time in nanoseconds that changes with the content, even if mtime is reset."""
    stat_result = path.stat()
    return max(stat_result.st_ctime_ns or 0, stat_result.st_mtime_ns)


def read_file_state(path: Path, recorded_state: FileState | None) -> FileState:
    """Return the state of `path`. It is read only if its time differs from `recorded_state`."""
    change_time_ns = get_change_time(path)
    if recorded_state and recorded_state.change_time_ns == change_time_ns:
        return recorded_state
    return FileState(compute_sha256(path), change_time_ns)
