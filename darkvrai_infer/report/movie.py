"""Encodes rendered frames and a WAV file as a BT.709 movie."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import av
import av.filter
import numpy as np

from ..errors import error_context
from ..runtime.atomic import atomic_write
from .overwrite_check import GENERATOR_SIGNATURE, check_replaceable

BT709, LIMITED_RANGE = 1, 1  # FFmpeg's values for the primaries, transfer and matrix, and the range
MAX_TIMECODE_RATE = 255  # a timecode track stores its frames per second in one byte


class Encoding(NamedTuple):
    """The FFmpeg encoders of a container."""

    video_codec: str
    options: dict[str, str]
    pixel_format: str
    audio_codec: str
    sample_rate: int | None = None  # None keeps that of the source


ENCODINGS = {
    ".mov": Encoding("prores_aw", {"profile": "3", "vendor": "apl0"}, "yuv422p10le", "pcm_s24le"),
    ".mp4": Encoding("libx264", {"preset": "veryfast", "crf": "14"}, "yuv420p", "aac", 48000),
}


def write_movie(
    path: Path,
    images: Iterator[np.ndarray],
    frame_rate: Fraction,
    timecode: str | None,
    audio_path: Path | None,
    audio_seconds: tuple[float, float],
) -> None:
    """Encode uint16 [H, W, 3] BT.709 RGB `images` of one even size, in the format of the suffix.

    `audio_seconds` is the start and the end of the part of `audio_path` that accompanies them.
    """
    first_image, encoding = next(images), ENCODINGS[path.suffix.lower()]
    check_replaceable(path)
    with atomic_write(path) as file, av.open(file, "w", format=path.suffix[1:].lower()) as movie:
        movie.metadata["comment"] = GENERATOR_SIGNATURE
        video: Any = movie.add_stream(
            encoding.video_codec,
            frame_rate,
            dict(encoding.options),
            width=first_image.shape[1],
            height=first_image.shape[0],
            pix_fmt=encoding.pixel_format,
            colorspace=BT709,
            color_primaries=BT709,
            color_trc=BT709,
            color_range=LIMITED_RANGE,
        )
        video.metadata.update(
            {"timecode": timecode} if timecode and frame_rate <= MAX_TIMECODE_RATE else {}
        )
        samples: Iterator[Any] = iter(())
        if audio_path:
            rate, layout, _ = read_audio_format(audio_path)
            rate = encoding.sample_rate or rate
            audio: Any = movie.add_stream(encoding.audio_codec, rate, layout=layout)
            samples = _iter_audio_frames(audio_path, layout, *audio_seconds)
        for index, image in enumerate(chain([first_image], images)):
            frame = av.VideoFrame.from_ndarray(image, "rgb48le").reformat(
                format=encoding.pixel_format, dst_colorspace="ITU709", dst_color_range="MPEG"
            )
            frame.colorspace = frame.color_primaries = frame.color_trc = BT709
            movie.mux(video.encode(frame))
            for block in samples:  # interleaves the streams
                movie.mux(audio.encode(block))
                if block.time + block.samples / block.sample_rate >= (index + 1) / frame_rate:
                    break
        movie.mux(video.encode())
        if audio_path:
            movie.mux(audio.encode())


def read_audio_format(path: Path) -> tuple[int, str, float]:
    """Return the sample rate, the channel layout and the seconds of the WAV file `path`."""
    with (
        error_context(path, "is not a readable WAV file; repair it, or move it from the clip"),
        path.open("rb") as file,
        av.open(file, "r", format="wav") as container,
    ):
        codec = container.streams.audio[0].codec_context
        layout = av.AudioLayout(f"{codec.layout.nb_channels}c")
        return codec.sample_rate, layout.name, (container.duration or 0) / av.time_base


def _iter_audio_frames(
    path: Path, layout: str, start: float, stop: float
) -> Iterator[av.AudioFrame]:
    """Yield the samples of `path` from `start` to `stop`, in seconds, with times from 0."""
    with path.open("rb") as file, av.open(file, "r", format="wav") as container:
        stream, graph = container.streams.audio[0], av.filter.Graph()
        graph.link_nodes(
            graph.add_abuffer(template=stream),
            graph.add("atrim", start=f"{start:.6f}", end=f"{stop:.6f}"),
            graph.add("asetpts", "PTS-STARTPTS"),
            graph.add("aformat", channel_layouts=layout),
            graph.add("abuffersink"),
        ).configure()
        frames: Iterable[Any] = chain(container.decode(stream), [None])
        for frame in frames:
            graph.push(frame)
            yield from _pull_frames(graph)
            if frame and frame.time >= stop:
                return


def _pull_frames(graph: av.filter.Graph) -> Iterator[Any]:
    try:
        while True:
            yield graph.pull()
    except (av.BlockingIOError, av.EOFError):
        return
