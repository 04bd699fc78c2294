"""Groups the frame files of one tree of a paired data set by directory and naming scheme."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import InputError, format_names
from ..options import Options
from .directory_scan import scan_tree
from .frame_file import FrameFile
from .frame_order import split_into_series
from .levels import MAX_SAMPLE_VALUE
from .name_fields import split_name
from .registry import FORMATS_BY_SUFFIX, RAW_FORMATS, open_frame
from .scene_names import get_scene_name

log = logging.getLogger(__name__)


def _compile_words(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{words})(?![a-z])")


# The words that state a file's role. They are ignored when paths are compared.
NOISY_WORDS = _compile_words("noisy|input")
REFERENCE_WORDS = _compile_words("clean|gt|ground_?truth|reference|target")
RESULT_WORDS = _compile_words("denoised|restored|output")

GetOptions = Callable[[Path], Options]


@dataclass(frozen=True)
class StoredFrame:
    """The location of one frame, and the options that decode it."""

    path: Path
    options: Options
    index: int = 0  # in a multi-frame file

    def read_header(self) -> FrameFile:
        """Open the frame, without decoding it."""
        return open_frame(self.path, self.options, self.index)

    def decode_mosaic(self) -> np.ndarray:
        """Return the float32 [H, W] mosaic, with black at 0 and white at 1.

        One tree may hold codes and another normalized floats, to which no levels are applied.
        """
        frame = self.read_header()
        is_float = frame.dtype.kind == "f" and not isinstance(frame, RAW_FORMATS)
        if is_float and frame.white > MAX_SAMPLE_VALUE:
            with suppress(InputError):  # raised for floats in codes
                options = replace(self.options, black=None, white=None)
                return open_frame(self.path, options, self.index).decode_mosaic()
        return frame.decode_mosaic()


@dataclass(frozen=True, eq=False)
class FrameGroup:
    """One multi-frame file, or the files of a directory that share a naming scheme."""

    path_parts: tuple[str, ...]  # of the directory, relative to the root of the tree
    frames: list[StoredFrame]  # in natural order
    label: str = ""  # distinguishes the group from others in its directory

    @property
    def is_stack(self) -> bool:
        """Whether the group is a multi-frame file."""
        return self.frames[-1].index > 0

    @property
    def key(self) -> tuple[str, ...]:
        """The relative path by which groups of different trees pair."""
        return _normalize_parts((*self.path_parts, self.label))

    @property
    def scene(self) -> str:
        """The scene's name, or "" if the root of the tree is the scene."""
        return get_scene_name(p for p in (*self.path_parts, self.label) if _normalize_parts([p]))

    def __str__(self) -> str:
        return str(self.frames[0].path)


def find_frame_groups(
    root: Path, get_options: GetOptions, other_roles: Sequence[re.Pattern[str]]
) -> list[FrameGroup]:
    """Return the groups at or under `root`.

    A group whose path has a word of `other_roles` is skipped if the same clip has an alternative.
    """
    root.stat()
    groups_by_key = defaultdict(list)
    for directory, files in _list_frame_files(root, RESULT_WORDS not in other_roles).items():
        parts = directory.relative_to(root).parts if root.is_dir() else ()
        # Extracting each archive into its own directory gives `indoor_raw_gt_scene1/scene1`.
        parts = tuple(
            part
            for part, child in zip(parts, (*parts[1:], None), strict=False)
            if not part.endswith(f"_{child}")
        )
        for scheme in _split_by_scheme(files):
            frames = [StoredFrame(file, get_options(file)) for file in scheme]
            groups_by_key[_normalize_parts(parts)].append(FrameGroup(parts, frames))
    groups = []
    for candidates in groups_by_key.values():
        for words in other_roles:
            candidates = _drop_other_role(candidates, words)
        groups += _label_groups(candidates, root.is_dir())
    if not groups:
        raise InputError(f"{root}: contains no RAW frames")
    return groups


