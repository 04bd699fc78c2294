"""The grid of blocks from which noise is estimated."""

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK_SIZE = 16  # packed pixels
MIN_BLOCK_COUNT, MAX_BLOCK_COUNT = 64, 200
# Scales the nearest neighbor's difference energy, so that random variation and interpolation alone
# do not select another neighbor's block.
NEAREST_ENERGY_FACTOR = 0.75


def extract_blocks(planes: Tensor, step: int) -> Tensor:
    """[batch, C, h, w] to [batch, block_count, C, BLOCK_SIZE, BLOCK_SIZE], `step` pixels apart."""
    blocks = planes.unfold(2, BLOCK_SIZE, step).unfold(3, BLOCK_SIZE, step)
    return blocks.permute(0, 2, 3, 1, 4, 5).flatten(1, 2)


def sample_blocks(image: Tensor, max_count: int = MAX_BLOCK_COUNT) -> Tensor:
    """Sample [block_count, C, BLOCK_SIZE, BLOCK_SIZE] on a regular grid over [C, h, w]."""
    bottom, right = (max(0, BLOCK_SIZE - size) for size in image.shape[1:])
    padded = F.pad(image, (0, right, 0, bottom), "circular") if bottom or right else image
    area = padded.shape[1:].numel()
    # Blocks overlap only in a frame that is too small for `MIN_BLOCK_COUNT`.
    block_count = min(max(area / BLOCK_SIZE**2, MIN_BLOCK_COUNT), max_count)
    return extract_blocks(padded[None], max(BLOCK_SIZE // 2, int((area / block_count) ** 0.5)))[0]


def select_matching_blocks(
    blocks: Tensor, candidates: Tensor, is_usable: Tensor | None = None
) -> Tensor:
    """For each of `blocks`, [batch, block_count, 4, h, w], select the best match among neighbors.

    `candidates`, near to far, and the boolean `is_usable` start with [batch, neighbor_count]. If
    the nearest is not usable, the result is `blocks`. Aliasing and occlusion differ between
    neighbors, and the minimum difference gives the tightest upper bound on the noise.
    """
    energies = (candidates - blocks[:, None]).square_().mean((3, 4, 5))
    energies[:, 0] *= NEAREST_ENERGY_FACTOR
    if is_usable is not None:
        energies = energies.where(is_usable[..., None], torch.inf)
    indices = energies.argmin(1, keepdim=True)
    matches = candidates.take_along_dim(indices[..., None, None, None], 1)[:, 0]
    return (
        matches if is_usable is None else matches.where(is_usable[:, :1, None, None, None], blocks)
    )
