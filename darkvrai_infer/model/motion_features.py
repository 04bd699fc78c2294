"""Features of each frame's flow, which indicate to stage 1 the accuracy of the frame's warp."""

import math

import torch
from torch import Tensor

from .layers import sum_3x3

MOTION_CHANNEL_COUNT = 8


def compute_motion_features(flows: Tensor) -> list[Tensor]:
    """Map `flows`, [N, 2, h, w] in packed pixels, to `MOTION_CHANNEL_COUNT` of [N, 1, h, w].

    The features are the flow's phase on the Bayer lattice, which determines the aliasing of the
    warp, then its deviation from the 3x3 mean, and its magnitude.
    """
    angles = 2 * math.pi * flows
    x, y = angles.split(1, 1)
    cosines, sines, mean = angles.cos(), angles.sin(), sum_3x3(flows, "replicate")
    vectors = flows.sub(mean, alpha=1 / 9), flows
    roughness, magnitude = (torch.hypot(*vector.split(1, 1)) for vector in vectors)
    phases = [
        cosines[:, :1],
        sines[:, :1],
        cosines[:, 1:],
        sines[:, 1:],
        (x + y).cos(),
        (x - y).cos(),
    ]
    return [*phases, (20 * roughness).log1p(), magnitude.log1p() / 2]
