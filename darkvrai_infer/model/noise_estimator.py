"""Estimates shot and read noise from a frame and an aligned neighbor.

Texture inflates the estimate from one frame, and failed alignment inflates that from a pair, so
the estimator uses both. All shapes are fixed, and nothing branches on a tensor's value.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..runtime.cuda_graphs import cache_constant
from ..sensor.noise import MIN_READ_VARIANCE, Noise
from ..sensor.noise_blocks import MIN_BLOCK_COUNT, sample_blocks

FILTER_COUNT, DIFFERENCE_FILTER_COUNT, HIDDEN_WIDTH = 40, 12, 128
# The size and the scale of each group of context features.
CONTEXT_GROUPS = ((4, 1 / 3), (4, 2), (8, 4), (1, 1), (4, 1 / 2), (4, 1), (10, 1 / 2))
CONTEXT_SIZE = sum(size for size, _ in CONTEXT_GROUPS)


class BlockPredictions(NamedTuple):
    """Each is [batch, block_count * 4]: one value for each block and plane."""

    log_variance: Tensor
    log_error: Tensor  # the expected absolute error of `log_variance`
    level: Tensor  # the mean signal before clipping at black


def is_clipped_at_black(planes: Tensor) -> Tensor:
    """[batch] of 1.0 where the minimum of [batch, 4, h, w] is exactly 0, else 0.0."""
    return (planes.amin((1, 2, 3)) == 0).float()


class NoiseEstimator(nn.Module):
    """Predicts each block's noise variance with an uncertainty, then fits a line to all blocks."""

    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Conv2d(4, FILTER_COUNT, 3, bias=False)
        self.difference_filters = nn.Conv2d(4, DIFFERENCE_FILTER_COUNT, 3, bias=False)
        self.quadrant = nn.Sequential(
            nn.Linear(2 * FILTER_COUNT + 8 + DIFFERENCE_FILTER_COUNT, HIDDEN_WIDTH),
            nn.SiLU(),
            nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH // 2),
            nn.SiLU(),
        )
        self.head = nn.Sequential(
            nn.Linear(HIDDEN_WIDTH + CONTEXT_SIZE, HIDDEN_WIDTH),
            nn.SiLU(),
            nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH),
            nn.SiLU(),
            nn.Linear(HIDDEN_WIDTH, 24),
        )

    def forward(self, blocks: Tensor, neighbor_blocks: Tensor | None, clipped: Tensor) -> Tensor:
        """[batch, 3] rows of shot, read and `clipped`, from the output of `extract_blocks`.

        A `neighbor_blocks` of None equals `blocks`. `clipped` is from `is_clipped_at_black`.
        """
        shot, read = fit_noise_line(self.predict_blocks(blocks, neighbor_blocks, clipped))
        return torch.stack([shot, read.clamp_min(MIN_READ_VARIANCE), clipped], 1)

    def predict_blocks(
        self, blocks: Tensor, neighbor_blocks: Tensor | None, clipped: Tensor
    ) -> BlockPredictions:
        """Predict the noise of each block and plane of [batch, block_count, 4, h, w]."""
        batch_size, block_count = blocks.shape[:2]
        clipped = clipped[:, None].expand(-1, block_count).reshape(-1, 1)
        blocks = blocks.flatten(0, 1)
        mean = blocks.mean((2, 3))
        roughness = blocks.diff(dim=2).diff(dim=3).abs().mean((1, 2, 3))[:, None] / 1.6 + 1e-7
        # `balance` equalizes the texture amplitude of the planes.
        balance = mean.abs().add(roughness, alpha=4)
        balance = balance / balance.mean(1, keepdim=True)
        scale = balance * roughness

        normalized = (blocks - mean[..., None, None]) / scale[..., None, None]
        spatial = self._compute_spatial_features(normalized)
        if neighbor_blocks is None:
            zeros = blocks.new_zeros(len(blocks), DIFFERENCE_FILTER_COUNT, 2, 2)
            temporal, is_paired = [zeros[:, :4], zeros], zeros[:, :4, 0, 0]
            spatial_bound, temporal_bound = (
                _measure_prediction_error(normalized),
                zeros[:, :5, 0, 0],
            )
        else:
            difference = (blocks - neighbor_blocks.flatten(0, 1)) / scale[..., None, None]
            difference = difference - difference.mean((2, 3), keepdim=True)
            temporal, is_paired = self._compute_temporal_features(difference)
            bounds = _measure_prediction_error(torch.cat([normalized, difference])).chunk(2)
            spatial_bound, temporal_bound = bounds[0], bounds[1] * is_paired.amax(1, True)
        temporal_estimate = temporal[0].mean((2, 3))
        quadrants = self.quadrant(torch.cat(spatial + temporal, 1).flatten(2).mT / 2)
        extreme_fractions = [
            (blocks == extreme[..., None, None]).mean((2, 3), dtype=blocks.dtype)
            for extreme in blocks.flatten(2).aminmax(dim=2)
        ]
        context = [
            *((mean / scale).asinh(), balance.log(), *extreme_fractions, clipped),
            *(temporal_estimate, is_paired, spatial_bound, temporal_bound),
        ]
        scaled_context = torch.cat(context, 1) * _make_context_scales(blocks.device)
        inputs = torch.cat([quadrants.mean(1), quadrants.amax(1), scaled_context], 1)
        log_variance, log_error, offset, gate, *slopes = self.head(inputs).chunk(6, 1)

        log_variance = log_variance.addcmul(gate.sigmoid(), temporal_estimate)
        for slope, bound in zip(slopes, (spatial_bound, temporal_bound), strict=True):
            log_variance = log_variance.addcmul(slope, bound[:, :4])
        # A constant row or column indicates padding or clipping, so raise the block's uncertainty.
        is_constant = torch.eq(*torch.cat([blocks, blocks.mT], 2).aminmax(dim=3))
        log_error = (log_error - 1.5).clamp(-4, 3).add(is_constant.any(2), alpha=5)
        log_error = log_error.add(is_constant.all(2), alpha=5)
        outputs = (
            log_variance.add(scale.log(), alpha=2),
            log_error,
            mean.addcmul(offset, clipped * scale),
        )
        return BlockPredictions(*(output.reshape(batch_size, -1) for output in outputs))

    def _compute_spatial_features(self, normalized: Tensor) -> list[Tensor]:
        """For each quadrant: two means of each filter's log energy, and the mean signal."""
        kernels = self.filters.weight - self.filters.weight.mean((2, 3), keepdim=True)
        energy = _filter_blocks(normalized, kernels).square() + 1e-4
        return [
            F.avg_pool2d(energy, 7).log(),
            F.avg_pool2d((energy + 0.02).log(), 7),
            F.avg_pool2d(normalized, 8).asinh(),
        ]

    def _compute_temporal_features(self, difference: Tensor) -> tuple[list[Tensor], Tensor]:
        """The log energies of each quadrant, and which planes have a neighbor that differs."""
        is_paired = (difference.abs().amax((2, 3)) > 0.05).float()
        filtered = _filter_blocks(difference, self.difference_filters.weight)
        mask = is_paired.amax(1)[:, None, None, None]
        log_energies = [
            (F.avg_pool2d(x.square(), size) / 2 + 1e-4).log() * mask
            for x, size in ((difference, 8), (filtered, 7))
        ]
        return log_energies, is_paired


