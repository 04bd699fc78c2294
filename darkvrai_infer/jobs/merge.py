"""`merge_path`: merges the frames of one clip into one still file."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ..conditions import UNKNOWN_CONDITIONS, Conditions
from ..errors import InputError, error_context
from ..formats.dng import DngFile
from ..formats.registry import FORMATS_BY_SUFFIX
from ..options import DEFAULT_OPTIONS, OUTPUT_FORMATS, Options
from ..restore.burst import find_sharpest_frame, merge_frames
from ..restore.model_loader import Model
from ..runtime.atomic import atomic_write, lock_output, require_disk_space
from ..runtime.progress import create_progress_bar, format_count
from .darks import DarkClip
from .frame_listing import format_frame_errors
from .planning import Job, plan_job
from .sources import find_single_clip
from .streaming import iter_valid_frames

log = logging.getLogger(__name__)


def merge_path(
    model: Model,
    source: str | Path,
    output: str | Path,
    conditions: Conditions = UNKNOWN_CONDITIONS,
    options: Options = DEFAULT_OPTIONS,
    *,
    reference: int | None = None,
    overwrite: bool = False,
    progress_bar: bool = False,
) -> Path:
    """Merge the clip at `source` into the file `output`, whose suffix selects the format.

    The still has the view and metadata of the frame with index `reference`, or of the sharpest.
    Invalid frames are left out, and raise `InputError` after the still is written.
    """
    output = Path(output)
    job = _plan_merge(Path(source), output, conditions, options)
    if reference is not None and reference not in job.frame_range:
        first, last = job.frame_range[0], job.frame_range[-1]
        raise InputError(f"--reference={reference} must be from {first} to {last}")
    with lock_output(output):
        _check_output(job, output, overwrite)
        indices: list[int] = []

        def iter_mosaics() -> Iterator[torch.Tensor]:
            for index, _, mosaic in iter_valid_frames(job, job.frame_range):
                indices.append(index)
                yield torch.from_numpy(job.prepare_mosaic(mosaic))
            if not indices or reference in job.frame_errors:
                raise InputError(format_frame_errors(job.inputs, job.frame_errors))

        sharpest_position = find_sharpest_frame(iter_mosaics())
        reference = indices[sharpest_position] if reference is None else reference
        used_count = _write_still(model, job, indices, reference, output, progress_bar)
    log.info(
        f"Merged {used_count} of {format_count(len(job.frame_range), 'frame')} "
        f"into {output}, with frame {reference} as the reference"
    )
    if errors := {i: text for i, text in job.frame_errors.items() if i in job.frame_range}:
        raise InputError(f"{format_frame_errors(job.inputs, errors)}; {output} uses the others")
    return output


def _plan_merge(source: Path, output: Path, conditions: Conditions, options: Options) -> Job:
    file_format = FORMATS_BY_SUFFIX.get(output.suffix.lower())
    if not file_format or (format_name := file_format.name.lower()) not in OUTPUT_FORMATS:
        suffixes = ", ".join(f".{name}" for name in OUTPUT_FORMATS)
        raise InputError(f"--output={output}: the file name must end in one of {suffixes}")
    if options.strength != 1 or options.chroma_strength not in (None, 1):
        raise InputError("merge removes all noise, so strength and chroma_strength must be 1")
    options = replace(options, format=format_name)
    clip = find_single_clip(source, options)
    if clip.is_sequence:
        raise InputError(f"{clip.source}: is a challenge sequence of one window; use `run`")
    return plan_job(clip, output.parent, conditions, options, DarkClip.load(options))


def _check_output(job: Job, output: Path, overwrite: bool) -> None:
    input_paths = (*job.clip.files, *(job.dark.clip.files if job.dark else ()))
    if output.exists() and any(path.exists() and output.samefile(path) for path in input_paths):
        raise InputError(f"{output}: the output would overwrite this input; use another --output")
    if os.path.lexists(output) and not overwrite:
        raise InputError(f"{output}: exists; pass --overwrite to replace it")
    require_disk_space(output.parent, max(job.output_sizes))


def _write_still(
    model: Model, job: Job, indices: list[int], reference: int, output: Path, progress_bar: bool
) -> int:
    """Merge the frames `indices` of `job` into `output`, and return how many were used."""
    read_positions = set()

    def read_frame(position: int) -> np.ndarray:
        read_positions.add(position)
        progress.update(len(read_positions) - progress.n)
        return job.prepare_mosaic(job.open_input_frame(indices[position]).decode_mosaic())

    frame = job.open_input_frame(reference)
    mosaic = frame.decode_mosaic()
    with (
        create_progress_bar(progress_bar, "frame", total=len(indices)) as progress,
        error_context(job.clip.source),
    ):
        mosaic[job.crop_slices], used_count = merge_frames(
            model, read_frame, len(indices), indices.index(reference), job.conditions, job.pattern
        )
    output_type = FORMATS_BY_SUFFIX[output.suffix.lower()]
    with atomic_write(output) as file:
        if output_type is DngFile and isinstance(frame, DngFile):
            frame.write_mosaic(mosaic, file)
        else:
            output_type.write_new(mosaic, file, frame)
    if output_type is not DngFile:
        log.info("The still has black at {:g} and white at {:g}".format(*frame.get_output_levels()))
    return used_count
