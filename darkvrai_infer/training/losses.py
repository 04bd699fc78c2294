"""Losses on packed planes, in float32."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..constants import FLOW_CELL_SIZE
from ..imaging.bayer import unpack_bayer
from ..imaging.metrics import compute_ssim_terms
from ..model.noise_estimator import NoiseEstimator, fit_noise_line
from ..sensor.noise import MIN_READ_VARIANCE
from ..sensor.noise_blocks import BLOCK_SIZE
from .examples import Example, extract_block_pairs

SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang, Simoncelli and Bovik, 2003
SSIM_TAPS = 11
MAX_LOG_EXCESS = 2.5
DEGRADATION_WEIGHT = 1.5


def compute_log_mse_loss(restored: Tensor, target: Tensor, noisy: Tensor, weight: Tensor) -> Tensor:
    """Return the mean log ratio of output MSE to input MSE, for [batch, 4, h, w] tensors.

    This is negative PSNR in effect, so dark and bright examples contribute equally. Adding 1% of
    the input MSE keeps flat crops, whose error can reach zero, from dominating. An output that
    does not improve on `noisy` has an additional penalty.
    """
    error, input_error = (
        (weight * (x - target).square()).mean((1, 2, 3)) for x in (restored, noisy)
    )
    floor = 0.01 * input_error + 1e-11
    log_ratio = ((error + floor) / (input_error + floor)).log()
    return (log_ratio + DEGRADATION_WEIGHT * (log_ratio + 0.05).relu()).mean()


def compute_estimator_loss(estimator: NoiseEstimator, batch: Example) -> tuple[Tensor, Tensor]:
    """Return the loss of the block predictions and the fitted line, and the [batch, 3] estimates.

    "variance" is the mean squared noise in cells of `FLOW_CELL_SIZE`, and 0 where the sensor
    saturates.
    """
    blocks, neighbor_blocks, clipped = extract_block_pairs(batch)
    predictions = estimator.predict_blocks(blocks, neighbor_blocks, clipped)
    target, variance = batch["target"], batch["variance"]
    cell_count = BLOCK_SIZE // FLOW_CELL_SIZE
    true_level, true_variance, has_noise = (
        values.flatten(2).mT.flatten(1)
        for values in (
            F.avg_pool2d(target, BLOCK_SIZE),
            F.avg_pool2d(variance, cell_count).clamp_min(1e-12),
            F.max_pool2d(-variance, cell_count) < 0,
        )
    )
    log_variance, log_error, level = predictions
    block_loss = (log_variance - true_variance.log()).abs() * (-log_error).exp() + log_error
    block_loss += ((level - true_level).abs() / true_variance.sqrt()).log1p() * clipped[:, None]
    block_loss = block_loss.where(has_noise, (1 - log_error).relu())

    shot, read = fit_noise_line(predictions)
    error = ((shot[:, None] * true_level.relu() + read[:, None]) / true_variance).log()
    # An underestimate only leaves residual noise, while an overestimate removes detail in
    # proportion. So its penalty is exponential in the log error, and linear above MAX_LOG_EXCESS.
    excess = error.relu()
    ratio = excess.clamp_max(MAX_LOG_EXCESS).exp() * (1 + (excess - MAX_LOG_EXCESS).relu())
    fit_loss = error.abs() + ratio - 1 - 0.7 * excess
    loss = block_loss.mean() + 5 * (fit_loss * has_noise).sum() / has_noise.sum().clamp_min(1)
    return loss, torch.stack([shot, read.clamp_min(MIN_READ_VARIANCE), clipped], 1)


def compute_l1_ms_ssim_loss(restored: Tensor, target: Tensor) -> Tensor:
    """Return the paper's L1 + (1 - MS-SSIM) loss, for [batch, 4, h, w] planes.

    MS-SSIM is computed on the mosaic, at each of the five scales that is at least `SSIM_TAPS` wide.
    """
    x, y = unpack_bayer(restored)[:, None], unpack_bayer(target)[:, None]
    weights = [w for n, w in enumerate(SCALE_WEIGHTS) if min(x.shape[2:]) >> n >= SSIM_TAPS]
    similarity = x.new_ones(len(x))
    for scale, weight in enumerate(weights, 1):
        luminance, term = compute_ssim_terms(x, y, _apply_gaussian_filter)
        if scale == len(weights):
            term = term * luminance
        # Clamp: a fractional power is undefined below 0, and its gradient diverges at 0.
        similarity = similarity * term.mean((1, 2, 3)).clamp_min(1e-4) ** (weight / sum(weights))
        x, y = F.avg_pool2d(x, 2), F.avg_pool2d(y, 2)
    return F.l1_loss(restored, target) + 1 - similarity.mean()


def _apply_gaussian_filter(image: Tensor) -> Tensor:
    offsets = torch.arange(SSIM_TAPS, device=image.device) - SSIM_TAPS // 2
    taps = (-0.5 * (offsets / 1.5) ** 2).softmax(0)
    return (image.unfold(2, SSIM_TAPS, 1) @ taps).unfold(3, SSIM_TAPS, 1) @ taps
