"""Finds the cuts in a stream of frames, so that no window spans a cut."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor

from ..imaging.resample_opencv import warp_image
from ..runtime.cuda_graphs import GraphedFunction
from ..runtime.transfers import begin_download, delay_items
from ..sensor.noise import Noise
from .flow import ReferenceLevel, build_luminance_pyramid, downsample_flow, upsample_flow
from .frame import Frame

# The fraction of textured pixels that mismatch after alignment. On simulated footage it is up to
# 0.5 for fast motion, and above 0.9 for nearly every cut.
CUT_MISMATCH_THRESHOLD = 0.75


class CutDetector:
    """Finds border changes and, with `detect_cuts`, scene cuts."""

    def __init__(self, detect_cuts: bool, device: torch.device) -> None:
        self.detect_cuts, self.device = detect_cuts, device
        self._last_frame: Frame | None = None

    def mark_cuts(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, bool]]:
        """Yield each of `frames`, and whether it begins a new shot."""
        tests = (
            (frame, _begin_cut_test(previous, frame, self.detect_cuts))
            for previous, frame in delay_items(map(self._begin_pair, frames), self.device)
        )
        return ((frame, is_cut()) for frame, is_cut in delay_items(tests, self.device))

    def _begin_pair(self, frame: Frame) -> tuple[Frame, Frame]:
        previous, self._last_frame = self._last_frame or frame, frame
        if self.detect_cuts and _is_comparable(previous, frame):
            frame.begin_pair_analysis(previous)
        return previous, frame


def _is_comparable(previous: Frame, frame: Frame) -> bool:
    return frame is not previous and frame.capture.layout == previous.capture.layout


def _begin_cut_test(previous: Frame, frame: Frame, detect_cuts: bool) -> Callable[[], bool]:
    """Return a function that waits for the answer: whether `frame` begins a new shot."""
    if not (detect_cuts and _is_comparable(previous, frame)):
        return lambda: frame.capture.layout != previous.capture.layout
    pair = frame.analyze_pair(previous)
    if not pair.may_be_cut:
        return lambda: False
    pyramid, other = (x.get_pyramid(pair.lighting_changed) for x in (frame, previous))
    wait_for_ratio = begin_download(
        _measure_mismatch(pyramid[:3], other[0], pair.backward, pair.gain, frame.noise)
    )
    return lambda: float(wait_for_ratio()[0]) > CUT_MISMATCH_THRESHOLD


@GraphedFunction
def _measure_mismatch(
    pyramid: Sequence[Tensor], other: Tensor, flow: Tensor, gain: Tensor, noise: Noise
) -> Tensor:
    # Warp before downsampling: otherwise fine stripes alias differently in the two frames.
    warped = build_luminance_pyramid(warp_image(other, upsample_flow(flow, other)), 3)[2]
    target = ReferenceLevel(pyramid, 2, noise)
    return target.compute_mismatch_ratio(warped * gain, downsample_flow(flow))
