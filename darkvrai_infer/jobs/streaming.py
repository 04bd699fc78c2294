"""Restores one job's frames from disk to disk: reading, restoring and writing run concurrently."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path

import cv2
import numpy as np

from ..errors import InputError
from ..formats.challenge import FRAME_KEYS, ChallengeSequence
from ..formats.frame_file import FrameFile
from ..restore.algorithm import CONTEXT_FRAME_COUNT
from ..restore.api import restore_clip, restore_window
from ..restore.journal import READING, WRITING, Journal
from ..restore.model_loader import Model
from ..runtime.prefetch import map_with_prefetch
from .manifest import write_output
from .planning import Job

MAX_CODEC_THREAD_COUNT = 8  # for decoding and for encoding; each thread holds one more frame
SEQUENCE_THREAD_COUNT = 4

DecodedFrame = tuple[int, FrameFile, np.ndarray]  # index in the job, file and [H, W] mosaic


def restore_challenge_sequence(
    model: Model, job: Job, journal: Journal, log_path: Path
) -> Iterator[None]:
    """Restore a challenge sequence's last frame, write it as .npy, and yield once.

    An invalid earlier frame is left out of the window, and raises `InputError` after the write.
    """
    sequence, errors = ChallengeSequence(job.clip.source), []

    def read_frame(key: str) -> np.ndarray | None:
        try:
            return sequence.read_array(key)
        except InputError as error:
            if key == FRAME_KEYS[-1]:
                raise
            errors.append(str(error))
            return None

    with journal.time_stage(READING):
        arrays = map_with_prefetch(read_frame, FRAME_KEYS, SEQUENCE_THREAD_COUNT)
        frames = [array for array in arrays if array is not None]
    frames[-1][job.crop_slices] = restore_window(
        model,
        map(job.prepare_mosaic, frames),
        job.conditions,
        pattern=job.pattern,
        strength=job.options.strength,
        chroma_strength=job.options.chroma_strength,
        journal=journal,
    )
    with journal.time_stage(WRITING), write_output(job.outputs[0], log_path) as file:
        np.save(file, frames[-1])
    yield
    if errors:
        raise InputError(f"{' | '.join(sorted(errors))}; {job.outputs[0]} uses the other frames")


def restore_frame_range(
    model: Model, job: Job, frame_range: range, journal: Journal, log_path: Path
) -> Iterator[None]:
    """Restore `frame_range`, and yield once per file written. No window reaches across a gap's cut.

    A frame that fails to decode is added to `job.frame_errors`, and left out of every window.
    """
    for start, stop in pairwise((0, *job.clip.cuts, len(job.inputs))):
        if selection := range(max(start, frame_range.start), min(stop, frame_range.stop)):
            if start and selection.start == start:
                journal.cuts.add(start)
            yield from _restore_segment(
                model, job, range(start, stop), selection, journal, log_path
            )


def _restore_segment(
    model: Model, job: Job, segment: range, selection: range, journal: Journal, log_path: Path
) -> Iterator[None]:
    """Decode, restore and write `selection` concurrently, with context from `segment`."""
    thread_count = min(cv2.getNumberOfCPUs() // 2, MAX_CODEC_THREAD_COUNT)  # honors cgroup limits
    context_indices = _find_context_indices(job, range(segment.start, selection.start))
    pending_writes: deque[tuple[int, FrameFile, np.ndarray | None]] = deque()
    read_indices, local_journal = [], Journal()

    def decode_frame(index: int) -> DecodedFrame | None:
        with local_journal.time_stage(READING):
            decoded_frame = _decode_frame(job, index)
        if not decoded_frame and index < selection.start:  # it would shift the results
            raise InputError(job.frame_errors[index])
        return decoded_frame

    def iter_mosaics() -> Iterator[np.ndarray]:
        # Frames are read lazily, so the indices can extend to the end of the segment.
        indices = chain(context_indices, range(selection.start, segment.stop))
        decoded_frames = map_with_prefetch(decode_frame, indices, max(2, thread_count))
        for index, frame, mosaic in filter(None, decoded_frames):
            if index in selection:
                pending_writes.append((index, frame, mosaic if job.options.crop else None))
            read_indices.append(index)
            yield job.prepare_mosaic(mosaic)

    def write_frame(task: tuple[np.ndarray, int, FrameFile, np.ndarray | None]) -> None:
        restored, index, frame, full_mosaic = task
        if full_mosaic is not None:
            full_mosaic[job.crop_slices], restored = restored, full_mosaic
        with local_journal.time_stage(WRITING), write_output(job.outputs[index], log_path) as file:
            if job.convert_to:
                job.convert_to.write_new(restored, file, frame)
            else:
                frame.write_mosaic(restored, file)

    results = restore_clip(
        model,
        iter_mosaics(),
        job.conditions,
        pattern=job.pattern,
        strength=job.options.strength,
        chroma_strength=job.options.chroma_strength,
        start=len(context_indices),
        stop=len(context_indices) + len(selection),
        journal=local_journal,
    )
    # For each invalid frame in `selection`, `results` may have one frame from after its end.
    tasks = ((result, *pending_writes.popleft()) for result in results if pending_writes)
    yield from map_with_prefetch(write_frame, tasks, max(1, thread_count))
    local_journal.cuts = {read_indices[cut] for cut in local_journal.cuts}
    journal.merge(local_journal)


def iter_valid_frames(job: Job, indices: Iterable[int]) -> Iterator[DecodedFrame]:
    """Decode the frames `indices` lazily. Add those that fail to `job.frame_errors`."""
    return filter(None, (_decode_frame(job, index) for index in indices))


def _decode_frame(job: Job, index: int) -> DecodedFrame | None:
    """Decode frame `index`, or record its error in `job.frame_errors` and return None."""
    if index in job.frame_errors:
        return None
    try:
        frame = job.open_input_frame(index)
        return index, frame, frame.decode_mosaic()
    except InputError as error:
        job.frame_errors[index] = str(error)
        return None


def _find_context_indices(job: Job, preceding_range: range) -> list[int]:
    """Return the valid indices of the last `CONTEXT_FRAME_COUNT` distinct frames of a range."""
    indices, distinct_count, next_mosaic = [], 0, None
    for index, _, mosaic in iter_valid_frames(job, reversed(preceding_range)):
        indices.append(index)
        mosaic = mosaic[job.crop_slices]
        distinct_count += next_mosaic is None or not np.array_equal(mosaic, next_mosaic)
        if distinct_count == CONTEXT_FRAME_COUNT:
            break
        next_mosaic = mosaic
    return indices[::-1]
