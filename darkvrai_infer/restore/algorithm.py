"""The restoration of a window, step by step: alignment, noise, tiles, network and result.

The windows come from `window_stream`. Threads, batching and memory limits are in `execution`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from ..conditions import Conditions
from ..constants import WINDOW_LENGTH
from ..errors import InputError
from ..imaging.tiling import Tile, blend_tiles
from ..motion.aligned_window import Window
from ..motion.frame import Frame
from ..motion.window_alignment import build_window
from ..runtime.cuda_graphs import GraphedFunction, cache_constant
from ..runtime.transfers import begin_download
from ..sensor.noise import Noise
from .detail import restore_detail
from .execution import TilePlan, map_tile_batches, run_with_tile_plan
from .grain import Strengths, blend_noise
from .journal import ALIGNMENT, NETWORK, Journal
from .model_loader import Model
from .monochrome import remove_checkerboard
from .preprocessing import HISTORY_LENGTH
from .saturation import keep_saturated
from .streaks import restore_streaks

# The preceding distinct frames that a result depends on: a window plus its first frame's history.
CONTEXT_FRAME_COUNT = WINDOW_LENGTH + HISTORY_LENGTH


@torch.inference_mode()
def restore_frame(
    model: Model,
    frames: Sequence[Frame],
    reference_index: int,
    conditions: Conditions,
    strengths: Strengths,
    journal: Journal,
) -> Callable[[], np.ndarray]:
    """Align `frames` and restore one. The returned function waits for its float32 [H, W] mosaic.

    If half precision overflows, that function restores the frame again in float32.
    """
    reference, capture = frames[reference_index], frames[reference_index].capture
    with journal.time_stage(ALIGNMENT):
        window = build_window(frames, reference_index, model.weights.network.config.motion)
    with journal.time_stage(NETWORK):
        restored, noise = restore_planes(model, window, conditions, journal)
        restored = apply_sensor_settings(model, reference, restored, noise)
        if capture.is_monochrome:  # all of its noise is luminance
            strengths = Strengths(strengths.luma, strengths.luma)
        restored = blend_noise(restored, capture.planes, noise, strengths)
        wait_for_download = begin_download(
            capture.unpack_bayer(restored), restored.sum(), noise.to_tensor()
        )

    arguments = replace(model, half=False), frames, reference_index, conditions, strengths, journal
    retries = [partial(restore_frame, *arguments)] if model.half else []

    @cache
    def get_image() -> Tensor | np.ndarray:
        image, total, noise_values = wait_for_download()
        if total.isfinite():
            retries.clear()  # releases the window's frames
            journal.noises.append(Noise(*noise_values).to_floats())
            return image
        if not retries:
            raise InputError(f"{model.weights.name}: the network output is NaN or infinite")
        return retries[0]()()

    if restored.is_cpu:
        get_image()

    def get_mosaic() -> np.ndarray:
        image = get_image()
        return capture.add_borders(image).numpy() if isinstance(image, Tensor) else image.copy()

    return get_mosaic


def apply_sensor_settings(model: Model, frame: Frame, restored: Tensor, noise: Noise) -> Tensor:
    """Apply `keep_hot_pixels` and the monochrome pattern to `restored`, [4, h, w], of `frame`."""
    if model.keep_hot_pixels and frame.defects:
        restored = frame.defects.replace_values(restored, frame.capture.planes)
    return remove_checkerboard(restored, noise) if frame.capture.is_monochrome else restored


def restore_planes(
    model: Model, window: Window, conditions: Conditions, journal: Journal | None = None
) -> tuple[Tensor, Noise]:
    """Return the restored reference of `window`, float32 [4, h, w], and its noise."""
    labels = _encode_labels(conditions, model.device)
    journal = journal if model.device.type == "cpu" else None  # a graph's stages cannot be timed
    return run_with_tile_plan(
        lambda plan: _restore_window(window, labels, model, plan, journal), model, window.planes
    )


@GraphedFunction
def _restore_window(
    window: Window, labels: Tensor, model: Model, plan: TilePlan, journal: Journal | None
) -> tuple[Tensor, Noise]:
    journal, noisy, config = journal or Journal(), window.planes, model.weights.network.config
    with journal.time_stage(ALIGNMENT):
        noise = window.estimate_noise(model.estimate_noise)
    restore_batch = partial(_restore_tiles, model, window, labels, noise, journal)
    restored = blend_tiles(map_tile_batches(restore_batch, plan, journal), noisy)
    if config.measured_noise:
        restored = restore_streaks(restored, noisy, noise)
    black = torch.where(noise.clipped > 0, 0, -torch.inf)
    restored = restored.clamp(black, noisy.max().clamp_min(1))
    return keep_saturated(restored, noisy) if config.keep_saturated else restored, noise


def _restore_tiles(
    model: Model,
    window: Window,
    labels: Tensor,
    noise: Noise,
    journal: Journal,
    tiles: Sequence[Tile],
) -> Iterable[tuple[Tile, Tensor]]:
    """Warp the neighbors within `tiles`, run the network, and add back lost detail."""
    with journal.time_stage(ALIGNMENT):
        frames, valid_mask, flows = window.read_tiles(tiles)
    with journal.time_stage(NETWORK):
        restored = model.run_network(frames, valid_mask, flows, labels, noise.to_tensor()[None])
        if model.weights.network.config.measured_noise:
            restored = restore_detail(restored, frames, noise)
    return zip(tiles, restored, strict=True)


@cache_constant
def _encode_labels(conditions: Conditions, device: torch.device) -> Tensor:
    return torch.from_numpy(conditions.encode())[None].to(device)
