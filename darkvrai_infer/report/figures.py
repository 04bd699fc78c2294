"""The images and the noise chart of one frame in the HTML report."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..constants import SATURATION_LEVEL
from ..sensor.noise import Noise, select_median_noise
from .comparison import Comparison

MAX_IMAGE_SIZE = 1920
CROP_SIZE = 256
RESIDUAL_SHAPE = (512, 768)
CELL_SIZE = 8  # pixels per edge of the cells that are averaged to select crops


@dataclass(frozen=True)
class EmbeddedImage:
    """An encoded image and its size in pixels."""

    data_url: str
    width: int
    height: int


@dataclass(frozen=True)
class Chart:
    """Noise sigma against signal. Points are fractions of `max_signal` and `max_sigma`."""

    max_signal: float
    max_sigma: float
    measured: list[tuple[float, float]]
    residual: list[tuple[float, float]]


@dataclass(frozen=True)
class Figures:
    """The contents of one clip's section of the report."""

    description: str  # of the render settings
    full_frames: list[EmbeddedImage]  # noisy, then restored
    crops: dict[str, list[EmbeddedImage]]
    residual: EmbeddedImage
    chart: Chart
    noise: Noise | None


def render_figures(comparison: Comparison, noises: Sequence[Noise] = ()) -> Figures:
    """Render the figures of `comparison`, with the median of the per-frame `noises`."""
    pair, settings = (comparison.noisy, comparison.restored), comparison.render_settings
    cell_levels = compute_cell_means(comparison.restored)
    motion_scores = np.abs(
        compute_cell_means(comparison.noisy) - compute_cell_means(comparison.neighbor)
    )
    # Cells at black are borders, not shadows, so they get the lowest score.
    shadow_scores = -np.where(cell_levels > 1e-6, cell_levels, cell_levels.max())
    areas = {
        "Shadows": find_best_crop(shadow_scores),
        "Most motion": find_best_crop(motion_scores),
    }
    noise = select_median_noise(noises, max(float(cell_levels.mean()), 0)) if noises else None
    return Figures(
        settings.description,
        [embed_image(settings.render_srgb(mosaic, MAX_IMAGE_SIZE), "jpeg") for mosaic in pair],
        {
            name: [
                embed_image(settings.crop(area).render_srgb(mosaic[area]), "png") for mosaic in pair
            ]
            for name, area in areas.items()
        },
        embed_image(
            settings.apply_orientation(_render_residual(comparison, areas["Most motion"])), "png"
        ),
        _compute_chart(comparison, noise),
        noise,
    )


def compute_cell_means(mosaic: np.ndarray) -> np.ndarray:
    """Return the mean of each whole `CELL_SIZE` square of an [H, W] `mosaic`."""
    row_count, column_count = (size // CELL_SIZE for size in mosaic.shape)
    cropped = mosaic[: row_count * CELL_SIZE, : column_count * CELL_SIZE]
    return cv2.resize(cropped, (column_count, row_count), interpolation=cv2.INTER_AREA)


def find_best_crop(cell_scores: np.ndarray) -> tuple[slice, slice]:
    """Return the mosaic area, `CROP_SIZE` a side, with the highest mean of `cell_scores`."""
    row_count, column_count = (min(CROP_SIZE // CELL_SIZE, size) for size in cell_scores.shape)
    window_means = cv2.blur(cell_scores, (column_count, row_count), anchor=(0, 0))
    valid_means = window_means[
        : len(cell_scores) - row_count + 1, : cell_scores.shape[1] - column_count + 1
    ]
    top, left = (
        CELL_SIZE * int(index)
        for index in np.unravel_index(valid_means.argmax(), valid_means.shape)
    )
    return slice(top, top + CELL_SIZE * row_count), slice(left, left + CELL_SIZE * column_count)


def _render_residual(comparison: Comparison, crop_area: tuple[slice, slice]) -> np.ndarray:
    """Render noisy minus restored around `crop_area`: 128 is zero, with 32 codes per sigma."""
    starts = (
        max(0, min(span.start - (size - CROP_SIZE) // 2, frame_size - size))
        for span, size, frame_size in zip(
            crop_area, RESIDUAL_SHAPE, comparison.noisy.shape, strict=True
        )
    )
    area = tuple(
        slice(start, start + size) for start, size in zip(starts, RESIDUAL_SHAPE, strict=True)
    )
    residual = comparison.noisy[area] - comparison.restored[area]
    return (128 + 32 * residual / max(residual.std(), 1e-9)).clip(0, 255).astype(np.uint8)


def _compute_chart(comparison: Comparison, noise: Noise | None) -> Chart:
    step = int((comparison.noisy.size / 200_000) ** 0.5) | 1  # odd, to sample all four sites
    noisy, signal = (
        mosaic[::step, ::step].ravel() for mosaic in (comparison.noisy, comparison.restored)
    )
    sorted_indices = signal.argsort()
    sorted_indices = sorted_indices[noisy[sorted_indices] < SATURATION_LEVEL]
    residual = [
        (max(signal[indices].mean(), 0), (noisy[indices] - signal[indices]).std())
        for indices in np.array_split(sorted_indices, 16)
        if len(indices)
    ]
    max_signal = 1.1 * max([1e-4, *(mean for mean, _ in residual)])
    levels = np.linspace(0, 1, 40) ** 2 * max_signal
    measured = (
        list(zip(levels, np.sqrt(noise.compute_variance(levels)), strict=True)) if noise else []
    )
    max_sigma = 1.1 * max([1e-6, *(sigma for _, sigma in residual + measured)])

    def normalize_points(points: list) -> list[tuple[float, float]]:
        return [(float(x / max_signal), float(y / max_sigma)) for x, y in points]

    return Chart(
        float(max_signal), float(max_sigma), normalize_points(measured), normalize_points(residual)
    )


def embed_image(image: np.ndarray, image_format: str) -> EmbeddedImage:
    """Encode a uint8 `image`, gray [H, W] or RGB [H, W, 3], as a data URL."""
    bgr_image = image[..., ::-1] if image.ndim == 3 else image
    data = base64.b64encode(cv2.imencode(f".{image_format}", bgr_image)[1].tobytes()).decode()
    return EmbeddedImage(f"data:image/{image_format};base64,{data}", image.shape[1], image.shape[0])
