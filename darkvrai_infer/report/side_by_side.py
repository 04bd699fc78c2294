"""Crops of one frame from several methods, beside its reference."""

from collections.abc import Mapping

import numpy as np

from .figures import EmbeddedImage, compute_cell_means, embed_image, find_best_crop
from .rendering import RenderSettings


def render_side_by_side(
    noisy: np.ndarray,
    outputs: Mapping[str, np.ndarray],
    reference: np.ndarray,
    settings: RenderSettings,
) -> list[tuple[str, EmbeddedImage]]:
    """Render the area where `outputs`, by caption, have the largest error. All are [H, W]."""
    errors = [compute_cell_means(np.square(mosaic - reference)) for mosaic in outputs.values()]
    area = find_best_crop(np.sum(errors, 0))
    return [
        (caption, embed_image(settings.render_srgb(mosaic[area]), "png"))
        for caption, mosaic in (("Noisy", noisy), *outputs.items(), ("Reference", reference))
    ]
