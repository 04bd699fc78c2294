"""Estimates and removes column stripes (column fixed-pattern noise) in moving footage."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..constants import SATURATION_LEVEL
from ..runtime.cuda_graphs import GraphedFunction, can_skip
from .noise import Noise

BAND_COUNT = 8
SMOOTHING_WIDTH = 17  # packed columns; lower-frequency offsets count as image content
PERIODS = (12, 16)  # packed columns; readout channels repeat at a divisor of one of these
MIN_SIGNIFICANCE = 8  # the ratio of the offsets' variance to that of their error
MEDIAN_OF_CHI_SQUARED = 0.455
MAX_ADJACENT_CORRELATION = 0.3  # of aperiodic offsets; lens blur correlates adjacent columns
MAX_AMPLITUDE_DEVIATION = 0.15  # across bands and colors, relative to the mean, beyond the noise
MAX_MOVING_CORRELATION = 0.6  # of a band's detail in two frames


def measure_column_profiles(planes: Tensor) -> Tensor:
    """Return the column means of horizontal bands of [..., h, w] as [..., BAND_COUNT, w]."""
    band_height = planes.shape[-2] // BAND_COUNT
    return planes[..., : BAND_COUNT * band_height, :].unflatten(-2, (BAND_COUNT, -1)).mean(-2)


class StripeFit(NamedTuple):
    """Column offsets, [2, w] for even and odd mosaic columns, and the samples behind them."""

    periodic: Tensor
    aperiodic: Tensor
    samples: Tensor  # [2, 2 * BAND_COUNT, w]: one for each band and color
    weights: Tensor
    levels: Tensor


def has_stripe_evidence(profiles: Tensor, height: int, noise: Noise) -> Tensor:
    """Return a boolean scalar that is false if `remove_stripes` would change nothing."""
    fit = _fit_stripes(profiles, height, noise)
    return fit.periodic.any() | fit.aperiodic.any()


@GraphedFunction
def remove_stripes(planes: Tensor, profiles: Tensor, noise: Noise) -> Tensor:
    """Subtract significant, additive column offsets from the unclipped samples of [..., 4, h, w].

    `profiles` is a stack of `measure_column_profiles`, for consecutive frames.
    """
    height = planes.shape[-2]
    fit = _fit_stripes(profiles, height, noise)
    offsets = torch.add(*(x.where(_is_additive(fit, x), 0) for x in (fit.periodic, fit.aperiodic)))
    is_striped = offsets.any() & _is_moving(profiles, offsets, height, noise)
    if can_skip(is_striped):
        return planes
    parity_offset = _estimate_parity_offset(profiles.mean(0), noise) / 2
    offsets = offsets + torch.stack([parity_offset, -parity_offset])[:, None]
    corrected = planes - offsets.repeat(2, 1)[:, None]
    corrected = (corrected.relu() * (planes > 0)).where(noise.clipped > 0, corrected)
    return corrected.where((planes < SATURATION_LEVEL) & is_striped, planes)


def _fit_stripes(profiles: Tensor, height: int, noise: Noise) -> StripeFit:
    half_profiles = torch.stack([half.mean(0) for half in profiles.chunk(2)])
    # Each column has a sample in every band and in both colors: [half, parity, sample, column].
    by_parity = half_profiles.unflatten(1, (2, 2)).transpose(1, 2).flatten(2, 3)
    half_samples = by_parity - _smooth_columns(by_parity.flatten(0, 1)).view_as(by_parity)
    samples = half_samples.mean(0)
    levels = by_parity.mean(0) - samples
    estimate = samples.median(1).values
    noise_variance = noise.compute_variance(levels.relu()) * (BAND_COUNT / height / len(profiles))
    for _ in range(2):  # reweight the samples by the inverse of their residual variance
        variance = _smooth_columns((samples - estimate[:, None]).square())
        weights = variance.maximum(noise_variance).reciprocal()
        precision = weights.sum(1)
        half_estimates = (weights * half_samples).sum(2) / precision
        estimate = half_estimates.mean(0)

    first, second = (_fold_columns(half_estimates, precision, period) for period in PERIODS)
    folded = first.where(first[:2].prod(0).mean() >= second[:2].prod(0).mean(), second)
    periodic = _apply_wiener_shrinkage(folded[:2], folded[2])
    aperiodic = _apply_wiener_shrinkage(half_estimates - periodic, precision)
    by_column = aperiodic.T.flatten()
    is_uncorrelated = by_column[:-1] @ by_column[1:] <= MAX_ADJACENT_CORRELATION * (
        by_column @ by_column
    )
    return StripeFit(periodic, aperiodic * is_uncorrelated, samples, weights, levels)


def _smooth_columns(profiles: Tensor) -> Tensor:
    return F.avg_pool1d(profiles, SMOOTHING_WIDTH, 1, SMOOTHING_WIDTH // 2, count_include_pad=False)


def _fold_columns(offsets: Tensor, precision: Tensor, period: int) -> Tensor:
    """Pool all columns equal modulo `period`: return both weighted means, then the precision."""
    width = offsets.shape[-1]
    terms = F.pad(torch.cat([offsets * precision, precision[None]]), (0, -width % period))
    sums = terms.unflatten(-1, (-1, period)).sum(-2)
    sums[:2] /= sums[2]
    return sums.tile(width // period + 1)[..., :width]


def _apply_wiener_shrinkage(half_estimates: Tensor, precision: Tensor) -> Tensor:
    """Wiener-filter the mean of `half_estimates`; return zeros if the two are inconsistent."""
    mean = half_estimates.mean(0)
    powers = torch.stack([mean, mean - half_estimates[0]]).square()
    signal, noise, power = torch.cat([powers * precision, powers[:1]]).flatten(1).median(1).values
    is_significant = signal > MIN_SIGNIFICANCE * noise.clamp_min(MEDIAN_OF_CHI_SQUARED)
    signal_to_noise = precision * power
    return mean * is_significant * signal_to_noise / (signal_to_noise + MEDIAN_OF_CHI_SQUARED)


def _is_additive(fit: StripeFit, offsets: Tensor) -> Tensor:
    """Whether `offsets` have equal amplitude in all bands and colors, unlike scene texture."""
    samples, weights, levels = fit.samples, fit.weights, fit.levels
    precision = (weights * offsets[:, None].square()).sum((0, 2))
    amplitudes = (weights * samples * offsets[:, None]).sum((0, 2)) / precision
    brightness = (weights * levels.relu() * offsets[:, None].square()).sum((0, 2)) / precision
    sample_weights = precision / precision.sum()
    amplitudes, brightness = (x / (sample_weights @ x + 1e-12) for x in (amplitudes, brightness))
    additive_error = sample_weights @ (amplitudes - 1).square()
    proportional_error = sample_weights @ (amplitudes - brightness).square()
    max_error = MAX_AMPLITUDE_DEVIATION**2 + 2 * len(precision) / precision.sum()
    return additive_error < max_error.minimum(0.7 * proportional_error)


def _is_moving(profiles: Tensor, offsets: Tensor, height: int, noise: Noise) -> Tensor:
    """Whether the detail, less `offsets`, changes from the first to last frame in most bands."""
    images = torch.stack([profiles[0], profiles[-1]]).mean(1) - offsets.mean(0)
    details = F.avg_pool1d(images - _smooth_columns(images), 3, 1)
    variance = noise.compute_variance(images.relu().mean(2)) * BAND_COUNT / (12 * height)
    energy = (details.square().mean(2) - variance).relu()
    has_detail = (energy > variance).all(0)
    correlation = details.prod(0).mean(1) / energy.prod(0).sqrt()
    is_moving = has_detail & (correlation < MAX_MOVING_CORRELATION)
    return 2 * is_moving.sum() > has_detail.sum()


def _estimate_parity_offset(profiles: Tensor, noise: Noise) -> Tensor:
    """Estimate the mean offset of even minus odd columns, which no single plane reveals.

    It is the difference between the green planes, extrapolated to zero signal: a sensitivity
    mismatch is proportional to the signal.
    """
    odd, even = F.adaptive_avg_pool1d(profiles[1:3], 4 * BAND_COUNT).flatten(1)
    level, difference = (even + odd) / 2, even - odd
    weight = 1 / (noise.compute_variance(level.relu()) + (0.3 * level).square())
    weight = weight / weight.sum()
    mean_level, mean_difference = weight @ level, weight @ difference
    level_variance = weight @ (level - mean_level).square() + (0.1 * mean_level).square() + 1e-14
    slope = weight @ ((level - mean_level) * difference) / level_variance
    return mean_difference - slope * mean_level
