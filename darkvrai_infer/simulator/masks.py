"""Alpha masks for a scene's foreground layers."""

import cv2
import numpy as np
from numpy.random import Generator

from .textures import sample_fractal, sample_log_uniform


def sample_layer_mask(rng: Generator, shape: tuple[int, int], blur_sigma: float) -> np.ndarray:
    """Sample a float32 alpha mask of `shape`: solid shapes, a fence, foliage or a reflection."""
    generators = _draw_shapes, _draw_fence, _draw_foliage, _draw_reflection
    mask = generators[rng.choice(len(generators), p=(0.68, 0.13, 0.14, 0.05))](rng, shape)
    return cv2.GaussianBlur(mask.astype(np.float32), (0, 0), blur_sigma + 0.1)


def _draw_shapes(rng: Generator, shape: tuple[int, int]) -> np.ndarray:
    mask = np.zeros(shape, np.uint8)
    for _ in range(rng.integers(1, 3)):
        box = (  # center, size and angle in degrees
            (rng.uniform(0, shape[1]), rng.uniform(0, shape[0])),
            (sample_log_uniform(rng, 10, 300), sample_log_uniform(rng, 40, 400)),
            rng.uniform(0, 180),
        )
        if rng.random() < 0.6:
            cv2.ellipse(mask, box, 255, -1, cv2.LINE_AA)
        else:
            cv2.fillConvexPoly(mask, cv2.boxPoints(box).astype(np.int32), 255, cv2.LINE_AA)
    return mask / 255


def _draw_fence(rng: Generator, shape: tuple[int, int]) -> np.ndarray:
    y, x = np.indices(shape, np.float32)
    mask, period, angle = np.zeros(shape), sample_log_uniform(rng, 4, 70), rng.normal(0, 0.3)
    for rotation in rng.permutation(2)[: rng.integers(1, 3)] * np.pi / 2:
        phase = (x * np.cos(angle + rotation) + y * np.sin(angle + rotation)) / period % 1
        bars = (rng.uniform(0.05, 0.25) - abs(phase - 0.5)) * period + 0.5
        mask = np.maximum(mask, bars.clip(0, 1))
    return mask


def _draw_foliage(rng: Generator, shape: tuple[int, int]) -> np.ndarray:
    field = sample_fractal(rng, rng.uniform(0.1, 1))
    field = field.take(range(shape[0]), 0, mode="wrap").take(range(shape[1]), 1, mode="wrap")
    return (4 * (field - rng.uniform(0, 1.2))).clip(0, 1)


def _draw_reflection(rng: Generator, shape: tuple[int, int]) -> np.ndarray:
    return np.full(shape, rng.uniform(0.1, 0.5))
