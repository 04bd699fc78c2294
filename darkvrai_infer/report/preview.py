"""A side-by-side H.264 video of a run: noisy on the left, restored on the right."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import cv2
import numpy as np

from ..runtime.atomic import atomic_write
from .overwrite_check import GENERATOR_SIGNATURE, check_replaceable

MAX_PREVIEW_SIZE = 1920  # pixels per half: browser decoders are limited to about 4096
BT601, BT709_PRIMARIES, SRGB_TRANSFER = 6, 1, 13  # H.273 code points


def write_preview(path: Path, pairs: Iterator[Sequence[np.ndarray]], fps: float) -> None:
    """Encode pairs of uint8 [H, W, 3] sRGB images, at the size of the first pair."""
    first_pair = next(pairs)
    height, width = (max(2, size // 2 * 2) for size in first_pair[0].shape[:2])
    check_replaceable(path)
    with atomic_write(path) as file, av.open(file, "w", format="mp4") as video:
        video.metadata["comment"] = GENERATOR_SIGNATURE
        stream = video.add_stream(
            "libx264",
            Fraction(fps).limit_denominator(1001),
            {"preset": "ultrafast", "crf": "23"},
            width=2 * width,
            height=height,
            pix_fmt="yuv420p",
            colorspace=BT601,
            color_primaries=BT709_PRIMARIES,
            color_trc=SRGB_TRANSFER,
        )
        for pair in chain([first_pair], pairs):
            image = np.hstack([_letterbox_image(half, height, width) for half in pair])
            planes = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420).astype(np.uint8, copy=False)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        video.mux(stream.encode())


def _letterbox_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Fit `image` to `height` x `width`, centered on black, preserving its aspect ratio."""
    if 0 <= image.shape[0] - height <= 1 and 0 <= image.shape[1] - width <= 1:
        return image[:height, :width]
    scale = min(height / image.shape[0], width / image.shape[1])
    row_count, column_count = (max(1, int(size * scale)) for size in image.shape[:2])
    top, left = (height - row_count) // 2, (width - column_count) // 2
    resized = cv2.resize(image, (column_count, row_count), interpolation=cv2.INTER_AREA)
    return np.pad(
        resized, [(top, height - row_count - top), (left, width - column_count - left), (0, 0)]
    )
