"""The sensor noise model."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

MIN_READ_VARIANCE = 1e-10  # its sigma is less than 1 LSB at 16 bits
MIN_SIGMA = MIN_READ_VARIANCE**0.5


class Noise(NamedTuple):
    """variance = shot * signal + read, before any clipping, with black at 0 and white at 1.

    The fields are Python numbers, or else float32 scalar tensors, which stay on their device.
    """

    shot: Any
    read: Any
    clipped: Any = False  # values below black were set to black

    def compute_variance(self, signal: Any) -> Any:
        """Return the noise variance at `signal`: a float, an array or a tensor."""
        if isinstance(self.shot, Tensor) and not self.shot.is_cpu:
            return torch.addcmul(self.read, self.shot, signal)
        return self.shot * signal + self.read

    def to_tensor(self) -> Tensor:
        """Return float32 [3]: `shot`, `read` and `clipped`."""
        return torch.stack([torch.as_tensor(field, dtype=torch.float32) for field in self])

    def to_floats(self) -> "Noise":
        """Return a copy with Python numbers, which waits for the device."""
        return Noise(float(self.shot), float(self.read), bool(self.clipped))

    def __str__(self) -> str:
        clipping = ", clipped at black" if self.clipped else ""
        return f"variance = {self.shot:.3g} * signal + {self.read:.3g}{clipping}"


# Estimates the noise from [4, h, w] planes and, optionally, the blocks of an aligned neighbor.
EstimateNoise = Callable[[Tensor, Tensor | None], Noise]


def select_median_noise(noises: Sequence[Noise], level: float) -> Noise:
    """Return the element of `noises` that has the median variance at signal `level`."""
    return sorted(noises, key=lambda noise: noise.compute_variance(level))[len(noises) // 2]


def compute_clipped_mean(level: Tensor) -> Tensor:
    """Return the mean of a unit-variance Gaussian with mean `level`, clipped at 0."""
    density = (level.square() / -2).exp()
    return (level * torch.special.ndtr(level)).add(density, alpha=1 / math.sqrt(2 * math.pi))
