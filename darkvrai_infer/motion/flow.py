"""Optical flow in the dark: pyramidal Lucas-Kanade, weighted by the measured noise.

A flow is [N, 2, h, w]: for each pixel of the reference, the x and y offset to the same point in
each of N other frames, in pixels of its own pyramid level. Level 0 is the packed frame.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ..constants import FLOW_CELL_SIZE
from ..imaging.resample import compute_in_bounds_mask, solve_2x2
from ..imaging.resample_opencv import blur_image, downsample_area, upsample_bilinear, warp_image
from ..imaging.statistics import make_median_fill
from ..sensor.noise import Noise

MAX_LEVEL_COUNT = 6
MIN_LEVEL_SIZE = 12
# By pyramid level, with the last entry for all coarser levels: the cell size of the solved flow,
# the window sigma in cells, and the damping toward the current flow.
SOLVER_PARAMETERS = ((FLOW_CELL_SIZE, 1.1, 0.03), (2, 1.7, 0.03), (2, 1.0, 0.1))
OUTLIER_ENERGY = 15.0  # the mean squared residual, in sigmas, that halves the weight
WARP_ERROR = 0.15  # in pixels; limits the weight of the strongest edges
GAIN_SAMPLE_COUNT = 4096  # approximate sample count for the median gain
PROPAGATION_DISTANCE = 12
# The (y, x) offsets of the candidates in the padded flow, in units of `PROPAGATION_DISTANCE`.
DIAGONALS = (((1, 1), (0, 0), (2, 2)), ((1, 1), (0, 2), (2, 0)))
OUT_OF_BOUNDS_COST = 0.2  # replaces the log matching cost of an out-of-bounds flow


def build_luminance_pyramid(luminance: Tensor, level_count: int = MAX_LEVEL_COUNT) -> list[Tensor]:
    """Return 3 to `level_count` levels of `luminance`, [N, 1, h, w], finest first."""
    levels = [luminance]
    while len(levels) < 3 or (
        len(levels) < level_count and min(levels[-1].shape[2:]) >= 2 * MIN_LEVEL_SIZE
    ):
        # Low-pass filter before downsampling (sigma 0.6 for level 1, then 1.3): aliasing corrupts
        # the coarse flow that initializes the finer levels.
        levels.append(downsample_area(blur_image(levels[-1], 0.6 if len(levels) == 1 else 1.3), 2))
    return levels


def upsample_flow(flow: Tensor, size_reference: Tensor) -> Tensor:
    """Convert `flow` to the next finer level, cropped to the size of `size_reference`."""
    return upsample_like(2 * flow, 2, size_reference)


def downsample_flow(flow: Tensor) -> Tensor:
    """Convert `flow` to the next coarser level."""
    return downsample_area(flow, 2) / 2


class ReferenceLevel:
    """One pyramid level of a reference frame, prepared for matching [N, 1, h, w] frames to it."""

    def __init__(self, pyramid: Sequence[Tensor], level: int, noise: Noise) -> None:
        self.image = pyramid[level]
        self.cell_size, self.sigma, self.damping = SOLVER_PARAMETERS[min(level, 2)]
        self.noise = noise
        self.variance_fraction = 0.5 / 4**level  # of a pixel's, in a difference of two means

    @cached_property
    def _central_differences(self) -> Tensor:
        padded = F.pad(self.image, (1, 1, 1, 1), "replicate")
        gradient_x = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
        gradient_y = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
        return torch.cat([gradient_x, gradient_y], 1).div_(2)

    @cached_property
    def precision(self) -> Tensor:
        """The reciprocal of the expected error of a difference between aligned frames."""
        variance = self.noise.compute_variance(self.image.relu()).mul_(self.variance_fraction)
        for gradient in self._central_differences.split(1, 1):
            variance.addcmul_(gradient, gradient, value=WARP_ERROR**2)
        return blur_image(variance, 1.0).rsqrt_()

    @cached_property
    def _gradient(self) -> Tensor:
        return self._central_differences * self.precision

    @cached_property
    def _structure_tensor(self) -> Tensor:
        """The gradient products xx, yy and xy, averaged over 2x2 blocks."""
        products = self._gradient.square(), torch.mul(*self._gradient.split(1, 1))
        return torch.cat([downsample_area(product, 2) for product in products], 1)

    def estimate_gain(self, other: Tensor, flow: Tensor) -> Tensor:
        """Return the [N, 1, 1, 1] gain from `other` to the reference; 1 if it is insignificant."""
        step = max(1, math.isqrt(self.image[0].numel() // GAIN_SAMPLE_COUNT))
        image, warped, in_bounds = (
            x[..., ::step, ::step].flatten(1)
            for x in (self.image, warp_image(other, flow), compute_in_bounds_mask(flow).bool())
        )
        floor = self.noise.read * (25 * self.variance_fraction)  # the ratio tends to 1 at black
        ratio = torch.addcmul(floor, image, warped) / torch.addcmul(floor, warped, warped)
        fill = make_median_fill(in_bounds)
        gain = ratio.where(in_bounds, fill).median(1).values.nan_to_num(1, 1, 1)
        deviation = (ratio - gain[:, None]).abs().where(in_bounds, fill).median(1).values
        return gain.clamp(0.125, 8.0).where((gain - 1).abs() > deviation, 1).view(-1, 1, 1, 1)

    def refine_flow(self, other: Tensor, flow: Tensor) -> Tensor:
        """Return `solve_cell_flow` upsampled to the size of `flow`."""
        return upsample_like(self.solve_cell_flow(other, flow), self.cell_size, flow)

    def solve_cell_flow(self, other: Tensor, flow: Tensor) -> Tensor:
        """Return the flow of each cell after one step of weighted least squares.

        Each 2x2 block of pixels has its own weight, and is linearized about its own flow.
        """
        residual, flow = self._compute_residual(other, flow), downsample_area(flow, 2)
        diagonal, off_diagonal = self._structure_tensor.split(2, 1)
        error = downsample_area(self._gradient * residual, 2).addcmul_(diagonal, flow)
        error.addcmul_(off_diagonal, flow.flip(1))
        weight = compute_in_bounds_mask(flow, 0.5).div_(_compute_matching_cost(residual))
        terms = torch.cat([self._structure_tensor.expand(len(flow), -1, -1, -1), error], 1)
        sums = blur_image(downsample_area(terms.mul_(weight), self.cell_size // 2), self.sigma)
        # The weights lack a factor of `OUTLIER_ENERGY`.
        damping, cell_flow = (
            self.damping / OUTLIER_ENERGY,
            downsample_area(flow, self.cell_size // 2),
        )
        right_hand_side = sums[:, 3:].add(cell_flow, alpha=damping)
        return solve_2x2(sums[:, :2] + damping, sums[:, 2:3], right_hand_side)

    def propagate_flow(self, other: Tensor, flow: Tensor, distances: Sequence[int]) -> Tensor:
        """Adopt a nearby pixel's flow where its cost is lower, which sharpens motion boundaries.

        The two diagonals alternate with the parity of each frame's temporal distance.
        """
        height, width = flow.shape[2:]
        padded = F.pad(flow, (PROPAGATION_DISTANCE,) * 4, "replicate")
        shifted = padded.unfold(2, height, PROPAGATION_DISTANCE)
        shifted = shifted.unfold(3, width, PROPAGATION_DISTANCE).movedim(1, 3)
        candidates = torch.stack(
            [
                shifted[index, *DIAGONALS[distance % 2][candidate]]
                for candidate in range(3)
                for index, distance in enumerate(distances)
            ]
        )
        residual = self._compute_residual(other.repeat(3, 1, 1, 1), candidates)
        costs = _compute_matching_cost(residual).log_()
        costs -= OUT_OF_BOUNDS_COST + math.log(OUTLIER_ENERGY)
        costs = blur_image(costs.mul_(compute_in_bounds_mask(candidates[..., ::2, ::2], 0.5)), 0.85)
        min_cost, *candidate_costs = costs.chunk(3)
        for candidate_flow, cost in zip(candidates.chunk(3)[1:], candidate_costs, strict=True):
            flow = flow.lerp(candidate_flow, upsample_like(min_cost - cost, 2, flow).gt_(0))
            min_cost = torch.minimum(min_cost, cost)
        return flow

    def compute_mismatch_ratio(self, warped: Tensor, flow: Tensor) -> Tensor:
        """Return the fraction of textured pixels where `warped`, aligned by `flow`, differs."""
        pair = torch.cat([self.image, warped])
        reference_detail, warped_detail = ((pair - blur_image(pair, 2.0)) * self.precision).split(1)
        detail_energy = blur_image(reference_detail.square() + warped_detail.square(), 2.0)
        textured = (detail_energy > 3) & compute_in_bounds_mask(flow).bool()
        mismatched = textured & (
            blur_image((reference_detail - warped_detail).square(), 2.0) > detail_energy / 4 + 1
        )
        return mismatched.sum() / textured.sum().clamp_min(1 + textured.numel() // 20)

    def compute_cost(self, warped: Tensor) -> Tensor:
        """A robust mean of the squared residual of an aligned image; noise alone gives 0.06."""
        cost = _compute_matching_cost((warped - self.image) * self.precision)
        return cost.log_().mean() - math.log(OUTLIER_ENERGY)

    def _compute_residual(self, other: Tensor, flow: Tensor) -> Tensor:
        return (self.image - warp_image(other, flow)).mul_(self.precision)


def estimate_pair_flow(
    reference: Sequence[Tensor], other: Sequence[Tensor], noise: Noise
) -> tuple[Tensor, Tensor]:
    """Estimate the level-1 flow and the gain between adjacent frames' pyramids, coarse to fine."""
    flow = reference[-1].new_zeros(len(other[-1]), 2, *reference[-1].shape[2:])
    for level in range(coarsest := len(reference) - 1, 0, -1):
        if level < coarsest:
            flow = upsample_flow(flow, reference[level])
        target = ReferenceLevel(reference, level, noise)
        if level in (2, coarsest):
            gain = target.estimate_gain(other[level], flow)
        image = other[level] * gain
        for _ in range(2 if level in (1, coarsest) else 1):
            flow = target.refine_flow(image, flow)
    return flow, gain


def _compute_matching_cost(residual: Tensor) -> Tensor:
    """Return each 2x2 block's cost, from `OUTLIER_ENERGY` up. Squares `residual` in place."""
    return downsample_area(residual.square_(), 2).add_(OUTLIER_ENERGY)


def upsample_like(image: Tensor, factor: int, size_reference: Tensor) -> Tensor:
    """Upsample [N, C, h, w] bilinearly by `factor`, and crop to the size of `size_reference`."""
    return upsample_bilinear(image.contiguous(), factor)[
        ..., : size_reference.shape[2], : size_reference.shape[3]
    ]
