"""Detects hot and dead sites, and distinguishes them from point sources imaged by the lens.

A candidate is an outlier in its own color plane in most frames, and has no leakage into the
adjacent sites, which the lens's point spread function (PSF) would cause. That is weak evidence for
a red or blue site, since a red light excites only red sites. So a candidate is a defect only if one
of these holds:

- The surrounding image moves, or the site's value is constant over time.
- It is green or dead, so an image feature would also affect the adjacent sites.
- At least a quarter of all candidates are defects by the first two criteria.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..constants import SATURATION_LEVEL
from ..imaging.statistics import make_median_fill, select_largest
from ..runtime.cuda_graphs import cache_constant, can_skip, is_eager_cpu
from .noise import Noise
from .site_indices import get_adjacent_sites, get_neighborhoods

MAX_CANDIDATE_FRACTION = 0.01  # of all sites
MIN_EXCESS_SIGMAS = 2.5  # of one frame's noise
MIN_SIGNIFICANCE = 6  # in sigmas of the mean over the frames
# Leakage is the mean excess of the adjacent sites, as a fraction of the site's own.
MAX_DEFECT_LEAKAGE, MIN_PSF_LEAKAGE = 0.01, 0.04
MAX_TEXTURE_LEAKAGE = 0.04  # tolerance for texture; a white point source exceeds 0.2
MAX_DEVIATION = 0.3  # of the excess, from frame to frame, relative to its mean, beyond the noise
SPREAD_PER_ERROR = 4.8  # the range of the middle 6 of 8 normal samples, over their mean's sigma
MIN_MOTION_RATIO = 3  # ratio of the neighbors' temporal variance to the noise variance
MIN_FRAME_COUNT = 4  # with fewer frames, an image feature can stay on one site by chance


class Defects(NamedTuple):
    """Candidate sites, as distinct indices into flattened [4, h, w] planes."""

    neighborhoods: Tensor  # [candidate_count, 9]: each site, then its neighbors in its plane
    is_defect: Tensor  # [candidate_count]

    def replace_values(self, planes: Tensor, source: Tensor) -> Tensor:
        """Return `planes` with the defects' values from `source`. Both are [4, h, w]."""
        return _put_values(planes, self, source.take(self.neighborhoods[:, 0]))


def repair_defects(planes: Tensor, defects: Defects) -> Tensor:
    """Return `planes`, [4, h, w], with each defect interpolated from its 8 neighbors."""
    values = _compute_trimmed_mean(planes.take(defects.neighborhoods[:, 1:]))
    return _put_values(planes, defects, values)


def find_defects(frames: Sequence[Tensor], noise: Noise) -> Defects:
    """Find the defects in 2 or more consecutive [4, h, w] `frames`."""
    mean = frames[0] + frames[1]
    for planes in frames[2:]:
        mean += planes
    mean /= len(frames)
    min_sigmas = max(MIN_EXCESS_SIGMAS, MIN_SIGNIFICANCE / len(frames) ** 0.5)
    neighborhoods, is_isolated = _find_isolated_sites(mean, noise, min_sigmas)
    if can_skip(is_isolated):
        return Defects(neighborhoods, is_isolated)

    samples = torch.stack([planes.take(neighborhoods) for planes in frames])
    values, neighbors = samples[..., 0], samples[..., 1:]
    sorted_means = neighbors.mean(0).sort(1).values
    level = sorted_means[:, 2:6].mean(1)
    excess, variance = values.mean(0) - level, noise.compute_variance(level.relu())
    deviation = ((values - _compute_trimmed_mean(neighbors)) / excess - 1).square().mean(0)
    relative_variance = variance / excess.square()
    is_persistent = is_isolated & (deviation.sub(relative_variance, alpha=1.5) < MAX_DEVIATION**2)

    sites = neighborhoods[:, 0]
    is_green = sites // mean[0].numel() % 3 > 0
    leakage, texture_error, is_interior = _measure_leakage(mean, sites, excess, is_green)
    # Texture in the site's own plane also counts: among many peaks, some have flat adjacent ones.
    spread = sorted_means[:, -2] - sorted_means[:, 1]
    texture_error = texture_error.maximum(spread / SPREAD_PER_ERROR) / excess.abs()
    noise_error = (relative_variance / (3 * len(frames))).sqrt()
    min_leakage = leakage.sub(noise_error, alpha=2.5)
    tolerance = texture_error.clamp_max(MAX_TEXTURE_LEAKAGE / 2)
    is_candidate = is_persistent & (min_leakage.sub(tolerance, alpha=2) < MAX_DEFECT_LEAKAGE)

    expects_leakage = is_green | (excess < -0.75 * level)
    lacks_leakage = leakage.add(noise_error.maximum(texture_error), alpha=2.5) < MIN_PSF_LEAKAGE
    is_persistent_green = is_persistent & is_green
    lacks_leakage |= (is_persistent_green.sum() >= 3) & (
        leakage.where(is_persistent_green, make_median_fill(is_persistent_green)).median(0).values
        < MIN_PSF_LEAKAGE / 2
    )
    # Leakage cannot be measured in sharp texture, which motion would have averaged out, or at an
    # edge, where half of the adjacent sites are missing.
    is_measurable = is_interior & (texture_error < MIN_PSF_LEAKAGE)
    is_defect = is_measurable & expects_leakage & lacks_leakage
    if len(frames) >= MIN_FRAME_COUNT:
        # Subtract each frame's local mean, so that flicker does not count as motion. Ignore the
        # two largest variances, which may be the shot noise of a point source.
        variances = (neighbors - neighbors.mean(2, keepdim=True)).var(0)
        neighbor_variance = variances.kthvalue(6, 1).values
        # A jittering point source has a much higher temporal variance than its neighbors; a
        # defect has about the same.
        is_stable = values.var(0) < 3 * (neighbor_variance + noise.shot * excess.relu())
        # Jitter also exceeds low noise. Only motion changes the neighbors as much as they differ.
        is_moving = neighbor_variance > (MIN_MOTION_RATIO * variance).addcmul(
            spread, spread, value=0.25
        )
        is_defect |= is_measurable & is_stable & is_moving & (min_leakage < MIN_PSF_LEAKAGE / 2)
        is_defect |= (values == values[0]).all(0) & (values[0] < SATURATION_LEVEL)  # stuck
    is_defect &= is_candidate
    is_defect |= is_candidate & (is_candidate.sum() <= 4 * is_defect.sum())
    return Defects(neighborhoods, is_defect)


