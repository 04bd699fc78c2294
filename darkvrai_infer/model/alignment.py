"""Stage 1: Burstormer's enhanced deformable alignment, with a BOSS block before each part.

Frames are stacked along the batch axis, `WINDOW_LENGTH` per sample, with the reference last.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..constants import WINDOW_LENGTH
from ..imaging.resample import make_sampling_grid, upsample_bilinear
from ..runtime.cuda_graphs import cache_constant
from .attention import BfaBlock
from .boss import BossBlock
from .conditioning import init_zero_parameters
from .config import ModelConfig
from .layers import ConditionedSequential

TAP_COUNT = 9
DILATION = 2
MAX_SAMPLE_COUNTS = {"cpu": 1 << 21, "cuda": 1 << 27}


def apply_deformable_conv(x: Tensor, offsets: Tensor, mask: Tensor, weight: Tensor) -> Tensor:
    """A modulated deformable 3x3 convolution with dilation 2 and zero padding.

    `offsets` is [N, groups, 9, 2, H, W], x then y, in pixels; `mask` is [N, groups, 9, H, W].
    """
    batch_size, width, rows, columns = x.shape
    grouped = x.float().reshape(batch_size * offsets.shape[1], -1, rows, columns)
    total = x.new_zeros(())
    # Sampling all taps at once takes fewer kernels, but nine times the memory.
    chunk_size = TAP_COUNT if TAP_COUNT * x.numel() <= MAX_SAMPLE_COUNTS[x.device.type] else 1
    for offset, modulation, position, kernel in zip(
        offsets.flatten(0, 1).split(chunk_size, 1),
        mask.flatten(0, 1).split(chunk_size, 1),
        _make_tap_positions(x.device).split(chunk_size),
        weight.flatten(2).split(chunk_size, 2),
        strict=True,
    ):
        grid = make_sampling_grid((offset + position).flatten(0, 1))
        sampled = F.grid_sample(
            grouped, grid.reshape(len(grouped), -1, columns, 2), align_corners=False
        )
        sampled = sampled * modulation.flatten(1, 2)[:, None]
        kernels = kernel.flatten(1).expand(batch_size, -1, -1)
        total = total + kernels @ sampled.reshape(batch_size, width * chunk_size, -1)
    return total.view(batch_size, -1, rows, columns).contiguous(memory_format=torch.channels_last)


@cache_constant
def _make_tap_positions(device: torch.device) -> Tensor:
    """Return the x and y of each tap relative to the center, [TAP_COUNT, 2, 1, 1]."""
    steps = DILATION * torch.arange(-1.0, 2)
    return torch.cartesian_prod(steps, steps).flip(1)[..., None, None].to(device)


def _concat_reference(frames: Tensor) -> Tensor:
    reference = (
        frames[WINDOW_LENGTH - 1 :: WINDOW_LENGTH]
        .permute(0, 2, 3, 1)
        .repeat_interleave(WINDOW_LENGTH, 0)
    )
    return torch.cat([frames, reference.permute(0, 3, 1, 2)], 1)


def _make_boss_blocks(config: ModelConfig, stride: int) -> list[nn.Module]:
    return [BossBlock(config, stride)] if config.boss else []


class AlignmentUnit(nn.Module):
    """Aligns each frame's features to the reference's, then enriches them by back-projection."""

    def __init__(self, config: ModelConfig, stride: int, inherits_offsets: bool) -> None:
        super().__init__()
        width = config.width
        self.group_count = config.offset_groups
        self.boss = ConditionedSequential(_make_boss_blocks(config, stride))
        self.compare = nn.Conv2d(2 * width, width, 3, padding=1)
        self.inherit = nn.Conv2d(width, width, 1) if inherits_offsets else None
        self.offsets = init_zero_parameters(nn.Conv2d(width, self.group_count * TAP_COUNT * 3, 1))
        self.kernel = nn.Conv2d(width, width, 3, bias=False).weight
        self.enrich = ConditionedSequential(
            BfaBlock(config, stride, 1) for _ in range(config.enrich_blocks)
        )
        self.fuse = nn.Conv2d(2 * width, width, 1)
        self.expand = nn.Conv2d(width, 2 * width, 1)
        self.fuse_residue = nn.Conv2d(2 * width, width, 1)

    def forward(
        self, frames: Tensor, previous_motion: Tensor | None, condition: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return aligned and offset features, each [batch * WINDOW_LENGTH, width, h, w]."""
        frames = self.boss(frames, condition)
        motion = self.compare(_concat_reference(frames))
        if self.inherit is not None:
            motion = motion + self.inherit(previous_motion)
        motion = F.gelu(motion)
        predicted = self.offsets(motion).contiguous().unflatten(1, (self.group_count, TAP_COUNT, 3))
        offsets, mask = predicted[:, :, :, :2], 2 * predicted[:, :, :, 2].sigmoid()
        aligned = apply_deformable_conv(frames, offsets, mask, self.kernel)
        is_reference = (
            torch.arange(len(frames), device=frames.device) % WINDOW_LENGTH == WINDOW_LENGTH - 1
        )
        aligned = torch.where(is_reference[:, None, None, None], frames, aligned)

        pair = _concat_reference(self.enrich(aligned, condition))
        fused = F.gelu(self.fuse(pair))
        return fused + self.fuse_residue(pair - self.expand(fused)), motion


class Alignment(nn.Module):
    """Three scales of equal width: encoders from fine to coarse, then units in reverse order."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.width
        strides = [config.stride << scale for scale in range(3)]
        self.encoders = nn.ModuleList()
        for level, block_count in enumerate(config.encoder_blocks):
            attention = [BfaBlock(config, strides[level], level + 1) for _ in range(block_count)]
            boss = _make_boss_blocks(config, strides[level]) if block_count else []
            self.encoders.append(ConditionedSequential(boss + attention))
        self.downs = nn.ModuleList(nn.Conv2d(width, width, 2, 2) for _ in range(2))
        self.ups = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.units = nn.ModuleList()
        for scale, unit_count in enumerate(config.alignment_units):
            has_coarser_unit = any(config.alignment_units[scale + 1 :])
            units = (
                AlignmentUnit(config, strides[scale], has_coarser_unit or n > 0)
                for n in range(unit_count)
            )
            self.units.append(nn.ModuleList(units))
        self.finest_unit_scale = min(
            (scale for scale, unit_count in enumerate(config.alignment_units) if unit_count),
            default=3,
        )

    def forward(self, frames: Tensor, condition: Tensor) -> Tensor:
        """Align features of [batch * WINDOW_LENGTH, width, h, w] to the reference."""
        skips = []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(frames, condition))
            frames = F.relu(down(skips[-1]), inplace=True)
        motion = None
        for scale, units in reversed(list(enumerate(self.units))):
            if scale < 2:
                frames = upsample_bilinear(self.ups[scale](frames), 2).add_(skips[scale]).relu_()
                if motion is not None and scale >= self.finest_unit_scale:
                    motion = upsample_bilinear(motion, 2)
            for unit in units.children():
                frames, motion = unit(frames, motion, condition)
        return frames
