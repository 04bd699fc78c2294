"""Converts user-supplied RGB videos, which have real motion, to noise-free RAW clips."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from ..constants import WINDOW_LENGTH
from ..errors import InputError
from .scenes import sample_color_response, sample_mosaic
from .textures import sample_log_uniform

VIDEO_SUFFIXES = {".mp4", ".mov", ".mkv", ".webm", ".avi"}
MIN_DOWNSCALE = 1.7  # suppresses compression artifacts, where the video is large enough
MAX_DOWNSCALE = 4.0


@dataclass(frozen=True)
class Video:
    """A video file that OpenCV can decode."""

    path: Path
    frame_count: int

    def read_frames(self, indices: range) -> list[np.ndarray]:
        """Read uint8 BGR frames. One that fails to decode is replaced by its predecessor."""
        capture = cv2.VideoCapture(self.path, cv2.CAP_ANY, (cv2.CAP_PROP_N_THREADS, 1))
        capture.set(cv2.CAP_PROP_POS_FRAMES, indices.start)
        frames: list[np.ndarray] = []
        for _ in range(indices[-1] - indices.start + 1):
            is_decoded, frame = capture.read()
            if not is_decoded and not frames:
                raise InputError(f"{self.path}: frame {indices.start} is not readable")
            frames.append(frame if is_decoded else frames[-1])
        return frames[:: indices.step]


def find_videos(directory: Path) -> tuple[Video, ...]:
    """List the videos under `directory`, sorted. Raise `InputError` if none or unreadable."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # AV_LOG_QUIET: InputError reports it
    videos = []
    for path in sorted(directory.rglob("[!.]*")):
        if path.suffix.lower() in VIDEO_SUFFIXES:
            frame_count = int(cv2.VideoCapture(path).get(cv2.CAP_PROP_FRAME_COUNT))
            if frame_count < WINDOW_LENGTH:
                raise InputError(
                    f"{path}: is not a readable video of at least {WINDOW_LENGTH} frames"
                )
            videos.append(Video(path, frame_count))
            videos[-1].read_frames(
                range(frame_count - WINDOW_LENGTH, frame_count)
            )  # detects truncation
    if not videos:
        raise InputError(f"{directory}: holds no videos (MP4, MOV, MKV, WebM or AVI)")
    return tuple(videos)


def render_video_crop(
    rng: Generator, videos: Sequence[Video], shape: tuple[int, int], pattern: str
) -> np.ndarray:
    """Render float32 [WINDOW_LENGTH, height, width] mosaics, at a random speed and direction."""
    video = videos[int(rng.integers(len(videos)))]
    step = min(int(rng.choice([1, 2, 3], p=(0.65, 0.25, 0.1))), video.frame_count // WINDOW_LENGTH)
    start = int(rng.integers(video.frame_count - step * (WINDOW_LENGTH - 1)))
    frames = video.read_frames(range(start, start + step * WINDOW_LENGTH, step))[
        :: rng.choice([1, -1])
    ]
    transposed, flipped = rng.random(2) < 0.5
    size = np.array(shape[::-1] if transposed else shape)
    max_scale = min(*(frames[0].shape[:2] / size), MAX_DOWNSCALE)
    height, width = (size * rng.uniform(min(MIN_DOWNSCALE, max_scale), max_scale)).astype(int)
    top, left = rng.integers(np.subtract(frames[0].shape[:2], (height, width)) + 1)
    gamma_decode_lut = ((np.arange(256) / 255) ** rng.uniform(1.9, 2.6)).astype(np.float32)
    color_matrix = sample_color_response(rng)[
        :, rng.permutation(3) if rng.random() < 0.3 else [2, 1, 0]
    ]
    blur_sigma = sample_log_uniform(rng, 0.35, 0.9)
    mosaics = []
    for frame in frames:
        image = cv2.LUT(frame[top : top + height, left : left + width], gamma_decode_lut)
        image = cv2.resize(image, size[::-1].tolist(), interpolation=cv2.INTER_AREA)
        image = cv2.GaussianBlur(cv2.transform(image, color_matrix), (0, 0), blur_sigma)
        image = image.swapaxes(0, 1) if transposed else image
        mosaics.append(sample_mosaic(image[:, ::-1] if flipped else image, pattern))
    return np.stack(mosaics)
