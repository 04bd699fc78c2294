"""Training on real sequences in the challenge's layout, or from paired clips.

The data set exceeds memory, and a .npz array cannot be cropped without decompressing all of it. So
each sequence is aligned once and cached as small float16 blocks, and a patch takes a few reads.
"""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from operator import call
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..constants import FLOW_CELL_SIZE, TILE_ALIGNMENT, WINDOW_LENGTH
from ..errors import InputError
from ..formats.clips import find_sequences
from ..formats.npy import load_array
from ..formats.pairing import PairedClip
from ..formats.scene_names import select_scenes
from ..imaging.bayer import PlaneLayout
from ..motion.frame import Frame
from ..motion.window_alignment import build_window
from ..runtime.atomic import atomic_write
from ..runtime.prefetch import map_with_prefetch
from ..sensor.noise import EstimateNoise
from .examples import Example
from .sequence_sources import SequenceSource, open_sequence_source

BLOCK_SIZE = 32  # packed pixels
PATCH_SIZE, PATCH_STRIDE = 128, 96  # the paper's 256x256 mosaic patches, at a stride of 192
CACHE_VERSION = 2
READ_THREAD_COUNT = 4


@dataclass(frozen=True)
class Recording:
    """One sequence and the directory of its cached blocks."""

    source: SequenceSource
    cache_directory: Path
    motion: bool

    @property
    def scene(self) -> str:
        """The name of the sequence's scene."""
        return self.source.scene

    @property
    def block_size(self) -> int:
        """The side of a cached block, in packed pixels. Frames smaller than a patch have less."""
        return BLOCK_SIZE if min(self.source.shape) >= 2 * PATCH_SIZE else TILE_ALIGNMENT

    @property
    def patch_shape(self) -> tuple[int, ...]:
        """The height and width of a patch in packed pixels, which shrink to fit the frame."""
        return tuple(min(size, PATCH_SIZE) for size in self._cached_shape)

    @property
    def patch_grid_shape(self) -> tuple[int, ...]:
        """The number of patch rows and patch columns."""
        return tuple(max(0, size - PATCH_SIZE) // PATCH_STRIDE + 1 for size in self._cached_shape)

    @property
    def _cached_shape(self) -> list[int]:
        return [size // 2 // self.block_size * self.block_size for size in self.source.shape]

    @property
    def required_bytes(self) -> int:
        """The disk space that `prepare` still needs, or 0 if the cache is complete."""
        if (self.cache_directory / "flows.npy").exists():
            return 0
        plane_count = 5 * WINDOW_LENGTH + 4 * len(self.source.stills)  # float16
        pixel_count = self.source.shape[0] * self.source.shape[1] // 4
        total_bytes = (
            2 * plane_count * pixel_count + 8 * WINDOW_LENGTH * pixel_count // FLOW_CELL_SIZE**2
        )
        return total_bytes - sum(path.stat().st_size for path in self.cache_directory.glob("*.npy"))

    def prepare(
        self,
        device: torch.device,
        estimate_noise: EstimateNoise,
        frame_cache: dict[Hashable, Frame] | None = None,
    ) -> None:
        """Align the frames and write their blocks, unless the cache is complete.

        `frame_cache` passes the decoded frames and their flows on to the next overlapping window.
        """
        if not self.required_bytes:
            return
        source, size = self.source, self.block_size
        if frame_cache is None or not source.pattern:  # each window infers its own packing
            frame_cache = {}
        for key in frame_cache.keys() - source.frames.keys():
            del frame_cache[key]
        missing_keys = [key for key in source.frames if key not in frame_cache]
        readers = [*source.stills, *(source.frames[key] for key in missing_keys)]
        arrays_read = map_with_prefetch(call, readers, READ_THREAD_COUNT)
        mosaics = [torch.from_numpy(array) for array in arrays_read]
        packing = PlaneLayout.from_mosaic(mosaics[1], source.pattern)
        stills = map(packing.pack_bayer, mosaics[: len(source.stills)])
        for key, mosaic in zip(missing_keys, mosaics[len(source.stills) :], strict=True):
            planes = packing.pack_bayer(mosaic.to(device))
            frame_cache[key] = Frame(planes, estimate_noise(planes, None))
        inputs = [frame_cache[key] for key in source.frames]
        window = build_window(inputs, source.reference_index, self.motion)
        frames, valid, flows = window.read_full_frame()
        arrays = {
            "window": _split_into_blocks(
                torch.cat([frames.half(), valid[:, None].half()], 1), size
            ),
            "stills": np.stack([_split_into_blocks(planes.half(), size) for planes in stills]),
            "noise": window.estimate_noise(estimate_noise).to_tensor().cpu().numpy(),
            # float32. Written last, because its presence marks the cache as complete.
            "flows": _split_into_blocks(flows, size // FLOW_CELL_SIZE),
        }
        for name, array in arrays.items():
            with atomic_write(self.cache_directory / f"{name}.npy") as file:
                np.save(file, array)

    def read_patch(self, row: int, column: int, realization_index: int) -> Example:
        """Read the example at (`row`, `column`) of the patch grid, with float32 images."""
        rows, columns = (
            slice(start // self.block_size, (start + size) // self.block_size)
            for start, size in zip(
                (row * PATCH_STRIDE, column * PATCH_STRIDE), self.patch_shape, strict=True
            )
        )
        window, stills, noise, flows = (
            load_array(self.cache_directory / f"{name}.npy")
            for name in ("window", "stills", "noise", "flows")
        )
        frames, valid = _join_blocks(window[rows, columns]).split([4, 1], 1)
        frames[-1] = _join_blocks(stills[1 + realization_index, rows, columns])
        return {
            "weight": torch.ones_like(frames[-1]),
            "frames": frames,
            "valid": valid[:, 0] > 0,
            "flows": _join_blocks(flows[rows, columns]),
            "labels": torch.from_numpy(self.source.conditions.encode()),
            "noise": torch.tensor(noise),
            "target": _join_blocks(stills[0, rows, columns]),
        }


def find_recordings(data: Path, cache: Path, motion: bool) -> list[Recording]:
    """Return a recording for each challenge sequence under `data`, cached under `cache`."""
    if not (paths := find_sequences(data)):
        raise InputError(
            f"{data}: --data contains no .npz sequences; "
            "for other formats, pass the references as --clean"
        )
    return [create_recording(open_sequence_source(path), cache, motion) for path in paths]


def create_recording(source: SequenceSource, cache: Path, motion: bool) -> Recording:
    """Return the recording of `source`, with a directory under `cache` that is unique to it."""
    if min(source.shape) < 2 * TILE_ALIGNMENT:
        raise InputError(
            f"{source.paths[0]}: is {source.shape[1]}x{source.shape[0]}, "
            f"and a training patch needs at least {2 * TILE_ALIGNMENT} pixels a side"
        )
    cache_key: tuple[object, ...] = (CACHE_VERSION, motion, *source.layout)
    for path in source.paths:
        cache_key += (path.resolve(), path.stat().st_size, path.stat().st_mtime_ns)
    name = hashlib.sha256(ascii(cache_key).encode()).hexdigest()[:24]
    return Recording(source, cache / name, motion)


def hash_recordings(recordings: list[Recording]) -> str:
    """Return a SHA-256 digest of the recordings' content."""
    digest = hashlib.sha256()
    for recording in recordings:
        digest.update(ascii(recording.source.describe_content()).encode())
    return digest.hexdigest()


def split_by_scene[Item: (Recording, PairedClip)](
    items: list[Item], hold_out: Sequence[str] = ()
) -> tuple[list[Item], list[Item]]:
    """Return (training, validation). `hold_out` are glob patterns of the validation scenes.

    By default the last scene by name is held out, if there are several.
    """
    scenes = sorted({item.scene for item in items})
    held_out = select_scenes(scenes, hold_out, "--hold-out") if hold_out else scenes[1:][-1:]
    if hold_out and len(held_out) == len(scenes):
        raise InputError(f"--hold-out={' '.join(hold_out)} leaves no scene to train on")
    training = [item for item in items if item.scene not in held_out]
    return training, [item for item in items if item.scene in held_out]


def sample_patch(rng: Generator, recordings: list[Recording]) -> tuple[Recording, int, int, int]:
    """Sample a patch uniformly. Return its recording and the arguments of `read_patch`."""
    patch_counts = np.array([np.prod(recording.patch_grid_shape) for recording in recordings])
    recording = recordings[rng.choice(len(recordings), p=patch_counts / patch_counts.sum())]
    row, column, realization_index = rng.integers(
        (*recording.patch_grid_shape, len(recording.source.stills) - 1)
    ).tolist()
    return recording, row, column, realization_index


def read_validation_patches(recordings: list[Recording], patch_count: int) -> Iterable[Example]:
    """Yield `patch_count` patches, sampled with a fixed seed."""
    rng = np.random.default_rng(0)
    for _ in range(patch_count):
        recording, row, column, _ = sample_patch(rng, recordings)
        yield recording.read_patch(row, column, 0)


def _split_into_blocks(planes: Tensor, size: int) -> np.ndarray:
    """Reshape [..., h, w] to [rows, columns, ..., size, size], dropping partial blocks."""
    blocks = planes.unfold(-2, size, size).unfold(-2, size, size)
    return blocks.movedim((-4, -3), (0, 1)).contiguous().cpu().numpy()


def _join_blocks(blocks: np.ndarray) -> Tensor:
    joined = torch.tensor(blocks).movedim((0, 1), (-4, -2))
    return joined.flatten(-2).flatten(-3, -2).float()
