"""Runs the algorithm's steps in threads and batches, within the free memory."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, batched, chain, islice, pairwise
from operator import call
from typing import cast

import cv2
import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..imaging.tiling import MIN_TILE_SIZE, Tile, plan_tiles
from ..runtime.devices import get_free_memory, save_thread_counts, set_thread_count
from ..runtime.prefetch import map_with_prefetch
from .journal import WAITING, Journal
from .model_loader import Model

MAX_TILE_SIZE = {"cpu": 576, "cuda": 4096}  # packed pixels
# Max tile length relative to a square tile of equal area, so that 1080p needs one row of tiles.
MAX_TILE_ELONGATION = 1.3
# On a CPU, a batch's 10 frames stay below the mmap threshold that `configure_allocator` sets.
BATCH_PIXELS = {"cpu": 200_000, "cuda": 2048**2}
MAX_BATCH_BYTES = {"cpu": 1 << 30, "cuda": 64 << 30}
MAX_CONCURRENT_PIXELS = 18_000_000  # bounds the memory of the windows that a CPU restores at once
WINDOW_BYTES_PER_PIXEL = 260  # per mosaic pixel, including all that is cached for a window
MAX_WORKER_COUNT = 8
HOST_COPY_THREAD_COUNT = 3  # on CUDA, for the results, and again for the inputs


@dataclass(frozen=True)
class TilePlan:
    batches: tuple[tuple[Tile, ...], ...]
    is_concurrent: bool


def require_frame_memory(shape: Sequence[int], device: torch.device) -> None:
    """Raise `InputError` if a window of [H, W] mosaics does not fit on `device`."""
    required_bytes = WINDOW_BYTES_PER_PIXEL * math.prod(shape)
    if required_bytes > (free_bytes := get_free_memory(device)):
        raise InputError(
            f"frames of {shape[1]}x{shape[0]} need {required_bytes / 1e9:.1f} GB on "
            f"{device}, and {free_bytes / 1e9:.1f} GB are free"
        )


def map_windows[Item](
    restore: Callable[[Item], Callable[[], np.ndarray]],
    windows: Iterator[Item],
    model: Model,
    pixel_count: int,
) -> Iterator[np.ndarray]:
    """Yield the result of `restore` for each window, in order. Frames have `pixel_count` pixels.

    A window that equals its predecessor is restored once.
    """
    tasks = (
        None if window == previous else window
        for previous, window in pairwise(chain([None], windows))
    )
    if model.device.type == "cuda":  # this thread launches all work, and others copy the results
        getters = _fill_repeats(None if task is None else restore(task) for task in tasks)
        yield from map_with_prefetch(call, getters, HOST_COPY_THREAD_COUNT)
        return
    with closing(_restore_concurrently(restore, tasks, model, pixel_count)) as cpu_getters:
        yield from map(call, _fill_repeats(cpu_getters))


def _fill_repeats[Item](items: Iterable[Item | None]) -> Iterator[Item]:
    """Yield `items`, with each None replaced by its predecessor."""
    return cast(Iterator[Item], accumulate(items, lambda previous, item: item or previous))


def _restore_concurrently[Item, Result](
    restore: Callable[[Item], Result], tasks: Iterator[Item | None], model: Model, pixel_count: int
) -> Generator[Result | None, None, None]:
    """Restore several windows at once: a frame's small operations parallelize poorly on a CPU."""
    # The batch memory counts twice, for heap fragmentation.
    window_bytes = WINDOW_BYTES_PER_PIXEL * pixel_count + 2 * _get_batch_memory(model)
    limits = MAX_CONCURRENT_PIXELS // pixel_count, get_free_memory(model.device) // window_bytes
    first_tasks = list(islice(tasks, 2))  # a single window takes all threads
    max_worker_count = MAX_WORKER_COUNT if len(first_tasks) > 1 else 1
    with save_thread_counts() as thread_count:
        worker_count = max(1, min(thread_count, max_worker_count, *limits))
        limit_threads = partial(set_thread_count, thread_count // worker_count)
        cv2.setNumThreads(thread_count // worker_count)

        def iter_tasks() -> Iterator[Item | None]:
            limit_threads()  # idle intra-op threads would spin on the workers' cores
            for task in chain(first_tasks, tasks):
                set_thread_count(thread_count)
                yield task
                limit_threads()
            set_thread_count(thread_count)

        yield from map_with_prefetch(
            lambda task: None if task is None else restore(task),
            iter_tasks(),
            worker_count,
            limit_threads,
        )


def run_with_tile_plan[Result](
    restore: Callable[[TilePlan], Result], model: Model, planes: Tensor
) -> Result:
    """Call `restore` with tiles that cover `planes`, [4, h, w], within the free memory.

    If the device runs out of memory, it retries with single tiles of half the size.
    """
    batch_memory, (_, height, width) = _get_batch_memory(model), planes.shape
    batch_pixels = batch_memory // model.weights.network.config.bytes_per_pixel
    max_size = min(MAX_TILE_SIZE[model.device.type], int(MAX_TILE_ELONGATION * batch_pixels**0.5))
    tile_size, max_area = (model.tile // 2, math.inf) if model.tile else (max_size, batch_pixels)
    # Frames that are too large to be restored concurrently run two batches at a time instead.
    is_concurrent = (
        planes.is_cpu
        and torch.is_inference_mode_enabled()
        and torch.get_num_threads() > 1
        and 2 * planes.numel() > MAX_CONCURRENT_PIXELS
        and 2 * batch_memory <= MAX_BATCH_BYTES["cpu"]
    )
    while True:
        tiles = plan_tiles(height, width, tile_size, max_area)
        batch_size = max(1, batch_pixels // (len(tiles[0].rows) * len(tiles[0].columns)))
        try:
            return restore(TilePlan(tuple(batched(tiles, batch_size)), is_concurrent))
        except torch.OutOfMemoryError:  # another process may have taken GPU memory
            if tile_size <= MIN_TILE_SIZE:
                raise
            tile_size, batch_pixels = min(tile_size, max(height, width)) // 2, 0


def map_tile_batches[Result](
    restore_batch: Callable[[Sequence[Tile]], Iterable[Result]], plan: TilePlan, journal: Journal
) -> Iterator[Result]:
    """Yield the results of `restore_batch` for all batches of `plan`, in order."""
    if not plan.is_concurrent:
        yield from chain.from_iterable(map(restore_batch, plan.batches))
        return
    with save_thread_counts():
        limit_threads = partial(set_thread_count, torch.get_num_threads() // 2)
        results = map_with_prefetch(
            torch.inference_mode()(restore_batch), plan.batches, 2, limit_threads
        )
        yield from chain.from_iterable(journal.time_iteration(WAITING, results))


def _get_batch_memory(model: Model) -> int:
    """Return the memory budget for one batch of tiles, in bytes."""
    device_type = model.device.type
    preferred_bytes = BATCH_PIXELS[device_type] * model.weights.network.config.bytes_per_pixel
    return min(preferred_bytes, MAX_BATCH_BYTES[device_type], get_free_memory(model.device) // 3)
