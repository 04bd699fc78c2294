"""Loads the dark frames of `--dark`, and checks them against a clip."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, error_context
from ..formats.capture_tags import read_iso
from ..formats.challenge import ChallengeSequence
from ..formats.clips import Clip
from ..formats.frame_file import FrameFile
from ..formats.registry import open_frame
from ..options import Options
from ..sensor.dark_frame import DarkFrame
from .fingerprints import DIGEST_LENGTH, compute_sha256
from .frame_listing import format_frame_errors, list_frames
from .sources import find_single_clip

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DarkClip:
    """The clip of `--dark`, and the correction that it gives."""

    clip: Clip
    correction: DarkFrame
    digest: str  # of the files' content, in order
    pattern: str | None = None
    iso: int | None = None

    @classmethod
    def load(cls, options: Options) -> "DarkClip | None":
        """Read the frames at `options.dark`, if it is set, with the layout options of the input."""
        if options.dark is None:
            return None
        with error_context("--dark"):
            clip = find_single_clip(Path(options.dark), options)
            digests = " ".join(map(compute_sha256, clip.files))
            digest = hashlib.sha256(digests.encode()).hexdigest()[:DIGEST_LENGTH]
            if clip.is_sequence:
                return cls(clip, DarkFrame(ChallengeSequence(clip.source).read_frames()), digest)
            inputs, _, errors = list_frames(clip, options)
            if errors:
                raise InputError(format_frame_errors(inputs, errors))
            mosaics = (open_frame(path, options, index).decode_mosaic() for path, index in inputs)
            first_frame = open_frame(inputs[0][0], options)
            return cls(clip, DarkFrame(mosaics), digest, first_frame.pattern, read_iso(first_frame))

    def overlaps_clip(self, clip: Clip) -> bool:
        """Whether `clip` contains a dark frame's file."""
        return not set(map(Path.resolve, self.clip.files)).isdisjoint(map(Path.resolve, clip.files))

    def check_clip(self, clip: Clip, shape: tuple[int, int], frame: FrameFile | None) -> None:
        """Raise `InputError` unless the darks fit `clip`. `frame` is one of its files, if any."""
        subject, dark_shape = f"--dark={self.clip.source}", self.correction.offsets.shape
        if self.overlaps_clip(clip):
            raise InputError(f"{subject}: contains frames of the input {clip.source}")
        if shape != dark_shape:
            raise InputError(
                f"{subject}: is {dark_shape[1]}x{dark_shape[0]}, "
                f"but {clip.source} is {shape[1]}x{shape[0]}"
            )
        if frame and frame.pattern and self.pattern not in (None, frame.pattern):
            raise InputError(
                f"{subject}: has the pattern {self.pattern}, but {clip.source} has {frame.pattern}"
            )
        if frame and (iso := read_iso(frame)) and self.iso not in (None, iso):
            log.warning(
                f"{subject}: has ISO {self.iso}, but {clip.source} has ISO {iso}; "
                "the fixed pattern may differ"
            )
