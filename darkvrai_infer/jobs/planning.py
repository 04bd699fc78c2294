"""Validates a clip against the options and assigns its output paths."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from ..conditions import Conditions
from ..errors import InputError
from ..formats.challenge import ChallengeSequence
from ..formats.clips import Clip
from ..formats.dng import DngFile
from ..formats.frame_file import HEADER_ALLOWANCE, FrameFile
from ..formats.levels import estimate_rounding_loss
from ..formats.registry import FORMATS_BY_NAME, open_frame
from ..imaging.bayer import infer_pattern
from ..options import MONOCHROME, Options
from ..sensor.filter_layout import contradicts_pattern
from .darks import DarkClip
from .frame_listing import FrameRef, format_frame_errors, list_frames

log = logging.getLogger(__name__)

MAX_ROUNDING_LOSS = 0.5  # dB; a larger loss is reported


@dataclass(frozen=True)
class Job:
    """The inputs, outputs and settings for restoring one clip. `shape` is (height, width)."""

    clip: Clip
    options: Options
    conditions: Conditions
    inputs: list[FrameRef]
    outputs: list[Path]  # one for each input
    frame_range: range
    shape: tuple[int, int]
    output_sizes: list[int]  # estimated bytes, one for each input
    pattern: str | None = None
    convert_to: type[FrameFile] | None = None
    levels: tuple[float, float] | None = None  # of converted frames, if their format stores none
    fps_override: float | None = None  # replaces the frame rate of each file
    rounding_note: str | None = None  # set if integer output loses much of the gain
    container_path: Path | None = None  # the multi-frame file that `outputs` are joined into
    frame_errors: dict[int, str] = field(default_factory=dict)  # of unreadable inputs, by index
    dark: DarkClip | None = None

    @property
    def result_paths(self) -> list[Path]:
        """The final output files: the container, or one file per frame in `frame_range`."""
        return (
            [self.container_path]
            if self.container_path
            else [self.outputs[index] for index in self.frame_range]
        )

    @property
    def crop_slices(self) -> tuple[slice, slice]:
        """The (rows, columns) to restore. Offsets are even, which preserves the Bayer pattern."""
        left, top, width, height = self.options.crop or (0, 0, self.shape[1], self.shape[0])
        return slice(top // 2 * 2, top + height), slice(left // 2 * 2, left + width)

    def prepare_mosaic(self, mosaic: np.ndarray) -> np.ndarray:
        """Return the part of a decoded [H, W] `mosaic` to restore, without the dark's pattern."""
        corrected = self.dark.correction.correct_mosaic(mosaic) if self.dark else mosaic
        return corrected[self.crop_slices]

    def open_input_frame(self, index: int) -> FrameFile:
        """Open input frame `index` of the clip."""
        path, frame_index = self.inputs[index]
        frame = open_frame(path, self.options, frame_index)
        frame.fps = self.fps_override or frame.fps
        return frame

    def find_missing_frames(self) -> list[int]:
        """Return the indices in `frame_range` that are readable and have no output yet."""
        if self.container_path and self.container_path.exists():
            return []
        return [
            index
            for index in self.frame_range
            if index not in self.frame_errors and not self.outputs[index].exists()
        ]


def plan_job(
    clip: Clip,
    output_directory: Path,
    conditions: Conditions,
    options: Options,
    dark: DarkClip | None = None,
) -> Job:
    """Build and validate the job for `clip`, without writing."""
    job = (_plan_sequence if clip.is_sequence else _plan_frames)(
        clip, output_directory, conditions, options
    )
    if not job.frame_range:
        raise InputError(
            f"{clip.source}: has {len(job.inputs)} frames, "
            f"none in --frames={options.format_frames()}"
        )
    if any(
        axis_slice.stop > size for axis_slice, size in zip(job.crop_slices, job.shape, strict=True)
    ):
        raise InputError(
            f"{clip.source}: is {job.shape[1]}x{job.shape[0]}, "
            f"and --crop={options.format_crop()} is out of bounds"
        )
    if dark:
        index = next(index for index in range(len(job.inputs)) if index not in job.frame_errors)
        dark.check_clip(clip, job.shape, None if clip.is_sequence else job.open_input_frame(index))
    return replace(job, dark=dark)


def _plan_sequence(
    clip: Clip, output_directory: Path, conditions: Conditions, options: Options
) -> Job:
    if options.format not in (None, "npy") or options.compress:
        raise InputError(
            f"{clip.source}: a challenge sequence supports only uncompressed .npy output, "
            f"got --format={options.format} and --compress={options.compress}"
        )
    sequence = ChallengeSequence(clip.source)
    return Job(
        clip,
        options,
        sequence.conditions.fill_missing_fields(conditions),
        inputs=[(clip.source, 0)],
        outputs=[output_directory / f"{clip.source.stem}.npy"],
        frame_range=range(1),
        shape=sequence.shape,
        output_sizes=[4 * sequence.shape[0] * sequence.shape[1] + HEADER_ALLOWANCE],
        pattern=options.pattern,
    )


