"""Small and thin objects that denoisers tend to remove: lights, wires, poles, rain and snow.

Each function adds to `clean`, [frame_count, height, width], in place. Contrast is sampled relative
to `sigma`, the noise standard deviation at the scene's mean level.
"""

import cv2
import numpy as np
from numpy.random import Generator

from .scenes import tile_color
from .textures import sample_log_uniform

MAX_LIGHT_COUNT = 1500


def add_point_lights(
    rng: Generator, clean: np.ndarray, pattern: str, camera_path: np.ndarray, sigma: float
) -> None:
    """Add point sources (stars, tail lights, LED grids): scene-fixed, moving or blinking."""
    frame_count, height, width = clean.shape
    points = rng.uniform(-40, (width + 40, height + 40), (int(sample_log_uniform(rng, 8, 300)), 2))
    if rng.random() < 0.25:
        pitch = sample_log_uniform(rng, 5, 20)
        grid = np.stack(np.meshgrid(np.arange(0, width, pitch), np.arange(0, height, pitch)), -1)
        is_lit = np.sin(grid @ rng.normal(0, 0.05, (2, 2))).prod(-1) > 0.3
        points = grid[is_lit][:MAX_LIGHT_COUNT]
    light_type = rng.choice(["fixed", "moving", "blinking"], p=(0.65, 0.25, 0.1))
    velocities = rng.normal(0, sample_log_uniform(rng, 0.5, 12), points.shape) * (
        light_type == "moving"
    )
    radius, color = (
        sample_log_uniform(rng, 0.5, 1.8),
        tile_color(_sample_color(rng), pattern, clean.shape),
    )
    peaks = (
        sigma * sample_log_uniform(rng, 3, 150) * rng.lognormal(0, rng.uniform(0, 0.8), len(points))
    )
    for index, (frame, pose) in enumerate(zip(clean, camera_path, strict=True)):
        centers = points - pose[:2] + (index - frame_count / 2) * velocities
        is_visible = rng.random(len(points)) < (0.4 if light_type == "blinking" else 1)
        frame += _render_spots(centers, peaks * is_visible, radius, (height, width)) * color


def add_thin_objects(rng: Generator, clean: np.ndarray, pattern: str, sigma: float) -> np.ndarray:
    """Add lines and dots at constant velocity, or precipitation that is resampled per frame.

    Returns their per-pixel coverage, from 0 to 1, with the shape of `clean`.
    """
    frame_count, height, width = clean.shape
    is_precipitation, is_round = rng.random() < 0.5, rng.random() < 0.3
    object_count = int(
        sample_log_uniform(rng, 15, 250) if is_precipitation else sample_log_uniform(rng, 3, 25)
    )
    angles = rng.uniform(0, np.pi) + rng.normal(0, 0.05 if is_precipitation else 1, object_count)
    length = 0 if is_round else sample_log_uniform(rng, 5, 50 if is_precipitation else 150)
    half_extents = (
        np.c_[np.cos(angles), np.sin(angles)] * length * rng.uniform(0.5, 1, (object_count, 1))
    )
    max_thickness = 14 if is_round else 3 if is_precipitation else 9
    thickness = int(sample_log_uniform(rng, 2 if is_round else 1, max_thickness))
    origins = rng.uniform(0, (width, height), (object_count, 2))
    velocities = rng.normal(0, sample_log_uniform(rng, 2, 20), (object_count, 2))
    opacity = rng.uniform(0.2, 1) if rng.random() < 0.3 else 0
    emission = sigma * sample_log_uniform(rng, 1.2, 8 if is_precipitation else 25)
    emission *= not opacity or rng.random() < 0.5
    color = tile_color(emission * _sample_color(rng), pattern, clean.shape)
    blur_sigma = sample_log_uniform(rng, 0.5, 1.2)
    coverages = np.empty_like(clean)
    for index, (frame, coverage) in enumerate(zip(clean, coverages, strict=True)):
        centers = origins + (index - frame_count / 2) * velocities
        if is_precipitation:
            centers = rng.uniform(0, (width, height), (object_count, 2))
        lines = 16 * np.stack([centers - half_extents, centers + half_extents], 1)
        mask = np.zeros((height, width), np.uint8)
        cv2.polylines(mask, list(lines.astype(np.int32)), False, 255, thickness, cv2.LINE_AA, 4)
        cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), blur_sigma, coverage)
        frame += coverage * (color - opacity * frame)
    return coverages


def _sample_color(rng: Generator) -> np.ndarray:
    """Sample the sensor's RGB response to a near-white or a saturated light."""
    if rng.random() < 0.5:
        return np.array([0.55, 1, 0.55]) * rng.lognormal(0, 0.25, 3)
    color = np.array([sample_log_uniform(rng, minimum, 0.7) for minimum in (0.02, 0.04, 0.02)])
    color[rng.choice(3, p=(0.5, 0.2, 0.3))] = 1
    return color


def _render_spots(
    centers: np.ndarray, peaks: np.ndarray, radius: float, shape: tuple[int, int]
) -> np.ndarray:
    """Gaussian spots of sigma `radius` at `centers`, which are rows of x and y."""
    sites = np.floor(centers).astype(int)[..., None] + np.arange(-5, 7)
    size = np.array(shape[::-1])[:, None]
    profiles = np.exp(-0.5 * ((sites - centers[..., None]) / radius) ** 2)
    profiles *= (sites >= 0) & (sites < size)
    columns, rows = sites.clip(0, size - 1).swapaxes(0, 1)
    indices = rows[:, :, None] * shape[1] + columns[:, None]
    values = peaks[:, None, None] * profiles[:, 1, :, None] * profiles[:, 0, None]
    return np.bincount(indices.ravel(), values.ravel(), shape[0] * shape[1]).reshape(shape)
