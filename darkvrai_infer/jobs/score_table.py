"""Formats scores as tables, for the terminal and for the report."""

from collections.abc import Mapping, Sequence
from itertools import chain

from .score_summary import (
    CONFIDENCE,
    GroupSummary,
    format_grouping,
    select_default_groupings,
    summarize_groups,
    summarize_scores,
)
from .scores import METRICS, NOISY_PREFIX, Score

Rows = list[list[str]]  # of cells; the first row is the header


def format_table(scores: Sequence[Score], groupings: Sequence[str] = ()) -> str:
    """Return a text table of `scores` by each of `groupings`, followed by their means."""
    sections = [
        format_groups(format_grouping(grouping), summarize_groups(scores, grouping))
        for grouping in groupings or select_default_groupings(scores)
    ]
    sections.append(format_means(summarize_scores(scores)))
    widths = [max(map(len, column)) for column in zip(*chain(*sections), strict=True)]
    return "\n\n".join(
        "\n".join(
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        )
        for rows in sections
    )


def format_groups(title: str, groups: Mapping[str, GroupSummary]) -> Rows:
    """Return a row for each group: all metrics of one method, or the PSNR of several methods."""
    summary = next(iter(groups.values()))
    if summary.differences:
        rows = [[label, *_format_comparison(group, "psnr")] for label, group in groups.items()]
        return [[f"PSNR by {title}", *_format_comparison_header(summary)], *rows]
    (method,) = summary.means
    names = [n for n in METRICS if any(n in group.means[method] for group in groups.values())]
    header = [title, *(f"{prefix}{METRICS[n][0]}" for n in names for prefix in ("noisy ", ""))]
    rows = [
        [label, *(cell for name in names for cell in _format_comparison(group, name))]
        for label, group in groups.items()
    ]
    return [header, *rows]


def format_means(summary: GroupSummary) -> Rows:
    """Return the means of all metrics, in the columns of `format_groups`."""
    label = f"mean of {summary.clip_count}"
    if not summary.differences:
        return format_groups("", {label: summary})
    names = next(iter(summary.differences.values()))
    rows = [[METRICS[name][0], *_format_comparison(summary, name)] for name in names]
    return [[label, *_format_comparison_header(summary)], *rows]


def _format_comparison_header(summary: GroupSummary) -> list[str]:
    baseline, *methods = summary.means
    difference_label = f"vs {baseline} ({CONFIDENCE:.0%} CI)"
    return ["noisy", baseline, *(cell for method in methods for cell in (method, difference_label))]


def _format_comparison(summary: GroupSummary, name: str) -> list[str]:
    """Return metric `name` of the noisy input and of each method, each with its difference."""
    digits, baseline_means = METRICS[name][1], next(iter(summary.means.values()))
    if name not in baseline_means:
        return ["-", "-"]
    cells = [f"{baseline_means[prefix + name]:.{digits}f}" for prefix in (NOISY_PREFIX, "")]
    for method, differences in summary.differences.items():
        mean, margin = differences[name].mean, differences[name].margin
        interval = "" if margin is None else f" +/- {margin:.{digits}f}"
        cells += [f"{summary.means[method][name]:.{digits}f}", f"{mean:+z.{digits}f}{interval}"]
    return cells
