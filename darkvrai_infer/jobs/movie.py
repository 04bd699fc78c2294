"""Renders a job's restored frames as a movie, with one exposure and white balance for each shot."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from ..formats.capture_tags import read_timecode
from ..formats.dng_tags import convert_frame_rate
from ..imaging.bayer import infer_pattern, pack_bayer, unpack_bayer
from ..motion.frame import Frame
from ..motion.shot_detection import CutDetector
from ..report.movie import read_audio_format, write_movie
from ..report.rendering import RenderSettings
from ..restore.model_loader import Model
from ..runtime.prefetch import map_with_prefetch
from ..runtime.progress import create_progress_bar
from ..sensor.noise import Noise
from .planning import Job
from .renderings import list_audio_paths
from .reports import DEFAULT_FPS, make_render_settings, read_result

THUMBNAIL_SIZE = 160  # packed pixels along the shorter edge, at least
CUT_TOLERANCE = 0.03  # a noise sigma that the cut test adds, relative to the frame's mean
MIN_EXPOSURE_RATIO = 2**0.5  # of adjacent shots; a smaller change would look like flicker
RENDER_THREAD_COUNT = 3
AUDIO_LENGTH_TOLERANCE = 1.1  # the longest recording that a WAV file spans, relative to its length


def write_run_movie(
    path: Path, model: Model, job: Job, exposure: float | None, progress_bar: bool
) -> None:
    """Write `job.frame_range` to `path`. `exposure` is in stops, or None for automatic."""
    frame_rate = convert_frame_rate(job.conditions.fps or DEFAULT_FPS)
    audio_path = next(iter(list_audio_paths(job.clip)), None)
    audio_frame_count = read_audio_format(audio_path)[2] * float(frame_rate) if audio_path else 0
    start, indices = _plan_timeline(job, audio_frame_count)

    def iter_tasks() -> Iterator[tuple[int, RenderSettings]]:
        for shot, gain in _find_shots(model, job, indices):
            middle = shot[len(shot) // 2]
            settings = make_render_settings(job, middle, read_result(job, middle), exposure)
            settings = replace(settings, exposure=gain) if exposure is None else settings
            yield from ((index, settings) for index in shot)

    images = map_with_prefetch(
        lambda task: task[1].render_bt709(read_result(job, task[0])),
        iter_tasks(),
        RENDER_THREAD_COUNT,
    )
    has_first_frame = indices[0] == job.frame_range.start and not job.clip.is_sequence
    with create_progress_bar(progress_bar, "frame", images, total=len(indices)) as progress:
        write_movie(
            path,
            iter(progress),
            frame_rate,
            read_timecode(job.open_input_frame(indices[0])) if has_first_frame else None,
            audio_path,
            (float(start / frame_rate), float((start + len(indices)) / frame_rate)),
        )


def _plan_timeline(job: Job, audio_frame_count: float) -> tuple[int, list[int]]:
    """Return the movie's start in the recording, in frames, and the index that each frame shows.

    The preceding frame replaces an invalid one, and a dropped one if the audio spans all of those.
    """
    gaps = dict(job.clip.gaps)
    if len(job.inputs) + sum(gaps.values()) > AUDIO_LENGTH_TOLERANCE * audio_frame_count:
        gaps = {}
    indices = [next(index for index in job.frame_range if index not in job.frame_errors)]
    for index in job.frame_range[1:]:
        indices += indices[-1:] * gaps.get(index, 0)
        indices.append(indices[-1] if index in job.frame_errors else index)
    start = job.frame_range.start
    return start + sum(count for index, count in gaps.items() if index <= start), indices


@torch.inference_mode()
def _find_shots(model: Model, job: Job, indices: Sequence[int]) -> list[tuple[list[int], float]]:
    """Split `indices` at the cuts, and return each shot with its median automatic exposure gain.

    It reads the results, so a resumed run gives the same movie as an uninterrupted one.
    """
    gains = []

    def analyze_frame(index: int) -> Frame:
        mosaic = read_result(job, index)
        height, width = (size // 2 * 2 for size in mosaic.shape)
        planes = pack_bayer(torch.from_numpy(mosaic[:height, :width]))
        planes = torch.nn.functional.avg_pool2d(
            planes, max(1, min(planes.shape[1:]) // THUMBNAIL_SIZE)
        )
        pattern = job.pattern or infer_pattern(mosaic)
        gains.append(RenderSettings.from_mosaic(unpack_bayer(planes).numpy(), pattern).exposure)
        planes = planes.to(model.device)
        shot, read, clipped = model.estimate_noise(planes)
        return Frame(planes, Noise(shot, read + (CUT_TOLERANCE * planes.mean()) ** 2, clipped))

    marks = CutDetector(True, model.device).mark_cuts(map(analyze_frame, indices))
    cuts = set(job.clip.cuts)
    starts = [
        position
        for position, (_, is_cut) in enumerate(marks)
        if is_cut or not position or indices[position] in cuts
    ]
    shots: list[tuple[list[int], float]] = []
    for start, stop in pairwise([*starts, len(indices)]):
        gain = float(np.median(gains[start:stop]))
        if shots and 1 / MIN_EXPOSURE_RATIO < gain / shots[-1][1] < MIN_EXPOSURE_RATIO:
            shots[-1][0].extend(indices[start:stop])
        else:
            shots.append((list(indices[start:stop]), gain))
    return shots
