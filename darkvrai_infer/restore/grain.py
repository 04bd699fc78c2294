"""Keeps a part of the removed noise, with separate amounts for its luminance and its color."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from ..constants import SATURATION_LEVEL
from ..imaging.bayer import pack_bayer, unpack_bayer
from ..imaging.resample_opencv import blur_image
from ..options import check_strength
from ..sensor.noise import Noise


class Strengths(NamedTuple):
    """The fractions of the noise to remove, from 0 to 1."""

    luma: float = 1.0
    chroma: float = 1.0

    @classmethod
    def from_options(cls, strength: float, chroma_strength: float | None) -> "Strengths":
        """Validate the options. `chroma_strength` defaults to `strength`."""
        check_strength(strength)
        check_strength(chroma_strength or 0, "chroma_strength")
        return cls(strength, strength if chroma_strength is None else chroma_strength)


def blend_noise(restored: Tensor, noisy: Tensor, noise: Noise, strengths: Strengths) -> Tensor:
    """Return `restored` with the noise of `noisy` that `strengths` keep. Both are [4, h, w]."""
    blended = noisy.lerp(restored, strengths.chroma) if strengths.chroma < 1 else restored
    if strengths.luma == strengths.chroma:
        return blended
    # A mosaic carries its color at the Nyquist frequency of each axis, where [1, 2, 1] has a zero.
    padded = F.pad(unpack_bayer(noisy - restored)[None], (1, 1, 1, 1), "reflect")[0]
    rows = padded[:-2].add(padded[1:-1], alpha=2).add_(padded[2:])
    luminance = pack_bayer(rows[:, :-2].add(rows[:, 1:-1], alpha=2).add_(rows[:, 2:]))
    # Grain in proportion to the local color changes no hue. Near black, the frame's color serves.
    floor = restored.mean((1, 2), keepdim=True).relu() / 20 + noise.read**0.5 / 50
    color = blur_image(restored[None], 1.0)[0].relu_().add_(floor)
    grain = luminance.mul_(color).div_(color.sum(0))
    is_clipped = restored >= SATURATION_LEVEL
    return blended.add(
        grain.masked_fill_(is_clipped, 0), alpha=(strengths.chroma - strengths.luma) / 4
    )
