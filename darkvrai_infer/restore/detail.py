"""Adds back the part of the network's residual that is too spatially coherent to be noise."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.resample import convolve_exactly
from ..imaging.resample_opencv import blur_image, downsample_area, upsample_bilinear
from ..runtime.cuda_graphs import cache_constant, can_skip, is_eager_cpu
from ..sensor.noise import Noise, compute_clipped_mean

FILTER_RADIUS, ORIENTATION_COUNT = 4, 8  # at half size
MAX_RESIDUAL = 4  # sigmas; a single outlier is then never significant
SCORE_THRESHOLD, SCORE_RAMP = 4.0, 1.5  # in sigmas of the filtered noise
CELL_SIZE = 8  # half-size pixels
MEAN_ABSOLUTE_NORMAL = math.sqrt(2 / math.pi)


def restore_detail(restored: Tensor, frames: Tensor, noise: Noise) -> Tensor:
    """Return `restored`, [batch, 4, h, w], plus the significant part of its residual.

    `frames` is the network's input, [batch, WINDOW_LENGTH, 4, h, w]. h and w are multiples of 16.
    """
    level = downsample_area(restored, 2)
    pooled_sigma = noise.compute_variance(level.relu()).sqrt_()
    inverse_sigma = upsample_bilinear(pooled_sigma.reciprocal(), 2)
    residual, difference = (
        downsample_area(
            (frames[:, -1] - baseline).mul_(inverse_sigma).clamp_(-MAX_RESIDUAL, MAX_RESIDUAL), 2
        )
        for baseline in (restored, torch.lerp(frames[:, -2], frames[:, -3], 0.5))
    )
    if not can_skip(noise.clipped):  # subtract the bias that clipping at black gives the input
        snr = level / pooled_sigma
        residual -= (compute_clipped_mean(snr) - snr) * noise.clipped
    # All have unit noise variance. The difference from the two nearest frames detects objects that
    # the network attenuated too little to leave a significant residual.
    red_and_blue = 2 * residual[:, ::3]
    luminances = residual.sum(1, True), difference.sum(1, True) / math.sqrt(1.5)
    weight, filter_index = _detect_lines(torch.cat([red_and_blue, *luminances], 1))
    lines = _average_along_lines(residual, filter_index, weight).mul_(pooled_sigma)
    return upsample_bilinear(lines, 2).add_(restored)


def _average_along_lines(planes: Tensor, filter_index: Tensor, weight: Tensor) -> Tensor:
    """Apply to [batch, C, h, w] each pixel's filter, with a sum of `weight`; both [batch, h, w]."""
    filters = _make_filters(planes.device)
    weight = weight / filters.sum((1, 2, 3))[filter_index]
    if not is_eager_cpu(planes):
        responses = apply_line_filters(planes).take_along_dim(filter_index[:, None, None], 2)
        return responses[:, :, 0] * weight[:, None]
    batch, y, x = weight.nonzero(as_tuple=True)  # nearly all weights are 0
    size = 2 * FILTER_RADIUS + 1
    patches = F.pad(planes, (FILTER_RADIUS,) * 4).unfold(2, size, 1).unfold(3, size, 1)
    sums = (patches[batch, :, y, x] * filters[filter_index[batch, y, x]]).sum((2, 3))
    result = torch.zeros_like(planes)
    result[batch, :, y, x] = sums * weight[batch, y, x, None]
    return result


def apply_line_filters(planes: Tensor) -> Tensor:
    """[batch, C, h, w] to [batch, C, filter_count, h, w]. White noise keeps its variance."""
    padded = F.pad(planes, (FILTER_RADIUS,) * 4).flatten(0, 1)[:, None]
    scores = convolve_exactly(padded, _make_filters(planes.device))
    return scores.unflatten(0, planes.shape[:2])


def _detect_lines(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Return a weight from 0 to 1 and the best filter's index, [batch, h, w], for unit-variance
    `planes`, [batch, C, h, w]."""
    magnitude = apply_line_filters(planes).abs_().flatten(1, 2)
    # Normalize by the regional response, which correlated noise, row noise and interference raise.
    scale = blur_image(downsample_area(magnitude.clamp_max(3), CELL_SIZE), 2.0).div_(
        MEAN_ABSOLUTE_NORMAL
    )
    score, index = magnitude.div_(upsample_bilinear(scale.clamp_min_(1), CELL_SIZE)).max(1)
    return score.sub_(SCORE_THRESHOLD).div_(SCORE_RAMP).clamp_(0, 1), index % ORIENTATION_COUNT


@cache_constant
def _make_filters(device: torch.device) -> Tensor:
    """Return oriented Gaussians of unit norm, [ORIENTATION_COUNT, 1, size, size]."""
    y, x = torch.meshgrid(*[torch.arange(-FILTER_RADIUS, FILTER_RADIUS + 1.0)] * 2, indexing="ij")
    angle = torch.arange(ORIENTATION_COUNT).view(-1, 1, 1, 1) * math.pi / ORIENTATION_COUNT
    longitudinal, transverse = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    kernels = (-((longitudinal / 2.5) ** 2 + (transverse / 0.45) ** 2) / 2).exp()
    return (kernels / kernels.norm(dim=(2, 3), keepdim=True)).to(device)
