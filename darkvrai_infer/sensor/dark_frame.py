"""Estimates a sensor's fixed pattern and defects from dark frames, and removes them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise

import cv2
import numpy as np
import torch

from ..constants import SATURATION_LEVEL
from ..errors import InputError, error_context
from ..formats.frame_file import check_same_shape, validate_mosaic
from ..formats.opcodes import interpolate_bad_pixels
from .borders import find_image_area
from .noise import MIN_SIGMA

MEDIAN_FRAME_COUNT = 7  # the first frames, whose median identifies the outliers of all frames
OUTLIER_SIGMAS = 5
DEFECT_SIGMAS = 6  # of the spread of the sites in one dark frame
MAX_DARK_LEVEL = 0.05  # of the mean beyond the noise, with black at 0 and white at 1
MIN_CLIPPED_FRACTION = 0.1  # of the samples at black, if none is below it
SMOOTHING_SIGMAS = (16, 3)  # pixels; they separate amplifier glow and blotches from single sites


class DarkFrame:
    """The fixed pattern of `frames`, which were shot with the lens capped.

    They are 2-D float mosaics with black at 0 and white at 1, and are read one at a time.
    `offsets` is the float32 [H, W] pattern, and `defect_mask` the bool [H, W] map of defects.
    """

    def __init__(self, frames: Iterable[np.ndarray]) -> None:
        mosaics = _validate_frames(frames)
        if not (first_mosaics := list(islice(mosaics, MEDIAN_FRAME_COUNT))):
            raise InputError("frames must contain at least 1 dark frame")
        first = first_mosaics[0]
        area = find_image_area(torch.from_numpy(first))
        black_fraction = float(np.mean(first[area] == 0))
        self._is_clipped = first.min() == 0 and black_fraction > MIN_CLIPPED_FRACTION
        images = (mosaic[area] for mosaic in chain(first_mosaics, mosaics))
        mean, error, sigma, self.frame_count = _average_frames(images)
        if (level := float(mean.mean())) > MAX_DARK_LEVEL + sigma:
            raise InputError(
                f"the dark frames have a mean of {level:.0%} of white; "
                "shoot them with the lens capped, or check the black level"
            )
        self.offsets, self.defect_mask = np.zeros_like(first), np.zeros(first.shape, bool)
        offsets, self.defect_mask[area] = _estimate_pattern(mean, error, sigma)
        if self._is_clipped:  # small offsets show only in the samples above black
            offsets += offsets.clip(-sigma, sigma) * black_fraction / max(1 - black_fraction, 0.25)
        self.offsets[area] = offsets

    def correct_mosaic(self, mosaic: np.ndarray) -> np.ndarray:
        """Return a float32 copy of the [H, W] `mosaic`, without the fixed pattern and defects."""
        mosaic = validate_mosaic(np.asarray(mosaic))
        with error_context("the frame"):
            check_same_shape(mosaic.shape, self.offsets.shape, "the dark frame")
        corrected = mosaic - self.offsets
        np.copyto(corrected, mosaic, where=mosaic >= SATURATION_LEVEL)
        if self.defect_mask.any():
            corrected = interpolate_bad_pixels(corrected, self.defect_mask)
        if self._is_clipped and mosaic.min() >= 0:  # the noise estimate detects the clipping
            corrected = corrected.clip(0) * ((mosaic > 0) | self.defect_mask)
        return corrected


def _validate_frames(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    shape = None
    for index, frame in enumerate(frames):
        with error_context(f"dark frame {index}"):
            mosaic = validate_mosaic(np.asarray(frame)).copy()  # the caller may reuse its buffer
            check_same_shape(mosaic.shape, shape := shape or mosaic.shape, "dark frame 0")
        yield mosaic


def _average_frames(images: Iterator[np.ndarray]) -> tuple[np.ndarray, np.ndarray, float, int]:
    """Return the mean without outliers, a sample of its error, the noise sigma, and the count."""
    first_images = list(islice(images, MEDIAN_FRAME_COUNT))
    median = np.sort(first_images, 0)[(len(first_images) - 1) // 2]
    if len(first_images) == 1:  # the row and site offsets of one frame count as noise
        detail = median - cv2.GaussianBlur(median, (0, 0), SMOOTHING_SIGMAS[0])
        shuffled = np.random.default_rng(0).permutation(detail.ravel()).reshape(detail.shape)
        return median, shuffled + detail.mean(1, keepdims=True), _estimate_sigma(detail), 1
    pairs = pairwise(first_images)
    sigma = float(np.median([_estimate_sigma(a - b) for a, b in pairs])) / 2**0.5
    limit = OUTLIER_SIGMAS * sigma + np.abs(median) / 4  # hot sites have more shot noise
    sums, counts = np.zeros((2, *median.shape), np.float32), [0, 0]
    for index, image in enumerate(chain(first_images, images)):
        residual = image - median
        sums[index % 2] += residual * (np.abs(residual) <= limit)
        counts[index % 2] += 1
    count = sum(counts)
    error = (sums[0] / counts[0] - sums[1] / counts[1]) * (counts[0] * counts[1]) ** 0.5 / count
    return median + sums.sum(0) / count, error, sigma, count


def _estimate_pattern(
    mean: np.ndarray, error: np.ndarray, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and the defect mask. Each component of `mean` has its own Wiener gain."""
    background = cv2.medianBlur(mean, 5)
    excess = mean - background
    for axis in (0, 1):  # a column or row offset is no defect
        stripes = np.median(excess, axis, keepdims=True)
        excess, background = excess - stripes, background + stripes
    defect_mask = np.abs(excess) > DEFECT_SIGMAS * max(sigma, _estimate_sigma(excess))
    residuals = [np.where(defect_mask, background, mean), np.where(defect_mask, 0, error)]
    residuals = [residual - residual.mean() for residual in residuals]
    filters: list[Callable[[np.ndarray], np.ndarray]] = [
        lambda image: image.mean(0, keepdims=True),
        lambda image: image.mean(1, keepdims=True),
        *(partial(cv2.GaussianBlur, ksize=(0, 0), sigmaX=s) for s in SMOOTHING_SIGMAS),
        np.copy,
    ]
    offsets = np.zeros_like(mean)
    for extract_component in filters:
        signal, noise = components = list(map(extract_component, residuals))
        offsets += signal * max(0, 1 - np.mean(noise**2) / (np.mean(signal**2) + 1e-20))
        residuals = [a - b for a, b in zip(residuals, components, strict=True)]
    # The black level is that of most of the frame, which a glow in one corner does not change.
    offsets -= np.median(cv2.blur(offsets, (16, 16))[::4, ::4])
    return offsets, defect_mask


def _estimate_sigma(image: np.ndarray) -> float:
    """Return a standard deviation of `image` that ignores its extreme 1%, such as defects."""
    samples = image.ravel()[:: image.size // 100_000 | 1]
    return max(float(samples.clip(*np.percentile(samples, [0.5, 99.5])).std()), MIN_SIGMA)
