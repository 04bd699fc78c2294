"""Mamba's selective scan, a chunk of pixels at a time."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

# State elements per chunk and frame, by device type: for the CPU cache, and GPU occupancy.
CHUNK_ELEMENT_COUNTS = {"cpu": 1 << 16, "cuda": 1 << 22}


def selective_scan(
    x: Tensor,
    step: Tensor,
    decay: Tensor,
    input_matrix: Tensor,
    output_matrix: Tensor,
) -> Tensor:
    """Compute y[t] = output_matrix[t] · state[t] for each pixel, with the shape of `x`.

    state[t] = exp(step[t] * decay) * state[t-1] + step[t] * input_matrix[t] * x[t].

    `x` and `step` are [batch, time, pixels, channels], `input_matrix` and `output_matrix` are
    [batch, time, pixels, state], and `decay` is [state, channels]. CUDA uses Triton kernels
    where they are available.
    """
    if x.is_cuda and _supports_fused_scan(x.device):
        from .fused_scan import FusedScan

        return FusedScan.apply(decay, x, step, input_matrix, output_matrix)
    scan = (
        _scan_sequentially if _get_chunk_pixel_count(decay, x) >= x.shape[2] else _ChunkedScan.apply
    )
    return scan(decay, x, step, input_matrix, output_matrix)


@cache
def _supports_fused_scan(device: torch.device) -> bool:
    """True if Triton is installed, and can compile for `device`, which needs a C compiler."""
    try:
        from .fused_scan import FusedScan

        FusedScan.apply(torch.ones(1, 1, device=device), *torch.ones(4, 1, 1, 1, 1, device=device))
    except Exception:
        return False
    return True


def _scan_sequentially(decay: Tensor, *series: Tensor) -> Tensor:
    x, step, input_matrix, output_matrix = series
    factors = torch.exp(step[..., None, :] * decay).unbind(1)
    state, *inputs = (input_matrix[..., None] * (step * x)[..., None, :]).unbind(1)
    states = [state]
    for factor, frame_input in zip(factors[1:], inputs, strict=True):
        states.append(torch.addcmul(frame_input, factor, states[-1]))
    return (torch.stack(states, 1) * output_matrix[..., None]).sum(-2)


class _ChunkedScan(torch.autograd.Function):
    """Recomputes the states in the backward pass, since they dominate the activation memory."""

    @staticmethod
    def forward(context: Any, decay: Tensor, *series: Tensor) -> Tensor:
        context.save_for_backward(decay, *series)
        result = torch.empty_like(series[0])
        for output_chunk, *chunk in _split_chunks(decay, result, *series):
            output_chunk.copy_(_scan_sequentially(decay, *chunk))
        return result

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor, ...]:
        decay, *series = context.saved_tensors
        grad_decay, grad_series = (
            torch.zeros_like(decay),
            [torch.empty_like(tensor) for tensor in series],
        )
        for (gradient, *chunk), output_chunks in zip(
            _split_chunks(decay, *grad_outputs, *series),
            _split_chunks(decay, *grad_series),
            strict=True,
        ):
            with torch.enable_grad():
                inputs = [tensor.detach().requires_grad_() for tensor in (decay, *chunk)]
                chunk_grad_decay, *gradients = torch.autograd.grad(
                    _scan_sequentially(*inputs), inputs, gradient
                )
            grad_decay += chunk_grad_decay
            for output_chunk, values in zip(output_chunks, gradients, strict=True):
                output_chunk.copy_(values)
        return grad_decay, *grad_series


def _get_chunk_pixel_count(decay: Tensor, x: Tensor) -> int:
    return max(1, CHUNK_ELEMENT_COUNTS[x.device.type] // (len(x) * decay.numel()))


def _split_chunks(decay: Tensor, *series: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return zip(
        *(tensor.split(_get_chunk_pixel_count(decay, tensor), 2) for tensor in series), strict=True
    )
