"""Resizing, blurring and warping of planar images, [N, C, h, w], in plain torch.

A flow is [N, 2, h, w]: the x and y offsets, in pixels, from each pixel to its sampling position.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..runtime.cuda_graphs import cache_constant, is_eager_cpu


def downsample_area(image: Tensor, factor: int) -> Tensor:
    """The mean of each `factor` x `factor` block of [..., h, w]. Edge blocks may be partial."""
    if factor == 1:
        return image
    if is_eager_cpu(image) and not any(size % 2 for size in (factor, *image.shape[-2:])):
        rows = image[..., ::2, :] + image[..., 1::2, :]  # a CPU does not vectorize planar pooling
        return downsample_area((rows[..., ::2] + rows[..., 1::2]).mul_(0.25), factor // 2)
    return F.avg_pool2d(image.flatten(0, -3), factor, ceil_mode=True).unflatten(0, image.shape[:-2])


def upsample_bilinear(image: Tensor, factor: int) -> Tensor:
    """Upsample [N, C, h, w] bilinearly by `factor`, a power of 2."""
    if factor < 4 or not (
        is_eager_cpu(image) and image.is_contiguous() and image.dtype == torch.float32
    ):
        return F.interpolate(image, scale_factor=factor, mode="bilinear")
    # A CPU does not vectorize planar interpolation, so interpolate between whole rows separately.
    padded = F.pad(image, (0, 0, 1, 1), "replicate")
    rows = F.interpolate(padded, scale_factor=(1, factor), mode="bilinear")[..., None, :]
    weights = (torch.arange(factor)[:, None] + 0.5) / factor
    blocks = torch.addcmul(rows[:, :, :-1], rows.diff(dim=2), weights)
    return blocks.flatten(2, 3)[:, :, factor // 2 : -factor // 2]


def convolve_exactly(image: Tensor, kernels: Tensor, group_count: int = 1) -> Tensor:
    """`F.conv2d` in float32, without the TF32 of cuDNN, whose 10 bits are too few for pixels."""
    with torch.autocast(image.device.type, enabled=False):
        if not image.is_cuda:
            return F.conv2d(image, kernels, groups=group_count)
        return torch._convolution(
            image, kernels, None, (1, 1), (0, 0), (1, 1), False, (0, 0), group_count,
            benchmark=False, deterministic=False, cudnn_enabled=True, allow_tf32=False,
        )  # fmt: skip


def blur_image(image: Tensor, sigma: float) -> Tensor:
    """Gaussian blur of [N, C, h, w] with replicated edges. `sigma` is in pixels."""
    planes = image.flatten(0, 1)[None]
    group_count = max(2, planes.shape[1])  # the depthwise kernels of CUDA need two groups
    radius = len(make_gaussian_kernel(sigma)) // 2
    blurred = F.pad(planes.expand(-1, group_count, -1, -1), (radius,) * 4, "replicate")
    for kernel in _make_blur_kernels(sigma, group_count, image.device):
        blurred = convolve_exactly(blurred, kernel, group_count)
    return blurred[0, : planes.shape[1]].view(image.shape)


@cache_constant
def _make_blur_kernels(sigma: float, group_count: int, device: torch.device) -> list[Tensor]:
    """Return one 2-D kernel if it is small, else a vertical and a horizontal one."""
    taps = torch.tensor([make_gaussian_kernel(sigma)])
    kernels = [taps.T * taps] if taps.numel() <= 7 else [taps.T, taps]
    return [kernel.repeat(group_count, 1, 1, 1).to(device) for kernel in kernels]


def warp_image(image: Tensor, flow: Tensor) -> Tensor:
    """Sample `image` bilinearly at each pixel's position plus `flow`, with replicated edges."""
    return F.grid_sample(image, make_sampling_grid(flow), "bilinear", "border", align_corners=False)


def make_sampling_grid(flow: Tensor, scale: float = 1) -> Tensor:
    """Return the normalized [N, h, w, 2] `grid_sample` coordinates of `scale` times `flow`."""
    centers, pixel_size = _make_pixel_grid(*flow.shape[-2:], flow.device)
    return torch.addcmul(centers, flow, pixel_size, value=scale).permute(0, 2, 3, 1)


def compute_in_bounds_mask(flow: Tensor, scale: float = 1) -> Tensor:
    """Return a float [N, 1, h, w] mask: 1 where `scale` times `flow` points inside the frame."""
    # In floats, since a CPU does not vectorize arithmetic with booleans.
    x, y = make_sampling_grid(flow, scale).abs_().unbind(-1)
    return x.clamp_min_(y).le_(1)[:, None]


@cache_constant
def _make_pixel_grid(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    pixel_size = torch.tensor([2 / width, 2 / height])[:, None, None]
    return ((torch.stack([x, y]) + 0.5) * pixel_size - 1).to(device), pixel_size.to(device)


def make_gaussian_kernel(sigma: float) -> list[float]:
    """Return normalized taps for `sigma` in pixels. Pure Python, so `torch.compile` traces it."""
    reach = max(1, round(2 * sigma))
    taps = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(-reach, reach + 1)]
    total = sum(taps)
    return [tap / total for tap in taps]


def solve_2x2(diagonal: Tensor, off_diagonal: Tensor, right_hand_side: Tensor) -> Tensor:
    """Solve a symmetric system per pixel. `off_diagonal` is [N, 1, h, w], the rest [N, 2, h, w]."""
    determinant = torch.mul(*diagonal.split(1, 1)).addcmul_(off_diagonal, off_diagonal, value=-1)
    numerator = diagonal.flip(1).mul_(right_hand_side)
    return numerator.addcmul_(off_diagonal, right_hand_side.flip(1), value=-1).div_(determinant)
