"""Empirical noise: extracts noise from a camera's footage, and adds it to simulated scenes.

A frame minus the mean of its aligned neighbors is a noise sample that retains the spectrum, the row
and column noise and the tails, so none of them needs a parametric model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ...conditions import FPS_LEVELS, Conditions
from ...constants import SATURATION_LEVEL, WINDOW_LENGTH
from ...imaging.bayer import unpack_bayer
from ...imaging.resample_opencv import blur_image
from ...motion.aligned_window import Window
from ...motion.frame import Frame
from ...motion.sliding_window import iter_windows
from ...motion.window_alignment import build_window
from ...sensor.noise import (
    MIN_SIGMA,
    EstimateNoise,
    Noise,
    compute_clipped_mean,
    select_median_noise,
)
from ...simulator.clips import SimulatedClip, add_effects, simulate_scene

WARP_VARIANCE_RATIO = 0.7  # the fraction of a frame's noise variance that remains after warping
MIN_NEIGHBOR_COUNT = 4
NOISE_QUANTILE, MIN_USABLE_FRACTION = 0.1, 0.25
# Both are relative to the variance of the warped neighbors' noise.
MAX_VARIANCE_RATIO, MAX_TEXTURED_ENERGY_RATIO = 1.7, 1.3 / WARP_VARIANCE_RATIO
HELD_OUT_FRACTION = 0.25  # of the rows
FILL_SHIFTS = ((37, 53), (71, 29), (19, 101), (90, 140))


@dataclass(frozen=True)
class NoiseSamples:
    """Noise fields from one sensor region, in successive frames."""

    fields: np.ndarray  # [frames, height, width], in sigmas of `noise`
    noise: Noise
    level: float
    conditions: Conditions

    def split(self) -> tuple["NoiseSamples", "NoiseSamples"]:
        """Return (training, held out), which have disjoint rows."""
        row_count = round(self.fields.shape[1] * HELD_OUT_FRACTION / 2) * 2
        training, held_out = np.split(self.fields, [-row_count], 1)
        return replace(self, fields=training), replace(self, fields=held_out)

    def add_noise(self, clean: np.ndarray, fields: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the noisy mosaics and the float32 unclipped noise. All have `clean`'s shape."""
        unclipped_noise = (fields * np.sqrt(self.noise.compute_variance(clean.clip(0)))).astype(
            np.float32
        )
        return (clean + unclipped_noise).clip(0 if self.noise.clipped else None, 1), unclipped_noise


class Residual(NamedTuple):
    """A frame minus the mean of its aligned neighbors."""

    values: Tensor  # [4, h, w]
    level: Tensor  # [4, h, w]: the signal
    usable: Tensor  # [1, h, w]: bool, where the signal canceled


def extract_noise_samples(
    frames: Sequence[Frame], conditions: Conditions, estimate_noise: EstimateNoise
) -> NoiseSamples | None:
    """Return the noise of `frames`, or None if it is absent or inseparable from the signal."""
    residuals, noises = [], []
    for neighbors, reference in iter_windows(frames, two_sided=True):
        window = build_window(neighbors, reference)
        noise = window.estimate_noise(estimate_noise)
        if residual := _measure_residual(window, noise):
            residuals.append(residual)
            noises.append(noise.to_floats())
    if not residuals:
        return None
    level = max(float(frames[0].planes.mean()), 0)
    noise = _fit_variance(residuals, select_median_noise(noises, level))
    fields = np.stack(
        [
            unpack_bayer(_normalize_and_inpaint_residual(residual, noise)).cpu().numpy()
            for residual in residuals
        ]
    )
    return NoiseSamples(fields, noise, max(level, noise.read**0.5), conditions)


