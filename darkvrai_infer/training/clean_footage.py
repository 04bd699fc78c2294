"""Training on clean RAW video, to which the simulator adds noise."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from ..constants import TILE_ALIGNMENT
from ..formats.pairing import PairedClip
from ..jobs.fingerprints import compute_fingerprint
from ..simulator.clips import SCENE_SHAPE, SimulatedClip, simulate_clip
from ..simulator.raw_footage import CleanShot, simulate_footage_clip
from ..simulator.videos import Video
from .scene_pool import SceneDataset


def fit_scene_shape(clips: Sequence[PairedClip], simulated_fraction: float) -> tuple[int, int]:
    """Return the largest scene shape that fits `clips`. Simulated scenes have a fixed shape."""
    if simulated_fraction:
        return SCENE_SHAPE
    shape, step = np.min([SCENE_SHAPE, *(clip.shape for clip in clips)], 0), 2 * TILE_ALIGNMENT
    height, width = (shape // step * step).clip(step).tolist()
    return height, width


def use_clean_footage(
    scenes: SceneDataset,
    clips: Sequence[PairedClip],
    shape: tuple[int, int],
    simulated_fraction: float,
) -> SceneDataset:
    """Return `scenes` with all but `simulated_fraction` of them cropped from `clips`, if any."""
    shots = [
        CleanShot([clip.takes[index][0] for index in segment], clip.pattern, clip.conditions)
        for clip in clips
        for segment in clip.segments
    ]
    simulate = partial(
        _simulate_clip, shots, shape, simulated_fraction, scenes.photos, scenes.videos
    )
    return replace(scenes, simulate_camera_clip=simulate) if shots else scenes


def describe_clean_footage(
    training_clips: Sequence[PairedClip], validation_clips: Sequence[PairedClip]
) -> dict[str, Any]:
    """Return the scene names and the digest that identify the clips."""
    digest = hashlib.sha256()
    for clip in (*training_clips, *validation_clips):
        options, paths = clip.takes[0][0].options, dict.fromkeys(t[0].path for t in clip.takes)
        content = options.black, options.white, clip.pattern, *map(compute_fingerprint, paths)
        digest.update(ascii(content).encode())
    return {
        "source": "clean RAW video and simulated sensors",
        "clean_sha256": digest.hexdigest(),
        "training_scenes": sorted({clip.scene for clip in training_clips}),
        "validation_scenes": sorted({clip.scene for clip in validation_clips}),
    }


def _simulate_clip(
    shots: Sequence[CleanShot],
    shape: tuple[int, int],
    simulated_fraction: float,
    photos: Sequence[Path],
    videos: Sequence[Video],
    rng: Generator,
) -> SimulatedClip:
    if rng.random() < simulated_fraction:
        return simulate_clip(rng, photos, videos)
    return simulate_footage_clip(rng, shots, shape)
