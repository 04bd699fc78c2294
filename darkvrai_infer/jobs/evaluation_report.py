"""Builds the HTML report of `evaluate`: tables of scores, and images of the worst frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..report.comparison import Comparison
from ..report.figures import render_figures
from ..report.page import count_clips_with_figures, write_page
from ..report.side_by_side import render_side_by_side
from ..restore.journal import Journal
from ..runtime.atomic import lock_output
from .evaluation_samples import Sample
from .score_summary import (
    format_grouping,
    select_default_groupings,
    summarize_groups,
    summarize_scores,
)
from .score_table import format_groups, format_means
from .scores import Score

MAX_WORST_ROW_COUNT = 10


@dataclass(frozen=True)
class WorstFrame:
    """The frame of a clip on which a method has its lowest PSNR."""

    clip_name: str
    sample: Sample
    psnrs: list[float]  # of each method
    journal: Journal

    @property
    def psnr(self) -> float:
        """The lowest PSNR of a method, in dB."""
        return min(self.psnrs)


def write_evaluation_report(
    path: Path,
    source: Path,
    description: str,
    scores: Sequence[Score],
    groupings: Sequence[str],
    worst_frames: Sequence[WorstFrame],
    journal: Journal,
) -> None:
    """Write the report of `scores` to `path`. `description` names the methods."""
    summary = summarize_scores(scores)
    tables = {"Mean": format_means(summary)}
    groupings = groupings or select_default_groupings(scores)
    unit = "sequence" if "sequence" in groupings else "clip"
    for grouping in (grouping for grouping in groupings if grouping != "sequence"):
        title = format_grouping(grouping)
        tables[f"By {title}"] = format_groups(title, summarize_groups(scores, grouping))
    clips = summarize_groups(scores, "clip")
    names = list(dict.fromkeys(score.name for score in sorted(scores, key=lambda s: s.psnr)))
    worst_clips = {name: clips[name] for name in names[:MAX_WORST_ROW_COUNT]}
    tables[f"Worst {unit}s"] = format_groups(unit, worst_clips)

    figures, side_by_side = {}, {}
    frame_count = count_clips_with_figures([frame.sample.noisy.shape for frame in worst_frames])
    for frame in worst_frames[:frame_count]:
        sample, settings = frame.sample, frame.sample.render_settings
        title = ": ".join(dict.fromkeys((frame.clip_name, sample.name)))
        results = zip(summary.means, frame.psnrs, sample.outputs, strict=True)
        outputs = {f"{method}, {psnr:.2f} dB": mosaic for method, psnr, mosaic in results}
        side_by_side[title] = render_side_by_side(sample.noisy, outputs, sample.reference, settings)
        if len(outputs) == 1:
            comparison = Comparison(sample.noisy, sample.outputs[0], sample.neighbor, settings)
            figures[title] = render_figures(comparison, frame.journal.noises)
    with lock_output(path):
        write_page(
            path, source, description, figures, [journal], scores=tables, side_by_side=side_by_side
        )
