"""Additions around stage 1: frame differences in units of noise, and the learned merge."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..constants import SATURATION_LEVEL, WINDOW_LENGTH
from ..imaging.bayer import unpack_bayer
from ..imaging.resample import downsample_area, upsample_bilinear
from ..runtime.cuda_graphs import is_eager_cpu
from .conditioning import init_zero_parameters
from .config import ModelConfig
from .layers import (
    apply_pointwise_conv,
    concat_channels_last,
    get_feature_dtype,
    sum_3x3,
    sum_products,
)
from .motion_features import MOTION_CHANNEL_COUNT, compute_motion_features
from .noise_normalization import NoiseUnits, compress_range

IMAGE_FEATURE_COUNT = 13


def _compute_asinh(x: Tensor) -> Tensor:
    """Compute asinh. A CPU does not vectorize `torch.asinh`, which is several times slower."""
    if x.requires_grad or not is_eager_cpu(x):
        return x.asinh()
    return x.square().add_(1).sqrt_().add_(x.abs()).sub_(1).log1p_().copysign_(x)


def _compare_frames(
    frames: Tensor, precision: Tensor, cell_size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each frame minus the reference, in sigmas, and its energy and shift per cell.

    The energy is the mean square over the planes, and the shift is their sum divided by 2.
    """
    offset, precision = (-frames[:, -1] * precision)[:, None], precision[:, None]
    differences = torch.empty_like(frames, dtype=get_feature_dtype(frames))
    energies, shifts = [], []
    chunk_size = 1 if is_eager_cpu(frames) else WINDOW_LENGTH  # one frame fits in the CPU cache
    for start in range(0, WINDOW_LENGTH, chunk_size):
        difference = torch.addcmul(offset, frames.narrow(1, start, chunk_size), precision)
        energies.append(downsample_area(sum_products(difference, difference, 2), cell_size))
        shifts.append(downsample_area(difference.sum(2, keepdim=True), cell_size))
        differences.narrow(1, start, chunk_size).copy_(difference.clamp_(-8, 8))
    return differences, torch.cat(energies, 1).div_(4), torch.cat(shifts, 1).div_(2)


class WindowDifferences:
    """A window's frames, and their differences from the reference per merge cell."""

    def __init__(
        self, frames: Tensor, valid: Tensor, flows: Tensor, units: NoiseUnits, cell_size: int
    ) -> None:
        self.units, self.cell_size = units, cell_size
        self.frames, self.flows = frames, flows
        self.reference = units.stabilize(frames[:, -1])
        self.saturated = (frames[:, -1] >= SATURATION_LEVEL).float().mean(1, keepdim=True)
        self.valid_mask = valid[:, :, None, ::cell_size, ::cell_size].float()
        level = downsample_area(frames[:, -1], cell_size)
        level = sum_3x3(level).div_(sum_3x3(torch.ones_like(level[:1, :1])))
        precision = F.interpolate(units.compute_sigma(level).reciprocal_(), scale_factor=cell_size)
        self.difference, self.energy, self.shift = _compare_frames(frames, precision, cell_size)
        # Prior log weights: uniform up to a mean energy of 2.5. Noise alone has an energy of 2.
        excess = sum_3x3(self.energy).div_(9).sub_(2.5).relu_()
        self.prior = excess.log1p_().mul_(-2).add_(self.valid_mask - 1, alpha=30)

    def blend_frames(self, weights: Tensor) -> Tensor:
        """Return the stabilized weighted mean of the frames, [batch, 4, h, w].

        `weights` is [batch, WINDOW_LENGTH, 1, h / cell_size, w / cell_size].
        """
        frames = self.frames.unflatten(3, (-1, self.cell_size))
        expanded = F.interpolate(weights[:, :, 0], scale_factor=(1, self.cell_size))
        total = sum_products(frames, expanded[:, :, None, :, None], 1)[:, 0]
        return self.units.stabilize(total.flatten(2, 3))

    def compute_image_features(self, image: Tensor) -> list[Tensor]:
        """Return the detail, brightness and reference difference of `image`, and the saturation.

        `image` is stabilized, [batch, 4, h, w]. The results total `IMAGE_FEATURE_COUNT` channels.
        """
        low_pass = upsample_bilinear(downsample_area(image, 8), 8)
        brightness = _compute_asinh(low_pass / 2).mul_(0.5).sub_(1)
        distance = compress_range(self.reference - image).mul_(0.5)
        return [compress_range(image - low_pass), brightness, distance, self.saturated]


