"""Matches the frames of a group to their references by frame number."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import combinations, islice

from ..errors import InputError
from .frame_groups import FrameGroup, StoredFrame
from .frame_order import split_into_series
from .name_fields import split_name

MAX_CANDIDATE_COUNT = 1000  # of selections of a name's numbers
# The text directly before a number that marks it as a frame number, or as a take.
FRAME_LABEL_PATTERN = re.compile(r"frame[_ -]?$")
TAKE_LABEL_PATTERN = re.compile(r"(noisy|(take|repeat|rep)[_ -]?)$")

FrameMatch = tuple[list[StoredFrame], StoredFrame | None]  # a frame's takes, and its reference


def match_frames(group: FrameGroup, references: FrameGroup) -> list[FrameMatch]:
    """Return the takes of each frame of `group` with the frame of `references`, if there is one.

    Raise `InputError` if a reference has no frame, or if the frame numbers are ambiguous.
    """
    if group.is_stack or references.is_stack:
        if len(group.frames) != len(references.frames):
            raise InputError(
                f"{group}: its clip has {len(group.frames)} frames, "
                f"but that of {references} has {len(references.frames)}"
            )
        pairs = zip(_sort_frames(group), _sort_frames(references), strict=True)
        return [([frame], reference) for frame, reference in pairs]
    keys, reference_keys = _assign_keys(group, references)
    takes_by_key = defaultdict(list)
    for key, frame in zip(keys, group.frames, strict=True):
        takes_by_key[key].append(frame)
    references_by_key = dict(zip(reference_keys, references.frames, strict=True))
    for key, reference in references_by_key.items():
        if key not in takes_by_key:
            raise InputError(
                f"{reference.path}: {group.frames[0].path.parent} has no frame of this number"
            )
    return [(takes, references_by_key.get(key)) for key, takes in takes_by_key.items()]


def _sort_frames(group: FrameGroup) -> list[StoredFrame]:
    if group.is_stack:
        return group.frames
    frames = {frame.path: frame for frame in group.frames}
    return [frames[file] for series in split_into_series(list(frames)) for file in series.files]


def _assign_keys(
    group: FrameGroup, references: FrameGroup
) -> tuple[Sequence[Hashable], Sequence[Hashable]]:
    """Return a key for each frame of both groups, equal for a frame and its reference."""
    stems, reference_stems = ([f.path.stem for f in g.frames] for g in (group, references))
    if stems == reference_stems and len(set(stems)) == len(stems):
        return stems, reference_stems
    columns, reference_columns = _parse_columns(group), _parse_columns(references)
    if not reference_columns and len(stems) == 1:
        return [0], [0]
    reference_keys = _select_reference_keys(references, reference_columns)
    reference_key_set = set(reference_keys)
    candidates: dict[tuple[Hashable, ...], tuple[int, int]] = {}  # rank and mismatch count
    selections = combinations(range(len(columns)), len(reference_keys[0]))
    for selection in islice(selections, MAX_CANDIDATE_COUNT):
        keys = tuple(zip(*(columns[index] for index in selection), strict=True))
        rank = sum(_rank_column(group, index) for index in selection)
        candidates.setdefault(keys, (rank, len(set(keys) ^ reference_key_set)))
    if not candidates:
        raise InputError(f"{group}: its name lacks the frame number that {references} has")
    best_keys, *other_keys = sorted(candidates, key=candidates.__getitem__)
    best_rank, mismatch_count = candidates[best_keys]
    for alternative in other_keys:
        covers_references = reference_key_set <= set(alternative)
        is_tied = candidates[alternative][1] == 0 or mismatch_count > 0
        if candidates[alternative][0] == best_rank and covers_references and is_tied:
            raise InputError(
                f"{group}: is ambiguous: several numbers in its name match the frame numbers of "
                f"{references}; put `frame` before the frame number, or restore missing files"
            )
    return best_keys, reference_keys


def _parse_columns(group: FrameGroup) -> list[tuple[int, ...]]:
    """Return each number of the naming scheme, with its value in each file's name."""
    frames_by_numbers: dict[tuple[int, ...], StoredFrame] = {}
    for frame in group.frames:
        numbers = tuple(map(int, split_name(frame.path)[1::2]))
        if (other := frames_by_numbers.setdefault(numbers, frame)) is not frame:
            raise InputError(f"{frame.path}: is ambiguous: {other.path} has the same numbers")
    return list(zip(*frames_by_numbers, strict=False))


def _select_reference_keys(
    references: FrameGroup, columns: list[tuple[int, ...]]
) -> list[tuple[int, ...]]:
    """Return the frame counter's values if one number is unique, or else all varying numbers."""
    if not columns:
        raise InputError(f"{references}: its name has no frame number")
    if unique := [i for i, values in enumerate(columns) if len(set(values)) == len(values)]:
        index = min(
            unique,
            key=lambda i: (_rank_column(references, i), max(columns[i]) - min(columns[i]), -i),
        )
        return [(value,) for value in columns[index]]
    return list(zip(*(values for values in columns if len(set(values)) > 1), strict=True))


def _rank_column(group: FrameGroup, index: int) -> int:
    """Return -1 if number `index` of the names is labeled as a frame, 1 as a take, or else 0."""
    label = split_name(group.frames[0].path)[2 * index]
    return bool(TAKE_LABEL_PATTERN.search(label)) - bool(FRAME_LABEL_PATTERN.search(label))
