"""Clip discovery: assigns each file under a path to a clip or to its sidecars, or reports it."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from ..constants import WINDOW_LENGTH
from ..errors import InputError, format_names
from ..options import Options
from .directory_scan import SEQUENCE_SUFFIX, DirectoryListing, scan_tree
from .frame_order import Series, split_into_series
from .registry import (
    FORMAT_HINTS,
    FORMATS,
    FORMATS_BY_SUFFIX,
    PROCESSED_SUFFIXES,
    RAW_FORMATS,
    open_frame,
)

log = logging.getLogger(__name__)

MIN_CUT_GAP = WINDOW_LENGTH  # missing frames


@dataclass(frozen=True)
class Clip:
    """One challenge sequence, one multi-frame file, or one series of frame files in a directory."""

    source: Path  # the directory, or the clip's only file
    files: tuple[Path, ...]  # in capture order
    sidecars: tuple[Path, ...] = ()  # other files in or under the directory, such as audio
    gaps: tuple[tuple[int, int], ...] = ()  # an index of `files`, and the frames missing before it

    @property
    def cuts(self) -> list[int]:
        """The indices of the `files` that follow a long gap."""
        return [index for index, frame_count in self.gaps if frame_count >= MIN_CUT_GAP]

    @property
    def is_sequence(self) -> bool:
        """Whether the clip is a challenge `.npz` sequence."""
        return self.files[0].suffix.lower() == SEQUENCE_SUFFIX


@dataclass
class _DirectoryContents:
    """The classification of one directory's files."""

    clips: list[Clip] = field(default_factory=list)
    rejected_clips: list[Clip] = field(default_factory=list)  # unreadable, and probably no frames
    other_files: list[Path] = field(default_factory=list)  # including those of `rejected_clips`
    notes: list[str] = field(default_factory=list)

    @property
    def has_frames(self) -> bool:
        return not all(clip.is_sequence for clip in self.clips)


@dataclass(frozen=True)
class _Probe:
    """The result of reading the headers of the first, middle and last file of a series."""

    series: Series
    frame_count: int  # the largest of a file, or 0 if none is readable
    error: str


def find_clips(path: Path, options: Options) -> list[Clip]:
    """Return every clip at or under `path`, and log each file that belongs to none.

    Earlier results are not clips, unless `path` is their own directory and contains nothing else.
    """
    if not path.is_dir():
        path.stat()
        if path.suffix.lower() not in (*FORMATS_BY_SUFFIX, SEQUENCE_SUFFIX):
            cause = FORMAT_HINTS.get(path.suffix.lower(), f"has unsupported suffix {path.suffix!r}")
            raise InputError(f"{path}: {cause}")
        return [Clip(path, (path,))]
    listings = list(scan_tree(path))
    contents: dict[Path, _DirectoryContents] = {}
    for listing in listings:
        is_inside_clip = any(contents[p].has_frames for p in listing.path.parents if p in contents)
        contents[listing.path] = _classify_files(listing.files, options, is_inside_clip)
    if not any(content.clips for content in contents.values()) and listings[0].result_files:
        root_files = listings[0].result_files + listings[0].files
        contents[path], listings[0] = (
            _classify_files(root_files, options, False),
            DirectoryListing(path, root_files, [], False),
        )
    if directories := [listing.path for listing in listings if listing.result_files]:
        log.info(f"Skipped the earlier results in {format_names(directories)}")
    if not any(content.clips for content in contents.values()):
        return _get_rejected_clips(path, list(contents.values()))
    for content in contents.values():
        for note in content.notes:
            log.warning(note)
    return _attach_sidecars(listings, contents)


def find_sequences(path: Path) -> list[Path]:
    """Return the paths of the challenge `.npz` sequences at or under `path`."""
    path.stat()
    files = [f for listing in scan_tree(path) for f in listing.files] if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() == SEQUENCE_SUFFIX]


def _get_rejected_clips(path: Path, contents: list[_DirectoryContents]) -> list[Clip]:
    """Return the unreadable clips of a tree without others, so that opening them reports why."""
    if clips := [clip for content in contents for clip in content.rejected_clips]:
        return clips
    hints = _describe_unsupported_files([f for content in contents for f in content.other_files])
    raise InputError("; ".join([f"{path}: contains no RAW frames or .npz sequences", *hints]))


def _classify_files(
    files: list[Path], options: Options, is_inside_clip: bool
) -> _DirectoryContents:
    """Find the clips among the `files` of one directory. Only one frame format is restored."""
    contents = _DirectoryContents()
    probes_by_format = {
        file_format: [_probe_series(series, options) for series in split_into_series(format_files)]
        for file_format in FORMATS
        if (format_files := [f for f in files if f.suffix.lower() in file_format.suffixes])
    }

    def rank_format(file_format: type) -> tuple[bool, bool, int]:
        probes = probes_by_format[file_format]
        frame_count = sum(len(probe.series.files) * (probe.frame_count or 1) for probe in probes)
        is_raw_clip = file_format in RAW_FORMATS and frame_count > 1
        return any(probe.frame_count for probe in probes), is_raw_clip, frame_count

    excluded_files: set[Path] = set()
    if probes_by_format:
        primary_format = max(probes_by_format, key=rank_format)
        _add_frame_clips(contents, probes_by_format.pop(primary_format), options, is_inside_clip)
    for file_format, probes in probes_by_format.items():
        format_files = [file for probe in probes for file in probe.series.files]
        if file_format in RAW_FORMATS:  # noisy copies would be mistaken for results
            excluded_files.update(format_files)
        cause = "" if probes[0].frame_count else f" ({probes[0].error})"
        contents.notes.append(
            f"Not restored: {format_names(format_files)}{cause}; "
            f"{file_format.name} is a second format "
            "in the directory; if these are RAW frames, move them to a directory of their own"
        )
    has_frames = contents.has_frames
    contents.clips[:0] = [
        Clip(file, (file,))
        for file in files
        if file.suffix.lower() == SEQUENCE_SUFFIX
        and not ((has_frames or is_inside_clip) and _lacks_frames(file))
    ]
    excluded_files.update(file for clip in contents.clips for file in clip.files)
    contents.other_files = [file for file in files if file not in excluded_files]
    return contents


