"""Streams the frames to score: each is decoded once, and restored by every model."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from ..conditions import Conditions
from ..errors import InputError, error_context
from ..formats.challenge import FRAME_KEYS, ChallengeSequence
from ..formats.frame_groups import StoredFrame
from ..formats.pairing import PairedClip, check_frames, find_results
from ..formats.registry import FORMATS_BY_SUFFIX, RAW_FORMATS
from ..formats.scene_names import get_sequence_scene, select_scenes
from ..imaging.bayer import infer_pattern
from ..options import DEFAULT_OPTIONS, Options
from ..report.rendering import RenderSettings
from ..restore.algorithm import CONTEXT_FRAME_COUNT
from ..restore.api import restore_clip, restore_window
from ..restore.journal import READING, Journal
from ..restore.model_loader import Model
from ..runtime.prefetch import map_with_prefetch
from .manifest import read_manifests
from .sources import find_all_sequences, get_common_source

Mosaics = list[np.ndarray]  # each float32 [H, W]


@dataclass(frozen=True)
class Sample:
    """One frame to score. Each array is a float32 [H, W] mosaic."""

    name: str
    noisy: np.ndarray
    neighbor: np.ndarray  # an adjacent noisy frame, if there is one
    reference: np.ndarray
    outputs: list[np.ndarray]  # of each model, then of each results directory
    render_settings: RenderSettings  # constant within a clip
    follows_previous: bool = False  # whether the previous sample is the preceding frame


@dataclass(frozen=True)
class EvaluationClip:
    """A clip whose headers are valid. `iter_samples` takes the result of `preload`."""

    name: str
    scene: str
    conditions: Conditions
    sample_count: int
    preload: Callable[[], Mosaics]  # may run in another thread, during the previous clip
    iter_samples: Callable[[Mosaics, Sequence[Model], Journal], Generator[Sample, None, None]]


def plan_sequences(
    sources: Sequence[Path], result_roots: Sequence[Path], options: Options, scenes: Sequence[str]
) -> list[EvaluationClip]:
    """Return the challenge sequences of `sources`. Their results are `.npy` files, as of `run`."""
    source, paths = get_common_source(sources), find_all_sequences(sources)
    if not paths:
        raise InputError(f"{source}: contains no .npz sequences; other formats need --clean")
    selected_scenes, clips = select_scenes(map(get_sequence_scene, paths), scenes, "--scene"), []
    for path in (path for path in paths if get_sequence_scene(path) in selected_scenes):
        sequence = ChallengeSequence(path)
        sequence.require_key("gt")
        name = path.relative_to(source if source.is_dir() else source.parent)
        results = [
            StoredFrame(root / name.with_suffix(".npy"), DEFAULT_OPTIONS) for root in result_roots
        ]
        check_frames(results, sequence.shape, None, str(path))
        clips.append(
            EvaluationClip(
                name.as_posix(),
                get_sequence_scene(path),
                sequence.conditions,
                1,
                partial(_read_sequence, sequence, results),
                partial(_iter_sequence_samples, sequence.conditions, name.as_posix(), options),
            )
        )
    return clips


def plan_paired_clips(
    clips: Sequence[PairedClip],
    result_roots: Sequence[Path],
    options: Options,
    result_levels: tuple[float, float] | None,
    all_takes: bool,
) -> list[EvaluationClip]:
    """Return the first take of each clip, or with `all_takes`, each take as a clip of its own."""
    get_options = partial(_get_result_options, options, result_levels, cache(_read_result_levels))
    results_by_root = [find_results(root, clips, get_options) for root in result_roots]
    planned_clips = []
    for clip, *results in zip(clips, *results_by_root, strict=True):
        take_count = max(map(len, clip.takes)) if all_takes else 1
        for take_index in range(take_count):
            frames = _select_take(clip.takes, take_index)
            stored_outputs = {
                index: [reference, *_select_take([r[index] for r in results], take_index)]
                for index, reference in enumerate(clip.references)
                if reference
            }
            planned_clips.append(
                EvaluationClip(
                    clip.name + f"/take {take_index}" * (take_count > 1),
                    clip.scene,
                    clip.conditions,
                    len(stored_outputs),
                    partial(_decode_frames, [_get_middle_reference(clip)]),
                    partial(_iter_paired_samples, clip, frames, stored_outputs, options.strength),
                )
            )
    return planned_clips


def _get_middle_reference(clip: PairedClip) -> StoredFrame:
    """Return the reference that sets the clip's rendering. The first frames are often black."""
    references = list(filter(None, clip.references))
    return references[len(references) // 2]


def _select_take(takes_by_frame: Sequence[list[StoredFrame]], take_index: int) -> list[StoredFrame]:
    for takes in takes_by_frame:
        if len(takes) <= take_index:
            raise InputError(
                f"{takes[0].path}: its frame has only {len(takes)} of the takes that "
                "--all-takes scores"
            )
    return [takes[take_index] for takes in takes_by_frame]


def _read_result_levels(directory: Path) -> dict[str, list[float] | None]:
    """Return the levels that `run` recorded for its outputs in `directory`, by file name."""
    manifests = read_manifests(directory).values()
    return {name: manifest.levels for manifest in manifests for name in manifest.outputs}


def _get_result_options(
    options: Options,
    result_levels: tuple[float, float] | None,
    read_levels: Callable[[Path], dict[str, list[float] | None]],
    path: Path,
) -> Options:
    """Use `result_levels`, or else the levels that `run` wrote, or else those of `options`."""
    if levels := result_levels or read_levels(path.parent).get(path.name):
        with error_context("--results-levels" if result_levels else path):
            return replace(options, black=levels[0], white=levels[1])
    if (
        path.name in read_levels(path.parent)
        and FORMATS_BY_SUFFIX[path.suffix.lower()] in RAW_FORMATS
    ):
        return replace(options, black=None, white=None)
    return options


def _read_sequence(sequence: ChallengeSequence, results: list[StoredFrame]) -> Mosaics:
    return [*sequence.read_frames(), sequence.read_array("gt"), *_decode_frames(results)]


def _decode_frames(frames: list[StoredFrame]) -> Mosaics:
    return [frame.decode_mosaic() for frame in frames]


def _iter_sequence_samples(
    conditions: Conditions,
    name: str,
    options: Options,
    mosaics: Mosaics,
    models: Sequence[Model],
    journal: Journal,
) -> Generator[Sample, None, None]:
    frames, (reference, *stored_outputs) = mosaics[: len(FRAME_KEYS)], mosaics[len(FRAME_KEYS) :]
    outputs = [
        restore_window(
            model,
            frames,
            conditions,
            pattern=options.pattern,
            strength=options.strength,
            journal=journal,
        )
        for model in models
    ]
    settings = RenderSettings.from_mosaic(reference, options.pattern or infer_pattern(reference))
    yield Sample(name, frames[-1], frames[-2], reference, outputs + stored_outputs, settings)


def _iter_paired_samples(
    clip: PairedClip,
    frames: list[StoredFrame],
    stored_outputs: dict[int, list[StoredFrame]],
    strength: float,
    preloaded: Mosaics,
    models: Sequence[Model],
    journal: Journal,
) -> Generator[Sample, None, None]:
    """`stored_outputs` has the reference and then the results of each frame index to score."""
    middle_frame, (middle_reference,) = _get_middle_reference(clip), preloaded
    pattern = clip.pattern or infer_pattern(middle_reference)
    settings = RenderSettings.from_mosaic(middle_reference, pattern)
    restore = partial(
        restore_clip,
        conditions=clip.conditions,
        pattern=pattern,
        strength=strength,
        journal=journal,
    )

    def decode_frame(frame: StoredFrame) -> np.ndarray:
        with journal.time_stage(READING):
            return middle_reference if frame is middle_frame else frame.decode_mosaic()

    for segment in clip.segments:
        if not (indices := [index for index in segment if index in stored_outputs]):
            continue
        first_index = max(segment.start, indices[0] - CONTEXT_FRAME_COUNT)
        start, stop = indices[0] - first_index, indices[-1] + 1 - first_index
        with ExitStack() as stack:  # closes in reverse order, which restores the thread counts
            mosaics = map_with_prefetch(decode_frame, frames[first_index : segment.stop])
            noisy_stream, *model_inputs = _tee(
                stack.enter_context(closing(mosaics)), 1 + len(models)
            )
            streams = [
                restore(model, inputs, start=start, stop=stop)
                for model, inputs in zip(models, model_inputs, strict=True)
            ]
            for stream in streams:
                stack.callback(stream.close)  # type: ignore[attr-defined]
            neighbor = None
            for index, noisy in zip(
                range(first_index, indices[-1] + 1), noisy_stream, strict=False
            ):
                outputs = [next(stream) for stream in streams] if index >= indices[0] else []
                if index in stored_outputs:
                    reference, *results = map(decode_frame, stored_outputs[index])
                    frame = frames[index]
                    yield Sample(
                        frame.path.name + f", frame {frame.index}" * (frames[-1].index > 0),
                        noisy,
                        noisy if neighbor is None else neighbor,
                        reference,
                        outputs + results,
                        settings,
                        index > segment.start and index - 1 in stored_outputs,
                    )
                neighbor = noisy


def _tee[Item](items: Iterator[Item], branch_count: int) -> list[Iterator[Item]]:
    """Like `itertools.tee`, which however frees consumed items only in blocks of 57."""
    queues: list[deque[Item]] = [deque() for _ in range(branch_count)]

    def iter_branch(queue: deque[Item]) -> Iterator[Item]:
        while True:
            if not queue:
                if (item := next(items, None)) is None:
                    return
                for each_queue in queues:
                    each_queue.append(item)
            yield queue.popleft()

    return list(map(iter_branch, queues))
