"""Sub-pixel warps of Bayer frames, which must start with red or blue (RGGB or BGGR)."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.resample import convolve_exactly
from ..imaging.resample_opencv import can_use_opencv
from ..runtime.cuda_graphs import cache_constant
from .spline_kernels import KERNEL_RADIUS, SAMPLE_OFFSET, make_spline_kernels

BAND_HEIGHT = 128  # rows interpolated per convolution, sized for the CPU cache
MAX_CODE = 65535
CODE_RANGE_FACTOR = 4
MARGIN = 1  # packed pixels around the spline, for samples at its edges


class BayerSpline(NamedTuple):
    """The spline coefficients of all four planes at each site of the mosaic, [H, W, 4].

    The ten splines of a window dominate its memory use, so on a CPU they are quantized to uint16.
    The codes span `CODE_RANGE_FACTOR` times the frame's value range, as headroom for ringing.
    """

    coefficients: Tensor
    code_offset: float = 0.0
    code_step: float = 1.0


def sample_splines(
    splines: Sequence[BayerSpline], coordinates: Tensor, out: Sequence[Tensor]
) -> None:
    """Write each spline's planes at `coordinates`, [N, 2, h, w] of packed x and y, to `out`."""
    is_quantized = splines[0].coefficients.dtype == torch.uint16
    size = None if is_quantized else tuple(splines[0].coefficients.shape[1::-1])
    scale, offsets = _make_site_transform(size, coordinates.device)
    # Interleave the two samples of each row, so that the second one hits the cache.
    all_sites = torch.addcmul(offsets, coordinates[:, :, :, None], scale).flatten(2, 3)
    for (coefficients, offset, step), sites, planes in zip(splines, all_sites, out, strict=True):
        if is_quantized:
            (x, y), source = sites.numpy(), coefficients.numpy()
            codes = cv2.remap(source, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
            mean = cv2.addWeighted(
                codes[::2], step / 2, codes[1::2], step / 2, offset, dtype=cv2.CV_32F
            )
            cv2.split(mean, list(planes.numpy()))
        else:
            image, grid = coefficients.permute(2, 0, 1)[None], sites.permute(1, 2, 0)[None]
            samples = F.grid_sample(image, grid, "bilinear", "border", align_corners=False)[0]
            if samples.requires_grad:  # `out` has no derivative
                planes.copy_(samples[:, ::2].lerp(samples[:, 1::2], 0.5))
            else:
                torch.lerp(samples[:, ::2], samples[:, 1::2], 0.5, out=planes)


def build_spline(planes: Tensor, is_monochrome: bool = False) -> BayerSpline:
    """Return the spline of `planes`, [4, h, w]."""
    padded = F.pad(planes[None], (KERNEL_RADIUS + MARGIN,) * 4, "replicate")
    height, width = (size - 2 * KERNEL_RADIUS for size in padded.shape[2:])
    kernels = make_spline_kernels(planes, is_monochrome)
    if not can_use_opencv(padded, scale=2):
        shifts = convolve_exactly(padded, kernels)[0].unflatten(0, (2, 2, 4))
        return BayerSpline(shifts.permute(3, 0, 4, 1, 2).reshape(2 * height, 2 * width, 4))
    minimum, maximum = map(float, planes.aminmax())
    step = CODE_RANGE_FACTOR * max(maximum - minimum, 1e-6) / MAX_CODE
    offset = (minimum + maximum - MAX_CODE * step) / 2
    codes = planes.new_empty(height, 2, width, 8, dtype=torch.uint16)
    kernels, bias = kernels / step, kernels.new_full((len(kernels),), -offset / step)
    for top in range(0, height, BAND_HEIGHT):
        band = padded[:, :, top : top + BAND_HEIGHT + 2 * KERNEL_RADIUS]
        shifts = F.conv2d(band.contiguous(memory_format=torch.channels_last), kernels, bias)[0]
        _store_codes(shifts.permute(1, 2, 0).unflatten(2, (2, 8)), codes[top : top + BAND_HEIGHT])
    return BayerSpline(codes.view(2 * height, 2 * width, 4), offset, step)


@cache_constant
def _make_site_transform(size: tuple[int, int] | None, device: torch.device) -> list[Tensor]:
    """Return the scale and offsets from packed coordinates to the two samples' sites.

    With the spline's `size`, its width and height, the sites are normalized for `grid_sample`.
    """
    scale = torch.full((2, 1, 1, 1), 2.0)
    offsets = torch.tensor([[-SAMPLE_OFFSET], [SAMPLE_OFFSET]]) + 2 * MARGIN
    if size:
        site_size = 2 / torch.tensor(size).view(2, 1, 1, 1)
        scale, offsets = scale * site_size, (offsets + 0.5) * site_size - 1
    return [scale.to(device), offsets.to(device)]


def _store_codes(values: Tensor, codes: Tensor) -> None:
    """Round float `values`, [h, w, 2, 8], into uint16 `codes`, [h, 2, w, 8]."""
    rows = values.flatten(1).numpy()
    rounded = cv2.addWeighted(rows, 1, rows, 0, 0, dtype=cv2.CV_16U).reshape(values.shape)
    np.copyto(codes.numpy().view("V16"), rounded.view("V16").swapaxes(1, 2))  # 8 codes per element