def _probe_series(series: Series, options: Options) -> _Probe:
    frame_counts, errors = [0], []
    for index in sorted({0, len(series.files) // 2, len(series.files) - 1}):
        try:
            frame_counts.append(open_frame(series.files[index], options).frame_count)
        except InputError as error:
            errors.append(str(error))
    return _Probe(series, max(frame_counts), errors[0] if errors else "")


def _add_frame_clips(
    contents: _DirectoryContents, probes: list[_Probe], options: Options, is_inside_clip: bool
) -> None:
    """Add the clips of one format's series: a multi-frame file is a clip of its own."""
    if any(probe.frame_count > 1 for probe in probes):
        files = [file for probe in probes for file in probe.series.files]
        is_frame = {f: _probe_series(Series([f], {}), options).frame_count == 1 for f in files}
        contents.clips += [Clip(file, (file,)) for file in files if not is_frame[file]]
        frame_series = split_into_series([file for file in files if is_frame[file]])
        probes = [_Probe(series, 1, "") for series in frame_series]
    has_readable_series = any(probe.frame_count and probe.series.files[1:] for probe in probes)
    for probe in probes:
        files, gaps = probe.series.files, probe.series.gaps
        clip = Clip(files[0].parent, tuple(files), gaps=tuple(gaps.items()))
        cuts, suffix = set(clip.cuts), files[0].suffix.lower()
        # Thumbnails, firmware and tables of metadata have the suffixes of frame formats.
        is_isolated = len(files) == 1 and (has_readable_series or suffix != ".npy")
        is_raw = FORMATS_BY_SUFFIX[suffix] in RAW_FORMATS
        if not (probe.frame_count or is_raw) and (is_isolated or is_inside_clip):
            contents.rejected_clips.append(clip)
            contents.notes.append(f"Not restored: {format_names(files)} ({probe.error})")
            continue
        contents.clips.append(clip)
        if gaps:
            descriptions = [
                f"{frame_count} before {files[index].name}" + " (a cut)" * (index in cuts)
                for index, frame_count in gaps.items()
            ]
            contents.notes.append(f"{clip.source}: missing frames: {format_names(descriptions)}")


def _lacks_frames(archive_path: Path) -> bool:
    """Whether `archive_path` is an intact `.npz` file of other arrays, such as a calibration."""
    try:
        with ZipFile(archive_path) as archive:
            return not any(name.startswith("frame_") for name in archive.namelist())
    except (OSError, ValueError, NotImplementedError, BadZipFile):
        return False


def _attach_sidecars(
    listings: list[DirectoryListing], contents: dict[Path, _DirectoryContents]
) -> list[Clip]:
    """Return the clips with their sidecars, and log the remaining files.

    A file is a sidecar of the first clip of frames in its directory. The files of a subtree
    without clips or results belong to the directory that contains the subtree.
    """
    used_directories = {
        directory
        for listing in listings
        if listing.has_manifest or contents[listing.path].clips
        for directory in (listing.path, *listing.path.parents)
    }
    sidecars = defaultdict(list)
    for listing in listings:
        owner = next(d for d in (listing.path, *listing.path.parents) if d in used_directories)
        skipped_files = []
        for file in contents[listing.path].other_files:
            suffix = file.suffix.lower()
            is_footage = suffix in FORMAT_HINTS and (
                suffix not in PROCESSED_SUFFIXES or owner != listing.path
            )
            if contents[owner].has_frames and not is_footage:
                sidecars[owner].append(file)
            elif suffix in FORMAT_HINTS or not listing.has_manifest:
                skipped_files.append(file)
        for description in _describe_unsupported_files(skipped_files):
            log.warning(f"Skipped {description}")
        if other_files := [f for f in skipped_files if f.suffix.lower() not in FORMAT_HINTS]:
            log.info(f"Skipped {format_names(other_files)}: not in the directory of a clip")
    return [
        clip if clip.is_sequence else replace(clip, sidecars=tuple(sidecars.pop(directory, ())))
        for directory, content in contents.items()
        for clip in content.clips
    ]


def _describe_unsupported_files(files: list[Path]) -> list[str]:
    """Return one message per unsupported format among `files`, with their names and the remedy."""
    files_by_hint = defaultdict(list)
    for file in files:
        if hint := FORMAT_HINTS.get(file.suffix.lower()):
            files_by_hint[hint].append(file)
    return [
        f"{format_names(hint_files)}: {'each ' * (len(hint_files) > 1)}{hint}"
        for hint, hint_files in files_by_hint.items()
    ]
