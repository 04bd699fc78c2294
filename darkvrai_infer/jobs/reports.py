"""Builds a run's HTML report and preview video from its input and output files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from ..formats.challenge import ChallengeSequence
from ..formats.clips import Clip
from ..formats.npy import load_array
from ..formats.registry import open_frame
from ..imaging.bayer import infer_pattern
from ..report.comparison import Comparison, load_sequence_comparison
from ..report.figures import render_figures
from ..report.page import count_clips_with_figures, write_page
from ..report.rendering import RenderSettings
from ..restore.journal import Journal
from ..runtime.prefetch import map_with_prefetch
from .planning import Job

DEFAULT_FPS = 24
STILL_SECONDS = 0.5  # the duration of a challenge sequence's one restored frame in a preview


def write_run_report(
    path: Path,
    source: Path,
    model_description: str,
    jobs: Sequence[Job],
    journals: Mapping[Clip, Journal],
    failures: Iterable[str],
    exposure: float | None = None,
) -> None:
    """Write the HTML report of the completed `jobs` and the `failures` messages to `path`."""
    root = source.parent if source.is_file() else source
    names = [str(Path(root.absolute().name, job.clip.source.relative_to(root))) for job in jobs]
    with ThreadPoolExecutor() as pool:
        figures = pool.map(
            lambda job: render_figures(
                load_job_comparison(job, exposure), journals[job.clip].noises
            ),
            jobs[: count_clips_with_figures([job.shape for job in jobs])],
        )
    write_page(
        path,
        source,
        model_description,
        dict(zip(names, figures, strict=False)),
        [journals[job.clip] for job in jobs],
        clips=[
            (name, job.shape, len(job.frame_range), journals[job.clip])
            for name, job in zip(names, jobs, strict=True)
        ],
        failures=list(failures),
    )


def write_run_preview(path: Path, jobs: Sequence[Job], exposure: float | None = None) -> None:
    """Write the clips of `jobs` one after another, at the first clip's size and frame rate."""
    from ..report.preview import MAX_PREVIEW_SIZE, write_preview

    fps = DEFAULT_FPS if jobs[0].clip.is_sequence else jobs[0].conditions.fps or DEFAULT_FPS
    fps = min(max(fps, 1), 240)

    def render_clip(job: Job) -> Iterator[list[np.ndarray]]:
        comparison = load_job_comparison(job, exposure)

        def render_pair(pair: Sequence[np.ndarray]) -> list[np.ndarray]:
            return [
                comparison.render_settings.render_srgb(mosaic, MAX_PREVIEW_SIZE) for mosaic in pair
            ]

        if job.clip.is_sequence:
            frame_count = max(1, round(fps * STILL_SECONDS))
            return repeat(render_pair((comparison.noisy, comparison.restored)), frame_count)
        return map_with_prefetch(
            lambda index: render_pair(read_frame_pair(job, index)), job.frame_range, 2
        )

    write_preview(path, chain.from_iterable(map(render_clip, jobs)), fps)


def load_job_comparison(job: Job, exposure: float | None = None) -> Comparison:
    """Load the noisy and restored versions of the middle frame of `job.frame_range`."""
    index = job.frame_range[len(job.frame_range) // 2]
    if job.clip.is_sequence:
        restored = np.array(load_array(job.outputs[0]))
        return load_sequence_comparison(
            ChallengeSequence(job.clip.source), restored, job.pattern, job.crop_slices, exposure
        )
    noisy, restored = read_frame_pair(job, index)
    neighbor = job.open_input_frame(index - 1 if index else min(1, len(job.inputs) - 1))
    render_settings = make_render_settings(job, index, restored, exposure)
    return Comparison(noisy, restored, neighbor.decode_mosaic()[job.crop_slices], render_settings)


def make_render_settings(
    job: Job, index: int, restored: np.ndarray, exposure: float | None
) -> RenderSettings:
    """Return the settings for `restored`, from `read_result`. `exposure` is in stops."""
    source = None if job.clip.is_sequence else job.open_input_frame(index)
    pattern = job.pattern or infer_pattern(restored)
    return RenderSettings.from_mosaic(restored, pattern, source, job.crop_slices, exposure)


def read_frame_pair(job: Job, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the cropped (noisy, restored) mosaics of frame `index`, each float32 (H, W)."""
    return job.open_input_frame(index).decode_mosaic()[job.crop_slices], read_result(job, index)


def read_result(job: Job, index: int) -> np.ndarray:
    """Return the cropped float32 [H, W] restored mosaic of frame `index`."""
    if job.clip.is_sequence:
        return np.array(load_array(job.outputs[0]))[job.crop_slices]
    options = job.open_input_frame(index).get_output_options()
    if job.container_path:
        result = open_frame(job.container_path, options, index - job.frame_range.start)
    else:
        result = open_frame(job.outputs[index], options)
    return result.decode_mosaic()[job.crop_slices]