class FrameDifferenceStem(nn.Module):
    """Features of each frame's difference from the reference, plus features of the merged image."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        stride = config.stride
        self.patch_sizes = (stride, stride // config.merge_cell_size)  # in pixels and in cells
        input_count = sum(4 * patch_size**2 for patch_size in self.patch_sizes)
        self.differences = nn.Linear(input_count, config.width, bias=False)
        self.picture = nn.Conv2d(IMAGE_FEATURE_COUNT, config.width, stride + 2, stride, 1)
        self.motion = (
            nn.Linear(MOTION_CHANNEL_COUNT, config.width, False) if config.motion_features else None
        )

    def forward(self, burst: WindowDifferences) -> Tensor:
        """Return [batch * WINDOW_LENGTH, width, h / stride, w / stride].

        Deletes `burst.difference`.
        """
        energy, shift_energy = burst.energy.log1p(), burst.shift.square().log1p_()
        cell_features = [
            energy.mul_(2).sub_(2),
            shift_energy,
            compress_range(burst.shift),
            burst.valid_mask,
        ]
        pixel_patch_size, cell_patch_size = self.patch_sizes
        pixel_weights, cell_weights = self.differences.weight.split(
            [4 * patch_size**2 for patch_size in self.patch_sizes], 1
        )
        features = _embed_patches(burst.difference, 0.4 * pixel_weights, pixel_patch_size)
        del burst.difference  # free the largest tensor after its last use
        features += _embed_patches(torch.cat(cell_features, 2), cell_weights, cell_patch_size)
        if self.motion:
            motion = concat_channels_last(compute_motion_features(burst.flows.flatten(0, 1)))
            features += apply_pointwise_conv(motion, self.motion.weight[..., None, None])
        image = self.picture(
            concat_channels_last(
                burst.compute_image_features(burst.blend_frames(burst.prior.softmax(1)))
            )
        )
        features.unflatten(0, (-1, WINDOW_LENGTH)).add_(image[:, None])
        return features.relu_()


def _embed_patches(planes: Tensor, weight: Tensor, patch_size: int) -> Tensor:
    """Project each patch of [batch, WINDOW_LENGTH, 4, h, w] to channels-last features."""
    # A patch's columns are the `conv3d` channels and its planes the depth, avoiding a transpose.
    inputs = planes.flatten(0, 1).unflatten(3, (-1, patch_size)).movedim(4, 1)
    kernel = weight.unflatten(1, (4, patch_size, 1, patch_size)).movedim(4, 1)
    features = F.conv3d(inputs, kernel, stride=(1, patch_size, 1))[:, :, 0]
    return features.contiguous(memory_format=torch.channels_last)


class PlainStem(nn.Conv2d):
    """The paper's input layer: a convolution of each frame, without variance stabilization."""

    def __init__(self, config: ModelConfig) -> None:
        kernel_size = 3 if config.stride < 4 else 6  # must cover the stride
        super().__init__(4, config.width, kernel_size, config.stride, 1)

    def forward(self, burst: WindowDifferences) -> Tensor:  # type: ignore[override]
        """Return features of [batch * WINDOW_LENGTH, width, h / stride, w / stride]."""
        return super().forward(concat_channels_last([burst.frames.flatten(0, 1)]))


class LearnedMerge(nn.Module):
    """Weighted means of the frames: the base image, and alternatives as inputs to the denoiser."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.cells_per_feature = config.stride // config.merge_cell_size  # along each axis
        self.auxiliary_channel_count = 5 * config.merge_count - 4
        logit_count = config.merge_count * self.cells_per_feature**2
        self.logits = init_zero_parameters(nn.Conv2d(config.width, logit_count, 3, padding=1))

    def forward(self, features: Tensor, burst: WindowDifferences) -> tuple[Tensor, list[Tensor]]:
        """Return the stabilized base image, [batch, 4, h, w], and the auxiliary features.

        These are each other mean minus the base, then the log residual noise of every mean.
        """
        logits = self.logits(features)
        learned = (
            unpack_bayer(logits.unflatten(1, (-1, 4)))
            if self.cells_per_feature == 2
            else logits.contiguous()
        )
        weights = burst.prior.add(
            learned.float().unflatten(0, (-1, WINDOW_LENGTH)), alpha=4
        ).softmax(1)
        base, *others = (burst.blend_frames(merge_weights) for merge_weights in weights.split(1, 2))
        residual_noise = weights.square().sum(1).log() / 2 + 0.7
        differences = [compress_range(3 * (other - base)) for other in others]
        return base, [*differences, upsample_bilinear(residual_noise, burst.cell_size)]
