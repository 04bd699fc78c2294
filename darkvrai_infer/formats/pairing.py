"""Pairs the clips of a noisy tree with those of a clean tree, and with another method's results."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

from ..conditions import Conditions
from ..errors import InputError, error_context, format_names
from ..options import Options
from .clips import MIN_CUT_GAP
from .frame_file import check_same_shape
from .frame_groups import (
    NOISY_WORDS,
    REFERENCE_WORDS,
    RESULT_WORDS,
    FrameGroup,
    GetOptions,
    StoredFrame,
    find_frame_groups,
)
from .frame_matching import FrameMatch, match_frames
from .frame_order import split_into_series
from .scene_names import get_scene_name, select_scenes

log = logging.getLogger(__name__)

GroupIndex = dict[tuple[str, ...], FrameGroup]


@dataclass(frozen=True, eq=False)
class PairedClip:
    """The frames of one clip in capture order, with their references. No pixel is decoded."""

    name: str  # the relative path
    scene: str
    takes: list[list[StoredFrame]]  # for each frame, at least one
    references: list[StoredFrame | None]
    segments: list[range]  # the frame indices between long gaps in the numbering
    shape: tuple[int, int]
    pattern: str | None
    conditions: Conditions
    key: tuple[str, ...]  # of the noisy group
    reference_group: FrameGroup


def find_paired_clips(
    noisy_root: Path, clean_root: Path, options: Options, scenes: Sequence[str] = ()
) -> list[PairedClip]:
    """Pair the trees, and check every header. `scenes` are glob patterns that select scenes.

    A clip's references are at the same relative path, or above it and within its scene.
    """
    groups = find_frame_groups(noisy_root, lambda _: options, [REFERENCE_WORDS, RESULT_WORDS])
    reference_groups = find_frame_groups(clean_root, lambda _: options, [NOISY_WORDS])
    groups = _select_groups(groups, noisy_root, scenes)
    if scenes:
        scene_keys = {get_scene_name(group.key) for group in groups}
        reference_groups = [g for g in reference_groups if get_scene_name(g.key) in scene_keys]
    references_by_key, clips = _index_groups(reference_groups), []
    for key, group in _index_groups(groups).items():
        references = _find_counterpart(key, references_by_key)
        if not references or (group.label and not group.is_stack and references.key != key):
            raise InputError(
                f"{group}: has no reference at the same relative path in {clean_root}"
                + _describe_ambiguity(group, groups, reference_groups)
            )
        matches = match_frames(group, references)
        _check_references(matches, references)
        clips += _split_into_clips(group, matches, references, noisy_root)
    used_groups = {clip.reference_group for clip in clips}
    if unused_groups := [group for group in reference_groups if group not in used_groups]:
        raise InputError(f"{format_names(unused_groups)}: no clip in {noisy_root} matches")
    return clips


def find_clean_clips(root: Path, options: Options, scenes: Sequence[str] = ()) -> list[PairedClip]:
    """Return the clips of a clean tree, in which each frame is its own take and reference."""
    groups = _select_groups(find_frame_groups(root, lambda _: options, [NOISY_WORDS]), root, scenes)
    return [
        clip
        for group in groups
        for clip in _split_into_clips(group, [([f], f) for f in group.frames], group, root)
    ]


def find_results(
    root: Path, clips: Sequence[PairedClip], get_options: GetOptions
) -> list[list[list[StoredFrame]]]:
    """Return the results under `root` by clip, frame and take. Unscored frames have none."""
    groups = _index_groups(find_frame_groups(root, get_options, [REFERENCE_WORDS, NOISY_WORDS]))
    first_clips: dict[FrameGroup, PairedClip] = {}
    match_group = cache(lambda *groups: {ref: takes for takes, ref in match_frames(*groups)})
    results: list[list[list[StoredFrame]]] = []
    for clip in clips:
        if not (group := _find_counterpart(clip.key, groups)):
            raise InputError(
                f"{clip.takes[0][0].path}: has no result at the same relative path in {root}"
            )
        if (other_clip := first_clips.setdefault(group, clip)).key != clip.key:
            raise InputError(f"{group}: is ambiguous: it matches {other_clip.name} and {clip.name}")
        matches = match_group(group, clip.reference_group)  # a group may have several clips
        results.append([matches[ref] if ref else [] for ref in clip.references])
        check_frames((f for takes in results[-1] for f in takes), clip.shape, None, clip.name)
    return results


def _index_groups(groups: Iterable[FrameGroup]) -> GroupIndex:
    """Return `groups` by key. Raise `InputError` if two have the same."""
    index: GroupIndex = {}
    for group in groups:
        if (other := index.setdefault(group.key, group)) is not group:
            raise InputError(f"{group}: is ambiguous: {other} belongs to the same clip")
    return index


def _find_counterpart(key: tuple[str, ...], groups: GroupIndex) -> FrameGroup | None:
    """Return the group whose key is the longest prefix of `key` that has the same scene."""
    prefixes = (key[:length] for length in range(len(key), -1, -1))
    return next(
        (groups[p] for p in prefixes if p in groups and get_scene_name(p) == get_scene_name(key)),
        None,
    )


def check_frames(
    frames: Iterable[StoredFrame], shape: tuple[int, ...], pattern: str | None, name: str
) -> None:
    """Raise `InputError` unless the headers of `frames` agree with the clip `name`."""
    for frame in frames:
        if frame.index:  # the frames of a multi-frame file share a layout
            continue
        header = frame.read_header()
        with error_context(frame.path):
            check_same_shape(header.shape, shape, name)
            if pattern and header.pattern not in (None, pattern):
                raise InputError(f"has CFA pattern {header.pattern}, but {name} has {pattern}")


def _get_root_name(root: Path) -> str:
    return root.resolve().name


def _select_groups(groups: list[FrameGroup], root: Path, scenes: Sequence[str]) -> list[FrameGroup]:
    names = [group.scene or _get_root_name(root) for group in groups]
    selected_names = select_scenes(names, scenes, "--scene")
    return [group for group, name in zip(groups, names, strict=True) if name in selected_names]


def _describe_ambiguity(group: FrameGroup, *trees: list[FrameGroup]) -> str:
    for groups in trees:
        if len(neighbors := [g for g in groups if g.path_parts == group.path_parts]) > 1:
            return f"; it is ambiguous which of {format_names(neighbors)} to pair"
    return ""


def _check_references(matches: list[FrameMatch], references: FrameGroup) -> None:
    """Frames without a reference are valid context only if at most half of all have one."""
    directory = references.frames[0].path.parent
    if unmatched := [takes[0].path for takes, reference in matches if not reference]:
        if 2 * len(unmatched) < len(matches):
            raise InputError(
                f"{format_names(unmatched)}: {directory} has no reference of this frame number"
            )
        log.info(f"No reference in {directory}, so used only as context: {format_names(unmatched)}")
    for takes, reference in matches:
        if reference and reference.path.samefile(takes[0].path):
            raise InputError(f"{reference.path}: is both a noisy frame and its own reference")


def _split_into_clips(
    group: FrameGroup, matches: list[FrameMatch], references: FrameGroup, root: Path
) -> list[PairedClip]:
    """Order the frames of `group`, and split them where the numbering starts a new recording."""
    recordings: list[tuple[list[FrameMatch], list[int]]] = [(matches, [])]
    if not group.is_stack:
        matches_by_path = {match[0][0].path: match for match in matches}
        recordings = [
            (
                [matches_by_path[file] for file in series.files],
                [index for index, frame_count in series.gaps.items() if frame_count >= MIN_CUT_GAP],
            )
            for series in split_into_series(list(matches_by_path))
        ]
    clips = []
    for clip_matches, cuts in recordings:
        takes, clip_references = [m[0] for m in clip_matches], [m[1] for m in clip_matches]
        first_frame = takes[0][0]
        if not any(clip_references):
            raise InputError(f"{first_frame.path}: no frame of its clip has a reference")
        header, label = first_frame.read_header(), group.label
        if len(recordings) > 1:
            label = first_frame.path.stem
        frames = {frame: None for ts, ref in clip_matches for frame in (*ts, ref) if frame}
        check_frames(frames, header.shape, header.pattern, str(first_frame.path))
        clips.append(
            PairedClip(
                "/".join(filter(None, (*group.path_parts, label))) or _get_root_name(root),
                replace(group, label=label).scene or _get_root_name(root),
                takes,
                clip_references,
                [range(*bounds) for bounds in pairwise((0, *cuts, len(takes)))],
                header.shape,
                header.pattern,
                Conditions(fps=header.fps),
                group.key,
                references,
            )
        )
    return clips
