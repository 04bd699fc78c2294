"""Moving clips with four noise types outside the training distribution, and one inside it."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from darkvrai_infer.simulator.scenes import render_scene

SHOT, READ, LEVEL = 1.5e-3, 3e-5, 0.04


def _blur_and_normalize(field: np.ndarray, sigma: float) -> np.ndarray:
    smooth = np.stack([cv2.GaussianBlur(frame, (0, 0), sigma) for frame in field])
    return smooth / smooth.std()


def make_white_noise(rng, camera_rng, white, sigma):
    """Independent Gaussian noise, which the shipped weights were trained on."""
    return white * sigma


def make_correlated_noise(rng, camera_rng, white, sigma):
    """Noise correlated by 0.7 between adjacent sites, and fixed and temporal column noise."""
    frame_count, _, width = white.shape
    columns = rng.normal(0, 0.3, width) + rng.normal(0, 0.3, (frame_count, 1, width))
    return _blur_and_normalize(white, 0.85) * sigma + columns * sigma.mean()


def make_filtered_noise(rng, camera_rng, white, sigma):
    """Noise that is low-pass filtered per color plane, as by in-camera denoising."""
    for y, x in np.ndindex(2, 2):
        white[:, y::2, x::2] = _blur_and_normalize(np.ascontiguousarray(white[:, y::2, x::2]), 1.0)
    return white * sigma


def make_banded_noise(rng, camera_rng, white, sigma):
    """White noise, horizontal bands several rows high, and positive impulses."""
    frame_count, height, _ = white.shape
    bands = _blur_and_normalize(rng.normal(size=(frame_count, height, 1)), 2)
    impulses = (rng.random(white.shape) < 0.002) * rng.uniform(4, 12, white.shape)
    return white * sigma + (0.6 * bands + impulses - impulses.mean()) * sigma.mean()


def make_interference_noise(rng, camera_rng, white, sigma):
    """Noise that is correlated along rows, and a sinusoid whose phase drifts between frames."""
    frame_count, height, width = white.shape
    blur_sigma = camera_rng.uniform(0.8, 2.5)
    row_blurred = np.stack([cv2.GaussianBlur(frame, (15, 1), blur_sigma) for frame in white])
    frequency_x, frequency_y = camera_rng.uniform(0.1, 1.2), camera_rng.uniform(-0.8, 0.8)
    phase = frequency_x * np.arange(width) + frequency_y * np.arange(height)[:, None]
    wave = np.sin(phase + rng.uniform(1, 3) * np.arange(frame_count)[:, None, None])
    return (
        row_blurred / row_blurred.std() * sigma + camera_rng.uniform(0.3, 0.9) * wave * sigma.mean()
    )


NOISE_TYPES = {
    "correlated": make_correlated_noise,
    "filtered": make_filtered_noise,
    "banded": make_banded_noise,
    "interference": make_interference_noise,
    "known": make_white_noise,
}


def make_clean_clip(
    seed: int, photos: Sequence[Path], frame_count: int = 24, shape=(384, 512)
) -> np.ndarray:
    """Render RGGB mosaics, [frame_count, *shape], scaled to a mean of `LEVEL`."""
    clean = render_scene(np.random.default_rng([77, seed]), shape, frame_count, photos, fps=60)
    return (clean * (LEVEL / clean.mean())).clip(0, 1)


def add_noise(noise_type: str, clean: np.ndarray, seed: int, camera_seed: int = 0) -> np.ndarray:
    """Return float32 noisy mosaics. `camera_seed` seeds the parameters, and `seed` the samples."""
    rng = np.random.default_rng([78, seed])
    white = rng.standard_normal(clean.shape, np.float32)
    noise = NOISE_TYPES[noise_type](
        rng, np.random.default_rng([79, camera_seed]), white, np.sqrt(SHOT * clean + READ)
    )
    return (clean + noise).clip(None, 1).astype(np.float32)
