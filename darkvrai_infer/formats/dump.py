"""Headerless sensor dumps: 16-bit words, or MIPI RAW10 and RAW12, one or more frames per file."""

from typing import BinaryIO

import numpy as np

from ..errors import InputError
from .frame_file import HEADER_ALLOWANCE, FrameFile, check_shape

BIT_DEPTHS = {"raw16": 16, "raw16be": 16, "raw10": 10, "raw12": 12}
WORD_DTYPES = {"raw16": "<u2", "raw16be": ">u2"}


def get_row_size(width: int, packing: str) -> int:
    """Return the size in bytes of a row of `width` pixels, without stride padding."""
    if packing in WORD_DTYPES:
        return 2 * width
    group_size = 8 // (BIT_DEPTHS[packing] - 8)
    return -(-width // group_size) * (group_size + 1)


def unpack_rows(rows: np.ndarray, packing: str) -> np.ndarray:
    """Unpack uint8 [H, row size] `rows` into uint16 [H, W] codes.

    MIPI stores each pixel group's high bytes, then one byte with their low bits, starting with the
    first pixel at the least significant bit.
    """
    if packing in WORD_DTYPES:
        return np.ascontiguousarray(rows).view(WORD_DTYPES[packing]).astype(np.uint16)
    low_bit_count = BIT_DEPTHS[packing] - 8
    group_size = 8 // low_bit_count
    low_bytes = rows[:, group_size :: group_size + 1]
    codes = np.empty((len(rows), low_bytes.shape[1] * group_size), np.uint16)
    for index in range(group_size):
        high_bits = rows[:, index :: group_size + 1].astype(np.uint16) << low_bit_count
        codes[:, index::group_size] = high_bits | (low_bytes >> index * low_bit_count) & (
            2**low_bit_count - 1
        )
    return codes


def pack_rows(codes: np.ndarray, packing: str) -> np.ndarray:
    """Pack uint16 [H, W] `codes` into uint8 [H, row size] rows. The inverse of `unpack_rows`."""
    if packing in WORD_DTYPES:
        return codes.astype(WORD_DTYPES[packing]).view(np.uint8)
    low_bit_count = BIT_DEPTHS[packing] - 8
    group_size = 8 // low_bit_count
    rows = np.zeros((len(codes), get_row_size(codes.shape[1], packing)), np.uint8)
    for index in range(group_size):
        rows[:, index :: group_size + 1] = codes[:, index::group_size] >> low_bit_count
        rows[:, group_size :: group_size + 1] |= (
            codes[:, index::group_size] & (2**low_bit_count - 1)
        ) << index * low_bit_count
    return rows


class DumpFile(FrameFile):
    """One frame of a headerless dump, whose layout comes from `Options`."""

    name, suffixes = "dump", (".raw", ".bin", ".raw10", ".raw12", ".raw16")

    def _read_header(self) -> None:
        if not self.options.size:
            raise InputError(
                "has no header; pass --size, --black and --white, and --packing if it is MIPI"
            )
        width, height = self.options.size
        self.shape = check_shape((height, width))
        candidates = (self.options.packing, self.path.suffix[1:].lower())
        self._packing = next((name for name in candidates if name and name in BIT_DEPTHS), "raw16")
        self._set_sample_type(self.dtype, BIT_DEPTHS[self._packing])
        self._row_size = get_row_size(width, self._packing)
        self._stride = self.options.stride or self._row_size
        if self._stride < self._row_size:
            raise InputError(
                f"--stride={self._stride} is less than the {self._row_size} bytes "
                f"of a {self._packing} row of {width} pixels"
            )
        file_size = self.path.stat().st_size
        self.frame_count, remainder = divmod(file_size, height * self._stride)
        if remainder or not self.frame_count:
            raise InputError(
                f"has {file_size} bytes, but a {width}x{height} {self._packing} frame "
                f"with a stride of {self._stride} has {height * self._stride}; "
                "check --size, --stride and --packing"
            )

    def _read_mosaic(self) -> np.ndarray:
        frame_size = self.shape[0] * self._stride
        data = np.fromfile(self.path, np.uint8, frame_size, offset=self.index * frame_size)
        self._rows = data.reshape(-1, self._stride)
        self._codes = unpack_rows(self._rows[:, : self._row_size], self._packing)
        return self._normalize_codes(self._codes[:, : self.shape[1]])

    def estimate_output_size(self) -> int:
        """Return the size in bytes of this frame's output, including the padding of its rows."""
        if self.options.format:
            return super().estimate_output_size()
        return self.shape[0] * self._stride + HEADER_ALLOWANCE

    def write_mosaic(self, restored: np.ndarray, file: BinaryIO) -> None:
        """Write the float32 [H, W] mosaic `restored` with the source's packing and stride."""
        codes = self.quantize_output(restored)
        self._codes[:, : self.shape[1]] = np.minimum(codes, 2 ** BIT_DEPTHS[self._packing] - 1)
        # The padding bytes of each row keep their source values.
        self._rows[:, : self._row_size] = pack_rows(self._codes, self._packing)
        file.write(self._rows.data)
