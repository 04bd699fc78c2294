"""Copies a clip's sidecar files to its output directory."""

import logging
import os
import shutil
from collections.abc import Container
from pathlib import Path

from ..errors import format_names
from ..runtime.atomic import atomic_write
from .fingerprints import compute_fingerprint
from .output_plan import OutputPlan

log = logging.getLogger(__name__)


def copy_sidecars(plan: OutputPlan, output_paths: Container[Path | None], overwrite: bool) -> None:
    """Copy the missing sidecars, record them in `plan.manifest`, and log those that differ.

    `overwrite` replaces an unmodified copy of a changed sidecar. No copy replaces `output_paths`.
    """
    clip, directory, records = plan.job.clip, plan.manifest_path.parent, plan.manifest.sidecars
    sources = {path.relative_to(clip.files[0].parent).as_posix(): path for path in clip.sidecars}
    for name, source in sources.items():
        target = directory / name
        try:
            fingerprint = compute_fingerprint(source)
        except OSError as error:
            cause = "is a dangling link" if source.is_symlink() and not source.exists() else None
            log.warning(f"Skipped {source}: {cause or error.strerror}; repair it to have it copied")
            continue
        if target in output_paths:
            log.warning(f"Skipped {source}: {target} is a restored frame; rename the sidecar")
            continue
        target_fingerprint = compute_fingerprint(target) if target.is_file() else None
        is_replaceable = not os.path.lexists(target) or (
            name in records
            and target_fingerprint is not None
            and (not target.stat().st_size or (overwrite and target_fingerprint == records[name]))
        )
        if target_fingerprint != fingerprint:
            if not is_replaceable:
                log.warning(
                    f"Keeping {target}, which differs from {source}; delete it to update it"
                )
                continue
            with source.open("rb") as stream, atomic_write(target) as file:
                shutil.copyfileobj(stream, file)
        elif target.samefile(source):  # an input, which the manifest must not list as a result
            continue
        records[name] = fingerprint
    removed_paths = (directory / name for name in records if name not in sources)
    if stale_paths := list(filter(Path.exists, removed_paths)):
        log.warning(f"Keeping stale sidecars, whose input is missing: {format_names(stale_paths)}")
