"""Burstormer's burst feature attention (BFA): channel-wise attention and a gated feed-forward."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .conditioning import AdaptiveNorm
from .config import ModelConfig
from .layers import get_pooling_cell_size, make_depthwise_conv

FEED_FORWARD_EXPANSION = 2.66


class BfaBlock(nn.Module):
    """Channel attention within each pooling cell, then a gated feed-forward network."""

    def __init__(self, config: ModelConfig, stride: int, head_count: int) -> None:
        super().__init__()
        width = config.width
        hidden_width = config.feed_forward_width or int(width * FEED_FORWARD_EXPANSION)
        self.head_count, self.cell_size = head_count, get_pooling_cell_size(config, stride)
        self.attention_norm = AdaptiveNorm(width, 3 * width, config)
        self.query_key_value = make_depthwise_conv(3 * width)
        self.temperature = nn.Parameter(torch.ones(head_count, 1, 1))
        self.attention_out = nn.Conv2d(width, width, 1)
        self.feed_norm = AdaptiveNorm(width, 2 * hidden_width, config)
        self.feed_in = make_depthwise_conv(2 * hidden_width)
        self.feed_out = nn.Conv2d(hidden_width, width, 1)

    def forward(self, frames: Tensor, condition: Tensor) -> Tensor:
        """Transform features of [batch * WINDOW_LENGTH, width, h, w], keeping the shape."""
        frames = frames + self.attention_out(
            self._apply_attention(self.attention_norm(frames, condition))
        )
        gate, value = self.feed_in(self.feed_norm(frames, condition)).chunk(2, 1)
        return frames + self.feed_out(F.gelu(gate) * value)

    def _apply_attention(self, frames: Tensor) -> Tensor:
        batch_size, _, rows, columns = frames.shape
        cell_height, cell_width = (
            (self.cell_size, self.cell_size) if self.cell_size else (rows, columns)
        )
        grid = (rows // cell_height, cell_height, columns // cell_width, cell_width)
        cells = self.query_key_value(frames).view(batch_size, 3, self.head_count, -1, *grid)
        query, key, value = cells.permute(1, 0, 4, 6, 2, 3, 5, 7).flatten(-2)
        similarity = F.normalize(query, dim=-1, eps=1e-4) @ F.normalize(key, dim=-1, eps=1e-4).mT
        attended = (similarity * self.temperature).softmax(-1) @ value
        pixels = attended.unflatten(-1, (cell_height, cell_width)).permute(0, 1, 5, 2, 6, 3, 4)
        return pixels.reshape(batch_size, rows, columns, -1).permute(0, 3, 1, 2)
