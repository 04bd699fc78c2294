"""The training and validation data of a run: simulated scenes, recordings and clean footage."""

import hashlib
import logging
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..formats.pairing import find_clean_clips, find_paired_clips
from ..formats.scene_names import select_scenes
from ..model.config import ModelConfig
from ..model.noise_estimator import NoiseEstimator, estimate_noise
from ..motion.frame import Frame
from ..options import DEFAULT_OPTIONS, Options
from ..runtime.atomic import require_disk_space
from ..runtime.distributed import ProcessGroup
from ..runtime.prefetch import map_with_prefetch
from ..runtime.progress import create_progress_bar
from ..runtime.transfers import upload_array
from ..simulator.textures import find_photos, read_photo
from ..simulator.videos import find_videos
from .clean_footage import describe_clean_footage, fit_scene_shape, use_clean_footage
from .examples import Example, crop_examples
from .real_sequences import (
    Recording,
    create_recording,
    find_recordings,
    hash_recordings,
    read_validation_patches,
    sample_patch,
    split_by_scene,
)
from .recipe import Recipe
from .scene_pool import (
    MIXING_STREAM,
    TRAINING_STREAM,
    VALIDATION_STREAM,
    SceneDataset,
    ScenePool,
)
from .sequence_sources import list_clip_sources

log = logging.getLogger(__name__)


