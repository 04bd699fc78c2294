"""File options of a run: input layout, frame and region selection, and output format."""

import math
from dataclasses import dataclass
from pathlib import Path

from .errors import InputError

BAYER_PATTERNS = ("RGGB", "BGGR", "GRBG", "GBRG")
MONOCHROME = "mono"
PATTERNS = (*BAYER_PATTERNS, MONOCHROME)
OUTPUT_FORMATS = ("dng", "tiff", "png", "pgm", "npy")
DUMP_PACKINGS = ("raw16", "raw16be", "raw10", "raw12")
ARRAY_PACKINGS = ("mosaic", "planes", "rgbg")
PACKINGS = DUMP_PACKINGS + ARRAY_PACKINGS


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the option of `run` with the same name."""

    black: float | None = None
    white: float | None = None
    pattern: str | None = None
    size: tuple[int, int] | None = None  # width, height
    stride: int | None = None
    packing: str | None = None

    strength: float = 1.0
    chroma_strength: float | None = None
    dark: str | Path | None = None
    frames: tuple[int, int | None] = (0, None)  # start, stop (exclusive)
    crop: tuple[int, int, int, int] | None = None  # left, top, width, height

    format: str | None = None
    compress: bool = False

    def __post_init__(self) -> None:
        for name, choices in (
            ("pattern", PATTERNS),
            ("packing", PACKINGS),
            ("format", OUTPUT_FORMATS),
        ):
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"unknown {name} {value!r}: use one of {', '.join(choices)}")
        for name, level in (("black", self.black), ("white", self.white)):
            if level is not None and not 0 <= level < math.inf:
                raise InputError(f"--{name}={level:g} must be finite and not negative")
        if self.black is not None and self.white is not None:
            self.get_levels()
        check_strength(self.strength)
        check_strength(self.chroma_strength or 0, "chroma_strength")
        start, stop = self.frames
        if start < 0 or (stop is not None and stop <= start):
            raise InputError(f"--frames={self.format_frames()} must satisfy 0 <= FIRST < STOP")
        if self.crop and (min(self.crop) < 0 or min(self.crop[2:]) < 32):
            raise InputError(f"--crop={self.format_crop()} must have X, Y >= 0 and W, H >= 32")

    def format_frames(self) -> str:
        """Return `frames` in the command-line syntax, FIRST:STOP."""
        return ":".join("" if index is None else str(index) for index in self.frames)

    def format_crop(self) -> str:
        """Return `crop` in the command-line syntax, X,Y,W,H."""
        return ",".join(map(str, self.crop)) if self.crop else "None"

    def get_levels(
        self, stored_black: float | None = None, stored_white: float | None = None
    ) -> tuple[float, float]:
        """Return (black, white) in the file's codes. The options override the stored levels."""
        black = stored_black if self.black is None else self.black
        white = stored_white if self.white is None else self.white
        if black is None or white is None:
            raise InputError("holds integers but stores no levels; set both --black and --white")
        if not -math.inf < black < white < math.inf:
            raise InputError(
                f"levels must be finite with black < white, got black={black:g} and "
                f"white={white:g}; check --black and --white"
            )
        return black, white


def check_strength(strength: float, name: str = "strength") -> None:
    """Raise `InputError` unless 0 <= `strength` <= 1."""
    if not 0 <= strength <= 1:
        raise InputError(f"{name} must be from 0 to 1, got {strength:g}")


DEFAULT_OPTIONS = Options()
