"""Copies between host and device. On CUDA they use pinned memory, and do not block."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor


def copy_to_staging_buffer(array: np.ndarray, device: torch.device) -> Tensor:
    """Return a float32 copy of `array` in host memory that `upload_frame` can read directly."""
    buffer = torch.empty(array.shape, dtype=torch.float32, pin_memory=device.type == "cuda")
    if array.dtype == np.float32 and array.flags.c_contiguous and array.flags.writeable:
        return buffer.copy_(torch.from_numpy(array))  # multithreaded, unlike NumPy
    np.copyto(buffer.numpy(), array)
    return buffer


def upload_array(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy a small `array` to `device` on the current stream."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def upload_frame(frame: Tensor, device: torch.device) -> Tensor:
    """Copy `frame` to `device`, on a separate CUDA stream."""
    if device.type == "cpu" or frame.device == device:
        return frame
    compute_stream, copy_stream = torch.cuda.current_stream(device), _get_copy_stream(device, "up")
    with torch.cuda.stream(copy_stream):
        device_frame = frame.to(device, non_blocking=True)
    compute_stream.wait_stream(copy_stream)
    device_frame.record_stream(compute_stream)
    return device_frame


def begin_download(*tensors: Tensor) -> Callable[[], list[Tensor]]:
    """Start copying `tensors` to the host. Return a blocking getter that any thread may call."""
    if (device := tensors[0].device).type == "cpu":
        return lambda: list(tensors)
    copy_stream = _get_copy_stream(device, "down")
    copy_stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(copy_stream):
        pinned_tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    for tensor in tensors:
        tensor.record_stream(copy_stream)
    copy_event = copy_stream.record_event()

    def wait_for_download() -> list[Tensor]:
        copy_event.synchronize()
        return pinned_tensors

    return wait_for_download


def delay_items[Item](items: Iterable[Item], device: torch.device) -> Iterator[Item]:
    """Yield `items`, on CUDA one item late, so that downloads which they began have finished."""
    pending: deque[Item] = deque()
    for item in items:
        pending.append(item)
        if len(pending) > (device.type == "cuda"):
            yield pending.popleft()
    yield from pending


@cache
def _get_copy_stream(device: torch.device, direction: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
