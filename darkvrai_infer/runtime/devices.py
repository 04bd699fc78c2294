"""Device selection, free memory and thread counts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import psutil
import torch

from ..errors import InputError


def select_device(name: str | None) -> torch.device:
    """Parse `name` as a device. None and `auto` select CUDA if it is available, else the CPU."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device_type, _, index = str(name).partition(":")
    if name == "cpu":
        return torch.device("cpu")
    if device_type != "cuda" or (index and not index.isdecimal()):
        raise InputError(f"unknown device {name!r}: use auto, cpu, cuda or cuda:N")
    if int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device {name!r} is not available: PyTorch detects {torch.cuda.device_count()} GPUs"
        )
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def get_free_memory(device: torch.device) -> int:
    """Return the available memory of `device` in bytes, including PyTorch's unused CUDA cache."""
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached_bytes
    return psutil.virtual_memory().available


def set_thread_count(thread_count: int) -> None:
    """Set PyTorch's intra-op thread count for the calling thread."""
    torch.get_num_threads()  # force lazy per-thread initialization, which resets the count
    torch.set_num_threads(thread_count)


class ThreadCountGuard:
    """Restores the process-wide thread counts when the last of several concurrent users ends."""

    def __init__(self) -> None:
        self._lock, self._user_count = threading.Lock(), 0
        self._torch_count = self._opencv_count = 0

    @contextmanager
    def save_thread_counts(self) -> Iterator[int]:
        """Yield PyTorch's original thread count. The block may change it, and OpenCV's."""
        with self._lock:
            if not self._user_count:
                self._torch_count, self._opencv_count = torch.get_num_threads(), cv2.getNumThreads()
            self._user_count += 1
        try:
            yield self._torch_count
        finally:
            with self._lock:
                self._user_count -= 1
                set_thread_count(self._torch_count)
                if not self._user_count:
                    cv2.setNumThreads(self._opencv_count)


save_thread_counts = ThreadCountGuard().save_thread_counts
