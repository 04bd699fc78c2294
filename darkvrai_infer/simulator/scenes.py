"""Renders noise-free RAW video: moving image layers, lens blur and a Bayer filter."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from ..imaging.bayer import SITES
from .masks import sample_layer_mask
from .textures import read_photo, sample_log_uniform, sample_procedural_image

PHOTO_FRACTION = 0.8
GAMMA_DECODE_LUT = ((np.arange(256) / 255) ** 2.2).astype(np.float32)


@dataclass(frozen=True)
class Optics:
    """The lens and sensor parameters that all layers of a scene share."""

    color_matrix: np.ndarray  # from `sample_color_response`
    blur_sigma: float  # pixels
    exposure_time: float  # frame intervals
    aberration: np.ndarray  # [3, 2]: each color's offset, in pixels


def render_scene(
    rng: Generator,
    shape: tuple[int, int],
    frame_count: int,
    photos: Sequence[Path] = (),
    fps: float = 24,
    pattern: str = "RGGB",
    camera_path: np.ndarray | None = None,
) -> np.ndarray:
    """Render float32 [frame_count, height, width] linear mosaics, in arbitrary units.

    `camera_path` is from `sample_camera_path`, which is called if it is None.
    """
    camera_path = sample_camera_path(rng, frame_count, fps) if camera_path is None else camera_path
    optics = Optics(
        sample_color_response(rng),
        sample_log_uniform(rng, 0.3, 0.9)
        if rng.random() < 0.85
        else sample_log_uniform(rng, 0.9, 5),
        rng.uniform(0.2, 1.0) if rng.random() < 0.2 else 0.0,
        rng.normal(0, 0.5, (3, 2)) * (rng.random() < 0.25),
    )
    has_object_motion = rng.random() < 0.55
    video = np.zeros((frame_count, *shape), np.float32)
    for layer_index in range(rng.choice(4, p=(0.35, 0.3, 0.23, 0.12)) + 1):
        path, mask = camera_path.copy(), None
        if layer_index:
            path[:, :2] *= 1 + rng.uniform(0, 1.5) * (rng.random() < 0.7)  # parallax
            path += has_object_motion * _sample_object_path(
                rng, frame_count, sample_log_uniform(rng, 0.5, 16) * 24 / fps
            )
            mask = sample_layer_mask(rng, shape, optics.blur_sigma)
        _draw_layer(rng, video, sample_linear_image(rng, photos), mask, path, optics, pattern)
    return video.clip(0)


def sample_mosaic(image: np.ndarray, pattern: str) -> np.ndarray:
    """Subsample [height, width, 3] RGB to a float32 [height, width] mosaic with `pattern`."""
    mosaic = np.empty(image.shape[:2], np.float32)
    for color, (y, x) in zip(pattern, SITES, strict=True):
        mosaic[y::2, x::2] = image[y::2, x::2, "RGB".index(color)]
    return mosaic


def tile_color(color: np.ndarray, pattern: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return a mosaic of size `shape[-2:]`, filled with the RGB `color`."""
    return sample_mosaic(np.broadcast_to(color, (*shape[-2:], 3)), pattern)


def sample_smooth_fields(
    rng: Generator, shape: tuple[int, ...], correlation_length: float, channel_count: int
) -> np.ndarray:
    """Sample unit-variance float32 fields, [frame_count, channel_count, height, width].

    `shape` is (frame_count, height, width), and `correlation_length` is in pixels. 70% of the
    results are also correlated over time.
    """
    frame_count, height, width = shape
    grid_shape = (
        channel_count,
        int(height / correlation_length) + 3,
        int(width / correlation_length) + 3,
    )
    correlation = 0 if rng.random() < 0.3 else 1 - sample_log_uniform(rng, 0.005, 0.5)
    state = rng.standard_normal(grid_shape, np.float32)
    fields = np.empty((frame_count, channel_count, height, width), np.float32)
    for planes in fields:
        innovation = rng.standard_normal(grid_shape, np.float32)
        state = correlation * state + (1 - correlation**2) ** 0.5 * innovation
        for grid, plane in zip(state, planes, strict=True):
            cv2.resize(grid, (width, height), plane, interpolation=cv2.INTER_CUBIC)
    return fields


def _draw_layer(
    rng: Generator,
    video: np.ndarray,
    image: np.ndarray,
    mask: np.ndarray | None,
    path: np.ndarray,
    optics: Optics,
    pattern: str,
) -> None:
    """Draw `image` over `video` where `mask` covers it, as both move along `path`."""
    shape = video.shape[1], video.shape[2]
    scale = sample_log_uniform(rng, 0.75, 1.8)  # image pixels per sensor pixel
    motion_blur = (path[-1, :2] - path[0, :2]) / len(video) * optics.exposure_time * scale
    channels = cv2.split(
        _apply_blur(
            cv2.transform(image, optics.color_matrix), optics.blur_sigma * scale, motion_blur
        )
    )
    placement = _sample_placement(rng, image.shape, shape, scale)
    grid = cv2.merge(list(np.indices(shape, np.float32)[::-1]))
    deformations = _sample_deformations(rng, video.shape) if rng.random() < 0.28 else None
    for index, (frame, pose) in enumerate(zip(video, path, strict=True)):
        motion = _build_pose_matrix(pose, shape)
        points = grid if deformations is None else grid + cv2.merge(list(deformations[index]))
        for color, (y, x) in zip(map("RGB".index, pattern), SITES, strict=True):
            plane, plane_points = frame[y::2, x::2], points[y::2, x::2].copy()
            transform = (placement @ motion)[:2] + np.c_[np.zeros((2, 2)), optics.aberration[color]]
            layer = _resample(channels[color], plane_points, transform, cv2.INTER_CUBIC)
            if mask is None:
                plane[:] = layer
            else:
                plane += _resample(mask, plane_points, motion[:2], cv2.INTER_LINEAR) * (
                    layer - plane
                )


