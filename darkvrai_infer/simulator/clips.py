"""Simulates clips: a scene, lighting effects and sensor noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from ..conditions import FPS_LEVELS, LUX_LEVELS, SENSOR_COUNT, Conditions
from ..constants import WINDOW_LENGTH
from ..sensor.noise import Noise
from . import lighting, noise_model
from .noise_model import Exposure
from .scenes import render_scene, sample_camera_path
from .small_objects import add_point_lights, add_thin_objects
from .videos import Video, render_video_crop

SCENE_SHAPE = (256, 384)
VIDEO_FRACTION = 0.4


@dataclass
class Scene:
    """A noise-free clip and its ground-truth metadata."""

    clean: np.ndarray  # [WINDOW_LENGTH, height, width]
    pattern: str
    camera: np.ndarray | None  # from `sample_camera_path`; None for a video
    thin_objects: np.ndarray | None = None  # per-pixel coverage, from 0 to 1


@dataclass(frozen=True)
class SimulatedClip:
    """Noisy and clean mosaics, each [WINDOW_LENGTH, height, width], and their noise parameters."""

    noisy: np.ndarray
    clean: np.ndarray
    conditions: Conditions
    noises: Sequence[Noise]  # per frame, excluding correlated and structured noise
    squared_noise: np.ndarray  # before any clipping, and 0 where the sensor saturates
    has_fixed_pattern: bool = False  # defects or column stripes
    thin_objects: np.ndarray | None = None  # as in `Scene`


def sample_conditions(rng: Generator) -> Conditions:
    """Sample a challenge sensor, illuminance and frame rate uniformly."""
    sensor = int(rng.integers(SENSOR_COUNT)) + 1
    return Conditions(sensor, rng.choice(LUX_LEVELS), rng.choice(FPS_LEVELS))


def simulate_clip(
    rng: Generator, photos: Sequence[Path], videos: Sequence[Video] = (), effects: bool = True
) -> SimulatedClip:
    """Simulate `WINDOW_LENGTH` frames from a challenge sensor (30%) or a generic sensor (70%)."""
    conditions = sample_conditions(rng)
    if rng.random() < 0.3:
        exposure = noise_model.sample_challenge_exposure(rng, conditions)
    else:
        exposure, conditions = (
            noise_model.sample_generic_exposure(rng),
            Conditions(fps=conditions.fps),
        )
    scene = simulate_scene(rng, exposure.level, photos, videos, conditions.fps or 24)
    if effects:
        add_effects(rng, scene, exposure.sigma)
    return simulate_sensor(rng, scene, exposure, conditions)


def simulate_scene(
    rng: Generator, level: float, photos: Sequence[Path], videos: Sequence[Video], fps: float
) -> Scene:
    """Render noise-free mosaics, scaled to a mean of `level` (white is 1)."""
    pattern = "RGGB" if rng.random() < 0.5 else "BGGR"  # GRBG and GBRG are mirrored to these
    if videos and rng.random() < VIDEO_FRACTION:
        camera, clean = None, render_video_crop(rng, videos, SCENE_SHAPE, pattern)
    else:
        camera = sample_camera_path(rng, WINDOW_LENGTH, fps)
        clean = render_scene(rng, SCENE_SHAPE, WINDOW_LENGTH, photos, fps, pattern, camera)
    clean *= level / max(clean.mean(), 1e-6)
    return Scene(clean, pattern, camera)


def add_effects(rng: Generator, scene: Scene, sigma: float) -> None:
    """Apply random effects to `scene` in place. `sigma` is the noise sigma at its mean level."""
    clean, pattern = scene.clean, scene.pattern
    camera = np.zeros((WINDOW_LENGTH, 4)) if scene.camera is None else scene.camera

    def draw_thin_objects() -> None:
        scene.thin_objects = add_thin_objects(rng, clean, pattern, sigma)

    for probability, add_effect in (
        (0.03, lambda: lighting.fill_flat_field(rng, clean, pattern)),
        (0.08, lambda: lighting.deepen_shadows(rng, clean)),
        (0.16, lambda: add_point_lights(rng, clean, pattern, camera, sigma)),
        (0.2, draw_thin_objects),
        (0.12, lambda: lighting.add_flicker(rng, clean)),
        (0.06, lambda: lighting.add_moving_shadows(rng, clean)),
        (0.05, lambda: lighting.add_flash(rng, clean, pattern)),
        (0.02, lambda: lighting.add_undetected_cut(rng, clean)),
    ):
        if rng.random() < probability:
            add_effect()


def simulate_sensor(
    rng: Generator, scene: Scene, exposure: Exposure, conditions: Conditions
) -> SimulatedClip:
    """Apply a random sensor model to `scene`: noise, defects, quantization and clipping."""
    clean = scene.clean.clip(0, 4)
    if rng.random() < 0.15:  # green channel imbalance
        clean[:, 0::2, 1::2] *= rng.lognormal(0, 0.04)
    gain = noise_model.sample_digital_gain(rng, clean.shape, scene.pattern)
    noise = noise_model.sample_noise(rng, clean / gain, exposure) * gain
    clipped, read_sigma = bool(rng.random() < 0.4), exposure.read**0.5
    if not clipped:  # black level error; it is part of the target, so the mean is preserved
        clean += rng.normal(0, 0.4) * read_sigma
    noisy = clean + noise

    # In a static shot, a fixed pattern is indistinguishable from image content, which the network
    # must not learn to remove.
    is_moving = scene.camera is not None and np.ptp(scene.camera[:, :2], axis=0).max() > 8
    has_defects, has_stripes = is_moving & (rng.random(2) < (0.15, 0.05))
    if has_defects:
        noise_model.add_defects(rng, noisy, exposure.sigma)
    if has_stripes:
        noise_model.add_column_stripes(rng, noisy, read_sigma)

    code_count, white_level = noise_model.sample_code_count(rng, exposure), 1.0
    if rng.random() < 0.06:  # the sensor saturates below its white level
        level = np.quantile(clean[0, ::5, ::5], rng.uniform(0.7, 0.99))
        white_level = min(1.0, max(float(level), 15 * exposure.sigma))
    noisy = (np.rint(noisy * code_count) / code_count).clip(0 if clipped else None, white_level)
    quantization = code_count**-2 / 12
    noises = [
        Noise(exposure.shot * mean_gain, exposure.read * mean_gain**2 + quantization, clipped)
        for mean_gain in np.exp(np.log(gain).mean((1, 2))).tolist()
    ]
    squared_noise = (noise**2 + quantization) * (clean < white_level)
    return SimulatedClip(
        noisy,
        np.minimum(clean, white_level),
        conditions,
        noises,
        squared_noise,
        has_defects or has_stripes,
        scene.thin_objects,
    )