def simulate_camera_clip(sample_sets: Sequence[NoiseSamples], rng: Generator) -> SimulatedClip:
    """Simulate a scene of `WINDOW_LENGTH` frames, with noise from a random one of `sample_sets`."""
    samples = sample_sets[int(rng.integers(len(sample_sets)))]
    level = min(samples.level * rng.lognormal(0, 0.5), 0.5)
    scene = simulate_scene(rng, level, (), (), rng.choice(FPS_LEVELS))
    add_effects(rng, scene, samples.noise.compute_variance(level) ** 0.5)
    clean = scene.clean
    field_count, height, width = samples.fields.shape
    # A shared x offset preserves fixed column noise, but needs a distinct field for each frame.
    has_shared_offset = field_count >= WINDOW_LENGTH and rng.random() < 0.7
    x_offsets = np.resize(
        2 * rng.integers(width // 2, size=1 if has_shared_offset else WINDOW_LENGTH), WINDOW_LENGTH
    )
    y_offsets = 2 * rng.integers(height // 2, size=WINDOW_LENGTH)
    field_indices = np.resize(rng.permutation(field_count), WINDOW_LENGTH)
    rows, columns = (np.arange(size) for size in clean.shape[1:])
    fields = samples.fields[
        field_indices[:, None, None],
        (y_offsets[:, None] + rows)[:, :, None] % height,
        (x_offsets[:, None] + columns)[:, None] % width,
    ]
    noisy, unclipped_noise = samples.add_noise(clean, fields)
    return SimulatedClip(
        noisy,
        np.minimum(clean, 1),
        samples.conditions,
        [samples.noise] * WINDOW_LENGTH,
        squared_noise=unclipped_noise**2 * (clean < 1),
        thin_objects=scene.thin_objects,
    )


def _measure_residual(window: Window, noise: Noise) -> Residual | None:
    frames, valid, _ = window.read_full_frame()
    reference, neighbors, valid_mask = frames[-1], frames[:-1], valid[:-1, None]
    neighbor_count = valid_mask.sum(0).clamp_min(1)
    mean = (neighbors * valid_mask).sum(0) / neighbor_count
    level = blur_image(mean[None], 1.0)[0].relu()
    sigma = noise.compute_variance(level).sqrt()
    if sigma.median() < 2 * MIN_SIGMA:
        return None
    neighbor_variance = (((neighbors - mean) / sigma).square() * valid_mask).sum(0).mean(
        0, keepdim=True
    ) / neighbor_count
    neighbor_variance = blur_image(neighbor_variance[None], 2.0)[0]
    field = (reference - mean) / sigma
    if noise.clipped:
        field = _estimate_unclipped_noise(reference / sigma, mean / sigma)
    field /= (1 + WARP_VARIANCE_RATIO / neighbor_count).sqrt()

    usable = (neighbor_count >= MIN_NEIGHBOR_COUNT) & (neighbor_variance > 0.02)
    usable &= torch.maximum(reference, mean).amax(0, keepdim=True) < SATURATION_LEVEL
    # Uncanceled signal only adds variance, and may cover most of the frame. So the noise's own
    # variance is a low quantile, not the median.
    noise_variance = neighbor_variance.where(usable, torch.nan).nanquantile(NOISE_QUANTILE)
    usable &= neighbor_variance < MAX_VARIANCE_RATIO * noise_variance
    # Where texture exceeds the noise, the reference may also be misaligned with all its neighbors.
    texture, energy = blur_image(
        torch.stack([(mean - level) / sigma, field]).square().mean(1, True), 2.0
    )
    usable &= (texture < noise_variance) | (energy < MAX_TEXTURED_ENERGY_RATIO * noise_variance)
    if usable.float().mean() < MIN_USABLE_FRACTION:
        return None
    return Residual(field * sigma, level, usable)


def _fit_variance(residuals: Sequence[Residual], noise: Noise) -> Noise:
    """Fit the shot and read variance of `residuals` by reweighted least squares, from `noise`.

    Unlike the estimator's result, the fit includes structured noise that it was not trained on.
    """
    squares = torch.cat([r.values[:, r.usable[0]].flatten()[::7] for r in residuals]).square()
    level = torch.cat([r.level[:, r.usable[0]].flatten()[::7] for r in residuals])
    terms = torch.stack([noise.shot * level, torch.full_like(level, noise.read)])
    factors = terms.new_ones(2, 1)
    for _ in range(30):  # multiplicative updates keep both terms positive
        variance = (factors * terms).sum(0)
        factors *= (terms * squares / variance**2).sum(1, True) / (terms / variance).sum(1, True)
    shot_factor, read_factor = factors.clamp_min(0.01).flatten().tolist()
    return Noise(noise.shot * shot_factor, noise.read * read_factor, noise.clipped)


def _normalize_and_inpaint_residual(residual: Residual, noise: Noise) -> Tensor:
    """Return the residual in sigmas, with unusable pixels filled from shifted copies."""
    field, usable = residual.values / noise.compute_variance(residual.level).sqrt(), residual.usable
    for shift in FILL_SHIFTS:
        field = field.where(usable, field.roll(shift, (1, 2)))
        usable = usable | usable.roll(shift, (1, 2))
    return field * usable


def _estimate_unclipped_noise(reference: Tensor, mean: Tensor) -> Tensor:
    """Return the noise before clipping at black, in sigmas; its expected value where clipped."""
    levels = torch.linspace(0, 6, 601, device=mean.device)
    clipped_means = compute_clipped_mean(levels)
    level = (
        mean
        - (clipped_means - levels)[torch.bucketize(mean, clipped_means).clamp_max(len(levels) - 1)]
    )
    level = level.clamp_min(-2)
    clamped_level = level.clamp_max(4)
    expected_below_black = -compute_clipped_mean(-clamped_level) / torch.special.ndtr(
        -clamped_level
    )
    return reference.where(reference > 0, expected_below_black) - level
