"""Groups scores, and compares methods by their paired differences."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np

from ..errors import InputError
from ..formats.directory_scan import SEQUENCE_SUFFIX
from ..formats.scene_names import ISO_PATTERN
from .scores import METRICS, Score, compute_means

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    """A mean paired difference, and the half-width of its confidence interval if it has one."""

    mean: float
    margin: float | None


@dataclass(frozen=True)
class GroupSummary:
    """The results on a group of clips. Both dictionaries are by method, then by metric."""

    clip_count: int
    means: dict[str, dict[str, float]]
    differences: dict[str, dict[str, Difference]]  # from the first method, which has no entry


def summarize_scores(scores: Sequence[Score]) -> GroupSummary:
    """Return each method's means over the clips of `scores`, and its difference from the first."""
    scores_by_method = defaultdict(list)
    for score in scores:
        scores_by_method[score.method].append(score)
    baseline, *other_methods = scores_by_method
    means = {
        method: compute_means(score.get_metrics() for score in method_scores)
        for method, method_scores in scores_by_method.items()
    }
    differences = {
        method: {
            name: _compute_difference(scores_by_method[method], scores_by_method[baseline], name)
            for name in METRICS
            if name in means[method]
        }
        for method in other_methods
    }
    return GroupSummary(len(scores_by_method[baseline]), means, differences)


def summarize_groups(scores: Sequence[Score], grouping: str) -> dict[str, GroupSummary]:
    """Summarize by `clip`, `scene`, `iso`, `sensor`, `condition` or a directory level from `1`."""
    groups = defaultdict(list)
    for score in scores:
        groups[_get_label(score, grouping)].append(score)
    return {label: summarize_scores(groups[label]) for label in sorted(groups, key=_split_numbers)}


def select_default_groupings(scores: Sequence[Score]) -> list[str]:
    """Return sequence, sensor and condition for the challenge, or else the groupings that vary."""
    if scores[0].name.lower().endswith(SEQUENCE_SUFFIX):
        return ["sequence", "sensor", "condition"]
    levels = map(str, range(1, 2 + max(score.name.count("/") for score in scores)))
    groupings_by_labels: dict[tuple[str, ...], str] = {}
    for grouping in ("scene", "iso", *levels):  # a level that repeats a named grouping is omitted
        groupings_by_labels.setdefault(tuple(_get_label(s, grouping) for s in scores), grouping)
    return [name for labels, name in groupings_by_labels.items() if len(set(labels)) > 1] or [
        "clip"
    ]


def format_grouping(grouping: str) -> str:
    """Return the heading of `grouping`."""
    return f"level {grouping}" if grouping.isdecimal() else grouping


def _get_label(score: Score, grouping: str) -> str:
    parts = score.name.split("/")
    match grouping:
        case "clip" | "sequence":
            return score.name
        case "scene":
            return score.scene
        case "iso":
            return next(filter(ISO_PATTERN.fullmatch, parts), "ISO unknown")
        case "sensor":
            return score.conditions.format_sensor()
        case "condition":
            return score.conditions.format_lighting()
    if not re.fullmatch("[1-9][0-9]*", grouping):
        raise InputError(f"unknown grouping {grouping!r}")
    return parts[int(grouping) - 1] if int(grouping) <= len(parts) else "(none)"


def _split_numbers(label: str) -> list[str | float]:
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", label)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def _compute_difference(scores: list[Score], baseline_scores: list[Score], name: str) -> Difference:
    """Return a Student's t interval, with a standard error that is clustered by scene.

    The clips of a scene are correlated. They count as independent only if there is one scene.
    """
    baselines = {score.name: getattr(score, name) for score in baseline_scores}
    scores = [score for score in scores if getattr(score, name) is not None]
    differences = [getattr(score, name) - baselines[score.name] for score in scores]
    mean, has_several_scenes = fmean(differences), len({score.scene for score in scores}) > 1
    residual_sums: dict[str, float] = defaultdict(float)
    for score, difference in zip(scores, differences, strict=True):
        residual_sums[score.scene if has_several_scenes else score.name] += difference - mean
    if (cluster_count := len(residual_sums)) < 2:
        return Difference(mean, None)
    sum_of_squares = sum(total**2 for total in residual_sums.values())
    standard_error = math.sqrt(sum_of_squares * cluster_count / (cluster_count - 1)) / len(scores)
    return Difference(mean, _compute_t_quantile(cluster_count - 1) * standard_error)


@cache
def _compute_t_quantile(degrees_of_freedom: int) -> float:
    """Return the two-sided quantile. In a = atan(t / sqrt(n)), the density is cos(a)^(n - 1)."""
    angles = np.linspace(0, math.pi / 2, 1 << 14)
    density = np.cos(angles) ** (degrees_of_freedom - 1)
    integral = np.cumsum(density[1:] + density[:-1])
    angle = np.interp(CONFIDENCE * integral[-1], integral, angles[1:])
    return math.sqrt(degrees_of_freedom) * math.tan(angle)
