"""The sources of recorded training data: challenge sequences, and windows of paired clips."""

import zipfile
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..conditions import Conditions
from ..formats.challenge import FRAME_KEYS, ChallengeSequence
from ..formats.pairing import PairedClip
from ..formats.scene_names import get_sequence_scene
from ..jobs.fingerprints import compute_fingerprint
from ..motion.sliding_window import iter_windows

ReadMosaic = Callable[[], np.ndarray]  # returns a float32 [H, W] mosaic


@dataclass(frozen=True, eq=False)
class SequenceSource:
    """A frame that has a clean version, within its window of noisy frames."""

    scene: str
    shape: tuple[int, int]
    pattern: str | None
    conditions: Conditions
    frames: Mapping[Hashable, ReadMosaic]  # in temporal order; a key identifies a frame anywhere
    reference_index: int  # in `frames`
    stills: list[ReadMosaic]  # the clean frame, then each noise realization
    paths: list[Path]  # of all files that are read
    layout: tuple[object, ...]  # everything else that determines the mosaics
    describe_content: Callable[[], object]  # independent of the paths and modification times


def open_sequence_source(path: Path) -> SequenceSource:
    """Return the source for the last frame of the challenge sequence at `path`."""
    sequence = ChallengeSequence(path)
    sequence.require_key("gt")
    extra_keys = sorted(key for key in sequence.keys if key.startswith("extra_noisy_09"))

    def list_checksums() -> list[tuple[str, int]]:
        with zipfile.ZipFile(path) as archive:
            return sorted((entry.filename, entry.CRC) for entry in archive.infolist())

    return SequenceSource(
        get_sequence_scene(path),
        sequence.shape,
        None,
        sequence.conditions,
        {(path, key): partial(sequence.read_array, key) for key in FRAME_KEYS},
        len(FRAME_KEYS) - 1,
        [partial(sequence.read_array, key) for key in ("gt", FRAME_KEYS[-1], *extra_keys)],
        [path],
        (),
        list_checksums,
    )


def list_clip_sources(clip: PairedClip, two_sided: bool) -> list[SequenceSource]:
    """Return a source for each frame of `clip` that has a reference, with the window of `run`."""
    sources = []
    for segment in clip.segments:
        windows = iter_windows((clip.takes[index][0] for index in segment), two_sided)
        for index, (frames, reference_index) in zip(segment, windows, strict=True):
            if not (clean_frame := clip.references[index]):
                continue
            stills, options = [clean_frame, *clip.takes[index]], clean_frame.options
            layout = (
                (options.black, options.white, options.size, options.stride, options.packing),
                clip.pattern,
                reference_index,
                [frame.index for frame in frames + stills],
            )
            # The stills of all sources cover a clip, and its first frame covers a whole stack.
            new_paths = [frame.path for frame in stills if not frame.index]
            sources.append(
                SequenceSource(
                    clip.scene,
                    clip.shape,
                    clip.pattern,
                    clip.conditions,
                    {frame: frame.decode_mosaic for frame in frames},
                    reference_index,
                    [frame.decode_mosaic for frame in stills],
                    list(dict.fromkeys(frame.path for frame in frames + stills)),
                    layout,
                    partial(_describe_files, new_paths, layout),
                )
            )
    return sources


def _describe_files(paths: list[Path], layout: tuple[object, ...]) -> object:
    return list(map(compute_fingerprint, paths)), layout
