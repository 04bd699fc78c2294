"""DarkVRAI: alignment, then denoising, both conditioned by C³."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..constants import WINDOW_LENGTH
from .alignment import Alignment
from .conditioning import ConditionEmbedding, init_zero_parameters
from .config import ModelConfig
from .layers import concat_channels_last
from .merge import (
    IMAGE_FEATURE_COUNT,
    FrameDifferenceStem,
    LearnedMerge,
    PlainStem,
    WindowDifferences,
)
from .nafnet import NafNet
from .noise_normalization import NoiseUnits
from .realignment import Realignment


class Fusion(nn.Conv2d):
    """A 1x1 convolution over the features of all frames, without a concatenation copy."""

    def forward(self, features: Tensor) -> Tensor:
        """Map [batch * WINDOW_LENGTH, width, h, w] to [batch, out_channels, h, w]."""
        _, width, rows, columns = features.shape
        frames_as_rows = features.permute(0, 2, 3, 1).reshape(
            -1, WINDOW_LENGTH, rows * columns, width
        )
        kernel = self.weight.permute(0, 2, 3, 1).reshape(-1, WINDOW_LENGTH, 1, width)
        fused = F.conv2d(frames_as_rows.permute(0, 3, 1, 2), kernel.permute(0, 3, 1, 2), self.bias)
        return fused.permute(0, 2, 3, 1).reshape(len(fused), rows, columns, -1).permute(0, 3, 1, 2)


class DarkVRAI(nn.Module):
    """Restores the last frame of one tile of one window."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        widths = config.denoiser_widths
        self.embedding = ConditionEmbedding(config)
        self.stem = FrameDifferenceStem(config) if config.measured_noise else PlainStem(config)
        self.alignment = Alignment(config)
        self.fusion = Fusion(WINDOW_LENGTH * config.width, widths[config.context_level], 1)
        self.merge = LearnedMerge(config) if config.learned_merge else None
        # In the paper, stage 1's features are the denoiser's only input.
        has_image_input = config.measured_noise or config.learned_merge or config.stride > 1
        input_width = IMAGE_FEATURE_COUNT + (
            self.merge.auxiliary_channel_count if self.merge else 0
        )
        self.intro = nn.Conv2d(input_width, widths[0], 3, padding=1) if has_image_input else None
        self.denoiser = NafNet(config)
        self.outro = init_zero_parameters(
            nn.Conv2d(widths[0], 8 if config.output_gate else 4, 3, padding=1)
        )
        self.realignment = Realignment() if config.realign else None
        self.to(memory_format=torch.channels_last)

    def create_autocast(self, enabled: bool = True, training: bool = False) -> torch.autocast:
        """Create an autocast context: float16 on CUDA, bfloat16 on a CPU with AVX512-BF16.

        CUDA prefers bfloat16 for `training`, which cannot recover from an overflow. It has 8
        significant bits, which suffices for differences in units of noise but not for the
        unnormalized signal, so it requires `config.measured_noise`.
        """
        allows_bfloat16 = self.config.measured_noise
        if self.outro.weight.is_cuda:
            use_bfloat16 = training and allows_bfloat16 and torch.cuda.is_bf16_supported(False)
            return torch.autocast("cuda", torch.bfloat16 if use_bfloat16 else torch.half, enabled)
        is_native = enabled and torch.cpu.get_capabilities().get("avx512_bf16", False)
        return torch.autocast("cpu", torch.bfloat16, is_native and allows_bfloat16)

    def forward(
        self, frames: Tensor, valid: Tensor, flows: Tensor, labels: Tensor, noise: Tensor
    ) -> Tensor:
        """Packed float32 planes, [batch, 4, h, w], where h and w are multiples of `TILE_ALIGNMENT`.

        `frames` is [batch, WINDOW_LENGTH, 4, h, w], `valid` [batch, WINDOW_LENGTH, h, w], and
        `flows`, which warped the frames, [batch, WINDOW_LENGTH, 2, h/4, w/4] in packed pixels.
        `labels` holds rows of `Conditions.encode` and `noise` of `Noise.to_tensor`: one per sample,
        or one for all.
        """
        condition = self.embedding(labels, noise)
        units = NoiseUnits(noise, self.config.measured_noise)
        burst = WindowDifferences(frames, valid, flows, units, self.config.merge_cell_size)
        features = self.alignment(self.stem(burst), condition)
        base, auxiliary = self.merge(features, burst) if self.merge else (burst.reference, [])

        fused = self.fusion(features)
        image_features = torch.zeros_like(fused[:, :1])
        if self.intro:
            image_features = self.intro(
                concat_channels_last(burst.compute_image_features(base) + auxiliary)
            )
        output = self.outro(self.denoiser(image_features, fused, condition)).float().contiguous()
        restored = torch.add(base, output[:, :4], alpha=0.5)
        if self.realignment:
            residual_noise = auxiliary[-1][:, :1] if auxiliary else torch.zeros_like(base[:, :1])
            mean_flow = flows.sum(1) / (WINDOW_LENGTH - 1)
            restored = self.realignment(restored, burst.reference, mean_flow, residual_noise)
        if self.config.output_gate:
            restored = restored.lerp(burst.reference, (2 * output[:, 4:] - 3).sigmoid())
        return units.destabilize(restored)
