"""The frames of a TIFF file: its pages, or the contiguous frames that its description declares."""

import math
import re
import struct
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..errors import InputError
from . import tiff_directories as tiff
from .dng_tags import DNG_VERSION
from .tiff_segments import SAMPLE_KINDS, SegmentLayout
from .tiff_writer import pack_directory

REDUCED_OR_MASK = 0b101  # NewSubfileType bits
WHITE_IS_ZERO, BLACK_IS_ZERO, PALETTE = 0, 1, 3  # PhotometricInterpretation values
MAX_CLASSIC_SIZE = 2**32 - 1  # bytes


@dataclass(frozen=True)
class TiffStack:
    """The frames of one file. In a truncated file, the last is the first incomplete one."""

    path: Path
    page_offsets: list[int]
    frame_count: int
    first_layout: SegmentLayout
    orientation: int

    def read_layout(self, index: int) -> SegmentLayout:
        """Return the segment layout of frame `index`."""
        if len(self.page_offsets) == 1:
            segments, frame_size = self.first_layout.segments, _get_frame_size(self.first_layout)
            segments = [(offset + index * frame_size, length) for offset, length in segments]
            return replace(self.first_layout, segments=segments)
        with tiff.map_tiff_file(self.path) as source:
            page, _ = tiff.TiffReader(source).read_directory(self.page_offsets[index])
        layout, first_layout = SegmentLayout.from_directory(page), self.first_layout
        if (layout.dtype, layout.bit_depth) != (first_layout.dtype, first_layout.bit_depth):
            raise InputError("has another sample type than the first page")
        return layout


def read_stack(path: Path) -> TiffStack:
    """Index the frames of `path`. The result is cached, since each frame opens the file again."""
    status = path.stat()
    return _index_frames(path, status[:7], status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(4)
def _index_frames(path: Path, *_cache_keys: object) -> TiffStack:
    with tiff.map_tiff_file(path) as source:
        reader, file_size = tiff.TiffReader(source), len(source)
        first_page, page_offsets, visited_offsets = None, [], set()
        offset = reader.first_offset
        while offset:
            if offset in visited_offsets:
                raise InputError("is damaged: its chain of pages has a cycle")
            visited_offsets.add(offset)
            try:
                page, next_offset = reader.read_directory(offset)
            except InputError:
                if first_page is None:
                    raise
                break
            if DNG_VERSION in page.entries:
                raise InputError("is a DNG file; rename it to .dng")
            if not page.get_integer(tiff.SUBFILE_TYPE, 0) & REDUCED_OR_MASK:
                first_page = first_page or page
                page_offsets.append(offset)
            offset = next_offset
    if first_page is None:
        raise InputError("contains no full-resolution image")
    layout = SegmentLayout.from_directory(first_page)
    if first_page.get_integer(tiff.PHOTOMETRIC, BLACK_IS_ZERO) in (WHITE_IS_ZERO, PALETTE):
        raise InputError("is an inverted (WhiteIsZero) or palette image; save it as BlackIsZero")
    declared_count = _parse_frame_count(first_page.get_text(tiff.DESCRIPTION), layout.shape)
    if len(page_offsets) == 1 and declared_count > 1 and layout.is_contiguous:
        complete_count = max(0, file_size - layout.segments[0][0]) // _get_frame_size(layout)
        frame_count = min(declared_count, complete_count + 1)
    else:
        page_offsets += [offset] if offset else []  # the unreadable page
        frame_count = len(page_offsets)
    return TiffStack(path, page_offsets, frame_count, layout, first_page.get_orientation())


def make_stack_header(
    frame_count: int, shape: tuple[int, int], dtype: np.dtype, orientation: int
) -> bytes:
    """Return the bytes that precede `frame_count` contiguous little-endian frames in a TIFF file.

    Above 4 GB only the first frame has a page, and ImageJ's description declares the others.
    """
    frame_size, page = math.prod(shape) * dtype.itemsize, tiff.Directory("<")
    sample_format = next(key for key, kind in SAMPLE_KINDS.items() if kind == dtype.kind)
    for tag, tiff_type, value in (
        (tiff.WIDTH, tiff.LONG, shape[1]),
        (tiff.HEIGHT, tiff.LONG, shape[0]),
        (tiff.BITS, tiff.SHORT, 8 * dtype.itemsize),
        (tiff.COMPRESSION, tiff.SHORT, 1),
        (tiff.PHOTOMETRIC, tiff.SHORT, BLACK_IS_ZERO),
        (tiff.STRIP_OFFSETS, tiff.LONG, 0),
        (tiff.ORIENTATION, tiff.SHORT, orientation),
        (tiff.SAMPLES, tiff.SHORT, 1),
        (tiff.ROWS_PER_STRIP, tiff.LONG, shape[0]),
        (tiff.STRIP_BYTES, tiff.LONG, frame_size),
        (tiff.SAMPLE_FORMAT, tiff.SHORT, sample_format),
    ):
        page.set_values(tag, tiff_type, [value])
    description = f"ImageJ=1.11a\nimages={frame_count}\nframes={frame_count}\n"
    if frame_count > 1:
        page.set_text(tiff.DESCRIPTION, description)
    first_offset, page_size = 128, 6 + 12 * len(page.entries)
    fits_classic = first_offset + frame_count * (page_size + frame_size) <= MAX_CLASSIC_SIZE
    page_count = frame_count if fits_classic else 1
    signature = struct.pack("<4sI", tiff.CLASSIC_SIGNATURES[0], first_offset)
    parts = [(signature + description.encode()).ljust(first_offset, b"\0")]
    data_offset = first_offset + page_count * page_size
    for index in range(page_count):
        page.set_values(tiff.STRIP_OFFSETS, tiff.LONG, [data_offset + index * frame_size])
        next_offset = first_offset + (index + 1) * page_size if index + 1 < page_count else 0
        parts.append(pack_directory(page, next_offset, lambda _: len(signature)))
    return b"".join(parts)


def _get_frame_size(layout: SegmentLayout) -> int:
    return layout.end_offset - layout.segments[0][0]


def _parse_frame_count(description: str, frame_shape: tuple[int, int]) -> int:
    """Return the frame count in an ImageJ, tifffile or OME `description`, by default 1."""
    if description.startswith("ImageJ="):
        lengths = re.findall(r"(?m)^(?:channels|slices|frames)=(\d+)", description)
        lengths = lengths or re.findall(r"(?m)^images=(\d+)", description)
    elif match := re.match(r'\{"shape": \[([\d, ]+)\]', description):
        lengths = [length for length in re.findall(r"\d+", match[1]) if length != "1"][:-2]
    else:
        lengths = re.findall(r'\bSize[ZCT]="(\d+)"', description)[:3]
    axis_lengths = [int(length) for length in lengths if int(length) > 1]
    if len(axis_lengths) > 1:
        raise InputError(
            f"is a hyperstack of shape {(*axis_lengths, *frame_shape)}; "
            "save one stack of frames per file"
        )
    return math.prod(axis_lengths)
