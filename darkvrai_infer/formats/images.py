"""Mosaics stored as grayscale images: TIFF, PNG and PGM. Their levels come from `Options`."""

import re
import struct
from typing import BinaryIO

import numpy as np

from ..errors import InputError
from .frame_file import FrameFile, check_length, check_same_shape, check_shape
from .tiff_segments import MAX_RATIOS
from .tiff_stack import make_stack_header, read_stack

MAX_HEADER_SIZE = 4096  # bytes that are searched for PNG chunks and the PGM header
MAX_DEFLATE_RATIO = MAX_RATIOS[8]


class TiffFile(FrameFile):
    """One frame of a single-channel TIFF file, which may be a stack."""

    name, suffixes = "TIFF", (".tif", ".tiff")

    def _read_header(self) -> None:
        self._stack = read_stack(self.path)
        layout = self._stack.first_layout
        check_length(self.path.stat().st_size, layout.end_offset)
        self.shape, self.frame_count = layout.shape, self._stack.frame_count
        self.orientation = self._stack.orientation
        self._set_sample_type(layout.dtype, layout.bit_depth - (layout.dtype.kind == "i"))

    def _read_mosaic(self) -> np.ndarray:
        layout = self._stack.read_layout(self.index)
        check_same_shape(layout.shape, self.shape, "the first page")
        return self._normalize_codes(layout.decode_image(self.path))

    def write_mosaic(self, restored: np.ndarray, file: BinaryIO) -> None:
        """Write the float32 [H, W] mosaic `restored`, after a header if the file has one frame."""
        if self.frame_count == 1:
            file.write(self.make_header(1))
        file.write(_convert_to_little_endian(self.quantize_output(restored)).data)

    @classmethod
    def write_new(cls, restored: np.ndarray, file: BinaryIO, source: FrameFile) -> None:
        """Write the float32 [H, W] mosaic `restored` with the output levels of `source`."""
        codes = source.quantize_output(restored)
        file.write(make_stack_header(1, source.shape, codes.dtype, source.orientation))
        file.write(_convert_to_little_endian(codes).data)

    def make_header(self, frame_count: int) -> bytes:
        """Return the TIFF header and pages of a file of `frame_count` frames."""
        return make_stack_header(frame_count, self.shape, self.get_output_dtype(), self.orientation)


class PngFile(FrameFile):
    """An 8-bit or 16-bit grayscale PNG file."""

    name, suffixes = "PNG", (".png",)

    def _read_header(self) -> None:
        with self.path.open("rb") as file:
            header = file.read(MAX_HEADER_SIZE)
        if not header.startswith(b"\x89PNG\r\n\x1a\n"):
            raise InputError("is not a PNG file")
        width, height, bit_depth, color_type = struct.unpack_from(">IIBB", header, 16)
        if color_type != 0 or bit_depth not in (8, 16):
            raise InputError(
                f"has color type {color_type} and {bit_depth} bits; "
                "a mosaic must be grayscale (type 0), with 1 channel of 8 or 16 bits"
            )
        if b"\0\0\0\x08acTL" in header.partition(b"IDAT")[0]:
            raise InputError("is an animated PNG with several frames; save one frame per file")
        self.shape = check_shape((height, width))
        check_length(self.path.stat().st_size, height * width * bit_depth // 8 // MAX_DEFLATE_RATIO)
        self._set_sample_type(np.dtype(f"u{bit_depth // 8}"))

    def _read_mosaic(self) -> np.ndarray:
        import imagecodecs  # lazy import: only PNG files need it

        return self._normalize_codes(imagecodecs.png_decode(self.path.read_bytes()))

    def write_mosaic(self, restored: np.ndarray, file: BinaryIO) -> None:
        """Write the float32 [H, W] mosaic `restored` with this file's output levels."""
        self.write_new(restored, file, self)

    @classmethod
    def write_new(cls, restored: np.ndarray, file: BinaryIO, source: FrameFile) -> None:
        """Write the float32 [H, W] mosaic `restored` with the output levels of `source`."""
        import imagecodecs

        file.write(imagecodecs.png_encode(source.quantize_output(restored), level=1))


class PgmFile(FrameFile):
    """A binary PGM file. Parsed here because libraries rescale samples by the header's maxval."""

    name, suffixes = "PGM", (".pgm",)

    def _read_header(self) -> None:
        with self.path.open("rb") as file:
            pattern = rb"P5" + rb"(?:\s|#[^\r\n]*[\r\n])+(\d+)" * 3 + rb"\s"
            if not (header := re.match(pattern, file.read(MAX_HEADER_SIZE))):
                raise InputError("is not a binary (P5) PGM file")
            width, height, self._max_value = map(int, header.groups())
            if not 127 < self._max_value < 65536:
                raise InputError(f"has maxval {self._max_value}; a mosaic must have 8 to 16 bits")
            self.shape = check_shape((height, width))
            self._set_sample_type(_get_pgm_dtype(self._max_value), self._max_value.bit_length())
            self._data_offset = header.end()
            end_offset = file.seek(self._data_offset + self.dtype.itemsize * width * height)
            check_length(self.path.stat().st_size, end_offset)
            if file.read(16).lstrip().startswith(b"P5"):
                raise InputError("contains several frames; save one frame per file")

    def _read_mosaic(self) -> np.ndarray:
        pixel_count = self.shape[0] * self.shape[1]
        codes = np.fromfile(self.path, self.dtype, pixel_count, offset=self._data_offset)
        return self._normalize_codes(codes.reshape(self.shape))

    def write_mosaic(self, restored: np.ndarray, file: BinaryIO) -> None:
        """Write the float32 [H, W] mosaic `restored`, with this file's maxval unless converted."""
        max_value = 65535 if self.options.format else self._max_value
        _write_pgm(file, self.quantize_output(restored), max_value)

    @classmethod
    def write_new(cls, restored: np.ndarray, file: BinaryIO, source: FrameFile) -> None:
        """Write the float32 [H, W] mosaic `restored` with the output levels of `source`."""
        _write_pgm(file, source.quantize_output(restored), 65535)


def _convert_to_little_endian(codes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(codes, codes.dtype.newbyteorder("<"))


def _get_pgm_dtype(max_value: int) -> np.dtype:
    return np.dtype(">u2" if max_value > 255 else "u1")


def _write_pgm(file: BinaryIO, codes: np.ndarray, max_value: int) -> None:
    file.write(f"P5\n{codes.shape[1]} {codes.shape[0]}\n{max_value}\n".encode())
    file.write(np.minimum(codes, max_value).astype(_get_pgm_dtype(max_value), "C").data)
