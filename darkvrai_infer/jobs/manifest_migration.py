"""Converts a version 1 manifest, which lists no files, for the job whose outputs it covers."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from ..formats.directory_scan import MANIFEST_SUFFIX, make_natural_sort_key
from .manifest import FORMAT_VERSION, UNKNOWN_STATE, Manifest, OutputRecord
from .planning import Job


def migrate_manifest(
    job: Job, fingerprints: Mapping[str, str], manifests: Mapping[Path, Manifest]
) -> dict[Path, Manifest]:
    """Return the version 1 manifest of `job` among `manifests` as the current version, if any.

    `fingerprints` maps each output name to its input's fingerprint.
    """
    last_path = job.container_path or job.outputs[-1]
    prefix = f".{job.clip.source.name}" if job.clip.source.is_file() else ""
    path = last_path.with_name(prefix + last_path.suffix.lower() + MANIFEST_SUFFIX)
    if not (manifest := manifests.get(path)) or manifest.format_version > 1:
        return {}
    is_same_input = manifest.source_digest == _compute_source_digest(job)
    # Other series in the source directory were an error, so the manifest cannot be theirs.
    is_same_path = manifest.source == str(job.clip.source.resolve())
    has_outputs = any(last_path.with_name(name).exists() for name in fingerprints)
    if not (is_same_input or (is_same_path and has_outputs)):
        return {}
    outputs = {
        name: OutputRecord(fingerprint if is_same_input else "", UNKNOWN_STATE)
        for name, fingerprint in fingerprints.items()
    }
    return {
        path: manifest.model_copy(update={"format_version": FORMAT_VERSION, "outputs": outputs})
    }


def _compute_source_digest(job: Job) -> str:
    paths = sorted(filter(Path.exists, job.clip.files), key=make_natural_sort_key)
    file_stats = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    return hashlib.sha256(ascii(file_stats).encode()).hexdigest()
