"""Scores models and stored results on paired clips or challenge sequences."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from ..errors import InputError
from ..formats.pairing import find_paired_clips
from ..options import DEFAULT_OPTIONS, Options
from ..report.overwrite_check import check_replaceable
from ..report.page import MAX_FIGURE_COUNT
from ..restore.journal import READING, Journal
from ..restore.model_loader import Model
from ..runtime.prefetch import map_with_prefetch
from ..runtime.progress import create_progress_bar
from .evaluation_report import WorstFrame, write_evaluation_report
from .evaluation_samples import EvaluationClip, Mosaics, plan_paired_clips, plan_sequences
from .scores import ClipScorer, Score, compute_means
from .sources import PathArguments, get_common_source, parse_sources

log = logging.getLogger(__name__)


def evaluate(
    model: Model | Sequence[Model],
    source: PathArguments,
    *,
    clean: str | Path | None = None,
    results: PathArguments = (),
    options: Options = DEFAULT_OPTIONS,
    results_levels: tuple[float, float] | None = None,
    scenes: Sequence[str] = (),
    all_takes: bool = False,
    report: str | Path | None = None,
    group_by: Sequence[str] = (),
    progress_bar: bool = False,
) -> list[Score]:
    """Return a `Score` for each clip and method: the models, then the directories of `results`.

    With `clean`, each frame of `source` that has a reference in that tree is scored, and `options`
    gives the levels and layout of both trees. Without it, the last frame of each challenge
    sequence is scored against its `gt`. `report` names an HTML page of the scores, with images of
    the lowest-PSNR frames. The other keywords match the options of the command.
    """
    sources, result_roots = parse_sources(source), parse_sources(results) if results else []
    models = [model] if isinstance(model, Model) else list(model)
    methods = _number_duplicates([*(m.weights.name for m in models), *map(str, result_roots)])
    if not methods:
        raise InputError("nothing to score: model and results are both empty")
    if options.crop or options.frames != DEFAULT_OPTIONS.frames:
        raise InputError("options.crop and options.frames are not supported by evaluate")
    if report:
        check_replaceable(Path(report))
    if not clean:
        clips = plan_sequences(sources, result_roots, options, scenes)
    elif sources[1:]:
        raise InputError(f"--clean={clean} takes one --input; use --scene to select its scenes")
    else:
        paired_clips = find_paired_clips(sources[0], Path(clean), options, scenes)
        clips = plan_paired_clips(paired_clips, result_roots, options, results_levels, all_takes)
        if not all_takes and any(takes[1:] for clip in paired_clips for takes in clip.takes):
            log.info("Scoring the first take of each frame; --all-takes scores the others too")

    scores, journal = [], Journal()
    worst_frames: list[WorstFrame] = []
    frame_count = sum(clip.sample_count for clip in clips)

    def preload_clip(clip: EvaluationClip) -> Mosaics:
        with journal.time_stage(READING):
            return clip.preload()

    with create_progress_bar(progress_bar, "frame", total=frame_count, leave=False) as bar:
        for clip, mosaics in zip(clips, map_with_prefetch(preload_clip, clips), strict=True):
            clip_scores, worst_frame = _score_clip(clip, mosaics, models, methods, bar.update)
            scores += clip_scores
            journal.merge(worst_frame.journal)
            if report:
                worst_frames = sorted([*worst_frames, worst_frame], key=lambda frame: frame.psnr)
                del worst_frames[MAX_FIGURE_COUNT:]
    if report:
        description = ", ".join([*map(str, models), *(f"results in {r}" for r in result_roots)])
        source = get_common_source(sources)
        write_evaluation_report(
            Path(report), source, description, scores, group_by, worst_frames, journal
        )
    return scores


def _score_clip(
    clip: EvaluationClip,
    preloaded: Mosaics,
    models: list[Model],
    methods: list[str],
    on_frame: Callable[[], object],
) -> tuple[list[Score], WorstFrame]:
    scorer, journal, worst_frame = ClipScorer(), Journal(), None
    frames_by_method: dict[str, dict[str, dict[str, float]]] = {method: {} for method in methods}
    with closing(clip.iter_samples(preloaded, models, journal)) as samples:
        for sample in samples:
            rows = scorer.measure_sample(sample)
            for method, row in zip(methods, rows, strict=True):
                frames_by_method[method][sample.name] = row
            frame = WorstFrame(clip.name, sample, [row["psnr"] for row in rows], journal)
            worst_frame = worst_frame if worst_frame and worst_frame.psnr <= frame.psnr else frame
            on_frame()
    assert worst_frame
    scores = [
        Score(
            clip.name,
            clip.conditions,
            method=method,
            scene=clip.scene,
            frames=frames,
            **compute_means(frames.values()),
        )
        for method, frames in frames_by_method.items()
    ]
    return scores, worst_frame


def _number_duplicates(names: list[str]) -> list[str]:
    return [
        f"{name} ({count + 1})" if (count := names[:index].count(name)) else name
        for index, name in enumerate(names)
    ]
