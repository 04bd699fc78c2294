"""The rendered outputs of a run: the HTML report, the preview and the movie."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, format_names
from ..formats.clips import Clip
from ..report.overwrite_check import check_replaceable

log = logging.getLogger(__name__)

MAX_EXPOSURE = 16  # stops


@dataclass(frozen=True)
class Renderings:
    """The path of each requested output, and their exposure in stops; None is automatic."""

    report: Path | None = None
    preview: Path | None = None
    movie: Path | None = None
    exposure: float | None = None

    def check_paths(self) -> None:
        """Raise `InputError` unless the outputs can be written, and the exposure is valid."""
        for name, suffixes in (
            ("preview", [".mp4"]),
            ("report", [".html", ".htm"]),
            ("movie", [".mov", ".mp4"]),
        ):
            if path := getattr(self, name):
                if path.suffix.lower() not in suffixes:
                    raise InputError(
                        f"--{name}={path}: the file name must end in {' or '.join(suffixes)}"
                    )
                check_replaceable(path)
        if self.movie and self.preview and self.movie.resolve() == self.preview.resolve():
            raise InputError(f"--movie={self.movie} and --preview must be different files")
        if self.exposure is not None:
            if not abs(self.exposure) <= MAX_EXPOSURE:
                raise InputError(
                    f"--exposure={self.exposure:g} must be from -{MAX_EXPOSURE} to {MAX_EXPOSURE}"
                )
            if not (self.report or self.preview or self.movie):
                raise InputError("--exposure requires --movie, --preview or --report")

    def check_clips(self, clips: Sequence[Clip]) -> None:
        """Raise `InputError` if a movie is requested, and `clips` do not give one."""
        if not (self.movie and clips):
            return
        if len(clips) > 1:
            raise InputError(
                f"--movie={self.movie} takes one clip, but the input has {len(clips)}: "
                + format_names([clip.source for clip in clips])
            )
        if audio_paths := list_audio_paths(clips[0]):
            from ..report.movie import read_audio_format

            read_audio_format(audio_paths[0])
        if len(audio_paths) > 1:
            log.warning(f"The movie uses {audio_paths[0]}, not {format_names(audio_paths[1:])}")


def list_audio_paths(clip: Clip) -> list[Path]:
    """Return the WAV files beside the frames, beginning with those named after the clip."""
    first_file = clip.files[0]
    paths = [
        p for p in clip.sidecars if p.suffix.lower() == ".wav" and p.parent == first_file.parent
    ]
    return sorted(
        paths,
        key=lambda p: (not (first_file.name.startswith(p.stem) or p.stem == p.parent.name), p.name),
    )
