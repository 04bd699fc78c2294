"""Derives the scene of a clip from its path, and selects scenes by name."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from ..errors import InputError, format_names
from .challenge import get_directory_name

ISO_PATTERN = re.compile(r"iso[ _-]?[0-9]+", re.IGNORECASE)
CONDITIONS_SUFFIX_PATTERN = re.compile(r"_[0-9.]+lx_[0-9.]+$")


def get_scene_name(path_parts: Iterable[str]) -> str:
    """Return the first of `path_parts` that is no ISO setting, without lux and fps, or ""."""
    name = next((part for part in path_parts if not ISO_PATTERN.fullmatch(part)), "")
    return CONDITIONS_SUFFIX_PATTERN.sub("", name)


def get_sequence_scene(path: Path) -> str:
    """Return the scene of the challenge sequence at `path`."""
    return CONDITIONS_SUFFIX_PATTERN.sub("", get_directory_name(path))


def select_scenes(scenes: Iterable[str], patterns: Sequence[str], option: str) -> set[str]:
    """Return the `scenes` that equal or match one of the glob `patterns`; all if there are none.

    Raise `InputError`, naming `option`, for a pattern without a match.
    """
    names, selected = list(dict.fromkeys(scenes)), set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = {pattern} & set(names) or {name for name in names if fnmatchcase(name, pattern)}
        if not matches:
            raise InputError(f"{option}={pattern} matches none of the scenes {format_names(names)}")
        selected |= matches
    return selected or set(names)
