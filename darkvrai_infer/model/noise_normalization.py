"""The units that the network works in: noise sigmas, or plain signal without measured noise."""

import torch
from torch import Tensor

PLAIN_SIGMA = 0.02  # the noise sigma assumed if `measured_noise` is disabled


class NoiseUnits:
    """A generalized Anscombe transform, extended linearly below the black level."""

    def __init__(self, noise: Tensor, is_measured: bool) -> None:
        shot, read = noise[:, :2, None, None, None].unbind(1)
        if not is_measured:
            shot, read = torch.zeros_like(shot), torch.full_like(read, PLAIN_SIGMA**2)
        self.shot = shot
        self.black_variance = read.addcmul(shot, shot, value=0.375)
        self.black_sigma = self.black_variance.sqrt()

    def compute_sigma(self, signal: Tensor) -> Tensor:
        """Return the noise sigma at each value of `signal`, [batch, C, h, w], in signal units."""
        return signal.clamp_min(0).mul_(self.shot).add_(self.black_variance).sqrt_()

    def stabilize(self, signal: Tensor) -> Tensor:
        """Convert `signal`, [batch, C, h, w], to units of the noise sigma."""
        return signal / self.compute_sigma(signal).lerp(self.black_sigma, 0.5)

    def destabilize(self, stabilized: Tensor) -> Tensor:
        """Invert `stabilize`."""
        return (self.black_sigma * stabilized).addcmul(
            self.shot, stabilized.relu().square(), value=0.25
        )


def compress_range(sigmas: Tensor) -> Tensor:
    """Compress large values: about linear within the noise range, and a square root beyond it."""
    return sigmas * sigmas.abs().mul_(0.25).add_(1).rsqrt_()
