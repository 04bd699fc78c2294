"""The final stage: corrects the sub-pixel misalignment of the restored image.

Every frame is matched to one noisy reference, so all flows have a common error that merging does
not reduce. The restored image is a much less noisy template, and the error is measurable in two
ways: as the reference's offset from it, and as the mean flow's deviation from a smooth field.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..constants import FLOW_CELL_SIZE
from ..imaging.resample import (
    blur_image,
    convolve_exactly,
    downsample_area,
    solve_2x2,
    upsample_bilinear,
)
from ..runtime.cuda_graphs import cache_constant
from .conditioning import init_zero_parameters
from .layers import concat_channels_last, sum_products

KERNEL_SIZE = 5  # of the image gradient kernels
HIDDEN_WIDTH = 32
# The sigmas, in cells, of the windows over which shifts are proposed.
MATCHING_SIGMAS = (0.7, 1.5, 4.0)
SMOOTHING_SIGMAS = (1.5, 5.0)
PROPOSAL_COUNT = len(MATCHING_SIGMAS) + len(SMOOTHING_SIGMAS)
# In packed pixels: a flow this far from the local mean is down-weighted as another object's.
FLOW_OUTLIER_DISTANCE = 0.15


class Realignment(nn.Module):
    """Least-squares fits propose shifts for each cell, and a small network weights them."""

    def __init__(self) -> None:
        super().__init__()
        self.slopes = nn.Parameter(torch.zeros(8, 4, KERNEL_SIZE, KERNEL_SIZE))
        self.weigh = nn.Sequential(
            nn.Conv2d(2 * PROPOSAL_COUNT + 2, HIDDEN_WIDTH, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(HIDDEN_WIDTH, HIDDEN_WIDTH, 3, padding=1),
            nn.ReLU(inplace=True),
            init_zero_parameters(nn.Conv2d(HIDDEN_WIDTH, PROPOSAL_COUNT, 3, padding=1)),
        )

    def forward(
        self, image: Tensor, reference: Tensor, flow: Tensor, residual_noise: Tensor
    ) -> Tensor:
        """Return `image` with the estimated shift applied to first order.

        `image` and `reference` are stabilized, [batch, 4, h, w]. `flow` is the mean over the frames
        in packed pixels, with one vector per cell of `FLOW_CELL_SIZE`. `residual_noise`,
        [batch, 1, h, w], is the merge's log residual noise.
        """
        padded = F.pad(image, (KERNEL_SIZE // 2,) * 4, "replicate")
        slopes = self.slopes - self.slopes.mean((2, 3), keepdim=True)  # terms for aliased detail
        kernels = _make_central_differences(image.device).add(slopes, alpha=2)
        gradient_x, gradient_y = convolve_exactly(padded, kernels).contiguous().chunk(2, 1)
        with torch.no_grad():
            residual = (reference - image).clamp_(-4, 4)
            shifts, features = _propose_shifts(
                _build_normal_equations(gradient_x, gradient_y, residual), flow
            )
            features.append(downsample_area(residual_noise.detach(), FLOW_CELL_SIZE))
        weights = self.weigh(concat_channels_last(features)).float().contiguous()
        x, y = upsample_bilinear((weights[:, :, None] * shifts).sum(1), FLOW_CELL_SIZE).split(1, 1)
        return torch.addcmul(image, gradient_x, x).addcmul_(gradient_y, y)


@cache_constant
def _make_central_differences(device: torch.device) -> Tensor:
    """Return [8, 4, KERNEL_SIZE, KERNEL_SIZE] kernels: each plane's x, then its y gradient."""
    taps = torch.arange(KERNEL_SIZE) - KERNEL_SIZE // 2
    kernel_x = torch.outer(taps == 0, taps * (taps.abs() == 1) / 2)
    plane_identity = torch.eye(4)[..., None, None]
    return torch.cat([plane_identity * kernel_x, plane_identity * kernel_x.T]).to(device)


def _build_normal_equations(gradient_x: Tensor, gradient_y: Tensor, residual: Tensor) -> Tensor:
    """Return five channels per cell: the symmetric matrix (xx, yy, xy) and the right-hand side."""
    pairs = (
        (gradient_x, gradient_x),
        (gradient_y, gradient_y),
        (gradient_x, gradient_y),
        (gradient_x, residual),
        (gradient_y, residual),
    )
    sums = [downsample_area(sum_products(a, b, 1), FLOW_CELL_SIZE) for a, b in pairs]
    return torch.cat(sums, 1).div_(4)


def _propose_shifts(sums: Tensor, flow: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return shifts, [batch, PROPOSAL_COUNT, 2, h, w], within 0.25 pixels, and their features."""
    structure_tensor = sums[:, :3]
    proposals = [
        _solve_normal_equations(blur_image(sums, sigma), 0.5 / sigma**2)
        for sigma in MATCHING_SIGMAS
    ]
    confidence = blur_image(structure_tensor, 1.1)
    confidence /= _compute_trace(confidence) + 3
    confidence[:, :2] += 0.02
    proposals += [flow - _smooth_flow(flow, confidence, sigma) for sigma in SMOOTHING_SIGMAS]
    shifts = torch.stack(proposals, 1)
    squared_lengths = shifts.square().sum(2)
    shift_energies = _compute_quadratic_form(shifts, structure_tensor[:, None])[:, :, 0]
    features = [
        (400 * squared_lengths, 1),
        (100 * shift_energies.abs(), 0.5),
        (10 * _compute_trace(structure_tensor), 1),
    ]
    bounded = shifts * (16 * squared_lengths + 4).rsqrt_()[:, :, None]
    return bounded, [feature.log1p_().div_(2).sub_(center) for feature, center in features]


def _smooth_flow(flow: Tensor, confidence: Tensor, sigma: float) -> Tensor:
    """Compute the local mean of `flow` under the 2x2 weights `confidence`, robust to outliers."""
    outlier_cost = (
        _compute_quadratic_form(flow - blur_image(flow, sigma), confidence)
        / FLOW_OUTLIER_DISTANCE**2
    )
    confidence = confidence / (1 + outlier_cost).square_().clamp_max_(1e8)
    return _solve_normal_equations(
        blur_image(torch.cat([confidence, _multiply_symmetric(confidence, flow)], 1), sigma)
    )


def _solve_normal_equations(sums: Tensor, damping: float = 0) -> Tensor:
    diagonal = sums[:, :2]
    if damping:  # a fraction of the trace keeps a strong straight edge nonsingular in float32
        diagonal = diagonal.add(_compute_trace(sums), alpha=1e-4).add_(damping)
    return solve_2x2(diagonal, sums[:, 2:3], sums[:, 3:])


def _multiply_symmetric(matrix: Tensor, vector: Tensor) -> Tensor:
    return torch.addcmul(matrix[..., :2, :, :] * vector, matrix[..., 2:, :, :], vector.flip(-3))


def _compute_quadratic_form(vector: Tensor, matrix: Tensor) -> Tensor:
    return (vector * _multiply_symmetric(matrix, vector)).sum(-3, keepdim=True)


def _compute_trace(matrix: Tensor) -> Tensor:
    return matrix[:, :1] + matrix[:, 1:2]
