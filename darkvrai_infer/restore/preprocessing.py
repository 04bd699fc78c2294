"""Converts captures to frames: estimates their noise, and removes stripes and defects."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import starmap

import torch
from torch import Tensor

from ..motion.frame import Frame
from ..motion.sliding_window import SlidingWindow
from ..runtime.cuda_graphs import GraphedFunction
from ..runtime.transfers import begin_download, delay_items
from ..sensor.capture import Capture
from ..sensor.defects import Defects, find_defects, repair_defects
from ..sensor.filter_layout import check_bayer_layout
from ..sensor.noise import EstimateNoise, Noise
from ..sensor.stripes import has_stripe_evidence, remove_stripes

HISTORY_LENGTH = 8  # frames over which a pattern must stay fixed on the sensor


class Preprocessor:
    """With `apply_corrections`, it removes stripes and defects.

    They are estimated from the `HISTORY_LENGTH` captures that end with the current one. The first
    captures of a stream wait for that many, unless it `is_causal`.
    """

    def __init__(
        self,
        estimate_noise: EstimateNoise,
        device: torch.device,
        apply_corrections: bool = True,
        is_causal: bool = False,
    ) -> None:
        self.estimate_noise, self.device = estimate_noise, device
        self.apply_corrections = apply_corrections
        self._history = SlidingWindow[Capture](0, HISTORY_LENGTH, is_causal)
        self._last_capture: Capture | None = None
        self._last_frame: Frame

    def iter_frames(self, captures: Iterable[Capture], is_final: bool) -> Iterator[Frame]:
        """Yield each `Frame` that is ready. A repeated capture yields the same object again."""
        pending_frames = starmap(self._begin_capture, self._history.push_items(captures, is_final))
        for finish_frame in delay_items(pending_frames, self.device):
            if finish_frame:
                self._last_frame = finish_frame()
            else:
                self._last_frame.repeat_count += 1
            yield self._last_frame

    def _begin_capture(self, history: list[Capture], index: int) -> Callable[[], Frame] | None:
        if (capture := history[index]) is self._last_capture:
            return None
        self._last_capture = capture
        history = [other for other in history if other.layout == capture.layout]
        check_bayer_layout([other.filter_layout for other in history])
        history = history if self.apply_corrections else [capture]
        return _begin_frame(capture, history, self.estimate_noise)


def _begin_frame(
    capture: Capture, history: Sequence[Capture], estimate_noise: EstimateNoise
) -> Callable[[], Frame]:
    """Start the analysis of `capture`. The returned function waits for it, and corrects it."""
    if len(history) == 1:
        return lambda: Frame(capture.planes, estimate_noise(capture.planes, None), capture)
    profiles = torch.stack([other.column_profiles for other in history])
    noise, defects, has_stripes = _analyze_capture(
        capture.planes, [other.planes for other in history], profiles, estimate_noise
    )
    wait_for_stripe_test = begin_download(has_stripes)

    def correct_frame() -> Frame:
        planes = capture.planes
        if wait_for_stripe_test()[0]:
            planes = remove_stripes(planes, profiles, noise)
        return Frame(repair_defects(planes, defects), noise, capture, defects)

    return correct_frame


@GraphedFunction
def _analyze_capture(
    planes: Tensor, history: Sequence[Tensor], profiles: Tensor, estimate_noise: EstimateNoise
) -> tuple[Noise, Defects, Tensor]:
    noise = estimate_noise(planes, None)
    return (
        noise,
        find_defects(history, noise),
        has_stripe_evidence(profiles, planes.shape[1], noise),
    )
