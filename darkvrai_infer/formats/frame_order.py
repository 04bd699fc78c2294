"""Infers from file names which frames form a series, their capture order, and the gaps."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from .name_fields import NumericField, parse_numeric_fields, split_name

MIN_GAP_RATIO = 1.5  # of the typical step; timestamps have jitter
MAX_COUNTER_SPAN_RATIO = 1.25  # of the file count, for a field to be identified as the counter


@dataclass(frozen=True)
class Series:
    """The frame files of one recording, in capture order."""

    files: list[Path]
    gaps: dict[int, int]  # the number of missing frames before an index of `files`


def split_into_series(files: Sequence[Path]) -> list[Series]:
    """Group `files` of one directory by naming scheme and take, and order each group."""
    if len(files) > 1 and (counter := _parse_hexadecimal_counter(files)):
        return _order_files(files, [counter])
    series = []
    for group in _group_files(files, lambda parts: parts[0] if len(parts) > 1 else None):
        schemes = _group_files(group, lambda parts: tuple(parts[::2]))
        is_numbered = len(split_name(group[0])) > 1
        # Text that differs in most names, such as a hash, does not identify a series.
        if len(schemes) > max(2, len(group) / 2) and (is_numbered or len(group) == len(files)):
            schemes = [group]
        for take in (take for scheme in schemes for take in _split_trailing_takes(scheme)):
            series += _order_files(take, parse_numeric_fields(take))
    return series


def _split_trailing_takes(files: list[Path]) -> list[list[Path]]:
    """Separate takes that follow a repeated frame number, as in frame1_noisy0 and frame1_noisy1."""
    takes, frame_names = defaultdict(list), set()
    for file in files:
        if not (match := re.match(r"(.*frame[_-]?[0-9]+)(.*)", file.stem, re.IGNORECASE)):
            return [files]
        frame_names.add(match[1])
        takes[match[2]].append(file)
    has_takes = 1 < len(frame_names) < len(files) and min(map(len, takes.values())) > 1
    return list(takes.values()) if has_takes else [files]


def _group_files(files: Iterable[Path], get_key: Callable[[list[str]], object]) -> list[list[Path]]:
    groups = defaultdict(list)
    for file in files:
        groups[get_key(split_name(file))].append(file)
    return list(groups.values())


def _parse_hexadecimal_counter(files: Sequence[Path]) -> NumericField | None:
    stems = [file.stem.lower() for file in files]
    prefix_length = len(os.path.commonprefix(stems))  # noqa: RUF071 - compares characters
    endings = [stem[prefix_length:] for stem in stems]
    if all(map(str.isdecimal, endings)) or not all(re.fullmatch("[0-9a-f]+", e) for e in endings):
        return None
    counter = NumericField([int(ending, 16) for ending in endings], len(endings[0]))
    return counter if _is_dense(counter) else None


def _order_files(files: Sequence[Path], fields: list[NumericField]) -> list[Series]:
    """Sort `files` by their varying `fields`, and split them where a new take starts."""
    if not fields:
        return [Series(list(files), {})]
    fields = [fields[0].unwrap(), *fields[1:]]
    order = sorted(range(len(files)), key=lambda index: [field.values[index] for field in fields])
    # Any other leading number may be metadata, such as an exposure time, before the counter.
    if not (fields[0].is_clock or (fields[0].is_padded and all(fields[0].compute_steps(order)))):
        for field in fields:
            if _is_dense(field) and not _has_carry(fields[0], field, order):
                fields, order = [field], sorted(order, key=field.values.__getitem__)
                break
    # The frame counter is the first of the fields that change most often.
    counter = max(fields, key=lambda field: sum(map(bool, field.compute_steps(order))))
    outer_fields = fields[: fields.index(counter)]
    is_fraction = 1 not in counter.compute_steps(order)
    missing_counts = _count_missing_frames(counter, order)
    for clock in (field for field in outer_fields if field.is_clock):
        missing_counts = list(map(max, missing_counts, _count_missing_clock_frames(clock, order)))
    series = [Series([files[order[0]]], {})]
    for pair, missing_count in zip(pairwise(order), missing_counts, strict=True):
        if not is_fraction and _starts_take(outer_fields, counter, *pair):
            series.append(Series([], {}))
        elif missing_count:
            series[-1].gaps[len(series[-1].files)] = missing_count
        series[-1].files.append(files[pair[1]])
    return series


def _is_dense(field: NumericField) -> bool:
    """Whether the values are distinct and nearly consecutive, as those of a frame counter are."""
    values = field.values
    span = max(values) - min(values) + 1
    return len(set(values)) == len(values) and span <= MAX_COUNTER_SPAN_RATIO * len(values)


def _has_carry(outer: NumericField, inner: NumericField, order: list[int]) -> bool:
    """Whether `inner` restarts once, where `outer` increases by 1, as in seconds and frames."""
    steps = zip(outer.compute_steps(order), inner.compute_steps(order), strict=True)
    return [outer_step for outer_step, inner_step in steps if inner_step < 0] == [1]


def _count_missing_frames(counter: NumericField, order: list[int]) -> list[int]:
    """Return the number of frames that `counter` skips between each pair of successive files."""
    steps = counter.compute_steps(order)
    # A counter restarts after its largest value, and a fraction of a second at a power of ten.
    period = max(counter.values) - min(counter.values) + 1 if 1 in steps else 10**counter.width
    steps = [step + period if step < 0 else step for step in steps]
    typical_step = _get_typical_step(steps)
    return [
        round(step / typical_step) - 1 if step > MIN_GAP_RATIO * typical_step else 0
        for step in steps
    ]


def _count_missing_clock_frames(clock: NumericField, order: list[int]) -> list[int]:
    """Estimate the missing frames from a `clock` that may have one value for several frames."""
    steps = clock.compute_steps(order)
    typical_step, frames_per_step = _get_typical_step(steps), len(order) / len(set(clock.values))
    return [
        round((step / typical_step - 1) * frames_per_step) if step > 2 * typical_step else 0
        for step in steps
    ]


def _get_typical_step(steps: list[int]) -> int:
    """Return the lower quartile of `steps`, and at least 1: gaps only make steps larger."""
    return max(1, sorted(steps)[len(steps) // 4])


def _starts_take(
    outer_fields: list[NumericField], counter: NumericField, previous_index: int, index: int
) -> bool:
    """Whether a take number changes and `counter` restarts, as from C001_0153 to C002_0000."""
    previous_value, value = counter.values[previous_index], counter.values[index]
    if value > min(previous_value, 1) or previous_value == 10**counter.width - 1:
        return False
    return not any(field.is_clock for field in outer_fields) and any(
        field.values[previous_index] != field.values[index]
        and (field.has_label or counter.width > 2)
        for field in outer_fields
    )
