"""A packed frame, with the analysis that all windows which contain it share."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor

from ..imaging.resample_opencv import blur_image, warp_image
from ..runtime.cuda_graphs import GraphedFunction
from ..runtime.transfers import begin_download
from ..sensor.capture import Capture
from ..sensor.defects import Defects
from ..sensor.noise import Noise
from .bayer_spline import BayerSpline, build_spline
from .flow import ReferenceLevel, build_luminance_pyramid, estimate_pair_flow, upsample_flow
from .illumination import (
    estimate_local_gain,
    expand_segments,
    measure_changed_fraction,
    normalize_brightness,
)

MIN_CHANGED_FRACTION = 0.15  # of the row segments; below it, the lighting is assumed constant
MAX_COST_RATIO = 0.8  # local gains are accepted below this cost relative to a global gain
# The ratio of coarse to fine energy in the frame difference below which there is no cut. A moving
# periodic texture, such as a fence, makes the flow fail but changes only fine detail.
MIN_CUT_ENERGY_RATIO = 0.04


class FramePairAnalysis(NamedTuple):
    """The level-1 flows between a frame and its predecessor, and the gain from the predecessor."""

    backward: Tensor
    forward: Tensor
    gain: Tensor
    may_be_cut: bool
    lighting_changed: bool = False  # true if a global gain does not model the change


class Frame:
    """Packed planes [4, h, w]. `noise` is estimated from them alone, and weights the flow."""

    def __init__(
        self,
        planes: Tensor,
        noise: Noise,
        capture: Capture | None = None,
        defects: Defects | None = None,
    ) -> None:
        self.planes, self.noise, self.defects = planes, noise, defects
        self.capture = capture or Capture(planes)
        self.repeat_count = 0  # of identical frames that follow it
        self._pending_pairs: WeakKeyDictionary[Frame, tuple[list[Tensor], Callable]]
        self._pending_pairs = WeakKeyDictionary()
        self._pairs: WeakKeyDictionary[Frame, FramePairAnalysis] = WeakKeyDictionary()

    @cached_property
    def pyramid(self) -> list[Tensor]:
        """The luminance pyramid, from [1, 1, h, w] at level 0."""
        return build_luminance_pyramid(self.planes.mean(0)[None, None])

    @cached_property
    def normalized_pyramid(self) -> list[Tensor]:
        """The pyramid of the luminance divided by its local brightness."""
        return build_luminance_pyramid(normalize_brightness(self.pyramid[0], self.noise))

    @cached_property
    def spline(self) -> BayerSpline:
        """The spline of `planes`, for sub-pixel warps."""
        return build_spline(self.planes, self.capture.is_monochrome)

    def get_pyramid(self, normalized: bool) -> list[Tensor]:
        """Return `normalized_pyramid` if `normalized`, else `pyramid`."""
        return self.normalized_pyramid if normalized else self.pyramid

    def begin_pair_analysis(self, previous: "Frame") -> None:
        """Start the work of `analyze_pair`, without waiting for the device."""
        if previous not in self._pending_pairs:
            tensors, scores = _measure_pair(self.pyramid, previous.pyramid, self.noise)
            self._pending_pairs[previous] = tensors, begin_download(*scores)

    def analyze_pair(self, previous: "Frame") -> FramePairAnalysis:
        """Assume constant lighting, unless the brightness differs and a local gain fits better.

        The result is cached.
        """
        if previous not in self._pairs:
            self.begin_pair_analysis(previous)
            (flow, inverse, gain), wait_for_scores = self._pending_pairs[previous]
            may_be_cut, brightness_differs = map(bool, wait_for_scores())
            analysis = FramePairAnalysis(flow, inverse, gain, may_be_cut)
            if brightness_differs:
                pyramids = self.normalized_pyramid, previous.normalized_pyramid
                tensors, fits_better = _measure_normalized_pair(
                    *pyramids, self.pyramid[0], previous.pyramid[0], flow, gain, self.noise
                )
                if fits_better:
                    analysis = FramePairAnalysis(*tensors, may_be_cut, True)
            self._pairs[previous] = analysis
        return self._pairs[previous]


@GraphedFunction
def _measure_pair(
    pyramid: Sequence[Tensor], previous: Sequence[Tensor], noise: Noise
) -> tuple[list[Tensor], list[Tensor]]:
    """Return both flows and the gain, then whether there may be a cut or a change of lighting."""
    flow, gain = estimate_pair_flow(pyramid, previous, noise)
    changed = measure_changed_fraction(pyramid[1], warp_image(previous[1], flow) * gain, noise)
    fine_energy = (pyramid[1] - previous[1]).square().mean()
    coarse_energy = blur_image(pyramid[2] - previous[2], 1.5).square().mean()
    scores = [coarse_energy > MIN_CUT_ENERGY_RATIO * fine_energy, changed >= MIN_CHANGED_FRACTION]
    return [flow, _invert_flow(flow), gain], scores


@GraphedFunction
def _measure_normalized_pair(
    pyramid: Sequence[Tensor],
    previous: Sequence[Tensor],
    reference: Tensor,
    other: Tensor,
    plain_flow: Tensor,
    plain_gain: Tensor,
    noise: Noise,
) -> tuple[tuple[Tensor, Tensor, Tensor], Tensor]:
    """Return both flows and the gain of normalized pyramids, and whether local gains fit better.

    `reference` and `other` are the luminances before normalization.
    """
    flow, gain = estimate_pair_flow(pyramid, previous, noise)
    fine_flow, target = upsample_flow(flow, reference), ReferenceLevel([reference], 0, noise)
    local_gain = estimate_local_gain(reference, other, fine_flow, noise)
    matched = warp_image(other, fine_flow) * expand_segments(local_gain, reference.shape[3])
    plain = warp_image(other, upsample_flow(plain_flow, reference)) * plain_gain
    fits_better = target.compute_cost(matched) < MAX_COST_RATIO * target.compute_cost(plain)
    return (flow, _invert_flow(flow), gain), fits_better


def _invert_flow(flow: Tensor) -> Tensor:
    """Invert `flow` by fixed-point iteration, which is as accurate as a new estimate."""
    negated = -flow
    return warp_image(negated, warp_image(negated, negated))
