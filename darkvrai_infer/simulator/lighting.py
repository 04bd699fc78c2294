"""Lighting effects. Each modifies `clean`, float32 [frame_count, height, width], in place."""

import numpy as np
from numpy.random import Generator

from .scenes import sample_smooth_fields, tile_color
from .textures import sample_log_uniform


def add_flicker(rng: Generator, clean: np.ndarray) -> None:
    """Modulate by a sine to square wave, uniformly or in rolling-shutter bands."""
    frame_count, height, _ = clean.shape
    phase = rng.uniform(0, 7) + rng.uniform(0, 7) * np.arange(frame_count)[:, None, None]
    phase = phase + np.arange(height)[:, None] * 2 * np.pi / sample_log_uniform(rng, 30, 1500)
    sharpness = sample_log_uniform(rng, 0.3, 6)
    wave = np.tanh(sharpness * np.sin(phase)) / np.tanh(sharpness)
    clean *= (1 + sample_log_uniform(rng, 0.03, 0.95) * wave).astype(np.float32)


def add_moving_shadows(rng: Generator, clean: np.ndarray) -> None:
    """Multiply by a smooth, time-varying random gain field."""
    fields = sample_smooth_fields(rng, clean.shape, sample_log_uniform(rng, 20, 200), 1)
    clean *= np.exp(fields[:, 0] * sample_log_uniform(rng, 0.03, 0.6))


def add_flash(rng: Generator, clean: np.ndarray, pattern: str) -> None:
    """Apply a tinted, non-uniform gain to one frame, or to all frames from a random index."""
    frame_count, _, width = clean.shape
    start = rng.integers(frame_count)
    gain = np.exp(rng.normal(0, 0.7) + np.linspace(-0.5, 0.5, width) * rng.normal(0, 0.6))
    tint = tile_color(rng.lognormal(0, 0.15, 3), pattern, clean.shape)
    clean[start : start + rng.choice([1, frame_count])] *= gain * tint


def add_undetected_cut(rng: Generator, clean: np.ndarray) -> None:
    """Simulate a cut: roll the frames from a random index by half their size."""
    frame_count, height, width = clean.shape
    start = rng.integers(1, frame_count)
    clean[start:] = np.roll(clean[start:], (height // 4 * 2, width // 4 * 2), (1, 2))


def fill_flat_field(rng: Generator, clean: np.ndarray, pattern: str) -> None:
    """Replace all frames with a uniform color, or with black."""
    color = rng.uniform(0.5, 1, 3) * max(0, rng.uniform(-0.2, 0.5))
    clean[:] = tile_color(color, pattern, clean.shape)


def deepen_shadows(rng: Generator, clean: np.ndarray) -> None:
    """Subtract a random fraction of the mean level, and clip at 0."""
    np.maximum(clean - np.float32(rng.uniform(0.1, 0.8) * clean.mean()), 0, out=clean)
