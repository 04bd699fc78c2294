"""Lists the files under a directory, and separates earlier results of `run` from other files."""

import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

log = logging.getLogger(__name__)

SEQUENCE_SUFFIX = ".npz"
MANIFEST_SUFFIX = ".darkvrai.json"
IGNORED_FILENAMES = {
    "thumbs.db",
    "desktop.ini",
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "system volume information",
}


@dataclass(frozen=True)
class DirectoryListing:
    """One directory's regular files and dangling links, in natural order."""

    path: Path
    files: list[Path]  # without `result_files`
    result_files: list[Path]  # those that a manifest lists
    has_manifest: bool


def scan_tree(root_directory: Path) -> Iterator[DirectoryListing]:
    """Yield each directory under `root_directory` once, parents first, following links."""

    def report_error(error: OSError) -> None:
        if Path(error.filename) == root_directory:
            raise error
        log.warning(f"Skipped {error.filename}: {error.strerror}; make it readable to include it")

    visited: dict[Path, Path] = {}
    result_paths: set[Path] = set()
    for directory, subdirectory_names, file_names in root_directory.walk(
        on_error=report_error, follow_symlinks=True
    ):
        if (first_path := visited.setdefault(directory.resolve(), directory)) != directory:
            log.info(f"Skipped {directory}: it is the same directory as {first_path}")
            subdirectory_names.clear()
            continue
        subdirectory_names[:] = sorted(name for name in subdirectory_names if not _is_ignored(name))
        manifest_names = [name for name in file_names if name.endswith(MANIFEST_SUFFIX)]
        for name in manifest_names:
            result_names = _read_result_names(directory / name, file_names)
            result_paths.update(directory / result_name for result_name in result_names)
        listing = DirectoryListing(directory, [], [], bool(manifest_names))
        paths = (directory / name for name in file_names if not _is_ignored(name))
        for path in sorted(paths, key=make_natural_sort_key):
            if _is_special_file(path):
                log.warning(f"Skipped {path}: it is not a regular file")
            else:
                (listing.result_files if path in result_paths else listing.files).append(path)
        yield listing


def make_natural_sort_key(path: Path) -> tuple[list[str | int], str]:
    """Return a key that sorts names by their text, and by the values of their numbers."""
    parts = re.split(r"([0-9]+)", path.stem.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def _read_result_names(manifest_path: Path, file_names: list[str]) -> list[str]:
    """Return the relative paths of the outputs and sidecars that a manifest records."""
    try:
        manifest = json.loads(manifest_path.read_bytes())
        if manifest["is_sequence"] and "outputs" not in manifest:
            return [str(manifest["last_output"])]
        return [*manifest["outputs"], *manifest["sidecars"]]
    except (OSError, ValueError, KeyError, TypeError):
        # Format version 1 lists no frames, so any file but a sequence may be a result.
        return [name for name in file_names if not name.lower().endswith(SEQUENCE_SUFFIX)]


def _is_special_file(path: Path) -> bool:
    """Whether `path` is a pipe, socket or device, whose reading could block."""
    try:
        return not path.is_file() and path.exists()
    except OSError:  # reported when the file is read
        return False


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name.lower() in IGNORED_FILENAMES
