"""Selections and medians whose shapes do not depend on the data."""

import torch
from torch import Tensor

from ..runtime.cuda_graphs import is_eager_cpu


def make_median_fill(mask: Tensor) -> Tensor:
    """Return -inf and +inf in turn where `mask` is false, along its last axis.

    Substituting them leaves the median of the other values in place; it is infinite without any.
    """
    return torch.where(mask, 1.0, -1.0).cumprod(-1).mul_(torch.inf)


def select_largest(scores: Tensor, threshold: float, max_count: int) -> tuple[Tensor, Tensor]:
    """Return the indices of the largest of 1-D `scores`, and which of them exceed `threshold`.

    There are `max_count` indices, except that a CPU omits those below the threshold.
    """
    if is_eager_cpu(scores) and len(indices := (scores > threshold).nonzero()) <= max_count:
        return indices[:, 0], torch.ones(len(indices), dtype=torch.bool)
    values, indices = scores.topk(max_count, sorted=False)
    return indices, values > threshold
