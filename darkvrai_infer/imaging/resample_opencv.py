"""The functions of `resample`, through OpenCV where it applies, which is faster on a CPU.

Each has the same arguments and result as the torch version, to which it falls back.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from ..runtime.cuda_graphs import is_eager_cpu
from . import resample

OPENCV_MAX_SIZE = 32766  # pixels: the limit of `cv2.remap`


def can_use_opencv(image: Tensor, scale: int = 1) -> bool:
    """True for a float32 CPU tensor without gradients that fits OpenCV when scaled by `scale`."""
    is_within_limit = scale * max(image.shape[-2:]) <= OPENCV_MAX_SIZE
    return (
        is_within_limit
        and is_eager_cpu(image)
        and image.dtype == torch.float32
        and not image.requires_grad
    )


def downsample_area(image: Tensor, factor: int) -> Tensor:
    """See `resample.downsample_area`."""
    height, width = image.shape[-2:]
    if factor == 1 or height % factor or width % factor or not can_use_opencv(image):
        return resample.downsample_area(image, factor)
    if factor % 4 == 0:  # OpenCV vectorizes only a factor of 2
        return downsample_area(downsample_area(image, 2), factor // 2)
    # No block spans two planes, so the planes can be stacked vertically.
    rows = image.reshape(-1, width).numpy()
    means = cv2.resize(rows, (width // factor, len(rows) // factor), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(means).view(*image.shape[:-2], height // factor, width // factor)


def upsample_bilinear(image: Tensor, factor: int) -> Tensor:
    """See `resample.upsample_bilinear`."""
    if not (can_use_opencv(image) and image.is_contiguous()):
        return resample.upsample_bilinear(image, factor)
    height, width = (factor * size for size in image.shape[2:])
    return _map_planes(
        image, (height, width), lambda _, source, out: cv2.resize(source, (width, height), out)
    )


def blur_image(image: Tensor, sigma: float) -> Tensor:
    """See `resample.blur_image`."""
    if not can_use_opencv(image):
        return resample.blur_image(image, sigma)
    kernel = np.array(resample.make_gaussian_kernel(sigma), np.float32)
    return _map_planes(
        image,
        image.shape[2:],
        lambda _, source, out: cv2.sepFilter2D(
            source, -1, kernel, kernel, out, borderType=cv2.BORDER_REPLICATE
        ),
    )


def warp_image(image: Tensor, flow: Tensor) -> Tensor:
    """See `resample.warp_image`."""
    if not can_use_opencv(image):
        return resample.warp_image(image, flow)
    offsets, flags = flow.numpy(), cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return _map_planes(
        image,
        image.shape[2:],
        lambda index, source, out: cv2.remap(
            source, offsets[index, 0], offsets[index, 1], flags, out, cv2.BORDER_REPLICATE
        ),
    )


def _map_planes(
    image: Tensor, shape: Sequence[int], function: Callable[[int, np.ndarray, np.ndarray], object]
) -> Tensor:
    """Call `function` with each plane's batch index, the plane, and its output array of `shape`."""
    result = image.new_empty(*image.shape[:2], *shape)
    for index, channel in np.ndindex(*image.shape[:2]):
        function(index, image.numpy()[index, channel], result.numpy()[index, channel])
    return result
