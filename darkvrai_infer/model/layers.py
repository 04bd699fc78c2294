"""Layers and tensor operations that both stages use."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..constants import TILE_ALIGNMENT
from ..imaging.resample import upsample_bilinear
from ..runtime.cuda_graphs import is_eager_cpu
from .config import ModelConfig


def make_depthwise_conv(width: int) -> nn.Conv2d:
    """Create a 3x3 depthwise convolution of `width` channels that preserves the size."""
    return nn.Conv2d(width, width, 3, padding=1, groups=width)


def apply_pointwise_conv(features: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a 1x1 convolution to [N, C, h, w].

    `dilation=2` does not affect the result, but selects a faster single-threaded CPU kernel.
    """
    return F.conv2d(features, weight, bias, dilation=2 if is_eager_cpu(features) else 1)


def get_feature_dtype(tensor: Tensor) -> torch.dtype:
    """Return the autocast dtype of `tensor`'s device if autocast is enabled, else its own dtype."""
    device_type = tensor.device.type
    return (
        torch.get_autocast_dtype(device_type)
        if torch.is_autocast_enabled(device_type)
        else tensor.dtype
    )


def concat_channels_last(tensors: list[Tensor]) -> Tensor:
    """Concatenate [N, C, h, w] tensors along C, in the feature dtype and channels-last layout."""
    dtype = get_feature_dtype(tensors[0])
    if tensors[0].is_cpu:  # casting first halves the bytes to transpose
        tensors = [tensor.to(dtype) for tensor in tensors]
    return torch.cat(tensors, 1).to(dtype, memory_format=torch.channels_last)


def sum_3x3(image: Tensor, padding_mode: str = "constant") -> Tensor:
    """Sum the 3x3 neighborhood of each pixel of [..., h, w]. `padding_mode` is as for `F.pad`."""
    padded = F.pad(image, (1, 1, 1, 1), padding_mode)
    if not image.is_cpu:  # a CPU does not vectorize planar pooling
        return F.avg_pool2d(padded.flatten(0, -3), 3, 1, divisor_override=1).view(image.shape)
    rows = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
    return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:])


def sum_products(a: Tensor, b: Tensor, dim: int) -> Tensor:
    """Return `(a * b).sum(dim, keepdim=True)`. A CPU accumulates in place, to stay in its cache."""
    if not is_eager_cpu(a):
        return (a * b).sum(dim, keepdim=True)
    first, *others = zip(a.split(1, dim), b.split(1, dim), strict=True)
    total = torch.mul(*first)
    for factors in others:
        total.addcmul_(*factors)
    return total


def get_pooling_cell_size(config: ModelConfig, stride: int) -> int | None:
    """Return the pooling cell size in features at `stride`, or None for global pooling."""
    return TILE_ALIGNMENT // stride if config.local_norms else None


class PooledGate(nn.Module):
    """Channel attention: scales features by a function of their pooled values."""

    def __init__(self, gate: nn.Module, cell_size: int | None) -> None:
        super().__init__()
        self.gate, self.cell_size = gate, cell_size

    def forward(self, features: Tensor) -> Tensor:
        """Scale the channels of [N, C, h, w] per cell, or globally if `cell_size` is None."""
        if self.cell_size is None:
            return features * self.gate(features.mean((2, 3), keepdim=True))
        return features * upsample_bilinear(
            self.gate(F.avg_pool2d(features, self.cell_size)), self.cell_size
        )


class ConditionedSequential(nn.ModuleList):
    """A sequence of blocks, each of which takes the condition vector."""

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        """Apply each block in order to `features`, [N, C, h, w]."""
        for block in self:
            features = block(features, condition)
        return features
