"""`restore_path`: prepares, restores and completes the jobs of a run, and reports failures."""

import logging
import time
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..conditions import UNKNOWN_CONDITIONS, Conditions
from ..errors import InputError
from ..formats.clips import Clip
from ..options import DEFAULT_OPTIONS, Options
from ..restore.journal import Journal
from ..restore.model_loader import Model
from ..runtime.atomic import lock_output
from ..runtime.distributed import get_process_group
from ..runtime.progress import format_count
from ..sensor.noise import select_median_noise
from .containers import join_container_parts
from .frame_listing import format_frame_errors
from .manifest import Manifest, get_log_path
from .output_claims import release_manifest
from .planning import Job
from .preparation import PreparedRun, prepare_run
from .renderings import Renderings
from .sharding import ShardResult, restore_shards
from .sources import PathArguments, get_common_source, get_output_root, parse_sources

log = logging.getLogger(__name__)

DEFAULT_REPORT = "report.html"
REPORT_LOCK_TIMEOUT = 60  # seconds
MID_GRAY = 0.18  # the signal at which the summary gives the noise


def restore_path(
    model: Model,
    source: PathArguments,
    output: str | Path | None = None,
    conditions: Conditions = UNKNOWN_CONDITIONS,
    options: Options = DEFAULT_OPTIONS,
    *,
    report: bool | str | Path = False,
    preview: str | Path | None = None,
    movie: str | Path | None = None,
    exposure: float | None = None,
    overwrite: bool = False,
    progress_bar: bool = False,
) -> list[Path]:
    """Restore a directory of frames, one file, or a tree of clips, and return the restored files.

    Files keep their names and format, under `output`: by default `restored/<name of source>`.
    If `source` is a list of several paths, each gets a subdirectory of `output` or `restored`.
    An invalid frame or clip does not abort the others; a final `InputError` lists every failure.
    `report` names an HTML page, or is True for one in `output`; `preview` names an .mp4 file.
    `movie` names a .mov or .mp4 file. `exposure` renders all three, in stops; None is automatic.
    Earlier results of other weights, options or input files are replaced only with `overwrite`.
    """
    sources, process_group = parse_sources(source), get_process_group()
    output_root = get_output_root(sources, output)
    report_path = (
        output_root / DEFAULT_REPORT if report is True else Path(report) if report else None
    )
    preview_path, movie_path = (Path(path) if path else None for path in (preview, movie))
    renderings = Renderings(report_path, preview_path, movie_path, exposure)
    process_group.run_on_main_process(renderings.check_paths)
    with ExitStack() as locks:  # the main process holds the locks for all ranks
        run = process_group.run_on_main_process(
            lambda: prepare_run(
                model, sources, output_root, renderings, conditions, options, overwrite, locks
            )
        )
        if run.jobs:
            _log_job_summary(model, run, conditions)
        start_time = time.perf_counter()
        rank_results = process_group.run_on_all_ranks(
            lambda: restore_shards(
                model,
                run.jobs,
                run.missing_indices,
                run.manifest_paths,
                process_group,
                progress_bar,
            )
        )
        seconds = time.perf_counter() - start_time
        errors = process_group.run_on_main_process(
            lambda: _complete_run(model, sources, run, rank_results, renderings, progress_bar)
        )
    if errors:
        clip_count = len(run.jobs) + len(run.errors)
        summary = f"{len(errors)} of {clip_count} clips failed: " if clip_count > 1 else ""
        raise InputError(summary + " | ".join(dict.fromkeys(errors)))
    log.info(_format_summary(run, rank_results, seconds, output_root))
    return [path for job in run.jobs for path in job.result_paths]


def _format_summary(
    run: PreparedRun, rank_results: Sequence[list[ShardResult]], seconds: float, output_root: Path
) -> str:
    """Return the last line of a run. Its speed and noise are those of the newly restored frames."""
    frame_count = sum(len(job.frame_range) for job in run.jobs)
    summary = f"{format_count(frame_count, 'frame')} in {output_root}"
    if restored_count := sum(map(len, run.missing_indices)):
        summary += f", {restored_count / seconds:.3g} frames/s"
    if noises := [n for results in rank_results for r in results for n in r.journal.noises]:
        sigma = select_median_noise(noises, MID_GRAY).compute_variance(MID_GRAY) ** 0.5
        summary += f", noise before {sigma:.2%} of white at {MID_GRAY:.0%} gray"
    return summary