def _put_values(planes: Tensor, defects: Defects, values: Tensor) -> Tensor:
    if can_skip(defects.is_defect):
        return planes
    sites = defects.neighborhoods[:, 0]
    values = values.where(defects.is_defect, planes.take(sites))
    return planes.flatten().scatter(0, sites, values).view(planes.shape)


def _find_isolated_sites(mean: Tensor, noise: Noise, min_sigmas: float) -> tuple[Tensor, Tensor]:
    """Return neighborhoods, and which sites differ from 7 neighbors beyond noise and texture."""
    padded = F.pad(mean, (1, 1, 1, 1), "reflect")
    row_level = torch.lerp(padded[:, 1:-1, :-2], padded[:, 1:-1, 2:], 0.5)
    column_excess = torch.lerp(padded[:, :-2, 1:-1], padded[:, 2:, 1:-1], 0.5).sub_(mean)
    scores = column_excess.mul_(row_level - mean).div_(noise.compute_variance(row_level.relu_()))
    max_count = max(1, int(MAX_CANDIDATE_FRACTION * mean.numel()))
    sites, is_isolated = select_largest(scores.flatten(), min_sigmas**2, max_count)

    samples = mean.take(neighborhoods := get_neighborhoods(mean, sites))
    value, neighbors = samples[:, 0], samples[:, 1:].sort(1).values
    # Skip the extreme samples, which may be the other site of a pair.
    low, high = neighbors[:, 1], neighbors[:, -2]
    gap = torch.maximum(value - high, low - value)
    sigma = noise.compute_variance(low.lerp(high, 0.5).relu()).sqrt()
    is_isolated &= gap > torch.maximum(min_sigmas * sigma, 2 * (high - low))
    if is_eager_cpu(mean):
        return neighborhoods[is_isolated], is_isolated[is_isolated]
    return neighborhoods, is_isolated


def _measure_leakage(
    mean: Tensor, sites: Tensor, excess: Tensor, is_green: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each site's leakage, its error due to texture times `excess`, and if it is interior.

    The leakage of a green site includes its diagonal neighbors.
    """
    adjacent, is_interior = get_adjacent_sites(mean, sites)
    samples = mean.take(get_neighborhoods(mean, adjacent.flatten()))
    level = _compute_trimmed_mean(samples[:, 1:])
    leakages = (samples[:, 0] - level).view_as(adjacent) / excess[:, None]
    # One adjacent site with a comparable excess is the other site of a pair.
    leakages = leakages.where(leakages < leakages.amax(1, keepdim=True).clamp_min(0.4), 0)
    deviations = (samples[:, 1:] - level[:, None]).abs().median(1).values.view_as(leakages)
    weights = _make_leakage_weights(mean.device)[is_green.long()]
    texture_error = 1.5 * torch.linalg.vector_norm(weights * deviations, dim=1)
    return (weights * leakages).sum(1), texture_error, is_interior


@cache_constant
def _make_leakage_weights(device: torch.device) -> Tensor:
    """Return the [2, 8] weights of the adjacent sites: for red or blue, then for green."""
    return torch.tensor([[1 / 4] * 4 + [0] * 4, [1 / 8] * 8]).to(device)


def _compute_trimmed_mean(neighbors: Tensor) -> Tensor:
    """Average the middle 4 of 8 sorted samples, which excludes a second defect among them."""
    return neighbors.sort(-1).values[..., 2:6].mean(-1)
