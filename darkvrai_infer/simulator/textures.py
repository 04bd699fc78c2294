"""Source images for scenes: procedural textures and user-supplied photos."""

import string
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from ..errors import InputError

PHOTO_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"}
MAX_PHOTO_SIZE = 1600
TEXTURE_SIZE = 640


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Sample a value from `low` to `high` whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def find_photos(directory: Path) -> tuple[Path, ...]:
    """List the photos under `directory`, sorted. Raise `InputError` if there are none."""
    photos = sorted(p for p in directory.rglob("[!.]*") if p.suffix.lower() in PHOTO_SUFFIXES)
    if not photos:
        raise InputError(f"{directory}: holds no photographs (JPEG, PNG, WebP, BMP or TIFF)")
    return tuple(photos)


@lru_cache(maxsize=128)
def read_photo(path: Path) -> np.ndarray:
    """Read uint8 RGB. Downscale to at most `MAX_PHOTO_SIZE`, which also reduces its noise."""
    data = np.fromfile(path, np.uint8)
    photo = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) if data.size else None
    if photo is None:
        raise InputError(f"{path}: is not a readable picture")
    if (scale := MAX_PHOTO_SIZE / max(photo.shape)) < 1:
        photo = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return photo


def sample_procedural_image(rng: Generator) -> np.ndarray:
    """Sample a gamma-encoded uint8 RGB image, [TEXTURE_SIZE, TEXTURE_SIZE, 3]."""
    generators = (_draw_dead_leaves, _draw_text, _draw_stripes, _draw_clouds)
    image = generators[rng.choice(len(generators), p=(0.55, 0.2, 0.15, 0.1))](rng)
    shading = 1 + sample_fractal(rng, rng.uniform(0.2, 1.0)) * sample_log_uniform(rng, 0.02, 0.25)
    image = cv2.GaussianBlur(image * shading[..., None], (0, 0), rng.uniform(0.5, 0.9))
    return image.clip(0, 255).astype(np.uint8)


def _sample_color(rng: Generator) -> list[float]:
    tint = rng.normal(0, sample_log_uniform(rng, 0.03, 0.35), 3)
    return (rng.uniform(10, 240) * np.exp(tint)).clip(0, 255).tolist()


def _draw_gradient(rng: Generator) -> np.ndarray:
    """Interpolate bilinearly between 4 random corner colors."""
    corners = np.array([_sample_color(rng) for _ in range(4)], np.float32).reshape(2, 2, 3)
    return cv2.resize(corners, (TEXTURE_SIZE, TEXTURE_SIZE)).astype(np.uint8)


def sample_fractal(rng: Generator, slope: float) -> np.ndarray:
    """Sample unit-variance float32 noise whose amplitude scales by 2**-slope per octave."""
    field = np.zeros((5, 5), np.float32)
    for octave in range(7):
        size = 5 << octave
        field = np.asarray(cv2.resize(field, (size, size), interpolation=cv2.INTER_CUBIC))
        field += rng.standard_normal((size, size), np.float32) * 2 ** (-slope * octave)
    return cv2.resize(
        field / field.std(), (TEXTURE_SIZE, TEXTURE_SIZE), interpolation=cv2.INTER_CUBIC
    )


def _draw_dead_leaves(rng: Generator) -> np.ndarray:
    image = _draw_gradient(rng)
    shape_count = int(sample_log_uniform(rng, 40, 1500))
    palette = np.array([_sample_color(rng) for _ in range(rng.integers(3, 20))])
    colors = rng.choice(palette, shape_count) * rng.uniform(0.6, 1.1, (shape_count, 1))
    radii = (rng.uniform(3, 12) / np.sqrt(rng.uniform(0.003, 1, shape_count))).astype(int)
    shape_types = rng.choice(3, shape_count, p=rng.dirichlet([1, 1, 0.5]))
    for radius, color, shape_type in zip(radii.tolist(), colors.tolist(), shape_types, strict=True):
        center = rng.integers(0, TEXTURE_SIZE, 2)
        corners = (center + rng.normal(0, radius, (3, 2))).astype(np.int32)
        if shape_type == 0:
            cv2.circle(image, center.tolist(), radius, color, -1, cv2.LINE_AA)
        elif shape_type == 1:
            cv2.fillConvexPoly(image, corners, color, cv2.LINE_AA)
        else:
            end = 4 * corners[0] - 3 * center
            cv2.line(image, center.tolist(), end.tolist(), color, 1 + radius // 12, cv2.LINE_AA)
    return image


def _draw_text(rng: Generator) -> np.ndarray:
    image = _draw_gradient(rng)
    text_color = [rng.uniform(0, 40) if image.mean() > 90 else rng.uniform(170, 255)] * 3
    scale = sample_log_uniform(rng, 0.45, 2.0)
    font, thickness = int(rng.integers(0, 5)), int(rng.integers(1, 3))
    alphabet = list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits + " " * 20)
    for row in range(0, TEXTURE_SIZE, int(36 * scale)):
        line = "".join(rng.choice(alphabet, int(48 / scale)))
        cv2.putText(image, line, (0, row), font, scale, text_color, thickness, cv2.LINE_AA)
    return image


def _draw_stripes(rng: Generator) -> np.ndarray:
    """Draw 1 or 2 sets of near-parallel bars, as in fences, bricks and windows."""
    image = _draw_gradient(rng)
    for _ in range(rng.integers(1, 3)):
        period, color = sample_log_uniform(rng, 7, 70), _sample_color(rng)
        thickness, skew = max(1, int(period * rng.uniform(0.05, 0.5))), rng.normal(0, 40, 2)
        for position in np.linspace(0, 1, int(TEXTURE_SIZE / period)):
            top, bottom = (position * (TEXTURE_SIZE + skew)).astype(int).tolist()
            cv2.line(image, (top, 0), (bottom, TEXTURE_SIZE), color, thickness, cv2.LINE_AA)
        image = np.ascontiguousarray(image.transpose(1, 0, 2))
    return image


def _draw_clouds(rng: Generator) -> np.ndarray:
    alpha = sample_fractal(rng, rng.uniform(0.2, 1.3)) * sample_log_uniform(rng, 0.2, 4) + 0.5
    alpha = alpha.clip(0, 1)[..., None]
    return _draw_gradient(rng) * alpha + _draw_gradient(rng) * (1 - alpha)
