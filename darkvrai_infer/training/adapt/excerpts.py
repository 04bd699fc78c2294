"""Excerpts: short crops of the input clips, sampled across time and across the frame."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, product, starmap, zip_longest
from pathlib import Path

import numpy as np

from ...conditions import UNKNOWN_CONDITIONS, Conditions
from ...formats.challenge import ChallengeSequence
from ...formats.clips import find_clips
from ...jobs.planning import Job, plan_job
from ...jobs.streaming import iter_valid_frames
from ...motion.frame import Frame
from ...options import Options
from ...restore.model_loader import Model
from ...restore.window_stream import find_longest_shot

log = logging.getLogger(__name__)

MIN_EXCERPT_LENGTH, MAX_EXCERPT_LENGTH = 8, 13
EXCERPT_SHAPE = (512, 768)  # mosaic pixels
MAX_CANDIDATE_COUNT = 48


def find_excerpts(
    model: Model, sources: Sequence[Path], options: Options
) -> Iterator[tuple[list[Frame], Conditions]]:
    """Yield the frames of one shot and their conditions, round-robin by clip, with a fixed seed."""
    rng = np.random.default_rng(0)
    clips = [clip for source in sources for clip in find_clips(source, options)]
    clip_indices = rng.permutation(len(clips))[:MAX_CANDIDATE_COUNT]
    jobs = [plan_job(clips[index], Path(), UNKNOWN_CONDITIONS, options) for index in clip_indices]
    interleaved = chain.from_iterable(
        zip_longest(*(_sample_excerpt_locations(rng, job) for job in jobs))
    )
    for job, start_index, area in list(filter(None, interleaved))[:MAX_CANDIDATE_COUNT]:
        if job.clip.is_sequence:
            arrays = ChallengeSequence(job.clip.source).read_frames(area)
        else:
            indices = range(len(job.inputs))[start_index : start_index + MAX_EXCERPT_LENGTH]
            bounds = (
                indices.start,
                *(cut for cut in job.clip.cuts if cut in indices),
                indices.stop,
            )
            indices = max(starmap(range, pairwise(bounds)), key=len)
            arrays = [mosaic[area].copy() for _, _, mosaic in iter_valid_frames(job, indices)]
            for index in job.frame_errors.keys() & indices:
                log.warning(f"Skipped {job.frame_errors[index]}")
        frames = find_longest_shot(model, arrays, job.pattern) if arrays else []
        if len(frames) >= MIN_EXCERPT_LENGTH:
            yield frames, job.conditions


def _sample_excerpt_locations(
    rng: np.random.Generator, job: Job
) -> list[tuple[Job, int, tuple[slice, slice]]]:
    """Sample disjoint (job, start index, area), so that held-out noise is never trained on."""
    rows, columns = (
        _split_into_spans(size, length)
        for size, length in zip(job.shape, EXCERPT_SHAPE, strict=True)
    )
    start_indices = [span.start for span in _split_into_spans(len(job.inputs), MAX_EXCERPT_LENGTH)]
    candidates = list(product([job], start_indices, product(rows, columns)))
    indices = rng.choice(len(candidates), min(len(candidates), MAX_CANDIDATE_COUNT), replace=False)
    return [candidates[index] for index in indices]


def _split_into_spans(size: int, length: int) -> list[slice]:
    """Split `size` into centered, adjacent slices of `length`, from an even offset."""
    margin = size % length // 4 * 2 if size > length else 0
    starts = range(margin, max(size - length, 0) + 1, length)
    return [slice(start, start + length) for start in starts]
