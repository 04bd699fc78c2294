"""Restores arrays or tensors: one window, a clip, or a live stream."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
from torch import Tensor

from ..conditions import UNKNOWN_CONDITIONS, Conditions
from ..constants import WINDOW_LENGTH
from ..errors import InputError
from ..imaging.bayer import PlaneLayout
from ..motion.sliding_window import MAX_LOOKAHEAD
from .algorithm import restore_frame
from .execution import map_windows
from .frame_input import FrameInput
from .grain import Strengths
from .journal import PREPROCESSING, WAITING, Journal
from .model_loader import Model
from .window_stream import WindowStream


class Stream:
    """Restores frames as they arrive. The other arguments are as for `restore_window`.

    A result is ready `lookahead` frames late, from 0 to 4, and up to nine at the start of a shot.
    With a `lookahead` of 0, each is ready at once.
    """

    def __init__(
        self,
        model: Model,
        conditions: Conditions = UNKNOWN_CONDITIONS,
        *,
        pattern: str | None = None,
        lookahead: int = MAX_LOOKAHEAD,
        strength: float = 1.0,
        chroma_strength: float | None = None,
        journal: Journal | None = None,
    ) -> None:
        if lookahead not in range(MAX_LOOKAHEAD + 1):
            raise InputError(f"lookahead must be from 0 to {MAX_LOOKAHEAD}, got {lookahead}")
        self._model, self._conditions, self._journal = model, conditions, journal or Journal()
        self._pattern, self._lookahead = pattern, lookahead
        self._strengths = Strengths.from_options(strength, chroma_strength)
        self._input = FrameInput(model.device)
        self._windows: WindowStream | None = None

    def push(self, frame: np.ndarray | Tensor) -> list[Any]:
        """Add an [H, W] `frame`, and return the restored frames that are ready, in order."""
        return list(self._iter_results([frame], is_final=False))

    def flush(self) -> list[Any]:
        """Return the remaining restored frames. The next `push` begins a new clip."""
        results = list(self._iter_results([], is_final=True))
        self._input, self._windows = FrameInput(self._model.device), None
        return results

    def _iter_results(
        self, frames: Iterable[Any], is_final: bool, start: int = 0, stop: int | None = None
    ) -> Iterator[Any]:
        model, journal = self._model, self._journal
        mosaics = self._input.iter_mosaics(journal.time_iteration(WAITING, frames))
        if self._windows is None:
            if (first := next(mosaics, None)) is None:
                return
            packing, mosaics = (
                PlaneLayout.from_mosaic(first, self._pattern),
                chain([first], mosaics),
            )
            self._windows = WindowStream(model, packing, self._lookahead)
        windows = islice(self._windows.iter_windows(mosaics, is_final), start, stop)
        for result in map_windows(
            lambda window: restore_frame(
                model, *window, self._conditions, self._strengths, journal
            ),
            journal.time_iteration(PREPROCESSING, windows),
            model,
            self._input.pixel_count,
        ):
            while self._windows.cuts:
                if (cut := self._windows.cuts.pop()) >= start and (stop is None or cut < stop):
                    journal.cuts.add(cut)
            yield self._input.convert_result(result)


def restore_clip(
    model: Model,
    frames: Iterable[np.ndarray | Tensor],
    conditions: Conditions = UNKNOWN_CONDITIONS,
    *,
    pattern: str | None = None,
    strength: float = 1.0,
    chroma_strength: float | None = None,
    start: int = 0,
    stop: int | None = None,
    journal: Journal | None = None,
) -> Iterator[Any]:
    """Yield the restored frames with indices from `start` up to `stop` (exclusive).

    The other arguments are as for `restore_window`. Frames are read lazily, so memory use is
    independent of the clip length, and each result depends only on nearby distinct frames.
    """
    stream = Stream(
        model,
        conditions,
        pattern=pattern,
        strength=strength,
        chroma_strength=chroma_strength,
        journal=journal,
    )
    yield from stream._iter_results(frames, True, start, stop)


def restore_window(
    model: Model,
    frames: Iterable[np.ndarray | Tensor],
    conditions: Conditions = UNKNOWN_CONDITIONS,
    *,
    pattern: str | None = None,
    strength: float = 1.0,
    chroma_strength: float | None = None,
    journal: Journal | None = None,
) -> Any:
    """Restore the last of 1 to 10 consecutive frames, as the challenge specifies.

    Frames are 2-D float mosaics with black at 0 and white at 1; do not clamp them at black. The
    result is float32, of the same shape: an array, or a tensor on the frames' device. `pattern`
    is `mono` or a Bayer pattern such as `RGGB`, which is inferred from the image if it is None.
    A `strength` below 1 keeps some of the noise, and `chroma_strength` overrides it for color
    noise. `journal` records the cuts, the noise estimates and the time of each stage.
    """
    strengths, frame_input = (
        Strengths.from_options(strength, chroma_strength),
        FrameInput(model.device),
    )
    mosaics = list(frame_input.iter_mosaics(islice(frames, WINDOW_LENGTH + 1)))
    if not 1 <= len(mosaics) <= WINDOW_LENGTH:
        raise InputError(
            f"frames must contain 1 to {WINDOW_LENGTH} frames, "
            f"got {'more' if mosaics else 0}; use restore_clip for longer clips"
        )
    stream, journal = (
        WindowStream(model, PlaneLayout.from_mosaic(mosaics[-1], pattern)),
        journal or Journal(),
    )
    with journal.time_stage(PREPROCESSING):
        window = stream.list_shots(mosaics)[-1]
    journal.cuts.update(stream.cuts)
    result = restore_frame(model, window, len(window) - 1, conditions, strengths, journal)()
    return frame_input.convert_result(result)
