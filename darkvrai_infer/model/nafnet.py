"""Stage 2: a U-Net of NAFBlocks."""

from itertools import pairwise
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .conditioning import AdaptiveNorm
from .config import ModelConfig
from .layers import (
    ConditionedSequential,
    PooledGate,
    apply_pointwise_conv,
    get_pooling_cell_size,
    make_depthwise_conv,
)


def _apply_simple_gate(features: Tensor) -> Tensor:
    return torch.mul(*features.chunk(2, 1))


class ScaledProjection(nn.Conv2d):
    """A 1x1 convolution with NAFNet's per-channel scale folded into its weights."""

    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__(width, width, 1, bias=False)
        # NAFNet initializes the scale to 0. A larger value converges faster, but the gates are then
        # stable only with per-pixel norms.
        initial_scale = 0.5 if config.local_norms else 0.0
        self.scale = nn.Parameter(torch.full((width, 1, 1, 1), initial_scale))

    def forward(self, features: Tensor) -> Tensor:
        """Project [N, width, h, w], keeping the shape."""
        return apply_pointwise_conv(features, self.weight * self.scale)


class NafBlock(nn.Module):
    """NAFNet's block, with conditioned norms."""

    def __init__(self, width: int, config: ModelConfig, stride: int) -> None:
        super().__init__()
        self.spatial_in = AdaptiveNorm(width, 2 * width, config)
        self.spatial = make_depthwise_conv(2 * width)
        gate = nn.Conv2d(width, width, 1)
        nn.init.ones_(gate.get_parameter("bias"))  # unit gain, for short training runs
        self.attention = PooledGate(gate, get_pooling_cell_size(config, stride))
        self.spatial_out = ScaledProjection(width, config)
        self.channel_in = AdaptiveNorm(width, 2 * width, config)
        self.channel_out = ScaledProjection(width, config)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        """Transform [N, width, h, w], keeping the shape."""
        y = self.attention(_apply_simple_gate(self.spatial(self.spatial_in(x, condition))))
        x = self.spatial_out(y).add_(x)
        return self.channel_out(_apply_simple_gate(self.channel_in(x, condition))).add_(x)


class PlainBlock(nn.Module):
    """A residual block of two convolutions. At small widths it is faster on a CPU than NAFBlock."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        """Transform [N, width, h, w], keeping the shape. `condition` is unused."""
        return self.second(self.first(x).relu_()).add_(x)


class Upsampler(nn.ModuleList):
    """A 1x1 convolution and a pixel shuffle, computed as the equivalent transposed convolution."""

    def __init__(self, coarse_width: int, fine_width: int) -> None:
        super().__init__([nn.Conv2d(coarse_width, 4 * fine_width, 1, bias=False)])

    def forward(self, x: Tensor) -> Tensor:
        """Map [N, coarse_width, h, w] to [N, fine_width, 2 * h, 2 * w]."""
        kernel = cast(nn.Conv2d, self[0]).weight.flatten(1).T.unflatten(1, (-1, 2, 2))
        return F.conv_transpose2d(x, kernel, stride=2)


class NafNet(nn.Module):
    """The denoiser: a U-Net with one level for each of `config.denoiser_widths`."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        widths = config.denoiser_widths
        self.context_level = config.context_level

        def make_blocks(level: int, block_count: int) -> ConditionedSequential:
            if level < config.plain_levels:
                return ConditionedSequential(PlainBlock(widths[level]) for _ in range(block_count))
            return ConditionedSequential(
                NafBlock(widths[level], config, 1 << level) for _ in range(block_count)
            )

        levels = range(len(widths) - 1)
        self.encoders = nn.ModuleList(
            make_blocks(level, config.denoiser_blocks) for level in levels
        )
        self.encoders.append(make_blocks(len(levels), config.bottleneck_blocks))
        self.decoders = nn.ModuleList(
            make_blocks(level, config.denoiser_blocks) for level in levels
        )
        self.downs = nn.ModuleList(
            nn.Conv2d(fine_width, coarse_width, 2, 2)
            for fine_width, coarse_width in pairwise(widths)
        )
        self.ups = nn.ModuleList(
            Upsampler(coarse_width, fine_width) for fine_width, coarse_width in pairwise(widths)
        )

    def forward(self, x: Tensor, context: Tensor, condition: Tensor) -> Tensor:
        """Map `x` to [N, denoiser_widths[0], h, w].

        `context`, stage 1's fused features, is added at the level that has its resolution.
        """
        skips = []
        for level, encoder in enumerate(self.encoders):
            if level:
                skips.append(x)
                x = self.downs[level - 1](x)
            x = encoder(x + context if level == self.context_level else x, condition)
        for level in reversed(range(len(skips))):
            x = self.decoders[level](self.ups[level](x).add_(skips.pop()), condition)
        return x
