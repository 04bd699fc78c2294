"""Equivalents of the torch operators that ONNX lacks, which replace them during an export."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class OnnxOperatorMode(TorchFunctionMode):
    """Within this context, each key of `REPLACEMENTS` is computed by its value."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return REPLACEMENTS.get(function, function)(*args, **(kwargs or {}))


def _select_kth_value(values: Tensor, k: int, dim: int, keepdim: bool = False) -> SimpleNamespace:
    selected = values.topk(k, dim, largest=False).values.narrow(dim, k - 1, 1)
    return SimpleNamespace(values=selected if keepdim else selected.squeeze(dim))


def _select_median(values: Tensor, dim: int, keepdim: bool = False) -> SimpleNamespace:
    return _select_kth_value(values, (values.shape[dim] + 1) // 2, dim, keepdim)


def _factorize_cholesky(matrices: Tensor) -> SimpleNamespace:
    """Eliminate one column at a time from [N, size, size]."""
    columns = []
    for index in range(matrices.shape[1]):
        column = matrices[:, :, :1] * matrices[:, :1, :1].rsqrt()
        columns.append(F.pad(column, (0, 0, index, 0)))
        matrices = (matrices - column * column.mT)[:, 1:, 1:]
    return SimpleNamespace(L=torch.cat(columns, 2))


def _solve_lower_triangular(matrices: Tensor, targets: Tensor, upper: bool) -> Tensor:
    assert not upper
    rows, remainder = [], targets[None]
    for index in range(matrices.shape[1]):
        column = matrices[:, index:, index, None]
        rows.append(remainder[:, :1] / column[:, :1])
        remainder = (remainder - column * rows[-1])[:, 1:]
    return torch.cat(rows, 1)


def _pool_average(
    image: Tensor, *args: Any, divisor_override: int | None = None, **kwargs: Any
) -> Tensor:
    means = F.avg_pool2d(image, *args, **kwargs)
    area = args[0] ** 2 if isinstance(args[0], int) else args[0][0] * args[0][1]
    return means * (area / divisor_override) if divisor_override else means


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    Tensor.kthvalue: _select_kth_value,
    Tensor.median: _select_median,
    Tensor.mean: lambda values, *args, dtype=None, **kwargs: values.float().mean(*args, **kwargs),
    Tensor.take: lambda values, indices: values.flatten()[indices],
    Tensor.copysign: lambda values, signs: values.abs().where(signs >= 0, -values.abs()),
    Tensor.cumprod: lambda signs, dim: 1 - 2 * ((signs < 0).long().cumsum(dim) % 2).float(),
    torch.hypot: lambda x, y: (x * x + y * y).sqrt(),
    torch.linalg.cholesky_ex: _factorize_cholesky,
    torch.linalg.solve_triangular: _solve_lower_triangular,
    # Without a bias, the exporter creates one of the wrong shape.
    F.conv3d: lambda x, weight, **kwargs: F.conv3d(
        x, weight, weight.new_zeros(len(weight)), **kwargs
    ),
    F.avg_pool2d: _pool_average,
}
