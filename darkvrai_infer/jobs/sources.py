"""Finds the clips of a command's inputs, and assigns each its output directory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, format_names
from ..formats.clips import Clip, find_clips, find_sequences
from ..formats.directory_scan import SEQUENCE_SUFFIX
from ..options import Options

DEFAULT_OUTPUT = Path("restored")

PathArguments = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class ClipLocation:
    """A clip, the `--input` path under which it was found, and the directory of its outputs."""

    clip: Clip
    run_input: Path
    output_directory: Path


def make_absolute(path: Path) -> Path:
    """Return `path` as an absolute path, with the names of links instead of their targets."""
    return Path(os.path.abspath(path))  # noqa: PTH100 - `resolve` follows links


def parse_sources(source: PathArguments) -> list[Path]:
    """Return the distinct paths of `source`, either all relative or all absolute."""
    paths = [Path(source)] if isinstance(source, str | os.PathLike) else list(map(Path, source))
    if not paths:
        raise InputError("source must contain at least one path")
    paths_by_absolute = {make_absolute(path): path for path in paths}
    is_mixed = len({path.is_absolute() for path in paths}) > 1
    return list(paths_by_absolute.keys() if is_mixed else paths_by_absolute.values())


def get_common_source(sources: Sequence[Path]) -> Path:
    """Return the only path of `sources`, or their closest common ancestor."""
    return Path(os.path.commonpath(sources))


def find_all_sequences(sources: Sequence[Path]) -> list[Path]:
    """Return the challenge sequences at or under `sources`, each once."""
    return list(
        {make_absolute(p): p for source in sources for p in find_sequences(source)}.values()
    )


def find_single_clip(source: Path, options: Options) -> Clip:
    """Return the clip at `source`, or raise `InputError` if there are several."""
    clip, *others = clips = find_clips(source, options)
    if others:
        names = format_names([clip.files[0] for clip in clips])
        raise InputError(f"{source}: contains {len(clips)} clips, not 1; they begin with {names}")
    return clip


def get_output_root(sources: Sequence[Path], output: str | Path | None) -> Path:
    """Return `output`, or else `restored/<name>` for one source and `restored` for several."""
    if output:
        return Path(output)
    return DEFAULT_OUTPUT if sources[1:] else DEFAULT_OUTPUT / _get_naming_path(sources[0]).name


def locate_clips(
    sources: Sequence[Path], output_root: Path, options: Options
) -> tuple[list[ClipLocation], list[str]]:
    """Return the clips of `sources`, each once, and the errors of the sources without any.

    Each of several sources gets a subdirectory with its name, or with its path if names repeat.
    """
    naming_paths = list(map(_get_naming_path, sources))
    has_unique_names = len({path.name for path in naming_paths}) == len(set(naming_paths))
    locations: dict[Path, ClipLocation] = {}
    errors = []
    for source, naming_path in zip(sources, naming_paths, strict=True):
        parent = naming_path.parent if has_unique_names else get_common_source(naming_paths)
        directory = output_root / naming_path.relative_to(parent) if sources[1:] else output_root
        root = source if source.is_dir() else source.parent
        try:
            for clip in find_clips(source, options):
                subdirectory = clip.files[0].parent.relative_to(root)
                location = ClipLocation(clip, source, directory / subdirectory)
                previous = locations.setdefault(make_absolute(clip.files[0]), location)
                if len(clip.files) > len(previous.clip.files):
                    locations[make_absolute(clip.files[0])] = location
        except InputError as error:
            errors.append(str(error))
    return list(locations.values()), errors


def _get_naming_path(source: Path) -> Path:
    """Return the absolute path whose last component names the output directory of `source`."""
    path = make_absolute(source)
    if source.is_dir():
        return path
    return path.parent if path.suffix.lower() == SEQUENCE_SUFFIX else path.with_suffix("")
