"""Keeps clipped highlights at their input values."""

import torch.nn.functional as F
from torch import Tensor

from ..constants import SATURATION_LEVEL
from ..runtime.cuda_graphs import can_skip


def keep_saturated(restored: Tensor, noisy: Tensor) -> Tensor:
    """Return `restored` with the saturated regions of `noisy`. Both are [4, h, w].

    A saturated pixel outside any saturated 2x2 block counts as noise, unless its restored value
    exceeds 0.98.
    """
    if can_skip(noisy.max() >= SATURATION_LEVEL):
        return restored
    clipped = noisy >= SATURATION_LEVEL
    row_pairs = clipped[:, 1:] & clipped[:, :-1]
    blocks = F.pad(row_pairs[..., 1:] & row_pairs[..., :-1], (1, 1, 1, 1))
    row_pairs = blocks[:, 1:] | blocks[:, :-1]
    in_block = row_pairs[..., 1:] | row_pairs[..., :-1]
    return noisy.where(in_block | (clipped & (restored > 0.98)), restored)
