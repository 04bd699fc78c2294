"""C³: capture conditions become a vector that sets the gain and bias of every norm."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..conditions import ENCODED_SIZE
from ..runtime.cuda_graphs import is_eager_cpu
from .config import ModelConfig
from .layers import apply_pointwise_conv

EMBEDDING_SIZE = 32
NORM_EPSILON = 1e-3


def init_zero_parameters[Layer: nn.Module](layer: Layer) -> Layer:
    """Set all parameters of `layer` to zero, and return it."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ConditionEmbedding(nn.Module):
    """Sensor, lux and fps, and the measured noise as a fourth condition."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.labels = nn.Linear(ENCODED_SIZE, EMBEDDING_SIZE, bias=False) if config.c3 else None
        self.noise = nn.Linear(3, EMBEDDING_SIZE) if config.measured_noise else None
        self.mix = nn.Sequential(nn.SiLU(), nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE))

    def forward(self, labels: Tensor, noise: Tensor) -> Tensor:
        """Map `labels`, [N, ENCODED_SIZE], and `noise`, [N, 3], to [N, EMBEDDING_SIZE]."""
        embedding = labels.new_zeros(len(labels), EMBEDDING_SIZE)
        if self.labels is not None:
            embedding = embedding + self.labels(labels)
        if self.noise is not None:
            shot, read, clipped = noise.unbind(1)
            # Clamp to the training range, and scale to about [-1, 1].
            log_shot = (shot.clamp(1e-5, 0.05).log() + 7) / 4
            log_read = (read.clamp(1e-9, 4e-3).log() + 12) / 7
            embedding = embedding + self.noise(torch.stack([log_shot, log_read, clipped], 1))
        return self.mix(embedding)


class AdaptiveNorm(nn.Module):
    """A norm whose gain and bias come from the conditions, then a 1x1 convolution.

    The statistics are per pixel with `config.local_norms`, else per sample as in equation 1. Gain
    and bias are folded into the convolution, which saves passes over the features.
    """

    def __init__(self, width: int, output_width: int, config: ModelConfig) -> None:
        super().__init__()
        self.is_per_pixel = config.local_norms
        self.modulation = init_zero_parameters(nn.Linear(EMBEDDING_SIZE, 2 * width))
        self.linear = nn.Linear(width, output_width)

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        """Map [N, width, h, w] to [N, output_width, h, w].

        `condition` is [batch, EMBEDDING_SIZE], or [1, EMBEDDING_SIZE] for all samples.
        """
        pixels = features.permute(0, 2, 3, 1)
        gain, bias = self.modulation(condition).chunk(2, 1)
        if features.is_cuda and self.is_per_pixel and len(condition) == 1:  # one fused norm kernel
            with torch.autocast("cuda", enabled=False):  # it accumulates in float32 anyway
                affine = (x[0].to(pixels.dtype) for x in (1 + gain, bias))
                normalized = F.layer_norm(pixels, pixels.shape[3:], *affine, eps=NORM_EPSILON)  # type: ignore[misc]
            return self.linear(normalized).permute(0, 3, 1, 2)
        normalized = _apply_layer_norm(pixels, pixels.shape[3 if self.is_per_pixel else 1 :])
        weight = (1 + gain[:, :, None]) * self.linear.weight.T
        if len(condition) == 1:  # as in inference: a convolution adds the bias in the same pass
            kernel = weight[0].T[:, :, None, None]
            return apply_pointwise_conv(
                normalized.permute(0, 3, 1, 2), kernel, self.linear(bias)[0]
            )
        by_sample = normalized.reshape(len(condition), -1, pixels.shape[3])
        projected = (by_sample @ weight).add_(self.linear(bias)[:, None])
        return projected.view(*pixels.shape[:3], -1).permute(0, 3, 1, 2)


def _apply_layer_norm(pixels: Tensor, shape: torch.Size) -> Tensor:
    if len(shape) > 1:
        return F.layer_norm(pixels, shape, eps=NORM_EPSILON)
    if pixels.requires_grad or not is_eager_cpu(pixels):
        # The CPU kernel is vectorized only if `weight` and `bias` are given.
        return F.layer_norm(
            pixels, shape, pixels.new_ones(shape), pixels.new_zeros(shape), NORM_EPSILON
        )
    # For rows this short, separate passes take half the CPU time of `layer_norm`.
    rows = pixels.reshape(-1, *shape)
    mean = rows.sum(1).float().div_(*shape)
    mean_square = torch.linalg.vector_norm(rows, dim=1).float().square_().div_(*shape)
    variance = mean_square.sub_(mean.square()).relu_()
    return F.batch_norm(rows[None], mean, variance, eps=NORM_EPSILON).view(pixels.shape)
