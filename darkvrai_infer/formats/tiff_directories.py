"""TIFF directories (IFDs), parsed so that each tag keeps its type and its bytes.

TIFF libraries drop or retype unknown tags on rewrite, such as the EXIF block.
"""

import itertools
import mmap
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from ..errors import InputError
from .frame_file import check_length

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, SRATIONAL, IFD = 1, 2, 3, 4, 5, 7, 10, 13
NUMPY_TYPES = {
    BYTE: "u1", ASCII: "u1", SHORT: "u2", LONG: "u4", RATIONAL: "u4", 6: "i1", UNDEFINED: "u1",
    8: "i2", 9: "i4", SRATIONAL: "i4", 11: "f4", 12: "f8", IFD: "u4", 16: "u8", 17: "i8", 18: "u8",
}  # fmt: skip
STRUCT_FORMATS = {BYTE: "B", SHORT: "H", LONG: "I"}
SUBFILE_TYPE, WIDTH, HEIGHT, BITS, COMPRESSION, PHOTOMETRIC = 254, 256, 257, 258, 259, 262
FILL_ORDER, DESCRIPTION, ORIENTATION, SAMPLES, ROWS_PER_STRIP = 266, 270, 274, 277, 278
PREDICTOR, TILE_WIDTH, TILE_HEIGHT, SAMPLE_FORMAT = 317, 322, 323, 339
STRIP_OFFSETS, STRIP_BYTES, TILE_OFFSETS, TILE_BYTES = 273, 279, 324, 325
SUB_IFDS, EXIF_IFD, GPS_IFD, INTEROPERABILITY_IFD = 330, 34665, 34853, 40965
DIRECTORY_TAGS = (SUB_IFDS, EXIF_IFD, GPS_IFD, INTEROPERABILITY_IFD)
DATA_TAGS = {STRIP_OFFSETS: STRIP_BYTES, TILE_OFFSETS: TILE_BYTES, 513: 514}
MAX_IFD_COUNT = 64
CLASSIC_SIGNATURES, BIG_TIFF_SIGNATURES = (b"II*\0", b"MM\0*"), (b"II+\0", b"MM\0+")

SourceBuffer = bytes | mmap.mmap


@dataclass(frozen=True)
class Entry:
    """One tag's TIFF type, value count and raw bytes."""

    type: int
    count: int
    data: bytes
    offset: int | None = None  # file offset of `data`; None if it is inline or new


@dataclass
class Directory:
    """One IFD: its entries and child IFDs by tag, and the next IFD in the chain."""

    byte_order: str
    entries: dict[int, Entry] = field(default_factory=dict)
    children: dict[int, list["Directory"]] = field(default_factory=dict)
    next: "Directory | None" = None
    byte_range: range = range(0)  # location of the entry table in the file

    def get_floats(self, tag: int, default: Sequence[float] | None = None) -> np.ndarray:
        """Return the float64 values of `tag`. If absent, return `default`, or raise if None."""
        if tag not in self.entries:
            if default is None:
                raise InputError(f"has no TIFF tag {tag}")
            return np.array(default, float)
        entry = self.entries[tag]
        values = np.frombuffer(entry.data, _get_numpy_dtype(entry.type, self.byte_order)).astype(
            float
        )
        if entry.type in (RATIONAL, SRATIONAL):  # 0/0 means unknown, and is read as 0
            return values[:, 0] / np.where(values[:, 1] == 0, np.inf, values[:, 1])
        return values

    def get_integers(self, tag: int, default: Sequence[int] | None = None) -> list[int]:
        """Return the values of `get_floats`, truncated to integers."""
        entry = self.entries.get(tag)
        if entry is None and default is not None:
            return list(default)
        if entry and entry.type in STRUCT_FORMATS:  # faster than NumPy for few values
            value_format = f"{self.byte_order}{entry.count}{STRUCT_FORMATS[entry.type]}"
            return list(struct.unpack(value_format, entry.data))
        return list(map(int, self.get_floats(tag).tolist()))

    def get_integer(self, tag: int, default: int | None = None) -> int:
        """Return the first value of `tag`. If absent, return `default`, or raise if None."""
        if not (values := self.get_integers(tag, None if default is None else [default])):
            raise InputError(f"is damaged: its TIFF tag {tag} has no value")
        return values[0]

    def get_orientation(self) -> int:
        """Return the Orientation tag, or 1 if it is absent or not in the range 1 to 8."""
        return next((value for value in self.get_integers(ORIENTATION, []) if 1 <= value <= 8), 1)

    def get_text(self, tag: int) -> str:
        """Return the first string of the ASCII `tag`, or an empty string if it is absent."""
        data = self.entries[tag].data if tag in self.entries else b""
        return data.partition(b"\0")[0].decode(errors="replace").strip()

    def set_text(self, tag: int, text: str) -> None:
        """Set `tag` to the null-terminated UTF-8 encoding of `text`."""
        self.set_values(tag, ASCII, list(text.encode() + b"\0"))

    def set_rationals(
        self, tag: int, tiff_type: int, values: Sequence[float] | np.ndarray, denominator: int
    ) -> None:
        """Set `tag` to the [N] `values`, rounded to multiples of 1 / `denominator`."""
        numerators = np.rint(np.multiply(values, denominator))
        self.set_values(tag, tiff_type, np.stack(np.broadcast_arrays(numerators, denominator), 1))

    def remove_tags(self, *tags: int) -> None:
        """Remove those of `tags` that are present."""
        for tag in tags:
            self.entries.pop(tag, None)

    def set_values(self, tag: int, tiff_type: int, values: Sequence[float] | np.ndarray) -> None:
        """Set `tag` to `values`. Rationals are [N, 2] rows of numerator and denominator."""
        data = (
            np.asarray(values).astype(_get_numpy_dtype(tiff_type, self.byte_order).base).tobytes()
        )
        self.entries[tag] = Entry(tiff_type, len(values), data)

    def get_segments(self, offsets_tag: int) -> list[tuple[int, int]]:
        """Return the offset and length in bytes of each strip or tile."""
        offsets, lengths = self.get_integers(offsets_tag), self.get_integers(DATA_TAGS[offsets_tag])
        if len(offsets) != len(lengths) or min(offsets + lengths, default=0) < 0:
            raise InputError(f"is damaged: TIFF tag {offsets_tag} has no matching byte counts")
        return list(zip(offsets, lengths, strict=True))

    def walk(self) -> Iterator["Directory"]:
        """Yield this directory, its descendants, and then the rest of its chain."""
        yield self
        for child in itertools.chain(*self.children.values()):
            yield from child.walk()
        if self.next:
            yield from self.next.walk()


