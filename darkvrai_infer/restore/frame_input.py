"""Validates and copies the caller's frames, and converts results to their type."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from ..errors import error_context
from ..formats.frame_file import check_float, check_same_shape, check_shape, validate_mosaic
from ..runtime.prefetch import map_with_prefetch
from ..runtime.transfers import copy_to_staging_buffer
from .execution import HOST_COPY_THREAD_COUNT


class FrameInput:
    """The frames of one clip, for a model on `device`."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._frame_count = device, 0
        self._shape: tuple[int, ...] = ()
        self._tensor_device: torch.device | None = None  # of the frames, if they are tensors

    @property
    def pixel_count(self) -> int:
        """The size of a frame, once one has been read."""
        return math.prod(self._shape)

    def iter_mosaics(self, frames: Iterable[np.ndarray | Tensor]) -> Iterator[Tensor]:
        """Yield a checked float32 copy of each frame, since the caller may reuse its buffer."""
        copies = map(self._copy_frame, frames)
        if self._device.type == "cuda":
            return map_with_prefetch(_check_values, copies, HOST_COPY_THREAD_COUNT)
        return map(_check_values, copies)

    def convert_result(self, result: np.ndarray) -> np.ndarray | Tensor:
        """Return `result` as a tensor on the frames' device, if they were tensors."""
        return torch.from_numpy(result).to(self._tensor_device) if self._tensor_device else result

    def _copy_frame(self, frame: np.ndarray | Tensor) -> tuple[int, Tensor]:
        if isinstance(frame, Tensor):
            self._tensor_device = frame.device
            frame = (frame.float() if frame.is_floating_point() else frame).detach().cpu().numpy()
        array, index = np.asarray(frame), self._frame_count
        with error_context(f"frame {index}"):
            shape = check_shape(array.shape)
            check_float(array.dtype)
            check_same_shape(shape, self._shape or shape, "frame 0")
        self._shape, self._frame_count = shape, index + 1
        return index, copy_to_staging_buffer(array, self._device)


def _check_values(item: tuple[int, Tensor]) -> Tensor:
    index, mosaic = item
    with error_context(f"frame {index}"):
        validate_mosaic(mosaic.numpy())
    return mosaic
