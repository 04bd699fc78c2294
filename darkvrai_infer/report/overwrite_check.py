"""Prevents a command from overwriting a file that it did not write."""

import mmap
import os
from collections.abc import Callable
from pathlib import Path

from ..errors import InputError

GENERATOR_SIGNATURE = "Shown by darkvrai-infer"


def check_replaceable(path: Path) -> None:
    """Raise `InputError` unless `path` can be created, or is an earlier report or video."""
    check_output_file(path, "a report, preview or movie", _has_signature)


def check_output_file(path: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> None:
    """Raise `InputError` unless `path` can be created, or is a file of `kind` by `is_of_kind`."""
    for parent in path.parents:
        if parent.is_file():
            raise InputError(f"{path}: {parent} is a file, not a directory")
    if os.path.lexists(path) and not (path.is_file() and path.stat().st_size and is_of_kind(path)):
        raise InputError(
            f"{path}: exists, is not {kind}, and would be overwritten; use another path"
        )


def _has_signature(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # The signature is near the start of an HTML report, and near the end of an MP4 file.
        return GENERATOR_SIGNATURE.encode() in data[:1024] + data[-1024:]
