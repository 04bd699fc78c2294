"""Bayer mosaics and their packed form: four half-size planes, in row-major site order."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from ..options import MONOCHROME, PATTERNS
from ..runtime.cuda_graphs import is_eager_cpu

SITES = ((0, 0), (0, 1), (1, 0), (1, 1))


def pack_bayer(mosaic: Tensor) -> Tensor:
    """Pack a [..., H, W] mosaic into [..., 4, H/2, W/2] planes."""
    # Faster than `F.pixel_unshuffle`.
    return torch.stack([mosaic[..., y::2, x::2] for y, x in SITES], -3)


def unpack_bayer(planes: Tensor) -> Tensor:
    """Unpack [..., 4, h, w] planes into a [..., 2h, 2w] mosaic."""
    if not is_eager_cpu(planes):
        return F.pixel_shuffle(planes, 2).squeeze(-3)
    mosaic = planes.new_empty(*planes.shape[:-3], 2 * planes.shape[-2], 2 * planes.shape[-1])
    for plane, (y, x) in zip(planes.unbind(-3), SITES, strict=True):  # faster than pixel_shuffle
        mosaic[..., y::2, x::2] = plane
    return mosaic


@dataclass(frozen=True)
class PlaneLayout:
    """Packs mosaics of any size and Bayer pattern into planes that start with red or blue."""

    shape: tuple[int, ...]
    mirrored: bool
    is_monochrome: bool = False

    @classmethod
    def from_mosaic(cls, mosaic: Tensor, pattern: str | None) -> "PlaneLayout":
        """Create the packing of an [H, W] `mosaic`, inferring the pattern if it is None."""
        if pattern is None:
            return cls(mosaic.shape, starts_with_green(mosaic))
        return cls.from_pattern(mosaic.shape, pattern)

    @classmethod
    def from_pattern(cls, shape: tuple[int, ...], pattern: str) -> "PlaneLayout":
        """Create the packing of mosaics of `shape`, for one of `PATTERNS` in any case."""
        if pattern.upper() not in map(str.upper, PATTERNS):
            raise InputError(f"unknown pattern {pattern!r}: use one of {', '.join(PATTERNS)}")
        return cls(shape, pattern.upper().startswith("G"), pattern.lower() == MONOCHROME)

    def pack_bayer(self, mosaic: Tensor) -> Tensor:
        """Pack a [..., H, W] mosaic into [..., 4, ceil(H/2), ceil(W/2)] planes."""
        padded = _pad_to_even_size(mosaic)
        return pack_bayer(padded.flip(-1) if self.mirrored else padded)

    def unpack_bayer(self, planes: Tensor) -> Tensor:
        """Unpack [4, h, w] planes into a mosaic of the original shape and pattern."""
        padded = unpack_bayer(planes).flip(-1) if self.mirrored else unpack_bayer(planes)
        return padded[: self.shape[0], : self.shape[1]].contiguous()


def starts_with_green(mosaic: Tensor) -> bool:
    """Whether an [H, W] `mosaic` is GRBG or GBRG: the two green planes differ the least."""
    planes = pack_bayer(_pad_to_even_size(mosaic))
    pooled_shape = [max(1, size // 32) for size in planes.shape[-2:]]
    top_left, top_right, bottom_left, bottom_right = F.adaptive_avg_pool2d(
        planes, (pooled_shape[0], pooled_shape[1])
    )
    return bool((top_left - bottom_right).abs().mean() < (top_right - bottom_left).abs().mean())


def infer_pattern(mosaic: np.ndarray) -> str:
    """Return GRBG or RGGB for an [H, W] `mosaic`. The network depends only on the green sites."""
    return "GRBG" if starts_with_green(torch.from_numpy(mosaic)) else "RGGB"


def _pad_to_even_size(mosaic: Tensor) -> Tensor:
    """Reflection-pad an odd height or width by one pixel, which preserves the Bayer pattern."""
    height, width = mosaic.shape[-2:]
    if height % 2 == width % 2 == 0:
        return mosaic
    return F.pad(mosaic[None], (0, width % 2, 0, height % 2), "reflect")[0]
