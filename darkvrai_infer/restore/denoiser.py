"""The restoration of one window as a `torch.nn.Module`, built from the stages of the engine."""

from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ..conditions import UNKNOWN_CONDITIONS, Conditions
from ..constants import WINDOW_LENGTH
from ..errors import InputError, error_context
from ..formats.frame_file import check_shape
from ..imaging.bayer import PlaneLayout
from ..motion.aligned_window import Window
from ..motion.bayer_spline import build_spline
from ..motion.flow import build_luminance_pyramid, estimate_pair_flow
from ..motion.window_alignment import refine_flows
from ..sensor.defects import find_defects, repair_defects
from ..sensor.stripes import measure_column_profiles, remove_stripes
from .algorithm import restore_planes
from .model_loader import Model
from .monochrome import remove_checkerboard
from .preprocessing import HISTORY_LENGTH


class Denoiser(nn.Module):
    """Maps mosaics, [batch, frames, H, W], to each sample's restored last frame, [batch, H, W].

    It has a copy of `model`'s weights. There are 1 to 10 frames, with black at 0 and white at 1,
    from one shot. Gradients treat the noise estimate and the flows as constants. It omits the
    decisions that change shapes or control flow: cuts, repeats, borders and flicker.
    """

    def __init__(
        self, model: Model, pattern: str = "RGGB", conditions: Conditions = UNKNOWN_CONDITIONS
    ) -> None:
        super().__init__()
        self.network = deepcopy(model.weights.network)
        self.noise_estimator = deepcopy(model.weights.noise_estimator).requires_grad_(False)
        self._model, self._conditions = model, conditions
        self._packing = PlaneLayout.from_pattern((), pattern)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the restored frames, in the dtype of `frames`. Pixels are computed in float32."""
        if (
            frames.ndim != 4
            or not 1 <= frames.shape[1] <= WINDOW_LENGTH
            or not frames.is_floating_point()
        ):
            raise InputError(
                f"frames must be floats of shape [batch, 1 to {WINDOW_LENGTH}, H, W], "
                f"got {frames.dtype} of shape {list(frames.shape)}"
            )
        with error_context("a frame"):
            check_shape(frames.shape[2:])
        if self.network.outro.weight.dtype != torch.float32:
            return functional_call(self, {n: p.float() for n, p in self.named_parameters()}, frames)
        weights = replace(
            self._model.weights, network=self.network, noise_estimator=self.noise_estimator
        )
        model = replace(self._model, weights=weights, device=frames.device, half=False)
        # The stages work in place to save memory, so autograd must save copies.
        with (
            torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x),
            torch.autocast(frames.device.type, enabled=False),
        ):
            return torch.stack([self._restore_sample(model, x) for x in frames.float()]).to(
                frames.dtype
            )

    def _restore_sample(self, model: Model, mosaics: Tensor) -> Tensor:
        packing = replace(self._packing, shape=mosaics.shape[1:])
        window = _build_causal_window(model, packing.pack_bayer(mosaics), packing.is_monochrome)
        restored, noise = restore_planes(model, window, self._conditions)
        return packing.unpack_bayer(
            remove_checkerboard(restored, noise) if packing.is_monochrome else restored
        )


def _build_causal_window(model: Model, planes: Tensor, is_monochrome: bool) -> Window:
    """Correct `planes`, [frames, 4, h, w], and align them to the last, with its noise estimate."""
    config, history = model.weights.network.config, planes[-HISTORY_LENGTH:].detach()
    if len(planes) == 1:
        return Window(planes[0])
    noise = model.estimate_noise(history[-1])
    if config.measured_noise:
        defects = find_defects(history.unbind(), noise)
        planes = remove_stripes(planes, measure_column_profiles(history), noise)
        planes = torch.stack([repair_defects(frame, defects) for frame in planes])
    planes = planes.flip(0)  # the reference, then near to far
    if not config.motion:
        return Window(planes[0], unaligned_planes=planes[1:].unbind())
    levels = build_luminance_pyramid(planes.detach().mean(1, keepdim=True))
    pair_flows, _ = estimate_pair_flow([x[:-1] for x in levels], [x[1:] for x in levels], noise)
    reference, *neighbors = zip(*(level.split(1) for level in levels[:3]), strict=True)
    offsets = [-distance for distance in range(1, len(planes))]
    flows, gains = refine_flows(reference, neighbors, pair_flows.split(1), offsets, noise)
    splines = [build_spline(frame, is_monochrome) for frame in planes[1:]]
    return Window(planes[0], splines, flows, gains, [None] * len(splines))
