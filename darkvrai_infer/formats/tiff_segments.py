"""The strips or tiles of a single-channel TIFF or DNG image: their validation and decoding.

LibRaw and tifffile both substitute data for a missing or short segment, so neither is used to
assemble an image.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import tifffile

from ..errors import InputError
from . import dng_tags
from . import tiff_directories as tiff
from .frame_file import check_length, check_shape
from .segment_codecs import IMAGE_CODECS, JPEG, LOSSY_MESSAGE, decode_image_stream

UNCOMPRESSED, LOSSY_JPEG = 1, 34892
# The upper bound on the compression ratio of each byte stream codec, by TIFF Compression value:
# none, LZW, Deflate (twice), PackBits, LZMA and Zstandard.
MAX_RATIOS = {UNCOMPRESSED: 1, 5: 2800, 8: 1032, 32946: 1032, 32773: 64, 34925: 8000, 50000: 32768}
PREDICTOR_DISTANCES = {2: 1, 34892: 2, 34893: 4}  # horizontal differencing, in pixels
FLOAT_PREDICTOR = 3
SAMPLE_KINDS = {1: "u", 2: "i", 3: "f"}  # by SampleFormat
MAX_PADDING_PIXELS = 4096 * 4096


@dataclass(frozen=True)
class SegmentLayout:
    """Where an image's samples are stored, and how they are encoded."""

    shape: tuple[int, int]
    segment_shape: tuple[int, int]
    segments: list[tuple[int, int]]  # offset and length in bytes, in row-major order
    is_tiled: bool
    dtype: np.dtype  # in the file's byte order
    bit_depth: int
    compression: int
    predictor: int
    block_shape: tuple[int, int]  # SubTileBlockSize
    interleave_factors: tuple[int, int]  # of rows and of columns

    @classmethod
    def from_directory(cls, image: tiff.Directory) -> "SegmentLayout":
        """Read the layout of `image`; raise `InputError` if its segments cannot hold the image."""
        if (sample_count := image.get_integer(tiff.SAMPLES, 1)) != 1:
            raise InputError(
                f"has {sample_count} channels (SamplesPerPixel); a mosaic has 1 sample per pixel"
            )
        shape = check_shape((image.get_integer(tiff.HEIGHT), image.get_integer(tiff.WIDTH)))
        is_tiled = tiff.TILE_OFFSETS in image.entries
        segments = image.get_segments(tiff.TILE_OFFSETS if is_tiled else tiff.STRIP_OFFSETS)
        if is_tiled:
            segment_shape = image.get_integer(tiff.TILE_HEIGHT), image.get_integer(tiff.TILE_WIDTH)
        elif len(segments) > 1:
            segment_shape = image.get_integer(tiff.ROWS_PER_STRIP), shape[1]
        else:
            segment_shape = shape
        block_height, block_width = image.get_integers(dng_tags.SUB_TILE_SHAPE, [1, 1])
        layout = cls(
            shape,
            segment_shape,
            segments,
            is_tiled,
            _read_dtype(image),
            image.get_integer(tiff.BITS),
            _read_compression(image),
            image.get_integer(tiff.PREDICTOR, 1),
            (block_height, block_width),
            (
                image.get_integer(dng_tags.ROW_INTERLEAVE, 1),
                image.get_integer(dng_tags.COLUMN_INTERLEAVE, 1),
            ),
        )
        layout._check_segments()
        return layout

    @property
    def end_offset(self) -> int:
        """The file offset after the last byte of the pixel data."""
        return max(map(sum, self.segments))

    @property
    def is_contiguous(self) -> bool:
        """Whether the image is one range of uncompressed rows."""
        strip_size = self._get_byte_count(self.segment_shape[0])
        return (self.compression, self.is_tiled) == (UNCOMPRESSED, False) and all(
            offset + strip_size == next_offset
            for (offset, _), (next_offset, _) in pairwise(self.segments)
        )

    def decode_image(self, path: Path) -> np.ndarray:
        """Return the [H, W] samples of the file at `path`, in native byte order."""
        file_size = path.stat().st_size
        check_length(file_size, self.end_offset)
        if sum(length for _, length in self.segments) > 2 * file_size:
            raise InputError("is damaged: its strips or tiles overlap")
        with path.open("rb") as file:
            if self.is_contiguous:
                file.seek(self.segments[0][0])
                data = file.read(self._get_byte_count(self.shape[0]))
                return self._deinterleave(self._decode_segment(data, self.shape, self.shape))
            image = np.empty(self.shape, self.dtype.newbyteorder("="))
            height, width = self.segment_shape
            for (offset, length), (row, column) in zip(
                self.segments, np.ndindex(self._get_grid_shape()), strict=True
            ):
                target = image[row * height :, column * width :][:height, :width]
                file.seek(offset)
                samples = self._decode_segment(file.read(length), self.segment_shape, target.shape)
                target[:] = samples[: len(target), : target.shape[1]]
        return self._deinterleave(image)

    def _get_grid_shape(self) -> tuple[int, int]:
        (height, width), (segment_height, segment_width) = self.shape, self.segment_shape
        return -(-height // segment_height), -(-width // segment_width)

    def _get_byte_count(self, row_count: int) -> int:
        """Return the uncompressed size of `row_count` segment rows, each padded to whole bytes."""
        return row_count * -(-self.segment_shape[1] * self.bit_depth // 8)

    def _check_segments(self) -> None:
        height, width = self.segment_shape
        if min(height, width, *self.block_shape, *self.interleave_factors) < 1:
            raise InputError("is damaged: a strip size, tile size or interleave factor is below 1")
        row_count, column_count = self._get_grid_shape()
        if len(self.segments) != row_count * column_count:
            raise InputError(
                f"is damaged: it has {len(self.segments)} strips or tiles, "
                f"and its size of {self.shape[1]}x{self.shape[0]} needs {row_count * column_count}"
            )
        if len(self.segments) * height * width > 4 * math.prod(self.shape) + MAX_PADDING_PIXELS:
            raise InputError(f"is damaged: its tiles of {width}x{height} far exceed the image")
        if self.predictor not in (1, FLOAT_PREDICTOR, *PREDICTOR_DISTANCES):
            raise InputError(f"has the unsupported Predictor={self.predictor}")
        for index, (offset, length) in enumerate(self.segments):
            rows = height if self.is_tiled else min(height, self.shape[0] - index * height)
            if self.compression in MAX_RATIOS:
                min_length = self._get_byte_count(rows) // MAX_RATIOS[self.compression]
            else:  # lossless JPEG has at least one bit per sample, and tiles may omit their padding
                is_bounded = self.compression == JPEG and not self.is_tiled
                min_length = rows * width // 8 if is_bounded else 1
            if length < min_length or offset < 8:
                raise InputError(
                    f"is damaged: strip or tile {index} has {length} bytes at offset {offset}, "
                    f"and its {width}x{rows} pixels need at least {min_length}"
                )
        is_packed = self.compression == UNCOMPRESSED and 8 < self.bit_depth < 16
        if is_packed and self.segments[0][1] == 2 * height * width > self._get_byte_count(height):
            raise InputError(
                f"has BitsPerSample={self.bit_depth}, but 16 bits per pixel of data; "
                "set BitsPerSample to 16"
            )

    def _decode_segment(
        self, data: bytes, shape: tuple[int, int], visible_shape: tuple[int, ...]
    ) -> np.ndarray:
        """Return the 2-D samples of a segment of `shape`, which cover at least `visible_shape`."""
        if self.compression in IMAGE_CODECS:
            widths = {math.prod(visible_shape): visible_shape[1], math.prod(shape): shape[1]}
            samples = decode_image_stream(data, self.compression, widths)
            if samples.dtype.kind != self.dtype.kind or samples.itemsize > self.dtype.itemsize:
                raise InputError(f"has {samples.dtype} pixel data, but its tags declare another")
            samples = samples.reshape(-1, widths[samples.size])
        else:
            if self.compression != UNCOMPRESSED:
                decompress = tifffile.TIFF.DECOMPRESSORS[self.compression]
                data = decompress(data, out=self._get_byte_count(shape[0]))
            samples = self._unpack_rows(data, shape[0] if self.is_tiled else visible_shape[0])
        if self.block_shape != (1, 1):
            block_height, block_width = self.block_shape
            blocks = samples.reshape(-1, samples.shape[1] // block_width, block_height, block_width)
            samples = blocks.swapaxes(1, 2).reshape(samples.shape)
        return samples

    def _unpack_rows(self, data: bytes, row_count: int) -> np.ndarray:
        size, width = self._get_byte_count(row_count), self.segment_shape[1]
        if len(data) < size:
            raise InputError(
                f"is damaged: a strip or tile decodes to {len(data)} bytes, expected {size}"
            )
        native_dtype, view = self.dtype.newbyteorder("="), memoryview(data)[:size]
        if self.predictor == FLOAT_PREDICTOR:  # its byte planes do not depend on the byte order
            byte_planes = np.frombuffer(view, native_dtype).reshape(row_count, width)
            return tifffile.TIFF.UNPREDICTORS[FLOAT_PREDICTOR](byte_planes, axis=-1)
        if self.bit_depth == 8 * self.dtype.itemsize:
            samples = np.frombuffer(view, self.dtype).astype(native_dtype, copy=False)
        else:
            import imagecodecs  # lazy import: only packed samples need it

            samples = imagecodecs.packints_decode(view, native_dtype, self.bit_depth, runlen=width)
        if distance := PREDICTOR_DISTANCES.get(self.predictor):
            differences = samples.view(f"u{samples.itemsize}").reshape(row_count, width)
            sums = np.empty_like(differences)
            for start in range(distance):
                columns = np.s_[:, start::distance]
                np.cumsum(differences[columns], 1, sums.dtype, sums[columns])
            samples = (sums & (2**self.bit_depth - 1)).view(native_dtype)
        return samples.reshape(row_count, width)

    def _deinterleave(self, image: np.ndarray) -> np.ndarray:
        """Reorder rows and columns that are stored field by field."""
        for axis, factor in enumerate(self.interleave_factors):
            if factor > 1:
                stored_order = np.argsort(np.arange(self.shape[axis]) % factor, kind="stable")
                image = image.take(np.argsort(stored_order), axis)
        return image


def _read_dtype(image: tiff.Directory) -> np.dtype:
    sample_format, bit_depth = (
        image.get_integer(tiff.SAMPLE_FORMAT, 1),
        image.get_integer(tiff.BITS),
    )
    kind = SAMPLE_KINDS.get(sample_format)
    if kind == "u" and 8 <= bit_depth <= 16:
        return np.dtype(f"{image.byte_order}u{-(-bit_depth // 8)}")
    if kind and bit_depth in (16, 32, 64):
        return np.dtype(f"{image.byte_order}{kind}{bit_depth // 8}")
    raise InputError(
        f"has SampleFormat={sample_format} and BitsPerSample={bit_depth}; "
        "save it with 8 to 16 bits per sample, or as floats"
    )


def _read_compression(image: tiff.Directory) -> int:
    compression = image.get_integer(tiff.COMPRESSION, UNCOMPRESSED)
    if compression == LOSSY_JPEG:
        raise InputError(LOSSY_MESSAGE.format("JPEG"))
    if compression not in (*MAX_RATIOS, *IMAGE_CODECS):
        raise InputError(f"has compression {compression}; export it uncompressed")
    if compression in MAX_RATIOS and image.get_integer(tiff.FILL_ORDER, 1) != 1:
        raise InputError("has a reversed FillOrder; export it with the default bit order")
    return compression
