"""Claims the outputs of a run's jobs, so that each has one writer, and records them at its end.

A run holds one lock, whatever its number of clips, and each of its manifests names that lock. A
directory's own lock is held only while its manifests are compared and replaced.
"""

import logging
import os
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from ..errors import InputError, format_names
from ..formats.clips import Clip
from ..runtime.atomic import hold_lock
from .disk_space import check_disk_space
from .existing_outputs import copy_renamed_outputs, report_stale_outputs, verify_outputs
from .manifest import Manifest, find_log_paths
from .output_plan import OutputDirectory, OutputPlan, has_common_input
from .planning import Job
from .renderings import Renderings
from .sidecars import copy_sidecars

log = logging.getLogger(__name__)

DIRECTORY_LOCK_TIMEOUT = 30  # seconds

JobDescription = tuple[Job, Manifest]


def claim_outputs(
    descriptions: Sequence[JobDescription],
    output_root: Path,
    renderings: Renderings,
    overwrite: bool,
    world_size: int,
    locks: ExitStack,
) -> tuple[dict[Clip, Path], dict[Clip, str]]:
    """Lock the outputs until `locks` closes, write the manifests, and copy the sidecars.

    Return the manifest paths of the accepted jobs, and the errors of the others, by clip.
    """
    failures: dict[Clip, str] = {}
    descriptions_by_directory = defaultdict(list)
    for job, manifest in descriptions:
        descriptions_by_directory[job.outputs[0].parent].append((job, manifest))
    # The first pass writes nothing, so that a refused run leaves no directory or lock file.
    accepted_plans = [
        plan
        for directory, group in descriptions_by_directory.items()
        for plan in _plan_directory(directory, group, overwrite, failures)
    ]
    if not accepted_plans:
        return {}, failures
    check_disk_space(accepted_plans, output_root, renderings)
    lock_path = output_root / f".darkvrai.{secrets.token_hex(8)}.lock"
    locks.enter_context(hold_lock(lock_path, output_root))
    plans = []
    for directory in dict.fromkeys(plan.job.outputs[0].parent for plan in accepted_plans):
        group = [
            pair for pair in descriptions_by_directory[directory] if pair[0].clip not in failures
        ]
        with hold_lock(directory / ".darkvrai.lock", directory, DIRECTORY_LOCK_TIMEOUT):
            directory_plans = list(_plan_directory(directory, group, overwrite, failures))
            for plan in directory_plans:
                plan.manifest.lock = os.path.relpath(lock_path.resolve(), directory.resolve())
                plan.manifest.log_count = world_size
                _apply_plan(plan)
        plans += directory_plans
    output_paths = {path for plan in plans for path in (*plan.job.outputs, plan.job.container_path)}
    for plan in plans:
        copy_renamed_outputs(plan)
        if plan.job.container_path and plan.job.container_path.exists():
            plan.job.frame_errors.update(plan.manifest.frame_errors)
        if modified_paths := verify_outputs(plan):
            log.warning(
                f"Keeping {format_names(modified_paths)}: modified after restoration; "
                "delete a file to restore it again"
            )
        copy_sidecars(plan, output_paths, overwrite)
        if plan.predecessors or plan.renamed_from or plan.manifest.sidecars:
            plan.manifest.write(plan.manifest_path)
    report_stale_outputs(plans, descriptions, output_root)
    return {plan.job.clip: plan.manifest_path for plan in plans}, failures


def release_manifest(manifest_path: Path, manifest: Manifest) -> None:
    """Write `manifest`, which includes its logs, as one of no running process; delete the logs."""
    manifest.model_copy(update={"lock": None, "log_count": 0}).write(manifest_path)
    for log_path in find_log_paths(manifest_path, manifest):
        log_path.unlink()


def _plan_directory(
    path: Path, descriptions: Sequence[JobDescription], overwrite: bool, failures: dict[Clip, str]
) -> Iterator[OutputPlan]:
    """Yield the plans of the jobs whose outputs are in `path`. Add the others to `failures`."""
    try:
        directory = OutputDirectory(path)
    except InputError as error:
        failures |= {job.clip: str(error) for job, _ in descriptions}
        return
    planned_names: set[str] = set()
    for job, manifest in descriptions:
        try:
            for name in planned_names.intersection(manifest.outputs):
                raise InputError(
                    f"{job.clip.source}: another clip is also restored to {path / name}"
                )
            yield directory.plan_outputs(job, manifest, overwrite)
            planned_names.update(manifest.outputs)
        except InputError as error:
            failures[job.clip] = str(error)


def _apply_plan(plan: OutputPlan) -> None:
    """Delete the outdated outputs, and move the job's records from older manifests to its own."""
    directory = plan.manifest_path.parent
    for path in plan.outdated_paths:  # first, so that the new manifest never covers them
        path.unlink()
    for path, previous in plan.predecessors.items():
        if find_log_paths(path, previous):
            release_manifest(path, previous)
    plan.manifest.write(plan.manifest_path)
    for path, previous in plan.predecessors.items():
        if path == plan.manifest_path:
            continue
        # In place, because another plan may have the same predecessor.
        is_same_clip = has_common_input(plan.manifest, previous)
        previous.outputs = {
            name: record
            for name, record in previous.outputs.items()
            if name not in plan.manifest.outputs and (directory / name).exists()
        }
        previous.last_output, previous.sidecars = None, {}
        if is_same_clip:
            previous.source, previous.run_input = plan.manifest.source, plan.manifest.run_input
        if previous.outputs:
            release_manifest(path, previous)
        else:
            path.unlink(missing_ok=True)
