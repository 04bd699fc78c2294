"""Removes the 2x2 pattern that the network, which estimates color, leaves in a monochrome frame."""

import torch
from torch import Tensor

from ..imaging.bayer import pack_bayer, unpack_bayer
from ..imaging.resample_opencv import blur_image
from ..sensor.noise import Noise

PATTERN_SIGMA = 0.7  # packed pixels
MAX_PATTERN_ENERGY = 0.1  # relative to the noise variance; a stronger pattern is aliased detail


def remove_checkerboard(restored: Tensor, noise: Noise) -> Tensor:
    """Return `restored`, [4, h, w], without low-frequency differences between its planes."""
    mosaic = unpack_bayer(restored)[None, None]
    for axis in (2, 3):  # [-1, 4, 10, 4, -1] / 16 passes all but the Nyquist frequency
        size = mosaic.shape[axis]
        padding = (0, 0, 2, 2) if axis == 2 else (2, 2, 0, 0)
        taps = (
            torch.nn.functional.pad(mosaic, padding, "reflect")
            .unfold(axis, size, 1)
            .movedim(axis, 0)
        )
        a, b, c, d, e = (tap.movedim(-1, axis) for tap in taps)
        mosaic = (b + d).mul_(4).add_(c, alpha=10).sub_(a).sub_(e).div_(16)
    pattern = blur_image((restored - pack_bayer(mosaic[0, 0]))[None], PATTERN_SIGMA)[0]
    energy = pattern.square().mean(0) / noise.compute_variance(restored.mean(0).relu())
    return restored - pattern / (1 + (energy / MAX_PATTERN_ENERGY).square())
