"""Plans the jobs of a run and claims their outputs, on the main process."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ..conditions import Conditions
from ..errors import InputError
from ..formats.clips import Clip
from ..options import Options
from ..restore.model_loader import Model
from ..runtime.distributed import get_process_group
from .darks import DarkClip
from .fingerprints import compute_fingerprint
from .output_claims import claim_outputs
from .planning import Job, plan_job
from .renderings import Renderings
from .settings import build_manifest
from .sources import ClipLocation, locate_clips


@dataclass(frozen=True)
class PreparedRun:
    """The accepted jobs, and the errors of the clips and sources that have none."""

    jobs: list[Job]
    missing_indices: list[list[int]]  # the frames to restore, for each job
    manifest_paths: dict[Clip, Path]
    errors: list[str]


def prepare_run(
    model: Model,
    sources: Sequence[Path],
    output_root: Path,
    renderings: Renderings,
    conditions: Conditions,
    options: Options,
    overwrite: bool,
    locks: ExitStack,
) -> PreparedRun:
    """Plan a job for each clip of `sources`, and lock its outputs until `locks` closes."""
    locations, errors = locate_clips(sources, output_root, options)
    if dark := DarkClip.load(options):  # a tree of clips may contain its darks
        locations = [x for x in locations if not dark.overlaps_clip(x.clip)] or locations
    renderings.check_clips([location.clip for location in locations])
    descriptions = []
    for location in locations:
        try:
            job = _plan_location(location, conditions, options, dark)
            fingerprints = _fingerprint_inputs(job)
            descriptions.append((job, build_manifest(job, model, location.run_input, fingerprints)))
        except InputError as error:
            errors.append(str(error))
    world_size = get_process_group().world_size
    manifest_paths, failures = claim_outputs(
        descriptions, output_root, renderings, overwrite, world_size, locks
    )
    jobs = [job for job, _ in descriptions if job.clip in manifest_paths]
    missing_indices = [job.find_missing_frames() for job in jobs]
    return PreparedRun(jobs, missing_indices, manifest_paths, errors + list(failures.values()))


def _plan_location(
    location: ClipLocation, conditions: Conditions, options: Options, dark: DarkClip | None
) -> Job:
    job = plan_job(location.clip, location.output_directory, conditions, options, dark)
    is_named_sequence = job.clip.is_sequence and job.clip.source == location.run_input
    if is_named_sequence and job.conditions.contradicts(conditions):
        raise InputError(
            f"{location.run_input}: the path specifies ({job.conditions}), "
            f"which contradicts --sensor, --lux or --fps ({conditions})"
        )
    return job


def _fingerprint_inputs(job: Job) -> dict[str, str]:
    """Map the name of each output of a readable frame to the fingerprint of its input file."""
    fingerprints: dict[str, str] = {}
    fingerprints_by_path: dict[Path, str] = {}
    for index, ((path, _), output_path) in enumerate(zip(job.inputs, job.outputs, strict=True)):
        if index in job.frame_errors:
            continue
        if output_path.name in fingerprints:
            raise InputError(f"{path}: another frame is also restored to {output_path}")
        try:
            fingerprints_by_path[path] = fingerprints_by_path.get(path) or compute_fingerprint(path)
        except OSError as error:
            if len(job.clip.files) == 1:
                raise InputError(f"{path}: {error.strerror}") from error
            job.frame_errors[index] = f"{path}: {error.strerror}"
        else:
            fingerprints[output_path.name] = fingerprints_by_path[path]
    if job.container_path:
        fingerprints[job.container_path.name] = fingerprints_by_path[job.clip.files[0]]
    return fingerprints
