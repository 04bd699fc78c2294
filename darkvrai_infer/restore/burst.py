"""Merges a burst of any length into one still, in constant memory.

The reference is first restored from one window, which gives the guide. All frames are then aligned
to the guide and averaged in groups, which the network restores as a second window.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..conditions import UNKNOWN_CONDITIONS, Conditions
from ..constants import WINDOW_LENGTH
from ..errors import InputError
from ..imaging.bayer import PlaneLayout
from ..imaging.resample_opencv import blur_image
from ..motion.aligned_window import Window
from ..motion.burst_alignment import FlowChain
from ..motion.frame import Frame
from ..motion.sliding_window import sort_indices_by_distance
from ..motion.window_alignment import build_window
from ..sensor.capture import MosaicPacker
from ..sensor.noise import Noise
from .algorithm import apply_sensor_settings, restore_planes
from .burst_groups import GroupMeans
from .frame_input import FrameInput
from .model_loader import Model
from .preprocessing import Preprocessor
from .saturation import keep_saturated
from .window_stream import WindowStream

MIN_GROUP_SIZE = 3  # frames; smaller groups would differ too much in their noise


def merge_burst(
    model: Model,
    frames: Sequence[Any] | np.ndarray | Tensor,
    conditions: Conditions = UNKNOWN_CONDITIONS,
    *,
    pattern: str | None = None,
    reference: int | None = None,
) -> Any:
    """Merge all `frames` into one still, aligned to index `reference`, or to the sharpest frame.

    The frames and the result are as for `restore_window`. `frames` is indexed one frame at a time,
    so it may be a memory map or a sequence that reads files.
    """
    frame_input = FrameInput(model.device)
    check_reference(reference, len(frames))
    sharpest_index = find_sharpest_frame(frame_input.iter_mosaics(frames))  # validates all frames
    reference = sharpest_index if reference is None else reference
    mosaic, _ = merge_frames(model, frames.__getitem__, len(frames), reference, conditions, pattern)
    return frame_input.convert_result(mosaic)


def check_reference(reference: int | None, frame_count: int) -> None:
    """Raise `InputError` unless there are frames, and `reference` is None or one's index."""
    if not frame_count:
        raise InputError("frames must contain at least 1 frame")
    if reference not in (None, *range(frame_count)):
        raise InputError(f"reference must be from 0 to {frame_count - 1}, got {reference}")


def find_sharpest_frame(mosaics: Iterable[Tensor]) -> int:
    """Return the index of the float32 [H, W] mosaic with the strongest relative gradients."""
    statistics = []
    for mosaic in mosaics:
        luminance = blur_image(torch.nn.functional.avg_pool2d(mosaic[None, None], 2), 0.8)
        energy = sum(float(luminance.diff(dim=axis).square().mean()) for axis in (2, 3))
        statistics.append((energy, float(luminance.mean())))
    energies, levels = np.transpose(statistics)
    # The lower bound keeps the noise of an underexposed frame from counting as detail.
    return int(np.argmax(energies / levels.clip(max(np.median(levels), 1e-6)) ** 2))


@torch.inference_mode()
def merge_frames(
    model: Model,
    read_frame: Callable[[int], Any],
    frame_count: int,
    reference: int,
    conditions: Conditions,
    pattern: str | None,
) -> tuple[np.ndarray, int]:
    """Return the merged float32 [H, W] mosaic, and the number of frames that it uses."""
    model = replace(model, half=False)  # two windows take little time, and cannot overflow

    def read_mosaics(indices: Iterable[int]) -> Iterator[Tensor]:
        return FrameInput(model.device).iter_mosaics(map(read_frame, indices))

    packing = PlaneLayout.from_mosaic(next(read_mosaics([reference])), pattern)
    order = sort_indices_by_distance(frame_count, reference)[::-1]
    nearest = sorted(order[:WINDOW_LENGTH])
    target, restored, noise, used_count = _restore_guide(
        model, read_mosaics(nearest), packing, nearest.index(reference), conditions
    )
    if used_count < frame_count:
        group_count = max(1, min(WINDOW_LENGTH, frame_count // MIN_GROUP_SIZE))
        group_indices = np.argsort(order) * group_count // frame_count  # near frames first
        groups = GroupMeans(restored, noise, group_count)
        guide = Frame(groups.expected_planes, target.noise)
        groups.add_frame(0, target.planes, torch.ones_like(restored[0], dtype=torch.bool))
        for indices in (range(reference + 1, frame_count), range(reference)[::-1]):
            captures = map(MosaicPacker(packing, model.device).pack_mosaic, read_mosaics(indices))
            frames = Preprocessor(model.estimate_noise, model.device).iter_frames(captures, True)
            flow_chain = FlowChain(target, guide)
            for index, frame in zip(indices, frames, strict=True):
                if aligned := flow_chain.align_frame(frame):
                    groups.add_frame(int(group_indices[index]), *aligned)
        if sum(groups.frame_counts) > used_count:
            used_count, (first, *others) = sum(groups.frame_counts), groups.compute_means()
            merged, _ = restore_planes(model, Window(first, unaligned_planes=others), conditions)
            restored = keep_saturated(groups.limit_correction(merged), restored)
    capture, restored = target.capture, apply_sensor_settings(model, target, restored, noise)
    return capture.add_borders(capture.unpack_bayer(restored).cpu()).numpy(), used_count


def _restore_guide(
    model: Model,
    mosaics: Iterable[Tensor],
    packing: PlaneLayout,
    index: int,
    conditions: Conditions,
) -> tuple[Frame, Tensor, Noise, int]:
    """Return frame `index` of `mosaics`, its restored planes and noise, and its window's length."""
    windows = WindowStream(model, packing).iter_windows(mosaics, is_final=True)
    frames, index = next(islice(windows, index, None))
    restored, noise = restore_planes(model, build_window(frames, index), conditions)
    return frames[index], restored, noise, len(frames)
