"""Encodes DNG pixel data, and writes new DNG files for frames of other formats."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from . import dng_tags
from . import tiff_directories as tiff
from .dng_tags import XYZ_TO_SRGB
from .exif import MAKE, MODEL
from .frame_file import quantize_mosaic
from .tiff_writer import write_with_strip


@dataclass(frozen=True)
class DngMetadata:
    """The metadata of a new DNG. `black` and `white` are 16-bit codes."""

    black: float
    white: float
    pattern: str = "RGGB"
    matrix: np.ndarray = field(default_factory=lambda: XYZ_TO_SRGB)  # XYZ to camera, for D65
    neutral: np.ndarray = field(default_factory=lambda: np.ones(3))
    fps: float | None = None
    orientation: int = 1
    other_tags: tiff.Directory = field(default_factory=lambda: tiff.Directory("<"))


def write_new_dng(
    file: BinaryIO, mosaic: np.ndarray, camera: DngMetadata, compress: bool = False
) -> None:
    """Write the normalized float [H, W] `mosaic` as a 16-bit DNG; lossless JPEG if `compress`."""
    image = deepcopy(camera.other_tags)
    for tag, tiff_type, values in (
        (tiff.SUBFILE_TYPE, tiff.LONG, [0]),
        (tiff.WIDTH, tiff.LONG, [mosaic.shape[1]]),
        (tiff.HEIGHT, tiff.LONG, [mosaic.shape[0]]),
        (tiff.ORIENTATION, tiff.SHORT, [camera.orientation]),
        (tiff.SAMPLES, tiff.SHORT, [1]),
        (dng_tags.DNG_VERSION, tiff.BYTE, [1, 4, 0, 0]),
        (dng_tags.BLACK, tiff.LONG, [camera.black]),
        (dng_tags.WHITE, tiff.LONG, [camera.white]),
        (dng_tags.ILLUMINANT, tiff.SHORT, [dng_tags.D65]),
    ):
        image.set_values(tag, tiff_type, np.asarray(values))
    image.set_text(dng_tags.CAMERA_MODEL, _format_unique_model(image))
    image.set_rationals(dng_tags.COLOR_MATRIX, tiff.SRATIONAL, camera.matrix.ravel(), 10000)
    image.set_rationals(dng_tags.NEUTRAL, tiff.RATIONAL, camera.neutral, 10000)
    dng_tags.set_pattern(image, image, camera.pattern)
    if camera.fps:
        dng_tags.set_frame_rate(image, camera.fps)
    strip = encode_strip(image, quantize_mosaic(mosaic, camera.black, camera.white), compress)
    write_with_strip(file, image, image, strip, b"", 0)


def encode_strip(image: tiff.Directory, codes: np.ndarray, compress: bool) -> memoryview:
    """Encode uint16 [H, W] `codes` as one strip, and set the matching tags of `image`."""
    image.set_values(tiff.BITS, tiff.SHORT, [16])
    image.set_values(tiff.COMPRESSION, tiff.SHORT, [7 if compress else 1])
    image.set_values(tiff.ROWS_PER_STRIP, tiff.LONG, [len(codes)])
    if not compress:
        return np.ascontiguousarray(codes, image.byte_order + "u2").view(np.uint8).ravel().data
    import imagecodecs  # lazy import: only compressed output needs it

    # Encode two components, so that each pixel's predictor is the previous same-color pixel.
    pairs = codes if codes.shape[1] % 2 else codes.reshape(len(codes), -1, 2)
    return memoryview(imagecodecs.jpeg8_encode(pairs, lossless=True, bitspersample=16, predictor=1))


def _format_unique_model(image: tiff.Directory) -> str:
    """Return UniqueCameraModel, such as `Nikon D700`: the manufacturer once, then the model."""
    manufacturer, model = image.get_text(MAKE).partition(" ")[0], image.get_text(MODEL)
    if manufacturer and model.lower().startswith(manufacturer.lower()):
        model = model[len(manufacturer) :].strip()
    return f"{manufacturer.capitalize()} {model}".strip() or "Bayer sensor"
