"""Burst-Order Selective Scan: Mamba's scan over the frames at each pixel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..constants import WINDOW_LENGTH
from .conditioning import AdaptiveNorm
from .config import ModelConfig
from .layers import PooledGate, get_pooling_cell_size, make_depthwise_conv
from .scan import selective_scan


class BossModule(nn.Module):
    """The BOSS block's first norm, followed by equation 2 of the paper."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        inner_width = config.width * config.scan_expansion
        self.split_sizes = [config.scan_rank, config.scan_state, config.scan_state]
        self.expand = AdaptiveNorm(config.width, 2 * inner_width, config)
        self.spatial = make_depthwise_conv(inner_width)
        self.select = nn.Linear(inner_width, sum(self.split_sizes), bias=False)
        self.step = nn.Linear(config.scan_rank, inner_width)
        # Initial step sizes from 0.02 to 0.5 give time constants from 2 frames to the full window.
        with torch.no_grad():
            self.step.bias.copy_(torch.logspace(-1.7, -0.3, inner_width).expm1().log())
        decay_rates = torch.arange(1.0, config.scan_state + 1)
        self.log_decay = nn.Parameter(decay_rates.log()[:, None].repeat(1, inner_width))
        self.passthrough = nn.Parameter(torch.ones(inner_width))
        self.norm = nn.LayerNorm(inner_width)
        self.project = nn.Conv2d(inner_width, config.width, 1)

    def forward(self, frames: Tensor, condition: Tensor) -> Tensor:
        """Scan features of [batch * WINDOW_LENGTH, width, h, w] over the frames."""
        x, z = self.expand(frames, condition).chunk(2, 1)
        x = F.silu(self.spatial(x)).permute(0, 2, 3, 1)
        series = x.flatten(1, 2).unflatten(0, (-1, WINDOW_LENGTH))
        step, input_matrix, output_matrix = self.select(series).split(self.split_sizes, -1)
        step = F.softplus(self.step(step).float())
        scanned = selective_scan(
            series.float(),
            step,
            -self.log_decay.exp(),
            input_matrix,
            output_matrix,
        )
        y = self.norm(scanned.view(x.shape) + x * self.passthrough).permute(0, 3, 1, 2)
        return self.project(y * F.silu(z))


class BossBlock(nn.Module):
    """The BOSS module, then channel attention, each with a norm and a scaled skip."""

    def __init__(self, config: ModelConfig, stride: int) -> None:
        super().__init__()
        width, reduced_width = config.width, config.width // 4
        self.scan = BossModule(config)
        self.scan_skip = nn.Parameter(torch.ones(width, 1, 1))
        self.attention_norm = AdaptiveNorm(width, width, config)
        gate = nn.Sequential(
            nn.Conv2d(width, reduced_width, 1),
            nn.ReLU(),
            nn.Conv2d(reduced_width, width, 1),
            nn.Sigmoid(),
        )
        self.attention = nn.Sequential(
            nn.GELU(),
            make_depthwise_conv(width),
            PooledGate(gate, get_pooling_cell_size(config, stride)),
        )
        self.attention_skip = nn.Parameter(torch.ones(width, 1, 1))

    def forward(self, frames: Tensor, condition: Tensor) -> Tensor:
        """Transform features of [batch * WINDOW_LENGTH, width, h, w], keeping the shape."""
        frames = torch.addcmul(self.scan(frames, condition), frames, self.scan_skip)
        attended = self.attention(self.attention_norm(frames, condition))
        return torch.addcmul(attended, frames, self.attention_skip)
