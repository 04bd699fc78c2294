"""PSNR and SSIM of images with a peak value of 1."""

import math
from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor

SSIM_WINDOW_SIZE = 7
SSIM_STRIP_SAMPLE_COUNT = 100_000  # so that the temporaries of a strip stay in the cache
MAX_PSNR = 120.0  # dB: the score of identical images, which keeps averages finite


def compute_psnr(image: Tensor | np.ndarray, ground_truth: Tensor | np.ndarray) -> float:
    """Return the PSNR in dB for a peak value of 1, at most `MAX_PSNR`."""
    x, y = (_to_array(tensor).reshape(-1, 1) for tensor in (image, ground_truth))
    mean_squared_error = cv2.norm(x, y, cv2.NORM_L2SQR) / x.size  # accumulates in float64
    return min(-10 * math.log10(mean_squared_error), MAX_PSNR) if mean_squared_error else MAX_PSNR


def compute_ssim(image: Tensor | np.ndarray, ground_truth: Tensor | np.ndarray) -> float:
    """Return the SSIM of [H, W] or [H, W, 3] images, averaged over the channels.

    The window is a uniform 7x7, with sample covariances. These are the defaults of scikit-image.
    """
    x, y = _to_array(image), _to_array(ground_truth)
    correction = SSIM_WINDOW_SIZE**2 / (SSIM_WINDOW_SIZE**2 - 1)
    overlap, row_count = SSIM_WINDOW_SIZE - 1, max(32, SSIM_STRIP_SAMPLE_COUNT // x[0].size)
    total, sample_count = 0.0, 0
    for top in range(0, len(x) - overlap, row_count):
        x_strip, y_strip = (torch.from_numpy(a[top : top + row_count + overlap]) for a in (x, y))
        luminance, structure = compute_ssim_terms(x_strip, y_strip, _compute_box_mean, correction)
        total += float(luminance.mul_(structure).sum())
        sample_count += luminance.numel()
    return total / sample_count


def compute_ssim_terms(
    x: Tensor, y: Tensor, local_mean: Callable[[Tensor], Tensor], correction: float = 1.0
) -> tuple[Tensor, Tensor]:
    """Return the luminance and contrast-structure maps of SSIM, for a data range of 1.

    `local_mean` is the window filter, and `correction` scales the variances and the covariance.
    """
    mean_x, mean_y = local_mean(x), local_mean(y)
    product, sum_of_squares = mean_x * mean_y, mean_x.square() + mean_y.square()
    covariance = correction * (local_mean(x * y) - product)
    variance_sum = correction * (local_mean(x * x + y * y) - sum_of_squares)
    return (2 * product + 0.01**2) / (sum_of_squares + 0.01**2), (2 * covariance + 0.03**2) / (
        variance_sum + 0.03**2
    )


def _to_array(image: Tensor | np.ndarray) -> np.ndarray:
    return torch.as_tensor(image).detach().to("cpu", torch.float32).contiguous().numpy()


def _compute_box_mean(image: Tensor) -> Tensor:
    radius = SSIM_WINDOW_SIZE // 2
    means = cv2.blur(image.numpy(), (SSIM_WINDOW_SIZE, SSIM_WINDOW_SIZE))
    return torch.from_numpy(means[radius:-radius, radius:-radius])