def _sample_deformations(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Sample non-rigid displacements in pixels, [frame_count, 2, height, width]."""
    correlation_length = sample_log_uniform(rng, 8, 150)
    amplitude = min(12, correlation_length * sample_log_uniform(rng, 0.015, 0.22))
    return sample_smooth_fields(rng, shape, correlation_length, 2) * amplitude


def sample_linear_image(rng: Generator, photos: Sequence[Path]) -> np.ndarray:
    """Sample a photo crop or a procedural image, as linear float32 [height, width, 3] RGB."""
    if photos and rng.random() < PHOTO_FRACTION:
        image = read_photo(photos[int(rng.integers(len(photos)))])
        top, left = (rng.integers(max(1, size - 640)) for size in image.shape[:2])
        image = image[top : top + 640, left : left + 640]
    else:
        image = sample_procedural_image(rng)
    linear_rgb = cv2.LUT(image, GAMMA_DECODE_LUT * np.float32(sample_log_uniform(rng, 0.5, 1.5)))
    if rng.random() < 0.1:  # lamps, bright enough to clip
        for _ in range(rng.integers(1, 10)):
            center = rng.integers(0, linear_rgb.shape[1::-1]).tolist()
            lamp_color = (sample_log_uniform(rng, 1, 30) * rng.uniform(0.5, 1, 3)).tolist()
            cv2.circle(linear_rgb, center, int(sample_log_uniform(rng, 2, 25)), lamp_color, -1)
    return linear_rgb


def sample_color_response(rng: Generator) -> np.ndarray:
    """Sample a [3, 3] matrix from linear sRGB to sensor RGB: crosstalk, no white balance."""
    overlap = rng.uniform(0.1, 0.55)
    mixing = (1 - overlap) * np.eye(3) + overlap * rng.dirichlet([3, 6, 3], 3)
    response = np.array([[rng.uniform(0.35, 0.9)], [1], [rng.uniform(0.3, 0.9)]]) * mixing
    if rng.random() < 0.15:  # colored light
        response *= rng.lognormal(0, 0.5, 3)
    return response[[1, 1, 1]] if rng.random() < 0.03 else response  # a monochrome sensor


def _apply_blur(image: np.ndarray, sigma: float, motion_blur: np.ndarray) -> np.ndarray:
    if radius := int(np.abs(motion_blur).max() / 2):
        kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
        end = (motion_blur / 2).astype(int)
        cv2.line(kernel, (radius - end).tolist(), (radius + end).tolist(), 1)
        image = cv2.filter2D(image, -1, kernel / kernel.sum())
    return cv2.GaussianBlur(image, (0, 0), sigma)


def sample_camera_path(rng: Generator, frame_count: int, fps: float) -> np.ndarray:
    """Sample [frame_count, 4] poses: x and y in pixels, roll in radians, and log zoom."""
    speed = 0.0 if rng.random() < 0.15 else sample_log_uniform(rng, 0.6, 22.0) * 24 / fps
    heading = rng.uniform(0, 2 * np.pi) if rng.random() < 0.6 else np.pi * rng.integers(2)
    velocities = np.tile([speed * np.cos(heading), speed * np.sin(heading), 0, 0], (frame_count, 1))
    if rng.random() < 0.5:  # handheld camera shake
        shake = rng.normal(size=(frame_count, 4))
        shake = shake * rng.random() + shake.cumsum(0) * 0.4 + rng.normal(size=4)
        velocities = velocities * rng.random() + shake * speed * np.array([0.3, 0.3, 3e-4, 2e-4])
    return velocities.cumsum(0) - velocities.sum(0) / 2


def _sample_object_path(rng: Generator, frame_count: int, speed: float) -> np.ndarray:
    velocities = rng.normal(size=4) + rng.normal(0, 0.08, (frame_count, 4)).cumsum(0)
    velocities *= speed * np.array([0.7, 0.7, 1.2e-3, 6e-4])
    return velocities.cumsum(0) - velocities.sum(0) / 2


def _sample_placement(
    rng: Generator, image_shape: tuple[int, ...], shape: tuple[int, int], scale: float
) -> np.ndarray:
    """Sample a [3, 3] transform from sensor to image coordinates, usually axis-aligned."""
    roll = rng.uniform(0, 2 * np.pi) if rng.random() < 0.3 else np.pi / 2 * rng.integers(4)
    x, y = rng.uniform(0.3, 0.7, 2) * image_shape[1::-1] - np.array(shape[::-1]) / 2
    return _build_pose_matrix(np.array([x, y, roll, np.log(scale)]), shape)


def _build_pose_matrix(pose: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    x, y, roll, zoom = pose
    matrix = cv2.getRotationMatrix2D((shape[1] / 2, shape[0] / 2), np.degrees(roll), np.exp(zoom))
    matrix[:, 2] += (x, y)
    return np.vstack([matrix, [0, 0, 1]])


def _resample(
    image: np.ndarray, points: np.ndarray, transform: np.ndarray, interpolation: int
) -> np.ndarray:
    """`image` at the affine `transform` of `points`, [h, w, 2]."""
    x, y = cv2.split(cv2.transform(points, transform))
    return cv2.remap(image, x, y, interpolation, None, cv2.BORDER_REFLECT)
