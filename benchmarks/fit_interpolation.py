"""Fit the interpolation kernels in motion/spline_kernels.py, and measure their PSNR gain.

Usage: python benchmarks/fit_interpolation.py PHOTO_DIRECTORY
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from darkvrai_infer.imaging.bayer import pack_bayer
from darkvrai_infer.imaging.resample import make_sampling_grid
from darkvrai_infer.motion.bayer_spline import build_spline, sample_splines
from darkvrai_infer.simulator.scenes import sample_color_response, sample_linear_image
from darkvrai_infer.simulator.textures import find_photos

KERNEL_RADIUS = 3
# Name: ((y, x) of the kernel's center in the Bayer cell, index of the color that it estimates).
KERNELS = {"GREEN_AT_RED": ((0, 0), 1), "RED_AT_GREEN": ((0, 1), 0), "RED_AT_BLUE": ((1, 1), 0)}


def sample_image(seed: int, photos: tuple[Path, ...]) -> np.ndarray:
    """Return a sensor RGB image, [height, width, 3], with each channel scaled to a mean of 1."""
    rng = np.random.default_rng(seed)
    image = cv2.transform(sample_linear_image(rng, photos), sample_color_response(rng))
    step = int(rng.integers(1, 3))
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.35, 0.7) * step)[::step, ::step]
    image = image[:200, :200] + 1e-3
    return image / image.mean((0, 1))


def make_mosaic(image: np.ndarray) -> np.ndarray:
    """Sample the RGGB mosaic, [height, width], of an RGB `image`."""
    y, x = np.indices(image.shape[:2])
    return image[y, x, y % 2 + x % 2]


def fit_kernel(images: list[np.ndarray], site: tuple[int, int], color: int) -> np.ndarray:
    """Return one quadrant of the symmetric least-squares kernel."""
    inputs, targets = [], []
    site_indices = np.ix_(np.arange(4, 190, 2) + site[0], np.arange(4, 190, 2) + site[1])
    for image in images:
        raw = make_mosaic(image)
        scale = 1 / (np.diff(image, axis=0).std() + 0.02)  # weight all images equally
        taps = [
            sum(np.roll(raw, shift, (0, 1)) for shift in {(y, x), (y, -x), (-y, x), (-y, -x)})
            for y, x in np.ndindex(KERNEL_RADIUS + 1, KERNEL_RADIUS + 1)
        ]
        inputs.append(np.stack([tap[site_indices].ravel() for tap in taps], 1) * scale)
        targets.append(image[..., color][site_indices].ravel() * scale)
    kernel = np.linalg.lstsq(np.vstack(inputs).astype(float), np.concatenate(targets))[0]
    return kernel.reshape(KERNEL_RADIUS + 1, KERNEL_RADIUS + 1)


def measure_gain(image: np.ndarray) -> float:
    """Return the gain in dB of `BayerSpline` over per-plane bicubic, for a one-pixel shift."""
    planes, expected = (
        pack_bayer(torch.from_numpy(make_mosaic(x))) for x in (image[:-2, :-2], image[1:-1, 1:-1])
    )
    flow = torch.full((1, 2, *planes.shape[1:]), 0.5)
    bicubic = F.grid_sample(planes[None], make_sampling_grid(flow), "bicubic", align_corners=False)
    spline = torch.empty_like(bicubic)
    y, x = torch.meshgrid(*map(torch.arange, planes.shape[1:]), indexing="ij")
    sample_splines([build_spline(planes)], torch.stack([x, y]) + flow, [spline[0]])
    errors = [(warped[0] - expected)[:, 4:-4, 4:-4].square().mean() for warped in (bicubic, spline)]
    return float(10 * torch.log10(errors[0] / errors[1]))


if __name__ == "__main__":
    photos = find_photos(Path(sys.argv[1]))
    images = [sample_image(seed, photos) for seed in range(200)]
    for name, (site, color) in KERNELS.items():
        print(name, fit_kernel(images[:150], site, color).round(3).tolist())
    print(
        f"gain on held-out pictures: "
        f"{np.mean([measure_gain(image) for image in images[150:]]):.1f} dB"
    )
