"""Compares two models on a camera's noisy footage, without ground truth.

The adapted model's output is the pseudo ground truth. Held-out noise is added to it and both models
restore the sum, so their errors against it can be computed exactly.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...constants import WINDOW_LENGTH
from ...imaging.bayer import pack_bayer, unpack_bayer
from ...imaging.resample_opencv import downsample_area
from ...motion.frame import Frame
from ...motion.window_alignment import build_window
from ...restore.algorithm import restore_planes
from ...restore.model_loader import Model
from .empirical_noise import NoiseSamples

BLOCK_SIZE = 32  # packed pixels; the errors of different blocks are assumed independent
SCORED_FRAME_COUNT = 2
RESTORATION_COUNT = WINDOW_LENGTH + 2 * SCORED_FRAME_COUNT  # for each sample
# dB: an allowance for the pseudo ground truth, whose error `benchmarks/adaptation.py estimate`
# shows to be larger on structured noise.
SYSTEMATIC_ERROR = 0.1
MIN_SIGNIFICANCE = 3


@dataclass(frozen=True)
class HeldOutSample:
    frames: Sequence[Frame]  # up to `WINDOW_LENGTH`
    noise_samples: NoiseSamples


class GainEstimate(NamedTuple):
    gain: float  # dB of PSNR
    standard_error: float  # dB

    @property
    def is_significant(self) -> bool:
        """Whether `gain` exceeds `MIN_SIGNIFICANCE` standard errors."""
        return self.gain > MIN_SIGNIFICANCE * self.standard_error


def estimate_gain(initial: Model, adapted: Model, samples: Sequence[HeldOutSample]) -> GainEstimate:
    """Estimate the PSNR gain of `adapted` over `initial`, averaged over `samples`."""
    gains, errors = np.transpose(
        [compare_errors(*_measure_errors(initial, adapted, sample)) for sample in samples]
    )
    sampling_error = math.hypot(*errors) / len(errors)
    return GainEstimate(float(gains.mean()), math.hypot(sampling_error, SYSTEMATIC_ERROR))


def compare_errors(initial_errors: Tensor, adapted_errors: Tensor) -> GainEstimate:
    """Compute the PSNR gain from two models' MSE on the same blocks, each [block_count]."""
    initial_mean, adapted_mean = (
        float(errors.mean()) + 1e-20 for errors in (initial_errors, adapted_errors)
    )
    relative_change = initial_errors / initial_mean - adapted_errors / adapted_mean
    error = float(relative_change.std(correction=0)) / math.sqrt(len(initial_errors))
    return GainEstimate(10 * math.log10(initial_mean / adapted_mean), 10 / math.log(10) * error)


@torch.inference_mode()
def restore_frames(
    model: Model, sample: HeldOutSample, frames: Sequence[Frame], indices: Iterable[int]
) -> Tensor:
    """Restore each of `indices` from a window of all `frames`. Return [len(indices), 4, h, w]."""
    motion, conditions = model.weights.network.config.motion, sample.noise_samples.conditions
    windows = (build_window(frames, index, motion) for index in indices)
    return torch.stack([restore_planes(model, window, conditions)[0] for window in windows])


def _measure_errors(initial: Model, adapted: Model, sample: HeldOutSample) -> list[Tensor]:
    frame_count, fields = len(sample.frames), sample.noise_samples.fields
    clean = restore_frames(adapted, sample, sample.frames, range(frame_count))
    mosaics = unpack_bayer(clean).cpu().numpy()
    # Use another frame's noise, which is independent of the residual noise in `clean`.
    fields = fields.take(np.arange(frame_count) + len(fields) // 2, 0, mode="wrap")
    fields = fields.take(range(mosaics.shape[1]), 1, mode="wrap")
    noisy = pack_bayer(torch.from_numpy(sample.noise_samples.add_noise(mosaics, fields)[0])).to(
        clean
    )
    indices = [frame_count // 2 - offset for offset in range(SCORED_FRAME_COUNT)]
    errors = []
    for model in (initial, adapted):
        frames = [Frame(planes, model.estimate_noise(planes)) for planes in noisy]
        squared_errors = (restore_frames(model, sample, frames, indices) - clean[indices]).square()
        errors.append(downsample_area(squared_errors.mean((0, 1))[None], BLOCK_SIZE).flatten())
    return errors
