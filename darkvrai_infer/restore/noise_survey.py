"""Measures a sensor's noise model, row noise and defects from the frames of one shot."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..motion.aligned_window import Window
from ..motion.frame import Frame
from ..motion.window_alignment import build_window
from ..sensor.noise import Noise
from .model_loader import Model

REFERENCE_COUNT = 3  # frames around the middle of the shot
MAX_RESIDUAL_SIGMAS = 4


class NoiseSurvey(NamedTuple):
    """In units with black at 0 and white at 1. One frame gives no row noise or defect count."""

    noise: Noise
    row_variance: float | None
    defect_count: int | None


@torch.inference_mode()
def survey_noise(model: Model, shot: Sequence[Frame]) -> NoiseSurvey:
    """Measure the distinct frames of `shot`, at most one window."""
    middle = len(shot) // 2
    noise = build_window(shot, middle).estimate_noise(model.estimate_noise).to_floats()
    if len(shot) == 1:
        return NoiseSurvey(noise, None, None)
    indices = sorted(range(len(shot)), key=lambda index: abs(index - middle))[:REFERENCE_COUNT]
    variances = [_measure_row_variance(build_window(shot, index), noise) for index in indices]
    defects = shot[middle].defects
    defect_count = int(defects.is_defect.sum()) if defects else None
    return NoiseSurvey(noise, float(torch.stack(variances).mean().relu()), defect_count)


def _measure_row_variance(window: Window, noise: Noise) -> Tensor:
    """Return the variance of the row offsets that change from frame to frame.

    It is the covariance between the left and right halves of each row of the reference's residual
    from its neighbors. Independent noise adds nothing to that, and the scene little.
    """
    frames, valid_mask, _ = window.read_full_frame()
    neighbor_counts = valid_mask[:-1].sum(0)
    mean = (frames[:-1] * valid_mask[:-1, None]).sum(0) / neighbor_counts.clamp_min(1)
    variance = noise.compute_variance(mean.relu())
    limit = MAX_RESIDUAL_SIGMAS * variance.sqrt()
    weights = (neighbor_counts > 0) / variance + 1e-6
    terms = torch.stack([(frames[-1] - mean).clamp(-limit, limit) * weights, weights])
    rows = terms.unflatten(1, (2, 2)).sum(2)  # planes 0 and 1 share the even rows
    left, right = (torch.div(*half.sum(-1)) for half in rows.chunk(2, -1))
    covariance = ((left - left.mean()) * (right - right.mean())).mean()
    return covariance / (1 + 1 / neighbor_counts.float().mean().clamp_min(1))
