"""Verifies the outputs of earlier runs, reuses those of renamed inputs, and reports stale ones."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError, format_names
from ..formats.directory_scan import MANIFEST_SUFFIX
from ..runtime.prefetch import map_with_prefetch
from .fingerprints import FileState, read_file_state
from .manifest import UNKNOWN_STATE, Manifest, get_log_path, write_output
from .output_plan import OutputPlan
from .planning import Job

log = logging.getLogger(__name__)

HASH_THREAD_COUNT = 4


def verify_outputs(plan: OutputPlan) -> list[Path]:
    """Return the outputs that differ from their records. Update the records of the others."""
    directory, records = plan.manifest_path.parent, plan.manifest.outputs
    paths = [directory / name for name in records if (directory / name).is_file()]

    def read_state(path: Path) -> FileState:
        return read_file_state(path, records[path.name].state)

    modified_paths = []
    states = map_with_prefetch(read_state, paths, HASH_THREAD_COUNT)
    for path, state in zip(paths, states, strict=True):
        recorded_state = records[path.name].state
        if recorded_state and recorded_state.sha256 in (state.sha256, UNKNOWN_STATE.sha256):
            records[path.name] = replace(records[path.name], state=state)
        else:
            modified_paths.append(path)
    return modified_paths


def copy_renamed_outputs(plan: OutputPlan) -> None:
    """Copy the unmodified outputs of `plan.renamed_from` to the names of the job's outputs."""
    if not (previous := plan.renamed_from):
        return
    directory, records = plan.manifest_path.parent, plan.manifest.outputs
    plan.manifest.frame_errors = previous.frame_errors
    for name, (old_name, record) in zip(list(records), previous.outputs.items(), strict=True):
        old_path = directory / old_name
        if (
            record.state
            and old_path.is_file()
            and read_file_state(old_path, record.state).sha256 == record.state.sha256
        ):
            log_path = get_log_path(plan.manifest_path, 0)
            with old_path.open("rb") as source, write_output(directory / name, log_path) as file:
                shutil.copyfileobj(source, file)
            records[name] = record


def report_stale_outputs(
    plans: Sequence[OutputPlan], descriptions: Sequence[tuple[Job, Manifest]], output_root: Path
) -> None:
    """Log the outputs of earlier runs on the same paths whose input has changed or is missing."""
    own_paths = {plan.manifest_path for plan in plans}
    run_inputs = {manifest.run_input for _, manifest in descriptions}
    sources = {manifest.source for _, manifest in descriptions}
    output_paths = {path for job, _ in descriptions for path in (*job.outputs, job.container_path)}
    fingerprints = {r.input_fingerprint for _, m in descriptions for r in m.outputs.values()}
    for manifest_path in sorted(set(output_root.rglob(f".*{MANIFEST_SUFFIX}")) - own_paths):
        try:
            manifest = Manifest.read(manifest_path)
        except (InputError, OSError):  # an error only for a run that writes to its directory
            continue
        is_deleted = manifest.run_input in run_inputs and not Path(manifest.source).exists()
        if not is_deleted and manifest.source not in sources:
            continue
        paths = (
            manifest_path.parent / name
            for name, record in manifest.outputs.items()
            if record.input_fingerprint not in fingerprints
        )
        if stale_paths := [path for path in paths if path not in output_paths and path.exists()]:
            log.warning(
                f"Keeping stale outputs, whose input in {manifest.source} has changed or is "
                f"missing: {format_names(stale_paths)}"
            )
