"""The path from mosaics to windows of frames, which keeps its state between calls."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..imaging.bayer import PlaneLayout
from ..motion.frame import Frame
from ..motion.shot_detection import CutDetector
from ..motion.sliding_window import MAX_LOOKAHEAD, SlidingWindow
from ..sensor.capture import MosaicPacker
from .execution import require_frame_memory
from .model_loader import Model
from .preprocessing import Preprocessor


class WindowStream:
    """Packs float32 [H, W] mosaics, corrects them, splits them at cuts, and slides the window."""

    def __init__(self, model: Model, packing: PlaneLayout, lookahead: int = MAX_LOOKAHEAD) -> None:
        config, device, is_causal = model.weights.network.config, model.device, lookahead == 0
        require_frame_memory(packing.shape, device)
        self.cuts: list[int] = []  # the index of each shot's first frame, but for the first shot
        self._packer = MosaicPacker(packing, device)
        self._preprocessor = Preprocessor(
            model.estimate_noise, device, config.measured_noise, is_causal
        )
        self._cut_detector = CutDetector(config.motion, device)
        self._window = SlidingWindow[Frame](lookahead * config.two_sided, is_causal=is_causal)
        self._frame_count = 0

    def iter_frames(
        self, mosaics: Iterable[Tensor], is_final: bool
    ) -> Iterator[tuple[Frame, bool]]:
        """Yield each frame that is ready, and whether it follows a cut."""
        frames = self._preprocessor.iter_frames(map(self._packer.pack_mosaic, mosaics), is_final)
        for frame, is_cut in self._cut_detector.mark_cuts(frames):
            if is_cut:
                self.cuts.append(self._frame_count)
            self._frame_count += 1
            yield frame, is_cut

    def iter_windows(
        self, mosaics: Iterable[Tensor], is_final: bool
    ) -> Iterator[tuple[list[Frame], int]]:
        """Yield the window of each frame that is ready, and the frame's index in it."""
        for frame, is_cut in self.iter_frames(mosaics, is_final):
            yield from self._window.push_items([], is_final=is_cut)
            yield from self._window.push_items([frame], is_final=False)
        yield from self._window.push_items([], is_final)

    def list_shots(self, mosaics: Iterable[Tensor]) -> list[list[Frame]]:
        """Return the distinct frames of each shot of a whole clip."""
        frames = [frame for frame, _ in self.iter_frames(mosaics, is_final=True)]
        bounds = pairwise([0, *self.cuts, len(frames)])
        return [list(dict.fromkeys(frames[start:stop])) for start, stop in bounds]


def find_longest_shot(
    model: Model, arrays: Sequence[np.ndarray], pattern: str | None
) -> list[Frame]:
    """Return the distinct frames of the longest shot among float32 [H, W] `arrays`."""
    mosaics = [torch.from_numpy(array) for array in arrays]
    stream = WindowStream(model, PlaneLayout.from_mosaic(mosaics[-1], pattern))
    return max(stream.list_shots(mosaics), key=len)
