"""Decodes a strip or tile that is an image stream, such as lossless JPEG, and verifies it."""

import math
import struct
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ..errors import InputError

JPEG = 7
# The imagecodecs codec for each TIFF Compression value.
IMAGE_CODECS = {
    JPEG: "jpeg", 22610: "jpegxr", 33003: "jpeg2k", 33005: "jpeg2k", 34712: "jpeg2k",
    34933: "png", 34934: "jpegxr", 50002: "jpegxl", 52546: "jpegxl",
}  # fmt: skip
LOSSY_MESSAGE = "has lossy {} compression, which alters the noise; export it losslessly"
SOF3_MARKER, SOS_MARKER, EOI_MARKER = b"\xff\xc3", b"\xff\xda", b"\xff\xd9"
MAX_JPEG_SIZE = 65500  # rows or columns, in libjpeg
PROBE_BYTES = bytes(range(0x5B, 0xFF, 7))  # arbitrary entropy-coded data without a marker


def decode_image_stream(
    data: bytes, compression: int, sample_counts: Collection[int]
) -> np.ndarray:
    """Return the flat samples of `data`, whose header must declare one of `sample_counts`.

    DNG requires only the sample count of a stream to match its segment, not the shape.
    """
    import imagecodecs  # lazy import: only compressed files need it

    codec = IMAGE_CODECS[compression]
    header = getattr(imagecodecs, f"{codec}_info")(data)
    if math.prod(header["shape"]) not in sample_counts:
        raise InputError(
            f"is damaged: a compressed strip or tile declares the shape {header['shape']}, "
            f"expected {max(sample_counts)} samples"
        )
    if header.get("xyb"):
        raise InputError(LOSSY_MESSAGE.format("JPEG XL"))
    if compression != JPEG:
        return getattr(imagecodecs, f"{codec}_decode")(data).ravel()
    if not header["lossless"]:
        raise InputError(LOSSY_MESSAGE.format("JPEG"))
    data = _remove_trailer(data)
    try:
        samples = _decode_with_extra_row(data, header)
        if samples is None:
            samples = _decode_twice(data, imagecodecs.jpeg8_decode)
    except imagecodecs.JpegError as error:
        # Some cameras assign the all-ones Huffman code, or label raw components as YCbCr.
        if not any(cause in str(error) for cause in ("Bogus Huffman", "color conversion")):
            raise
        samples = _decode_twice(data, imagecodecs.ljpeg_decode)
    if int(samples.max()) >> header["bitspersample"]:
        raise InputError("is damaged: a JPEG strip or tile has samples above its bit depth")
    return samples.ravel()


def _remove_trailer(data: bytes) -> bytes:
    """Return a JPEG stream up to the end of its entropy-coded data."""
    data = data.rstrip(b"\0")  # padding, or blocks that were allocated but never written
    if (end := data.rfind(EOI_MARKER)) > data.find(SOS_MARKER):
        data = data[:end]
    return data.rstrip(b"\xff")


def _decode_with_extra_row(data: bytes, header: dict[str, Any]) -> np.ndarray | None:
    """Decode lossless JPEG in one pass. Return None if its data may end early.

    After the row in which the data ends, libjpeg outputs half the sample range. One extra declared
    row therefore shows whether the data ended within the image.
    """
    import imagecodecs

    precision, (height, width) = header["bitspersample"], header["shape"][:2]
    frame_header = struct.pack(">2sHB", SOF3_MARKER, 8 + 3 * header["num_components"], precision)
    old_header, new_header = (
        frame_header + struct.pack(">HH", min(rows, MAX_JPEG_SIZE), width)
        for rows in (height, height + 1)
    )
    samples = imagecodecs.jpeg8_decode(data.replace(old_header, new_header, 1) + EOI_MARKER)
    return None if (samples[height:] == 1 << precision - 1).all() else samples[:height]


def _decode_twice(data: bytes, decode: Callable[[bytes], np.ndarray]) -> np.ndarray:
    """Decode lossless JPEG, or raise `InputError` if its data ends early.

    The decoders substitute missing data without an error. A stream is complete only if appending
    data does not change the result.
    """
    samples = decode(data + EOI_MARKER)
    if not np.array_equal(samples, decode(data + PROBE_BYTES + EOI_MARKER)):
        raise InputError("is damaged: a JPEG strip or tile is incomplete")
    return samples
