"""The kernels that convert a Bayer frame to a spline of every color, at the mosaic's resolution.

Each packed plane is undersampled, so interpolating it alone leaves aliasing. The four planes
together contain the fine detail, so every color is first demosaiced at every site.

Between the sites, bilinear sampling blurs, and bicubic sampling is several times slower. The mean
of two bilinear samples, offset in opposite directions along the diagonal, approximates a quadratic
spline. The kernels give that spline's coefficients, from which two such samples reconstruct the
demosaiced colors.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..imaging.bayer import SITES, pack_bayer
from ..runtime.cuda_graphs import cache_constant

SAMPLE_OFFSET = 0.25  # of the two bilinear samples, in mosaic pixels
KERNEL_RADIUS = 2  # of the spline's kernels, in packed pixels
# Quadrants of symmetric 7x7 kernels, center first, from benchmarks/fit_interpolation.py.
# Red and blue are interchangeable.
GREEN_AT_RED = [
    [0.398, 0.278, -0.141, 0.039],
    [0.297, -0.029, -0.022, 0.012],
    [-0.143, -0.021, 0.042, -0.016],
    [0.034, 0.015, -0.015, 0.002],
]
RED_AT_GREEN = [
    [0.599, 0.441, -0.141, 0.006],
    [0.031, -0.142, -0.0, 0.039],
    [0.011, 0.064, 0.019, -0.038],
    [-0.012, -0.013, -0.01, 0.013],
]
RED_AT_BLUE = [
    [0.43, 0.055, -0.112, 0.08],
    [0.061, 0.277, -0.078, -0.006],
    [-0.113, -0.089, 0.004, 0.018],
    [0.069, 0.003, 0.018, -0.024],
]


def make_spline_kernels(planes: Tensor, is_monochrome: bool) -> Tensor:
    """Return [16, 4, 5, 5] kernels that map `planes` to coefficients at four half-pixel shifts.

    Cross-plane terms are scaled by the ratio of the planes' mean levels.
    """
    kernels = _fit_spline_kernels(is_monochrome, planes.device)
    if is_monochrome:
        return kernels.flatten(0, 1)
    level = planes.mean((1, 2)).abs()
    level = level + 0.1 * level.max() + 1e-9
    balance = (level[:, None] / level)[..., None, None]
    return (kernels * balance).flatten(0, 1)


@cache_constant
def _fit_spline_kernels(is_monochrome: bool, device: torch.device) -> Tensor:
    """Fit the kernels by least squares, so that their spline matches the demosaiced colors.

    Measured samples and flat fields are reproduced exactly.
    """
    kernel_size = 2 * (2 * KERNEL_RADIUS + 1)
    # Interleave the four shifts, as the impulse response on the mosaic grid.
    expected = F.pixel_shuffle(
        _make_demosaic_kernels(is_monochrome).double().flip(0).permute(1, 2, 0, 3, 4), 2
    )
    expected = F.pad(expected.flatten(0, 1), ((kernel_size + 2 - expected.shape[-1]) // 2,) * 4)
    taps = torch.tensor([0, 1 - SAMPLE_OFFSET, SAMPLE_OFFSET]).double()
    sampling_kernel = (torch.outer(taps, taps) + torch.outer(taps, taps).flip(0, 1)) / 2
    impulses = torch.eye(kernel_size**2).double().view(-1, 1, kernel_size, kernel_size)
    responses = F.conv2d(impulses, sampling_kernel[None, None], padding=2)

    def build_equations(response: Tensor) -> Tensor:
        shifts = F.pixel_unshuffle(response, 2).flatten(2)
        return torch.cat([shifts.flatten(1), 1e4 * shifts[:, 0], 1e4 * shifts.sum(2)], 1).T

    solution = torch.linalg.lstsq(
        build_equations(responses), build_equations(expected), driver="gels"
    ).solution
    shifts = F.pixel_unshuffle(solution.T.reshape(4, 4, 1, kernel_size, kernel_size), 2)
    return shifts.permute(2, 0, 1, 3, 4).flip(0).float().to(device)


def _make_demosaic_kernels(is_monochrome: bool) -> Tensor:
    """[4, 4, 4, 5, 5]: at each of four half-pixel shifts, each plane as a convolution of planes."""
    mirror_indices = [3, 2, 1, 0, 1, 2, 3]
    green_at_red, red_at_green, red_at_blue = (
        torch.tensor(quadrant)[mirror_indices][:, mirror_indices]
        for quadrant in (GREEN_AT_RED, RED_AT_GREEN, RED_AT_BLUE)
    )
    identity = F.pad(torch.ones(1, 1), (3, 3, 3, 3))  # for a site that measured the color
    kernels = []
    for y, x in SITES:
        shift_kernels = (
            (green_at_red, green_at_red, identity)
            if y != x
            else (red_at_green, red_at_green.T, red_at_blue)
        )
        for (shift_y, shift_x), kernel in zip(SITES, (identity, *shift_kernels), strict=True):
            top, left = 1 + y + shift_y, 1 + x + shift_x
            padding = left, 3 - left, top, 3 - top  # to 10x10
            if is_monochrome:  # every site measured the only color
                kernels.append(pack_bayer(F.pad(identity, padding)))
                continue
            padded = F.pad(kernel, padding)
            kernels.append(
                _normalize_kernel_sums(pack_bayer(padded), [1, 2] if y != x else [2 * y + x])
            )
    return torch.stack(kernels).unflatten(0, (4, 4)).transpose(0, 1)


def _normalize_kernel_sums(kernel: Tensor, color_planes: list[int]) -> Tensor:
    """Adjust the taps to sum to exactly 1 over `color_planes`, and to 0 over each other plane."""
    sums = kernel.sum((1, 2))
    expected = torch.zeros(4)
    expected[color_planes] = sums[color_planes] / sums[color_planes].sum()
    tap_weights = kernel.abs() / kernel.abs().sum((1, 2), keepdim=True).clamp_min(1e-9)
    return kernel + tap_weights * (expected - sums)[:, None, None]