def _log_job_summary(model: Model, run: PreparedRun, conditions: Conditions) -> None:
    log.info(f"Restoring {format_count(len(run.jobs), 'clip')} with {model}")
    if any(job.conditions.contradicts(conditions) for job in run.jobs):
        log.info(
            f"The conditions in the challenge's path names override the options ({conditions})"
        )
    valid_count = sum(i not in job.frame_errors for job in run.jobs for i in job.frame_range)
    if reused_count := valid_count - sum(map(len, run.missing_indices)):
        log.info(
            f"Keeping {format_count(reused_count, 'frame')} "
            "from an earlier run with the same options"
        )
    for job in run.jobs:
        if job.rounding_note:
            log.warning(f"{job.clip.source}: {job.rounding_note}")
    for black, white in {job.levels for job in run.jobs if job.levels}:
        log.info(f"The converted frames have black at {black:g} and white at {white:g}")


def _complete_run(
    model: Model,
    sources: Sequence[Path],
    run: PreparedRun,
    rank_results: Sequence[list[ShardResult]],
    renderings: Renderings,
    progress_bar: bool,
) -> list[str]:
    """Complete each job, and write the renderings. Return one error per failed clip."""
    errors, restored_jobs = list(run.errors), []
    journals: dict[Clip, Journal] = {}
    for job, *results in zip(run.jobs, *rank_results, strict=True):
        journal = journals[job.clip] = Journal()
        for result in results:
            journal.merge(result.journal)
            job.frame_errors.update(result.frame_errors)
        fatal_error = next((result.error for result in results if result.error), None)
        has_results = not fatal_error and not set(job.frame_range) <= job.frame_errors.keys()
        frame_error = _complete_job(job, run.manifest_paths[job.clip], has_results)
        errors += filter(None, [fatal_error or frame_error])
        if has_results:
            restored_jobs.append(_exclude_invalid_frames(job))
    exposure = renderings.exposure
    if restored_jobs and (report_path := renderings.report):
        from .reports import write_run_report

        source = get_common_source(sources)
        with lock_output(report_path, REPORT_LOCK_TIMEOUT):
            write_run_report(
                report_path, source, str(model), restored_jobs, journals, errors, exposure
            )
        log.info(f"Report: {report_path}")
    if restored_jobs and (preview_path := renderings.preview):
        from .reports import write_run_preview

        with lock_output(preview_path, REPORT_LOCK_TIMEOUT):
            write_run_preview(preview_path, restored_jobs, exposure)
        log.info(f"Preview: {preview_path}")
    if restored_jobs and (movie_path := renderings.movie):
        from .movie import write_run_movie

        with lock_output(movie_path, REPORT_LOCK_TIMEOUT):
            write_run_movie(movie_path, model, run.jobs[0], exposure, progress_bar)
        log.info(f"Movie: {movie_path}")
    return errors


def _complete_job(job: Job, manifest_path: Path, has_results: bool) -> str | None:
    """Join a container's parts and finalize the manifest. Return the invalid frames' error."""
    frame_errors = {i: text for i, text in job.frame_errors.items() if i in job.frame_range}
    for index in sorted(job.frame_errors.keys() - frame_errors.keys()):
        log.warning(f"Not used as a neighbor: {job.frame_errors[index]}")
    error = format_frame_errors(job.inputs, frame_errors) if frame_errors else None
    if job.container_path and has_results:
        manifest = Manifest.read(manifest_path)
        manifest.frame_errors = frame_errors
        manifest.write(manifest_path)  # first, so that a kill leaves no black frame unrecorded
        join_container_parts(job, get_log_path(manifest_path, 0))
        error = error and f"{error}; each invalid frame is black in {job.container_path}"
    release_manifest(manifest_path, Manifest.read(manifest_path))
    return error


def _exclude_invalid_frames(job: Job) -> Job:
    """Return `job` as the report shows it: without the frames that have errors."""
    indices = [index for index in range(len(job.inputs)) if index not in job.frame_errors]
    if job.container_path:  # the output keeps its indices, so substitute the next valid input
        next_indices = (bisect_left(indices, index) for index in range(len(job.inputs)))
        return replace(
            job, inputs=[job.inputs[indices[min(n, len(indices) - 1)]] for n in next_indices]
        )
    start, stop = (bisect_left(indices, i) for i in (job.frame_range.start, job.frame_range.stop))
    return replace(
        job,
        inputs=[job.inputs[index] for index in indices],
        outputs=[job.outputs[index] for index in indices],
        frame_range=range(start, stop),
        frame_errors={},
    )
