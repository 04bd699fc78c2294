"""Finds the results of `run` for a submission, and checks that they are complete and consistent."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, error_context, format_names
from ..formats.challenge import get_directory_name
from ..formats.clips import find_sequences
from ..formats.directory_scan import MANIFEST_SUFFIX
from ..formats.registry import FORMATS_BY_SUFFIX
from .fingerprints import compute_fingerprint
from .manifest import Manifest
from .settings import describe_differences
from .sources import make_absolute

log = logging.getLogger(__name__)

# The options that describe a file's layout or select its frames, and may differ between clips.
FILE_OPTIONS = {"black", "white", "size", "stride", "packing", "format", "compress", "frames"}


def find_results(
    sources: Sequence[Path], sequence_paths: Sequence[Path], allow_mixed: bool
) -> dict[str, tuple[Path, Manifest]]:
    """Return the last output and the manifest of each clip under `sources`, by zip entry name.

    Return nothing if any of `sequence_paths`, the sequences under `sources`, has no result.
    """
    manifest_paths = {
        make_absolute(path): path
        for source in sources
        for path in source.rglob(f"*{MANIFEST_SUFFIX}")
    }
    manifests = {
        path.parent / manifest.last_output: manifest
        for path in sorted(manifest_paths.values())
        if (manifest := Manifest.read(path)).last_output
    }
    if manifests and (unrestored_paths := _find_unrestored(sequence_paths, manifests)):
        directories = list(dict.fromkeys(path.parent for path in manifests))
        log.warning(
            f"Skipped the results in {format_names(directories)}, which lack "
            f"{format_names(unrestored_paths)}; to pack results, set --input to their directory"
        )
        return {}
    if sequences := {
        path: manifest for path, manifest in manifests.items() if manifest.is_sequence
    }:
        for path in sorted(manifests.keys() - sequences.keys()):
            log.info(f"Skipped {path.parent}: it is not a challenge sequence")
        manifests = sequences
        for run_input in sorted({Path(manifest.run_input) for manifest in manifests.values()}):
            expected_paths = find_sequences(run_input) if run_input.exists() else []
            for path in _find_unrestored(expected_paths, manifests):
                raise InputError(f"{path}: has no result; finish `run` on {run_input} first")
    for path, manifest in manifests.items():
        _check_result(path, manifest)
    if not allow_mixed:
        _check_same_settings(manifests)
    paths = index_by_entry_name([(_get_entry_name(m), path) for path, m in manifests.items()])
    return {name: (path, manifests[path]) for name, path in paths.items()}


def get_sequence_entry_name(sequence_path: Path) -> str:
    """Return the name in the zip of the result of `sequence_path`."""
    return f"{get_directory_name(sequence_path)}/{sequence_path.stem}.npy"


def index_by_entry_name(named_paths: list[tuple[str, Path]]) -> dict[str, Path]:
    """Return the paths by name, sorted. Raise `InputError` if a name repeats or is not UTF-8."""
    entries: dict[str, Path] = {}
    for name, path in sorted(named_paths):
        with error_context(path, "has a name that a zip cannot store; rename it"):
            name.encode()
        if entries.setdefault(name, path) != path:
            raise InputError(
                f"{entries[name]} and {path} would both be {name}; pack only one of them"
            )
    return entries


def _find_unrestored(sequence_paths: Sequence[Path], manifests: dict[Path, Manifest]) -> list[Path]:
    names = {_get_entry_name(manifest) for manifest in manifests.values()}
    sources = {manifest.source for manifest in manifests.values() if manifest.format_version == 1}
    return [
        path
        for path in sequence_paths
        if get_sequence_entry_name(path) not in names and str(path.resolve()) not in sources
    ]


def _get_entry_name(manifest: Manifest) -> str:
    source = Path(manifest.source)
    if manifest.is_sequence:
        return get_sequence_entry_name(source)
    return f"{source.stem if source.suffix.lower() in FORMATS_BY_SUFFIX else source.name}.npy"


def _check_result(path: Path, manifest: Manifest) -> None:
    """Raise `InputError` if the result `path` is incomplete. Warn if its input has changed."""
    if not path.exists():
        raise InputError(f"{path}: is missing; finish `run` on {manifest.source} first")
    for message in manifest.frame_errors.values():
        raise InputError(f"{path}: is incomplete ({message})")
    source, record = Path(manifest.source), manifest.outputs.get(path.name)
    if record and source.is_file() and compute_fingerprint(source) != record.input_fingerprint:
        log.warning(f"{path}: is stale, because {source} has changed; use `run --overwrite`")


def _check_same_settings(manifests: dict[Path, Manifest]) -> None:
    for first_path, first in list(manifests.items())[:1]:
        for path, manifest in manifests.items():
            names = sorted((first.options.keys() | manifest.options) - FILE_OPTIONS)
            if differences := describe_differences(first, manifest, names):
                raise InputError(
                    f"{path}: differs from {first_path} by {', '.join(differences)}; "
                    "restore both alike, or pass --allow-mixed"
                )