@dataclass
class TrainingData:
    config: ModelConfig
    recipe: Recipe
    photos: Path | None
    videos: Path | None
    data: Path | None
    cache: Path
    device: torch.device
    workers: int | None
    clean: Path | None = None
    options: Options = DEFAULT_OPTIONS
    scenes: Sequence[str] = ()
    hold_out: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.workers is None:
            spare_core_count = (os.cpu_count() or 1) // max(1, torch.cuda.device_count()) - 1
            self.workers = min(max(0, spare_core_count), 24) if self.device.type == "cuda" else 0
        photos = find_photos(self.photos) if self.photos else ()
        for photo in photos:
            read_photo(photo)  # detect a corrupt file before training starts
        self.validation_photos = list(photos[11::12])
        self.training_photos = [photo for photo in photos if photo not in self.validation_photos]
        self.training_videos = find_videos(self.videos) if self.videos else ()
        if (self.scenes or self.hold_out) and not (self.data or self.clean):
            raise InputError("--scene and --hold-out require --data or --clean")
        recordings = self._find_recordings(self.data) if self.data else []
        clips = (
            find_clean_clips(self.clean, self.options, self.scenes)
            if self.clean and not self.data
            else []
        )
        self.recordings, self.validation_recordings = split_by_scene(
            recordings, self.hold_out if recordings else ()
        )
        self.clean_clips, self.validation_clips = split_by_scene(
            clips, self.hold_out if clips else ()
        )
        self.simulated_fraction = self.recipe.simulated_share if recordings else 1.0
        self.clean_scene_shape = fit_scene_shape(clips, self.recipe.simulated_share)
        patch_shapes = [recording.patch_shape for recording in self.recordings]
        max_crop = min(min(self.clean_scene_shape) // 2, *map(min, patch_shapes), self.recipe.crop)
        if max_crop < self.recipe.crop:
            self.recipe = self.recipe.model_copy(update={"crop": max_crop})

    def _find_recordings(self, data: Path) -> list[Recording]:
        if self.clean:
            return [
                create_recording(source, self.cache, self.config.motion)
                for clip in find_paired_clips(data, self.clean, self.options, self.scenes)
                for source in list_clip_sources(clip, self.config.two_sided)
            ]
        recordings = find_recordings(data, self.cache, self.config.motion)
        scenes = select_scenes((r.scene for r in recordings), self.scenes, "--scene")
        return [recording for recording in recordings if recording.scene in scenes]

    def describe_sources(self) -> dict[str, Any]:
        """Return the counts and digests that identify the data, stored as "data set"."""
        source_names = ["simulated scenes and simulated sensors"] * (self.simulated_fraction > 0)
        digest = hashlib.sha256()
        for photo in (*self.training_photos, *self.validation_photos):
            digest.update(photo.read_bytes())
        description = {
            "source": " and ".join(source_names + ["recorded sequences"] * bool(self.recordings)),
            "training_photos": len(self.training_photos),
            "validation_photos": len(self.validation_photos),
            "photos_sha256": digest.hexdigest() if self.training_photos else None,
        }
        if self.training_videos:
            digest = hashlib.sha256()
            for video in self.training_videos:
                with video.path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            description |= {
                "training_videos": len(self.training_videos),
                "videos_sha256": digest.hexdigest(),
            }
        if self.recordings:
            description |= {
                "training_sequences": len(self.recordings),
                "sequences_sha256": hash_recordings(self.recordings + self.validation_recordings),
                "training_scenes": sorted({r.scene for r in self.recordings}),
                "validation_scenes": sorted({r.scene for r in self.validation_recordings}),
            }
        if self.clean_clips:
            description |= describe_clean_footage(self.clean_clips, self.validation_clips)
        return description

    def prepare_recordings(
        self, estimator: NoiseEstimator, process_group: ProcessGroup, progress_bar: bool
    ) -> None:
        """Write any missing patch caches, with the recordings sharded across ranks."""
        recordings = self.recordings + self.validation_recordings
        required_bytes = process_group.run_on_main_process(
            lambda: sum(r.required_bytes for r in recordings)
        )
        if not required_bytes:
            return
        process_group.run_on_main_process(lambda: require_disk_space(self.cache, required_bytes))
        log.info(f"Preparing {required_bytes / 1e9:.1f} GB of patches in {self.cache}")
        local_recordings = create_progress_bar(
            progress_bar, "sequence", recordings[process_group.rank :: process_group.world_size]
        )
        estimate = partial(estimate_noise, estimator)
        frame_cache: dict[Hashable, Frame] = {}
        process_group.run_on_all_ranks(
            lambda: [r.prepare(self.device, estimate, frame_cache) for r in local_recordings]
        )

    def load_validation_examples(self) -> list[Example]:
        """Return patches of the held-out recordings, or else simulated scenes, on `device`."""
        example_count = self.recipe.validation_scenes
        if self.validation_recordings:
            examples = read_validation_patches(self.validation_recordings, example_count)
        else:
            scenes = SceneDataset(self.config, self.validation_photos, VALIDATION_STREAM)
            scenes = use_clean_footage(scenes, self.validation_clips, self.clean_scene_shape, 0)
            examples = scenes.iter_examples(range(example_count), self.workers or 0)
        # Copy, because a tensor in a worker's shared memory keeps a file descriptor open.
        return [{k: v.to(self.device, copy=True) for k, v in x.items()} for x in examples]

    def create_scene_pool(self, step: int) -> ScenePool | None:
        """Return the pool as it is at `step`, or None if no example is simulated."""
        if not self.simulated_fraction:
            return None
        scenes = SceneDataset(
            self.config,
            self.training_photos,
            TRAINING_STREAM,
            self.recipe.seed,
            self.training_videos,
        )
        scenes = use_clean_footage(
            scenes, self.clean_clips, self.clean_scene_shape, self.recipe.simulated_share
        )
        return ScenePool(scenes, self.recipe, self.device, self.workers or 0, step)

    def iter_batches(
        self, pool: ScenePool | None, first_step: int, process_group: ProcessGroup
    ) -> Iterator[Example]:
        """Yield this rank's shard of each batch. The full batch is independent of `world_size`."""
        local_indices = range(process_group.rank, self.recipe.batch, process_group.world_size)
        recorded_batches = map_with_prefetch(
            lambda step: self._read_recorded_crops(step, local_indices), count(first_step), 3
        )
        for step, recorded in enumerate(recorded_batches, first_step):
            parts = [
                {key: upload_array(tensor.numpy(), self.device) for key, tensor in crop.items()}
                for crop in recorded.values()
            ]
            if pool and (indices := [index for index in local_indices if index not in recorded]):
                parts.append(pool.sample_crops(step, indices))
            yield {key: torch.cat([part[key] for part in parts]) for key in parts[0]}

    def _read_recorded_crops(self, step: int, local_indices: range) -> dict[int, Example]:
        """Return a batch of one crop for each of `local_indices` that is recorded at `step`."""
        crops = {}
        for index in local_indices if self.recordings else ():
            rng = np.random.default_rng([MIXING_STREAM, self.recipe.seed, step, index])
            if rng.random() >= self.simulated_fraction:
                recording, *patch_index = sample_patch(rng, self.recordings)
                patch = {key: x[None] for key, x in recording.read_patch(*patch_index).items()}
                crops[index] = crop_examples(patch, np.zeros(1), rng.random((1, 4)), self.recipe)
        return crops