def _list_frame_files(root: Path, include_results: bool) -> dict[Path, list[Path]]:
    """Return the frame files by directory. Results of `run` count if there are no others."""
    if not root.is_dir():
        return {root.parent: [root]} if root.suffix.lower() in FORMATS_BY_SUFFIX else {}
    files_by_directory = {
        listing.path: frame_files
        for listing in scan_tree(root)
        if (
            frame_files := [
                file
                for file in listing.result_files * include_results + listing.files
                if file.suffix.lower() in FORMATS_BY_SUFFIX
            ]
        )
    }
    if files_by_directory or include_results:
        return files_by_directory
    return _list_frame_files(root, include_results=True)


def _split_by_scheme(files: list[Path]) -> list[list[Path]]:
    schemes = defaultdict(list)
    for file in files:
        schemes[FORMATS_BY_SUFFIX[file.suffix.lower()], *split_name(file)[::2]].append(file)
    # Hashes and hexadecimal counters differ in most names of a single series.
    if len(schemes) > max(2, len(files) / 2) and len({key[0] for key in schemes}) == 1:
        is_numbered = len(split_name(files[0])) > 1
        if is_numbered and len(split_into_series(files)) == 1:
            return [files]
    return list(schemes.values())


def _drop_other_role(groups: list[FrameGroup], role_words: re.Pattern[str]) -> list[FrameGroup]:
    """Drop `frame1_clean` beside `frame1_noisy0`, but not `clean_room_1` beside `street_1`."""
    shared_parts = set(groups[0].path_parts).intersection(*(group.path_parts for group in groups))
    words_by_group: dict[FrameGroup, frozenset[str]] = {}
    alternatives = set()
    for group in groups:
        texts = split_name(group.frames[0].path)[::2]
        words = frozenset(filter(None, "_".join(_normalize_parts(texts)).split("_")))
        if any(role_words.search(part.lower()) for part in set(group.path_parts) - shared_parts):
            words_by_group[group] = frozenset()  # similar to any name
        elif any(map(role_words.search, texts)):
            words_by_group[group] = words
        else:
            alternatives.add(words)
    return [
        group
        for group in groups
        if group not in words_by_group
        or not any(words_by_group[group] <= w or w <= words_by_group[group] for w in alternatives)
    ]


def _label_groups(groups: list[FrameGroup], is_tree: bool) -> list[FrameGroup]:
    """Separate the multi-frame files of one directory's `groups`, and skip previews."""
    stacks, series, errors = [], [], {}
    for group in groups:
        try:
            frame_counts = _count_frames(group)
        except InputError as error:
            errors[group] = error
            continue
        for frame, frame_count in frame_counts.items():
            if frame_count > 1:
                frames = [replace(frame, index=index) for index in range(frame_count)]
                stacks.append(replace(group, frames=frames, label=frame.path.stem * is_tree))
        if frames := [frame for frame in group.frames if frame_counts.get(frame, 1) == 1]:
            series.append(replace(group, frames=frames))
    for group, cause in errors.items():
        if not (stacks or series):
            raise cause
        log.warning(f"Skipped {format_names([frame.path for frame in group.frames])} ({cause})")
    if len(series) > 1:
        series = [
            replace(group, label="".join(split_name(group.frames[0].path)[::2]).strip("_-. "))
            for group in series
        ]
    return stacks + series


def _count_frames(group: FrameGroup) -> dict[StoredFrame, int]:
    """Return the frame count of each file, or nothing if the first and last have one frame."""
    try:
        if all(group.frames[index].read_header().frame_count == 1 for index in (0, -1)):
            return {}
    except InputError:
        if group.frames[len(group.frames) // 2].read_header().frame_count == 1:
            return {}  # the invalid file is reported with its clip
    return {frame: frame.read_header().frame_count for frame in group.frames}


def _normalize_parts(parts: Iterable[str]) -> tuple[str, ...]:
    """Return `parts` in lowercase and without role words. Parts that become empty are dropped."""
    names = [part.lower() for part in parts]
    for words in (NOISY_WORDS, REFERENCE_WORDS, RESULT_WORDS):
        names = [words.sub("", name) for name in names]
    return tuple(filter(None, (re.sub(r"[_\-. ]+", "_", name).strip("_") for name in names)))
