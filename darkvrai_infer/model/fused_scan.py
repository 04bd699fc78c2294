"""The selective scan as Triton kernels, which keep each pixel's states in registers."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

PIXELS_PER_PROGRAM = 2  # each program accumulates the decay gradient over its pixels


@triton.jit
def _advance_state(  # type: ignore[no-untyped-def]
    state, decay, x, step, input_matrix, row, c, s, channel_count, state_size
):
    """Return the state after the frame whose inputs are at index `row`."""
    delta = tl.load(step + row * channel_count + c, c < channel_count, 0.0)
    value = tl.load(x + row * channel_count + c, c < channel_count, 0.0)
    input_weights = tl.load(input_matrix + row * state_size + s, s < state_size, 0.0)
    return (
        tl.exp(delta[None, :] * decay) * state + input_weights[:, None] * (delta * value)[None, :]
    )


@triton.jit
def _scan_forward(  # type: ignore[no-untyped-def]
    decays, x, step, input_matrix, output_matrix, y, pixel_count, channel_count, state_size,
    frame_count: tl.constexpr, pixels_per_program: tl.constexpr, channel_block_size: tl.constexpr,
    state_block_size: tl.constexpr,
):  # fmt: skip
    c, s = tl.arange(0, channel_block_size), tl.arange(0, state_block_size)
    decay_mask = (s < state_size)[:, None] & (c < channel_count)[None, :]
    decay = tl.load(decays + s[:, None] * channel_count + c[None, :], decay_mask, 0.0)
    for offset in range(pixels_per_program):
        pixel = tl.program_id(0) * pixels_per_program + offset
        if pixel < pixel_count:
            first_row = tl.program_id(1).to(tl.int64) * frame_count * pixel_count + pixel
            state = tl.zeros((state_block_size, channel_block_size), tl.float32)
            for frame in range(frame_count):
                row = first_row + frame * pixel_count
                state = _advance_state(
                    state, decay, x, step, input_matrix, row, c, s, channel_count, state_size
                )
                output_weights = tl.load(output_matrix + row * state_size + s, s < state_size, 0.0)
                tl.store(
                    y + row * channel_count + c,
                    tl.sum(state * output_weights[:, None], 0),
                    c < channel_count,
                )


@triton.jit
def _scan_backward(  # type: ignore[no-untyped-def]
    decays, x, step, input_matrix, output_matrix, grad_y, grad_decays, grad_x, grad_step,
    grad_input_matrix, grad_output_matrix, pixel_count, channel_count, state_size,
    frame_count: tl.constexpr, pixels_per_program: tl.constexpr, channel_block_size: tl.constexpr,
    state_block_size: tl.constexpr,
):  # fmt: skip
    c, s = tl.arange(0, channel_block_size), tl.arange(0, state_block_size)
    decay_mask = (s < state_size)[:, None] & (c < channel_count)[None, :]
    decay_offsets = s[:, None] * channel_count + c[None, :]
    decay = tl.load(decays + decay_offsets, decay_mask, 0.0)
    grad_decay = tl.zeros((state_block_size, channel_block_size), tl.float32)
    for offset in range(pixels_per_program):
        pixel = tl.program_id(0) * pixels_per_program + offset
        if pixel < pixel_count:
            first_row = tl.program_id(1).to(tl.int64) * frame_count * pixel_count + pixel
            grad_state = tl.zeros((state_block_size, channel_block_size), tl.float32)
            for frame in range(frame_count - 1, -1, -1):
                # For ten frames, recomputing each state is cheaper than storing it.
                previous_state = tl.zeros((state_block_size, channel_block_size), tl.float32)
                for previous_frame in range(frame):
                    previous_row = first_row + previous_frame * pixel_count
                    previous_state = _advance_state(
                        previous_state, decay, x, step, input_matrix, previous_row, c, s,
                        channel_count, state_size,
                    )  # fmt: skip
                row = first_row + frame * pixel_count
                state = _advance_state(
                    previous_state, decay, x, step, input_matrix, row, c, s, channel_count,
                    state_size,
                )  # fmt: skip
                channel_offsets, state_offsets = row * channel_count + c, row * state_size + s
                delta = tl.load(step + channel_offsets, c < channel_count, 0.0)
                value = tl.load(x + channel_offsets, c < channel_count, 0.0)
                grad_output = tl.load(grad_y + channel_offsets, c < channel_count, 0.0)
                grad_state += (
                    tl.load(output_matrix + state_offsets, s < state_size, 0.0)[:, None]
                    * grad_output[None, :]
                )
                grad_input = tl.sum(
                    grad_state
                    * tl.load(input_matrix + state_offsets, s < state_size, 0.0)[:, None],
                    0,
                )
                grad_input_weights = tl.sum(grad_state * (delta * value)[None, :], 1)
                grad_state *= tl.exp(delta[None, :] * decay)
                grad_exponent = grad_state * previous_state
                grad_decay += grad_exponent * delta[None, :]
                grad_delta = grad_input * value + tl.sum(grad_exponent * decay, 0)
                tl.store(grad_x + channel_offsets, grad_input * delta, c < channel_count)
                tl.store(grad_step + channel_offsets, grad_delta, c < channel_count)
                tl.store(grad_input_matrix + state_offsets, grad_input_weights, s < state_size)
                tl.store(
                    grad_output_matrix + state_offsets,
                    tl.sum(state * grad_output[None, :], 1),
                    s < state_size,
                )
    program = (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)).to(tl.int64)
    tl.store(
        grad_decays + program * state_size * channel_count + decay_offsets, grad_decay, decay_mask
    )


class FusedScan(torch.autograd.Function):
    """`selective_scan` with `decay` first, then `x`, `step`, `input_matrix` and `output_matrix`."""

    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        """Return the scan output: float32, with the shape of `x`."""
        tensors = [tensor.float().contiguous() for tensor in inputs]
        context.save_for_backward(*tensors)
        result = torch.empty_like(tensors[1])
        _launch_kernel(_scan_forward, *tensors, result)
        return result

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor, ...]:
        """Return the gradient of each input of `forward`."""
        decay, *series = context.saved_tensors
        grad_decay = decay.new_empty(*_get_launch_grid(series[0]), *decay.shape)
        grad_series = [torch.empty_like(tensor) for tensor in series]
        _launch_kernel(
            _scan_backward, decay, *series, grad_outputs[0].contiguous(), grad_decay, *grad_series
        )
        return grad_decay.sum((0, 1)), *grad_series


def _get_launch_grid(x: Tensor) -> tuple[int, int]:
    return triton.cdiv(x.shape[2], PIXELS_PER_PROGRAM), len(x)


def _launch_kernel(kernel: Any, decay: Tensor, x: Tensor, *other_tensors: Tensor) -> None:
    (state_size, channel_count), (_, frame_count, pixel_count, _) = decay.shape, x.shape
    block_sizes = map(triton.next_power_of_2, (channel_count, state_size))
    with torch.cuda.device_of(x):
        kernel[_get_launch_grid(x)](
            decay, x, *other_tensors, pixel_count, channel_count, state_size, frame_count,
            PIXELS_PER_PROGRAM, *block_sizes,
        )  # fmt: skip
