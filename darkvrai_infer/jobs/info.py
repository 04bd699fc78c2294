"""Describes a clip, its noise, or a weights file."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..conditions import UNKNOWN_CONDITIONS, Conditions
from ..constants import WINDOW_LENGTH
from ..errors import InputError, error_context
from ..formats.challenge import FRAME_KEYS, ChallengeSequence
from ..formats.clips import Clip, find_clips
from ..imaging.bayer import infer_pattern
from ..model.config import PRESETS
from ..model.weights import load_weights
from ..motion.frame import Frame
from ..motion.window_alignment import build_window
from ..options import DEFAULT_OPTIONS, Options
from ..restore.model_loader import Model, load_model
from ..restore.noise_survey import survey_noise
from ..restore.window_stream import find_longest_shot
from .frame_listing import format_frame_errors
from .planning import plan_job
from .streaming import iter_valid_frames

MIN_SHOT_NOISE_RATIO = 0.05  # of its variance at the mean level, to that of the read noise


class _Excerpt(NamedTuple):
    """The longest shot among the first frames of a clip, and what the clip's headers give."""

    shot: list[Frame]
    levels: tuple[float, float]
    properties: dict[str, object]


def measure_noise(source: str | Path, options: Options = DEFAULT_OPTIONS) -> list[dict[str, Any]]:
    """Return the noise model of each clip at `source`, in the codes of its files.

    The noise values are standard deviations. One that cannot be measured is None.
    """
    model = load_model(device="cpu")
    return [_measure_clip(model, clip, options) for clip in find_clips(Path(source), options)]


def describe_noise(name: str, options: Options) -> Iterator[str]:
    """Yield the output lines of `info --noise` for the clips at `name`."""

    def format_value(value: float | None, unit: str) -> str:
        return "not measurable" if value is None else f"{value:.3g} {unit}"

    for record in measure_noise(name, options):
        electrons, defect_count = record["read_noise_electrons"], record["defect_count"]
        properties = {
            "levels": "black {black:g}, white {white:g}".format(**record)
            + ", clipped at black" * record["clipped_at_black"],
            "gain": format_value(record["gain"], "codes per electron"),
            "read noise": format_value(record["read_noise"], "codes")
            + (f", {electrons:.3g} electrons" if electrons else ""),
            "row noise": format_value(record["row_noise"], "codes"),
            "defects": "not measurable" if defect_count is None else defect_count,
        }
        yield from _format_section(record["source"], properties)


def describe_path(name: str, options: Options) -> Iterator[str]:
    """Yield the output lines of `info` for `name`: a clip, a tree, a weights file or a preset."""
    path = Path(name)
    if path.suffix == ".safetensors" or (name in PRESETS and not path.exists()):
        yield from _format_section(name, _get_weights_properties(name))
    else:
        for clip in find_clips(path, options):
            yield from _format_section(clip.source, _get_clip_properties(clip, options))


def _format_section(title: object, properties: dict[str, object]) -> Iterator[str]:
    yield str(title)
    for name, value in properties.items():
        text = ", ".join(f"{k}={v}" for k, v in value.items()) if isinstance(value, dict) else value
        yield f"  {name + ':':16}{text}"


def _get_weights_properties(name: str) -> dict[str, object]:
    weights = load_weights(name)
    parameter_count = sum(parameter.numel() for parameter in weights.network.parameters())
    return {"parameters": f"{parameter_count:,}", **weights.description}


def _measure_clip(model: Model, clip: Clip, options: Options) -> dict[str, Any]:
    shot, (black, white), _ = _read_excerpt(model, clip, options)
    noise, row_variance, defect_count = survey_noise(model, shot)
    gain, read_noise = noise.shot * (white - black), noise.read**0.5 * (white - black)
    # Without light, shot noise is too small a part of the variance to give the gain.
    has_gain = noise.shot * float(shot[0].planes.mean()) > MIN_SHOT_NOISE_RATIO * noise.read
    return {
        "source": str(clip.source),
        "frame_count": len(shot),
        "black": float(black),
        "white": float(white),
        "clipped_at_black": noise.clipped,
        "gain": gain if has_gain else None,
        "read_noise": read_noise,
        "read_noise_electrons": read_noise / gain if has_gain else None,
        "row_noise": None if row_variance is None else row_variance**0.5 * (white - black),
        "defect_count": defect_count,
    }


def _get_clip_properties(clip: Clip, options: Options) -> dict[str, object]:
    model = load_model(device="cpu")
    shot, _, properties = _read_excerpt(model, clip, options)
    noise = build_window(shot, len(shot) // 2).estimate_noise(model.estimate_noise).to_floats()
    return properties | {"noise": noise}


def _read_excerpt(model: Model, clip: Clip, options: Options) -> _Excerpt:
    invalid_frames: dict[str, object] = {}
    if clip.is_sequence:
        sequence = ChallengeSequence(clip.source)
        format_name = "challenge sequence" + ", with ground truth" * ("gt" in sequence.keys)
        frame_count, levels, pattern = len(FRAME_KEYS), (0.0, 1.0), options.pattern
        arrays, conditions = sequence.read_frames(), sequence.conditions
    else:
        job = plan_job(clip, Path(), UNKNOWN_CONDITIONS, options)
        frames = list(islice(iter_valid_frames(job, range(len(job.inputs))), WINDOW_LENGTH))
        if not frames:
            raise InputError(format_frame_errors(job.inputs, job.frame_errors))
        first_file = frames[0][1]
        format_name, frame_count, pattern = first_file.name, len(job.inputs), first_file.pattern
        levels = first_file.black, first_file.white
        arrays, conditions = [mosaic for _, _, mosaic in frames], Conditions(fps=first_file.fps)
        if job.frame_errors:
            invalid_frames = {"invalid": format_frame_errors(job.inputs, job.frame_errors)}
    inferred_pattern = infer_pattern(arrays[0])
    candidate_patterns = "GRBG or GBRG" if inferred_pattern == "GRBG" else "RGGB or BGGR"
    with error_context(clip.source):
        shot = find_longest_shot(model, arrays, pattern or inferred_pattern)
    properties: dict[str, object] = {
        "format": format_name,
        "frames": f"{frame_count} of {arrays[0].shape[1]}x{arrays[0].shape[0]}",
        "levels": "black {:g}, white {:g}".format(*levels),
        "order": pattern or f"not stored; looks like {candidate_patterns}",
        "conditions": conditions,
    }
    return _Excerpt(shot, levels, properties | invalid_frames)
