"""Aligns a window's frames to its reference: chains the pair flows, and refines them in batches."""

from collections.abc import Sequence
from itertools import batched

import torch
from torch import Tensor

from ..constants import FLOW_CELL_SIZE, WINDOW_LENGTH
from ..imaging.resample_opencv import warp_image
from ..runtime.cuda_graphs import GraphedFunction
from ..sensor.noise import Noise
from .aligned_window import Window, get_neighbor_batch_size
from .flow import ReferenceLevel, downsample_flow, upsample_flow, upsample_like
from .frame import Frame, FramePairAnalysis
from .illumination import estimate_local_gain
from .sliding_window import sort_indices_by_distance

MIN_STILL_REPEAT_COUNT = 2  # a single-frame shot with this many repeats is treated as noise-free


def build_window(frames: Sequence[Frame], reference: int, motion: bool = True) -> Window:
    """Align `frames`, distinct and in temporal order, to the one at index `reference`.

    `motion=False` disables the alignment.
    """
    target, indices = frames[reference], sort_indices_by_distance(len(frames), reference)[-2::-1]
    if not indices:
        return Window(target.planes, is_noise_free=target.repeat_count >= MIN_STILL_REPEAT_COUNT)
    if not motion:
        return Window(target.planes, unaligned_planes=[frames[index].planes for index in indices])
    # Each neighbor's pair links it to the adjacent frame that is nearer to the reference.
    pairs = {
        n: frames[n + (n < reference)].analyze_pair(frames[n - (n > reference)]) for n in indices
    }
    return align_neighbors(frames, reference, pairs)


def align_neighbors(
    frames: Sequence[Frame], reference: int, pairs: dict[int, FramePairAnalysis]
) -> Window:
    """Build a window from each neighbor's pair analysis, by index in `frames`, near to far."""
    target, indices = frames[reference], list(pairs)
    is_relit = {reference: False}  # whether the lighting changed since the reference
    for index in indices:
        nearer_index = index + (1 if index < reference else -1)
        is_relit[index] = is_relit[nearer_index] or pairs[index].lighting_changed
    normalized = any(is_relit.values())
    flows, gains = refine_flows(
        target.get_pyramid(normalized)[:3],
        [frames[index].get_pyramid(normalized)[:3] for index in indices],
        [pairs[n].backward if n < reference else pairs[n].forward for n in indices],
        [index - reference for index in indices],
        target.noise,
    )
    local_gains = [
        _estimate_local_gain(target.planes, frames[index].planes, flow, target.noise) / gain
        if is_relit[index]
        else None
        for index, flow, gain in zip(indices, flows, gains, strict=True)
    ]
    return Window(target.planes, [frames[n].spline for n in indices], flows, gains, local_gains)


@GraphedFunction
def refine_flows(
    pyramid: Sequence[Tensor],
    neighbor_pyramids: Sequence[Sequence[Tensor]],
    pair_flows: Sequence[Tensor],
    frame_offsets: Sequence[int],
    noise: Noise,
) -> tuple[Tensor, Tensor]:
    """Return each neighbor's cell flow, [N, 2, h/4, w/4], and gain, [N, 1, 1, 1], near to far."""
    fine, half, quarter = (ReferenceLevel(pyramid, level, noise) for level in range(3))
    # A batch chains the pair flows without refining them, whose errors accumulate with distance.
    is_centered = max(map(abs, frame_offsets)) <= WINDOW_LENGTH // 2
    batch_size = get_neighbor_batch_size(pyramid[0]) if is_centered else 1
    flows: dict[int, Tensor] = {}  # at level 1, by frame offset
    cell_flows, gains = [], []
    for batch in batched(
        zip(frame_offsets, pair_flows, neighbor_pyramids, strict=True), batch_size
    ):
        offsets, _, pyramids = zip(*batch, strict=True)
        for offset, flow, _ in batch:
            nearer = flows.get(offset + (1 if offset < 0 else -1))
            flows[offset] = flow if nearer is None else warp_image(flow, nearer).add_(nearer)
        flow, images = (
            torch.cat([flows[n] for n in offsets]),
            list(map(torch.cat, zip(*pyramids, strict=True))),
        )
        gain = quarter.estimate_gain(images[2], downsample_flow(flow))
        flow = half.refine_flow(images[1].mul_(gain), flow)
        flow = half.propagate_flow(images[1], flow, offsets)
        flows.update(zip(offsets, flow.split(1), strict=True))
        cell_flows.append(
            fine.solve_cell_flow(images[0].mul_(gain), upsample_flow(flow, fine.image))
        )
        gains.append(gain)
    return torch.cat(cell_flows), torch.cat(gains)


@GraphedFunction
def _estimate_local_gain(reference: Tensor, other: Tensor, flow: Tensor, noise: Noise) -> Tensor:
    pixel_flow = upsample_like(flow[None], FLOW_CELL_SIZE, reference[None])
    return estimate_local_gain(reference[None], other[None], pixel_flow, noise)