@cache
def _get_numpy_dtype(tiff_type: int, byte_order: str) -> np.dtype:
    shape = (2,) if tiff_type in (RATIONAL, SRATIONAL) else ()
    return np.dtype((byte_order + NUMPY_TYPES[tiff_type], shape))


class TiffReader:
    """Reads the IFDs of the TIFF or BigTIFF structure that starts at `base_offset` in `source`.

    The version number is not validated, since camera RAW formats and camera profiles replace it.
    """

    def __init__(self, source: SourceBuffer, base_offset: int = 0) -> None:
        self._source, self._base_offset = source, base_offset
        self._byte_budget = 2 * len(source)
        self.end_offset = 0  # of the last byte read so far, relative to `base_offset`
        self._byte_order = ">" if self._read_bytes(0, 2) == b"MM" else "<"
        is_big_tiff = self._read_integer(2, "H") == 43
        self._count_format, self._offset_format = "QQ" if is_big_tiff else "HI"
        self.first_offset = self._read_integer(8 if is_big_tiff else 4, self._offset_format)

    def read_directory(self, offset: int) -> tuple[Directory, int]:
        """Return the IFD at `offset`, without its children, and the offset of the next IFD or 0."""
        offset_size = struct.calcsize(self._offset_format)
        entry_struct = struct.Struct(f"{self._byte_order}HH{self._offset_format}{offset_size}s")
        table_offset = offset + struct.calcsize(self._count_format)
        table_size = entry_struct.size * self._read_integer(offset, self._count_format)
        table_end = table_offset + table_size
        directory = Directory(self._byte_order, byte_range=range(offset, table_end + offset_size))
        for tag, tiff_type, value_count, value in entry_struct.iter_unpack(
            self._read_bytes(table_offset, table_size)
        ):
            if tiff_type not in NUMPY_TYPES:
                continue  # TIFF 6.0 requires readers to skip unknown types
            size = value_count * _get_numpy_dtype(tiff_type, "<").itemsize
            if size <= offset_size:
                directory.entries[tag] = Entry(tiff_type, value_count, value[:size])
            else:
                (start,) = struct.unpack(self._byte_order + self._offset_format, value)
                data = self._read_bytes(start, size)
                directory.entries[tag] = Entry(tiff_type, value_count, data, start)
        return directory, self._read_integer(table_end, self._offset_format)

    def _read_integer(self, offset: int, integer_format: str) -> int:
        data = self._read_bytes(offset, struct.calcsize(integer_format))
        return struct.unpack(self._byte_order + integer_format, data)[0]

    def _read_bytes(self, offset: int, length: int) -> bytes:
        start = self._base_offset + offset
        check_length(len(self._source), start + length)
        self._byte_budget -= length
        if self._byte_budget < 0:
            raise InputError("is damaged: its TIFF tag data overlaps")
        self.end_offset = max(self.end_offset, offset + length)
        return self._source[start : start + length]


def map_tiff_file(path: Path) -> mmap.mmap:
    """Memory-map `path` read-only, after checking that it has a TIFF or BigTIFF signature."""
    with path.open("rb") as file:
        if not (signature := file.read(4)):
            raise InputError("is empty")
        if signature not in CLASSIC_SIGNATURES + BIG_TIFF_SIGNATURES:
            raise InputError("is not a DNG or TIFF file: it does not start with a TIFF header")
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def read_directories(source: SourceBuffer) -> Directory:
    """Return the root IFD and its tree, after checking that all offsets are within `source`."""
    reader, directory_counter = TiffReader(source), itertools.count(1)

    def read_tree(offset: int) -> Directory:
        if next(directory_counter) > MAX_IFD_COUNT:
            raise InputError(
                f"has over {MAX_IFD_COUNT} TIFF directories: it is damaged, or has several frames"
            )
        directory, next_offset = reader.read_directory(offset)
        for tag in directory.entries:
            if tag in DIRECTORY_TAGS:
                child_offsets = filter(None, directory.get_integers(tag))
                directory.children[tag] = list(map(read_tree, child_offsets))
            elif tag in DATA_TAGS:
                check_length(len(source), max(map(sum, directory.get_segments(tag)), default=0))
        directory.next = read_tree(next_offset) if next_offset else None
        return directory

    return read_tree(reader.first_offset)
