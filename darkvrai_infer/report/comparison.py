"""A noisy frame and its restored version, loaded from a run's files."""

from dataclasses import dataclass

import numpy as np

from ..formats.challenge import FRAME_KEYS, ChallengeSequence
from ..imaging.bayer import infer_pattern
from .rendering import RenderSettings


@dataclass(frozen=True)
class Comparison:
    """Three float32 [H, W] mosaics, and the settings that render them."""

    noisy: np.ndarray
    restored: np.ndarray
    neighbor: np.ndarray  # an adjacent noisy frame, used to locate motion
    render_settings: RenderSettings


def load_sequence_comparison(
    sequence: ChallengeSequence,
    restored: np.ndarray,
    pattern: str | None = None,
    area: tuple[slice, slice] = np.s_[:, :],
    stops: float | None = None,
) -> Comparison:
    """Pair the last frame of `sequence` with the [H, W] `restored`, both cropped to `area`."""
    neighbor, noisy = (sequence.read_array(key)[area] for key in FRAME_KEYS[-2:])
    settings = RenderSettings.from_mosaic(
        restored[area], pattern or infer_pattern(restored), stops=stops
    )
    return Comparison(noisy, restored[area], neighbor, settings)
