"""Adds back rain streaks that are insignificant individually, but significant per region."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.bayer import pack_bayer, unpack_bayer
from ..imaging.resample_opencv import blur_image, downsample_area, upsample_bilinear
from ..runtime.cuda_graphs import cache_constant, can_skip
from ..sensor.noise import Noise
from .detail import MAX_RESIDUAL, SCORE_RAMP, SCORE_THRESHOLD, apply_line_filters

CELL_SIZE = 8  # half-size pixels
REGION_SIZE = 15  # cells
SKEWNESS_ERROR = 0.55  # the standard error of pure noise's skewness in one cell
MIN_SIGNIFICANCE, SIGNIFICANCE_RAMP = 2.5, 1.5  # in standard errors
MIN_SCORE = 0.5  # in sigmas of the filtered noise
STREAK_BLUR_SIGMA = 0.8  # mosaic pixels


def restore_streaks(restored: Tensor, noisy: Tensor, noise: Noise) -> Tensor:
    """Return `restored` plus the streaks in its residual, `noisy - restored`.

    Both are full [4, h, w] frames, so that the regions do not depend on the tiling.
    """
    height, width = noisy.shape[1:]
    sigma = noise.compute_variance(restored.relu()).sqrt_()
    residual = (noisy - restored).div_(sigma).clamp_(-MAX_RESIDUAL, MAX_RESIDUAL)
    padding = 0, -width % (2 * CELL_SIZE), 0, -height % (2 * CELL_SIZE)
    pooled_residual = downsample_area(F.pad(residual.sum(0)[None, None], padding), 2)
    scores = apply_line_filters(pooled_residual)[:, 0]
    for dim in (2, 3):  # row and column noise has too few samples to be symmetric
        scores -= scores.mean(dim, keepdim=True)
    gate = _find_streaked_regions(scores.clamp_(-SCORE_THRESHOLD, SCORE_THRESHOLD))
    if can_skip(gate):
        return restored
    gate = upsample_bilinear(gate, CELL_SIZE)
    weight = (
        scores.mul_(gate.sign()).sub_(MIN_SCORE).div_(SCORE_RAMP).clamp_(0, 1).mul_(gate.abs_())
    )
    weight = upsample_bilinear(weight.amax(1, keepdim=True), 2)[0, :, :height, :width]
    streaks = pack_bayer(blur_image(unpack_bayer(residual)[None, None], STREAK_BLUR_SIGMA)[0, 0])
    return torch.addcmul(restored, streaks.mul_(weight), sigma)


def _find_streaked_regions(scores: Tensor) -> Tensor:
    """For each filter and cell of [1, filter_count, h, w]: 1 for bright streaks, -1 for dark ones.

    Streaks raise the skewness and the variance at their own orientation. Directional noise raises
    only the variance, and photon noise skews all orientations alike.
    """
    squares = scores.square()
    powers = [downsample_area(power, CELL_SIZE) for power in (scores, squares, squares * scores)]
    cell_count = _count_region_cells(*powers[0].shape[2:], scores.device)
    mean, second_moment, third_moment = (_sum_regions(torch.cat(powers)) / cell_count).split(1)
    variance = second_moment.addcmul(mean, mean, value=-1)
    skewness = (
        third_moment.addcmul(mean, second_moment.add(variance, alpha=2), value=-1)
        / variance.clamp_min(1) ** 1.5
    )
    skewness -= skewness.median(1, keepdim=True).values
    anisotropy = variance / variance.median(1, keepdim=True).values.clamp_min(0.8) - 1
    significance = skewness.abs() * cell_count.sqrt() / SKEWNESS_ERROR
    significance *= 4 * anisotropy.clamp_max(0.5) + 0.5
    return ((significance - MIN_SIGNIFICANCE) / SIGNIFICANCE_RAMP).clamp(0, 1).copysign(skewness)


@cache_constant
def _count_region_cells(height: int, width: int, device: torch.device) -> Tensor:
    return _sum_regions(torch.ones(1, height, width)).to(device)


def _sum_regions(cells: Tensor) -> Tensor:
    for size in ((1, REGION_SIZE), (REGION_SIZE, 1)):
        cells = F.avg_pool2d(cells, size, 1, (size[0] // 2, size[1] // 2), divisor_override=1)
    return cells
