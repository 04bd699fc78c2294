"""NumPy arrays: one frame, as a mosaic or as packed planes, or a stack of frames."""

import io
import math
import threading
from dataclasses import replace
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from ..errors import InputError
from ..options import Options
from . import packed_planes
from .frame_file import FrameFile, check_length, check_shape

# NumPy parses headers with Python's parser, which fails intermittently under concurrent calls.
_HEADER_PARSER_LOCK = threading.Lock()


def load_array(source: Path | bytes) -> np.ndarray:
    """Load an array from `.npy` bytes, or memory-map it read-only from a path."""
    with _HEADER_PARSER_LOCK:
        if isinstance(source, bytes):
            return np.load(io.BytesIO(source))
        return np.load(source, mmap_mode="r")


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, Fortran order flag and dtype of the array in `stream`."""
    parse_header = (
        npy_format.read_array_header_1_0
        if npy_format.read_magic(stream) == (1, 0)
        else npy_format.read_array_header_2_0
    )
    with _HEADER_PARSER_LOCK:
        return parse_header(stream)


class NpyFile(FrameFile):
    """One frame of a `.npy` file: [H, W], [h, w, 4] or [4, h, w], after an optional frame axis."""

    name, suffixes = "npy", (".npy",)

    def _read_header(self) -> None:
        with self.path.open("rb") as stream:
            shape, self._is_fortran, self._stored_dtype = read_header(stream)
            self._data_offset = stream.tell()
            if self._stored_dtype.kind not in "fiu":
                raise InputError(f"has dtype {self._stored_dtype}; expected floats or integers")
            self._set_axes(shape)
            self._frame_size = math.prod(self._frame_shape) * self._stored_dtype.itemsize
            file_size = self.path.stat().st_size
            end_offset = self._data_offset + self._declared_count * self._frame_size
            stream.seek(min(end_offset, file_size))
            if stream.read(len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX:
                raise InputError("contains several arrays; save them as one stack")
        # In a truncated stack, the first incomplete frame is the last one.
        complete_count = (file_size - self._data_offset) // self._frame_size
        if self._is_fortran or not complete_count:
            check_length(file_size, end_offset)
        self.frame_count = min(self._declared_count, complete_count + 1)
        self._set_sample_type(self._stored_dtype)
        self._packing = self.options.packing
        is_ambiguous = len(shape) == 3 and shape[0] == complete_count == 4 and self._is_stack
        if is_ambiguous and self._packing != "mosaic":
            images = np.stack([self._map_frame(index) for index in range(4)])
            if packed_planes.are_color_planes(images):
                self._set_axes(shape, has_leading_planes=True)
                self.frame_count, self._frame_size = 1, 4 * self._frame_size

    def _set_axes(self, shape: tuple[int, ...], has_leading_planes: bool = False) -> None:
        """Assign the frame, plane and image axes of `shape`."""
        has_leading_planes |= self.options.packing in packed_planes.PLANE_SITES or len(shape) == 4
        self._plane_axis = None
        if len(shape) in (3, 4):
            if shape[-1] in (1, 4):
                self._plane_axis = 2
            elif shape[-3] in (1, 4) and has_leading_planes:
                self._plane_axis = 0
        frame_axis_count = 2 if self._plane_axis is None else 3
        self._is_stack = len(shape) == frame_axis_count + 1 and shape[0] > 0 and shape[-1] != 3
        self._declared_count = shape[0] if self._is_stack else 1
        self._frame_shape = shape[1:] if self._is_stack else shape
        image_shape = list(self._frame_shape)
        self._is_packed = self._plane_axis is not None and image_shape.pop(self._plane_axis) == 4
        self.shape = check_shape(tuple(size * (1 + self._is_packed) for size in image_shape))

    def _map_frame(self, index: int) -> np.ndarray:
        """Memory-map frame `index`, with the axes of the file."""
        if self._is_fortran:
            array = load_array(self.path)
            return array[index] if self._is_stack else array
        offset = self._data_offset + index * self._frame_size
        if offset + self._frame_size > self.path.stat().st_size:
            raise InputError(f"is cut off: {index} of {self._declared_count} frames are complete")
        return np.memmap(self.path, self._stored_dtype, "r", offset, self._frame_shape)

    def _map_planes(self, index: int) -> np.ndarray:
        return np.moveaxis(np.asarray(self._map_frame(index)), self._plane_axis or 0, 0)

    def _get_plane_order(self) -> str:
        """Return `--packing`, or the order that is detected in the file's middle frame."""
        if self._packing not in packed_planes.PLANE_SITES:
            planes = self._map_planes((self.frame_count - 1) // 2)
            self._packing = packed_planes.detect_plane_order(planes)
        return self._packing

    def _read_mosaic(self) -> np.ndarray:
        if self._is_packed:
            planes = self._map_planes(self.index)
            codes = packed_planes.merge_planes(planes, self._get_plane_order())
        else:
            codes = np.asarray(self._map_frame(self.index)).reshape(self.shape)
        return self._normalize_codes(codes)

    def write_mosaic(self, restored: np.ndarray, file: BinaryIO) -> None:
        """Write the float32 [H, W] mosaic `restored`, after a header if the file has one frame."""
        if self.frame_count == 1:
            file.write(self.make_header(1))
        codes = self.quantize_output(restored)
        if self._is_packed:
            codes = packed_planes.split_planes(
                codes, self._get_plane_order(), self._plane_axis or 0
            )
        file.write(np.ascontiguousarray(codes, self.get_output_dtype()).data)

    @classmethod
    def write_new(cls, restored: np.ndarray, file: BinaryIO, source: FrameFile) -> None:
        """Save the float32 [H, W] mosaic `restored` without scaling."""
        np.save(file, restored)

    def get_output_options(self) -> Options:
        """Return the options with which this frame's output decodes to the restored mosaic."""
        packing = self._get_plane_order() if self._is_packed else "mosaic"
        return replace(super().get_output_options(), packing=packing)

    def make_header(self, frame_count: int) -> bytes:
        """Return the `.npy` header of a file of `frame_count` frames."""
        shape = (frame_count, *self._frame_shape) if self._is_stack else self._frame_shape
        fields = {"descr": self.get_output_dtype().str, "fortran_order": False, "shape": shape}
        header = io.BytesIO()
        npy_format.write_array_header_1_0(header, fields)
        return header.getvalue()
