"""Robust means of aligned frames, which take the values of a guide where the frames differ."""

import math

from torch import Tensor

from ..imaging.resample_opencv import blur_image
from ..sensor.noise import Noise, compute_clipped_mean

# Energies are mean squares in units of the noise variance. Noise alone has an energy of 1.
FINE_SIGMA, MAX_FINE_ENERGY = 1.5, 2.0  # the first in packed pixels
COARSE_SIGMA, MAX_COARSE_ENERGY = 2.0, 4.0  # of the low-pass filtered luminance
MAX_CORRECTION_ENERGY = 0.12  # the error of a restored window is rarely larger


class GroupMeans:
    """Accumulates the residuals of frames from `guide`, a restored [4, h, w] frame of `noise`."""

    def __init__(self, guide: Tensor, noise: Noise, group_count: int) -> None:
        self._guide, self._sigma = guide, noise.compute_variance(guide.relu()).sqrt()
        clipped_mean = compute_clipped_mean(guide / self._sigma) * self._sigma
        self.expected_planes = clipped_mean if noise.clipped else guide  # a noisy frame's mean
        self._sums = guide.new_zeros(group_count, *guide.shape)
        self.frame_counts = [0] * group_count

    def add_frame(self, group_index: int, planes: Tensor, valid_mask: Tensor) -> None:
        """Add the aligned `planes`, [4, h, w], where the [h, w] `valid_mask` is true."""
        residual = (planes - self.expected_planes).mul_(valid_mask)
        scores = (residual / self._sigma)[None]
        fine_energy = blur_image(scores.square().mean(1, keepdim=True), FINE_SIGMA)
        low_pass = blur_image(scores.mean(1, keepdim=True), COARSE_SIGMA)
        sample_count = 4 * (4 * math.pi * COARSE_SIGMA**2)  # that `low_pass` averages
        coarse_energy = blur_image(low_pass.square_().mul_(sample_count), COARSE_SIGMA)
        mismatch = (
            2 * (fine_energy - MAX_FINE_ENERGY).relu().square()
            + (coarse_energy / MAX_COARSE_ENERGY - 1).relu().square()
        )
        self._sums[group_index] += residual.div_(1 + mismatch[0])
        self.frame_counts[group_index] += 1

    def compute_means(self) -> list[Tensor]:
        """Return the [4, h, w] mean of each group that has a frame."""
        groups = zip(self._sums, self.frame_counts, strict=True)
        return [self._guide + total / count for total, count in groups if count]

    def limit_correction(self, merged: Tensor) -> Tensor:
        """Return `merged`, [4, h, w], or the guide where they differ by more than its error.

        There, aliased detail or residual motion has made the aligned frames inaccurate.
        """
        energy = blur_image(((merged - self._guide) / self._sigma).square_()[None], 2.0)[0]
        return self._guide.lerp(merged, 1 / (1 + (energy / MAX_CORRECTION_ENERGY).square()))