@torch.no_grad()
def estimate_noise(
    estimator: NoiseEstimator, planes: Tensor, neighbor_blocks: Tensor | None = None
) -> Noise:
    """The noise of `planes`, [4, h, w]. `neighbor_blocks` is as from `sample_blocks`."""
    if neighbor_blocks is None:  # a preliminary estimate, which needs less precision
        blocks, paired = sample_blocks(planes, MIN_BLOCK_COUNT)[None], None
    else:
        blocks, paired = sample_blocks(planes)[None], neighbor_blocks[None]
    return Noise(*estimator(blocks, paired, is_clipped_at_black(planes[None]))[0])


def fit_noise_line(predictions: BlockPredictions) -> tuple[Tensor, Tensor]:
    """Shot and read, each [batch], by weighted least squares in the log domain.

    The result is the posterior mean over the knee, the level at which the two are equal.
    """
    log_variance, log_error, level = (values[:, None] for values in predictions)
    log_knees, knees, _ = _make_fit_constants(level.device)
    weights = (-2 * log_error).softmax(2)
    log_shots = log_variance - (level.relu() + knees).log()
    log_shot = (weights * log_shots).sum(2)
    cost = (weights * (log_shots - log_shot[..., None]).square()).sum(2) + 1e-3
    # A flat image does not constrain the knee, so the prior favors a read noise of 2 electrons.
    deviation = log_knees - 1.4 - log_shot
    posterior = (-40 * cost.log()).addcmul(deviation, deviation, value=-0.3).softmax(1)
    log_shot, log_knee = (posterior * log_shot).sum(1), posterior @ log_knees
    return log_shot.exp(), (log_shot + log_knee).exp()


@torch.no_grad()
def _measure_prediction_error(blocks: Tensor) -> Tensor:
    """Return [N, 5] log residual variances of a linear prediction within blocks of [N, 4, h, w].

    Columns 0 to 3 predict each plane from the other 3x3 samples of all planes. Column 4 is the mean
    over the steps of the Cholesky factorization. The fit is per block, so it cancels regular
    texture and gives an upper bound on the noise.
    """
    patches = (
        blocks.unfold(2, 3, 1).unfold(3, 3, 1).permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)
    )
    covariance = patches @ patches.mT / patches.shape[2]
    identity = _make_fit_constants(blocks.device)[2]
    ridge = covariance.diagonal(dim1=1, dim2=2).mean(1).view(-1, 1, 1) + 0.5
    factor = torch.linalg.cholesky_ex(covariance.addcmul(ridge, identity, value=2e-6)).L
    centers = identity[:, 4::9]
    precision = torch.linalg.solve_triangular(factor, centers, upper=False).square().sum(1)
    mean_log = 2 * factor.diagonal(dim1=1, dim2=2).log().mean(1, keepdim=True)
    return torch.cat([-precision.log(), mean_log], 1).nan_to_num(0).clamp(-14, 6)


@cache_constant
def _make_context_scales(device: torch.device) -> Tensor:
    return torch.tensor([scale for size, scale in CONTEXT_GROUPS for _ in range(size)]).to(device)


@cache_constant
def _make_fit_constants(device: torch.device) -> list[Tensor]:
    """Return the log and the value of each knee, and the identity matrix of a 3x3 patch."""
    log_knees = torch.linspace(-13, 3, 65)
    return [x.to(device) for x in (log_knees, log_knees.exp()[:, None], torch.eye(36))]


def _filter_blocks(blocks: Tensor, kernels: Tensor) -> Tensor:
    """Convolve in channels-last layout, for which the subsequent CPU pooling is vectorized."""
    return F.conv2d(blocks.contiguous(memory_format=torch.channels_last), kernels)
