"""Matches the brightness of frames under flicker, rolling bands and flashes.

A rolling shutter makes the light vary from row to row, and slowly along a row. So the local
brightness is a mean over `SEGMENT_WIDTH` pixels of a single row.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.resample import compute_in_bounds_mask
from ..imaging.resample_opencv import blur_image, warp_image
from ..sensor.noise import Noise

SEGMENT_WIDTH = 32  # packed pixels
MAX_GAIN = 16
# A segment has changed if it differs by this fraction of its level, and by this many sigmas of one
# sample. Row noise stays below that; strong additive bands exceed it, and are matched as light.
MIN_RELATIVE_CHANGE, MIN_CHANGE_SIGMAS = 0.04, 0.8


def average_segments(image: Tensor, segment_width: int = SEGMENT_WIDTH) -> Tensor:
    """[N, C, h, w] to the smoothed means of its row segments, [N, C, h, w / segment_width]."""
    means = F.avg_pool2d(image, (1, segment_width), ceil_mode=True)
    padded = F.pad(means, (1, 1, 0, 0), "replicate")
    return (padded[..., :-2] + 2 * means + padded[..., 2:]) / 4


def expand_segments(segments: Tensor, width: int) -> Tensor:
    """[N, C, h, n] to [N, C, h, width], linearly along the rows."""
    return F.interpolate(segments, scale_factor=(1, SEGMENT_WIDTH), mode="bilinear")[..., :width]


def normalize_brightness(luminance: Tensor, noise: Noise) -> Tensor:
    """[1, 1, h, w] with the same mean, divided by its local brightness."""
    level = luminance.mean().relu()
    floor = 0.005 * level + 0.15 * noise.read**0.5
    gain = (level + floor) / (average_segments(luminance).relu() + floor)
    return luminance * expand_segments(gain, luminance.shape[3])


def measure_changed_fraction(reference: Tensor, warped: Tensor, noise: Noise) -> Tensor:
    """The fraction of row segments whose brightness differs, between aligned half-size images."""
    first, second = average_segments(torch.cat([reference, warped]), SEGMENT_WIDTH // 2)
    level = (first + second).relu() / 2
    threshold = MIN_CHANGE_SIGMAS * noise.compute_variance(level).sqrt()
    changed = (first - second).abs() > threshold.maximum(MIN_RELATIVE_CHANGE * level)
    return changed.float().mean()


def estimate_local_gain(reference: Tensor, other: Tensor, flow: Tensor, noise: Noise) -> Tensor:
    """The gain of each row segment, [1, C, h, n], that matches `other` to `reference`.

    Both are [1, C, h, w], and `flow` is [1, 2, h, w]. The gain applies after the warp.
    """
    warped, in_bounds = warp_image(other, flow), compute_in_bounds_mask(flow) + 1e-3
    floor = 0.1 * noise.read**0.5  # near black, the gain tends to 1

    def divide_means(weight: Tensor) -> Tensor:
        offset = floor * average_segments(weight)
        means = (average_segments(x * weight).relu() + offset for x in (reference, warped))
        return torch.div(*means).clamp(1 / MAX_GAIN, MAX_GAIN)

    # The second pass down-weights occlusions, which have a large residual after the first.
    matched = warped * expand_segments(divide_means(in_bounds), reference.shape[3])
    level = (reference + matched).relu() / 2
    variance = 2 * noise.compute_variance(level) + (0.1 * level).square()
    cost = blur_image(((reference - matched).square() / variance).mean(1, keepdim=True), 1.0)
    return divide_means(in_bounds / (1 + cost / 4))
