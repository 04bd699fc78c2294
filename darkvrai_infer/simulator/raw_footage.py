"""Adds simulated sensor noise to crops of user-supplied clean RAW video."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..conditions import Conditions
from ..constants import WINDOW_LENGTH
from ..formats.frame_groups import StoredFrame
from ..imaging.bayer import infer_pattern
from .clips import Scene, SimulatedClip, simulate_sensor
from .noise_model import sample_generic_exposure


@dataclass(frozen=True)
class CleanShot:
    """Consecutive noise-free frames."""

    frames: Sequence[StoredFrame]
    pattern: str | None
    conditions: Conditions


def simulate_footage_clip(
    rng: Generator, shots: Sequence[CleanShot], shape: tuple[int, int]
) -> SimulatedClip:
    """Crop `WINDOW_LENGTH` frames of `shape` from `shots`, and apply a random exposure and sensor.

    A short shot plays back and forth, and a small frame is extended by reflection.
    """
    frame_counts = np.array([len(shot.frames) for shot in shots])
    shot = shots[rng.choice(len(shots), p=frame_counts / frame_counts.sum())]
    start = int(rng.integers(max(1, len(shot.frames) - WINDOW_LENGTH + 1)))
    crops, position, pattern = [], rng.random(2), shot.pattern
    for frame in shot.frames[start : start + WINDOW_LENGTH]:
        mosaic = frame.decode_mosaic()
        pattern = pattern or infer_pattern(mosaic)
        margins = np.subtract(mosaic.shape, shape).clip(0)
        top, left = (position * (margins + 1)).astype(int) // 2 * 2
        crops.append(mosaic[top : top + shape[0], left : left + shape[1]].copy())
    padding = np.subtract((WINDOW_LENGTH, *shape), (len(crops), *crops[0].shape))
    clean = np.pad(crops, [(0, size) for size in padding], "reflect")
    assert pattern
    if pattern.startswith("G"):  # mirror to RGGB or BGGR
        clean, pattern = clean[..., ::-1], pattern[1::-1] + pattern[:1:-1]
    exposure = sample_generic_exposure(rng)
    clean = clean * np.float32(exposure.level / max(clean.mean(), 1e-6))
    return simulate_sensor(rng, Scene(clean, pattern, None), exposure, shot.conditions)
