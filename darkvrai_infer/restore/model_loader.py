"""Loads weights onto a device for inference."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..imaging.tiling import MIN_TILE_SIZE
from ..model.network import DarkVRAI
from ..model.noise_estimator import estimate_noise
from ..model.symmetries import mirror_tensor
from ..model.weights import Weights, load_weights
from ..runtime.allocator import configure_allocator
from ..runtime.devices import select_device
from ..sensor.noise import Noise


@dataclass(frozen=True, eq=False)
class Model:
    """Weights on a device, and the inference settings from `load_model`."""

    weights: Weights
    device: torch.device
    tile: int | None = None
    half: bool = True
    keep_hot_pixels: bool = False
    ensemble: bool = False

    def estimate_noise(self, planes: Tensor, neighbor_blocks: Tensor | None = None) -> Noise:
        """Estimate the noise of [4, h, w] `planes` and optional aligned `neighbor_blocks`."""
        return estimate_noise(self.weights.noise_estimator, planes, neighbor_blocks)

    def run_network(self, frames: Tensor, valid: Tensor, flows: Tensor, *vectors: Tensor) -> Tensor:
        """Run `DarkVRAI.forward`, with the `half` and `ensemble` settings."""
        is_float16 = self.half and self.device.type == "cuda"
        network = self._float16_network if is_float16 else self.weights.network
        images, results = {"frames": frames, "valid": valid, "flows": flows}, []
        for view in product((False, True), repeat=2) if self.ensemble else [(False, False)]:
            with network.create_autocast(self.half):
                result = network(
                    *(mirror_tensor(*item, *view) for item in images.items()), *vectors
                )
            results.append(mirror_tensor("planes", result, *view))
        return torch.stack(results).mean(0) if self.ensemble else results[0]

    @cached_property
    @torch.inference_mode(False)
    def _float16_network(self) -> DarkVRAI:
        """A copy whose layers need no cast under autocast, which saves a kernel per tensor."""
        network = deepcopy(self.weights.network)
        for module in network.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                module.half()
        return network

    def __str__(self) -> str:
        return f"model {self.weights.name} on {self.device}"


def load_model(
    model: str | Path = "fast",
    device: str | None = None,
    *,
    tile: int | None = None,
    half: bool = True,
    keep_hot_pixels: bool = False,
    ensemble: bool = False,
) -> Model:
    """Load bundled weights by name, or a weights file.

    `device` is `cpu`, `cuda` or `cuda:N`; the default is CUDA if available. `tile` is the maximum
    tile size in mosaic pixels; the default depends on the free memory. `half` enables
    half-precision features, on a GPU and on a CPU with AVX-512 BF16. `keep_hot_pixels` keeps the
    input values of detected defects, for point sources (stars) smaller than a pixel. `ensemble`
    averages the network's results for four mirrored views.
    """
    if tile is not None and tile < 2 * MIN_TILE_SIZE:
        raise InputError(f"tile must be at least {2 * MIN_TILE_SIZE} pixels, not {tile}")
    torch_device = select_device(device)
    weights = load_weights(model)
    weights.network.to(torch_device).eval()
    weights.noise_estimator.to(torch_device)
    configure_allocator(disable_mmap=weights.network.config.stride == 1)
    return Model(weights, torch_device, tile, half, keep_hot_pixels, ensemble)
