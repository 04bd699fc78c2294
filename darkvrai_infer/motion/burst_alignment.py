"""Aligns any number of frames to one reference, one at a time, by extending a chain of flows."""

from torch import Tensor

from ..constants import FLOW_CELL_SIZE
from ..imaging.resample_opencv import warp_image
from .flow import upsample_like
from .frame import Frame
from .shot_detection import CutDetector
from .window_alignment import align_neighbors


class FlowChain:
    """Aligns frames in order of increasing distance from `reference`, on one side of it."""

    def __init__(self, reference: Frame, guide: Frame) -> None:
        """Flows are refined against `guide`, which is `reference` with less noise."""
        self._guide, self._last_frame, self._is_relit = guide, reference, False
        self._flow: Tensor | None = None  # at level 1, from the reference to the last frame

    def align_frame(self, frame: Frame) -> tuple[Tensor, Tensor] | None:
        """Return the warped planes, [4, h, w], and their validity, [h, w].

        Return None for a repeated frame or one of another scene. The chain continues without it.
        """
        if frame.planes.equal(self._last_frame.planes):
            return None
        detector = CutDetector(True, frame.planes.device)
        if any(is_cut for _, is_cut in detector.mark_cuts([self._last_frame, frame])):
            return None
        pair = frame.analyze_pair(self._last_frame)
        flow, self._is_relit = pair.forward, self._is_relit or pair.lighting_changed
        if self._flow is not None:
            flow = warp_image(flow, self._flow) + self._flow
        pair = pair._replace(forward=flow, lighting_changed=self._is_relit)
        window = align_neighbors([self._guide, frame], 0, {1: pair})
        assert window.flows is not None
        self._flow = upsample_like(window.flows / 2, FLOW_CELL_SIZE // 2, flow)
        self._last_frame = frame
        planes, valid_mask, _ = window.read_full_frame()
        return planes[-2], valid_mask[-2]