def _plan_frames(
    clip: Clip, output_directory: Path, conditions: Conditions, options: Options
) -> Job:
    inputs, output_sizes, frame_errors = list_frames(clip, options)
    middle_frame, mosaic = _decode_middle_frame(inputs, frame_errors, options)
    path = middle_frame.path
    output_type = FORMATS_BY_NAME[
        options.format or middle_frame.default_output or middle_frame.name.lower()
    ]
    if options.compress and output_type is not DngFile:
        raise InputError(
            f"{clip.source}: --compress requires DNG output, not {output_type.name}; "
            "set --format dng"
        )
    if output_type is DngFile and not middle_frame.pattern:
        raise InputError(
            f"{clip.source}: DNG output requires a Bayer pattern, "
            "but the input stores none; set --pattern"
        )
    needs_conversion = not isinstance(middle_frame, output_type)
    container_path = (
        output_directory / path.name
        if middle_frame.frame_count > 1 and not needs_conversion
        else None
    )

    def get_output_name(path: Path, index: int) -> str:
        if container_path:
            return f".{path.name}.{index}.part"
        index_suffix = f"_{index:06}" if middle_frame.frame_count > 1 else ""
        return (
            path.stem
            + index_suffix
            + (output_type.suffixes[0] if needs_conversion else path.suffix)
        )

    levels = middle_frame.get_output_levels()
    has_new_levels = needs_conversion or levels != (middle_frame.black, middle_frame.white)
    return Job(
        clip,
        options,
        conditions.fill_missing_fields(Conditions(fps=middle_frame.fps)),
        inputs=inputs,
        outputs=[output_directory / get_output_name(*frame) for frame in inputs],
        frame_range=range(len(inputs))[slice(*options.frames)],
        shape=middle_frame.shape,
        output_sizes=output_sizes,
        pattern=_resolve_pattern(middle_frame, mosaic),
        convert_to=output_type if needs_conversion else None,
        levels=levels if has_new_levels and output_type is not DngFile else None,
        fps_override=conditions.fps,
        rounding_note=_describe_rounding_loss(middle_frame, mosaic),
        container_path=container_path,
        frame_errors=frame_errors,
    )


def _decode_middle_frame(
    inputs: list[FrameRef], frame_errors: dict[int, str], options: Options
) -> tuple[FrameFile, np.ndarray]:
    """Decode the first readable frame from the middle on. Add failures to `frame_errors`."""
    middle_index = len(inputs) // 2  # the first frames are often black
    for index in (*range(middle_index, len(inputs)), *reversed(range(middle_index))):
        if index not in frame_errors:
            try:
                frame = open_frame(inputs[index][0], options, inputs[index][1])
                return frame, frame.decode_mosaic()
            except InputError as error:
                frame_errors[index] = str(error)
    raise InputError(format_frame_errors(inputs, frame_errors))


def _describe_rounding_loss(frame: FrameFile, mosaic: np.ndarray) -> str | None:
    """Return a note if rounding the restored `mosaic` would cost over `MAX_ROUNDING_LOSS`."""
    losses = [
        estimate_rounding_loss(mosaic, white - black, frame.options.strength)
        for black, white in (frame.get_output_levels(), frame.get_16_bit_levels())
    ]
    if frame.get_output_dtype().kind == "f" or losses[0] <= MAX_ROUNDING_LOSS:
        return None
    formats = "npy" if losses[1] > MAX_ROUNDING_LOSS else "tiff or --format npy"
    return (
        f"rounding to the output's integer codes may cost up to {losses[0]:.1f} dB of the gain; "
        f"--format {formats} keeps it"
    )


def _resolve_pattern(frame: FrameFile, mosaic: np.ndarray) -> str:
    """Return the declared Bayer pattern, or infer one. Warn if the pixels contradict it."""
    if frame.pattern == MONOCHROME:
        return MONOCHROME
    if frame.pattern and contradicts_pattern(torch.from_numpy(mosaic), frame.pattern):
        candidate_patterns = "RGGB or BGGR" if frame.pattern.startswith("G") else "GRBG or GBRG"
        log.warning(
            f"{frame.path}: the declared Bayer pattern is {frame.pattern}, "
            f"but the image looks like {candidate_patterns}; if so, set --pattern"
        )
    return frame.pattern or infer_pattern(mosaic)
