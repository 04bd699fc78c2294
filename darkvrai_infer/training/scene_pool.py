"""A rolling pool of simulated scenes on the training device.

Simulating a scene costs more than a training step, so each scene supplies many crops. Every scene
and batch is a function of the seed and its index, so a resumed run receives the same data.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..conditions import Conditions
from ..model.config import ModelConfig
from ..runtime.transfers import upload_array
from ..simulator.clips import SimulatedClip, sample_conditions, simulate_clip
from ..simulator.videos import Video
from .examples import Example, crop_examples, make_example
from .recipe import Recipe

# The streams of random numbers.
TRAINING_STREAM, VALIDATION_STREAM, CROP_STREAM, MIXING_STREAM, ESTIMATOR_STREAM = range(5)
INITIAL_SCENE_COUNT = 32
CROPS_PER_ESTIMATOR_SCENE = 4  # the ratio of the network's batch size to the estimator's
UNPAIRED_PROBABILITY = 0.25  # that the estimator sees a frame without its neighbors
MISSING_LABEL_PROBABILITY, RANDOM_LABEL_PROBABILITY = 0.3, 0.15


@dataclass(frozen=True)
class SceneDataset(Dataset[Example]):
    config: ModelConfig
    photos: Sequence[Path]
    stream: int
    seed: int = 0
    videos: Sequence[Video] = ()
    simulate_camera_clip: Callable[[Generator], SimulatedClip] | None = None  # or `simulate_clip`

    def __getitem__(self, index: int) -> Example:
        rng = np.random.default_rng([self.stream, self.seed, index])
        is_training = self.stream == TRAINING_STREAM
        if self.simulate_camera_clip:
            clip = self.simulate_camera_clip(rng)
        else:
            clip = simulate_clip(rng, self.photos, self.videos, effects=is_training)
        if is_training and self.config.bend_conditions:
            clip = replace(clip, conditions=_corrupt_labels(rng, clip.conditions))
        return make_example(rng, clip, self.config, vary_window=is_training)

    def iter_examples(
        self, indices: Iterable[int], workers: int, pin_memory: bool = False
    ) -> Iterator[Example]:
        """Yield the examples at `indices`, in host memory, simulated in `workers` processes."""
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=indices,
            num_workers=workers,
            multiprocessing_context="spawn" if workers else None,
            prefetch_factor=6 if workers else None,  # the cost of a scene varies widely
            worker_init_fn=_disable_opencv_threads,
            pin_memory=pin_memory,
        )
        return iter(loader)


class ScenePool:
    """A ring buffer of examples, each tensor stacked along a first axis of slots."""

    def __init__(
        self, scenes: SceneDataset, recipe: Recipe, device: torch.device, workers: int, step: int
    ) -> None:
        self.recipe, self.device = recipe, device
        self.tensors: Example = {}
        self._next_index = max(0, self._get_simulated_count(step) - recipe.pool_scenes)
        self._scenes = scenes.iter_examples(count(self._next_index), workers, device.type == "cuda")
        self.advance_to_step(step)

    @property
    def scene_count(self) -> int:
        """The number of slots that hold a scene."""
        return min(self._next_index, self.recipe.pool_scenes)

    def advance_to_step(self, step: int) -> None:
        """Add the scenes that are due at `step`, in place of the oldest."""
        slot_count = self.recipe.pool_scenes
        while self._next_index < self._get_simulated_count(step):
            for key, value in next(self._scenes).items():
                if key not in self.tensors:
                    self.tensors[key] = value.new_empty(
                        slot_count, *value.shape, device=self.device
                    )
                self.tensors[key][self._next_index % slot_count].copy_(value, non_blocking=True)
            self._next_index += 1

    def sample_crops(self, step: int, batch_indices: Sequence[int]) -> Example:
        """Return the crops at `batch_indices` of the batch of `step`."""
        rng = np.random.default_rng([CROP_STREAM, self.recipe.seed, step])
        slots = rng.integers(self.scene_count, size=self.recipe.batch)[batch_indices]
        uniforms = rng.random((self.recipe.batch, 4))[batch_indices]
        return crop_examples(self.tensors, slots, uniforms, self.recipe)

    def sample_estimator_batch(self, step: int) -> Example:
        """Return distinct whole scenes with their "slots". Some have no "valid" neighbor."""
        rng = np.random.default_rng([ESTIMATOR_STREAM, self.recipe.seed, step])
        size = -(-self.recipe.batch // CROPS_PER_ESTIMATOR_SCENE)
        size = min(size, self._get_simulated_count(0))
        draws = rng.choice(self.scene_count, size, False), rng.random(size) > UNPAIRED_PROBABILITY
        slots, is_paired = upload_array(np.stack(draws), self.device)
        batch = {key: self.tensors[key][slots] for key in ("frames", "valid", "target", "variance")}
        batch["valid"] &= is_paired.bool().view(-1, 1, 1, 1)
        return batch | {"slots": slots}

    def store_estimates(self, batch: Example, estimates: Tensor) -> None:
        """Replace the noise of the paired scenes of `batch` with `estimates`, [batch, 3].

        Every third slot keeps its true noise, with random errors.
        """
        slots, noise = batch["slots"], self.tensors["noise"]
        is_replaced = batch["valid"][:, -1, 0, 0] & (slots % 3 > 0) & estimates.sum(1).isfinite()
        noise[slots] = estimates.where(is_replaced[:, None], noise[slots])

    def _get_simulated_count(self, step: int) -> int:
        initial_count = min(INITIAL_SCENE_COUNT, self.recipe.pool_scenes)
        return initial_count + step // self.recipe.steps_per_scene


def _corrupt_labels(rng: Generator, conditions: Conditions) -> Conditions:
    """Drop or randomize labels, since the simulated sensors only approximate the real ones."""
    if rng.random() < MISSING_LABEL_PROBABILITY / 2:
        return Conditions()
    probabilities = (
        MISSING_LABEL_PROBABILITY,
        RANDOM_LABEL_PROBABILITY,
        1 - MISSING_LABEL_PROBABILITY - RANDOM_LABEL_PROBABILITY,
    )
    choices = zip((None,) * 3, astuple(sample_conditions(rng)), astuple(conditions), strict=True)
    return Conditions(*(options[rng.choice(3, p=probabilities)] for options in choices))


def _disable_opencv_threads(worker_id: int) -> None:
    cv2.setNumThreads(0)
