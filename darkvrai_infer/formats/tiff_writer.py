"""Serializes TIFF directories, with unmodified tags preserved byte for byte."""

import struct
from collections.abc import Callable
from typing import BinaryIO

from .tiff_directories import (
    BIG_TIFF_SIGNATURES,
    DATA_TAGS,
    IFD,
    LONG,
    MAX_IFD_COUNT,
    STRIP_BYTES,
    STRIP_OFFSETS,
    Directory,
    Entry,
    SourceBuffer,
    TiffReader,
)

EXTRA_CAMERA_PROFILES = 50933
CLASSIC_TYPES = {16: LONG, 17: 9, 18: IFD}  # replacements for the 64-bit integer types of BigTIFF


def pack_directory(
    directory: Directory, next_offset: int, store_value: Callable[[Entry], int]
) -> bytes:
    """Return the entry table of `directory`. `store_value` returns the offset of a large value."""
    byte_order = directory.byte_order
    table = [struct.pack(byte_order + "H", len(directory.entries))]
    for tag, entry in sorted(directory.entries.items()):
        value = entry.data
        if len(value) > 4:
            value = struct.pack(byte_order + "I", store_value(entry))
        table.append(struct.pack(byte_order + "HHI4s", tag, entry.type, entry.count, value))
    return b"".join(table) + struct.pack(byte_order + "I", next_offset)


def find_camera_profiles(root: Directory, source: SourceBuffer) -> list[tuple[int, int]]:
    """Return the offset and length in bytes of each block that ExtraCameraProfiles refers to."""
    profiles = []
    for offset in root.get_integers(EXTRA_CAMERA_PROFILES, [])[:MAX_IFD_COUNT]:
        reader = TiffReader(source, offset)
        reader.read_directory(reader.first_offset)
        profiles.append((offset, reader.end_offset))
    return profiles


def write_with_strip(
    file: BinaryIO,
    root: Directory,
    image: Directory,
    strip: memoryview,
    source: SourceBuffer,
    prefix_size: int,
) -> None:
    """Write the tree of `root`, with `strip` as the only strip of `image`.

    The first `prefix_size` bytes of `source` keep their offsets, because maker notes contain
    absolute offsets. Referenced data beyond that prefix is copied to directly after it.
    """
    byte_order = root.byte_order
    if source[:4] in BIG_TIFF_SIGNATURES:  # the output is classic TIFF, which all readers support
        prefix_size = 0
    buffer = bytearray(
        source[:prefix_size]
        or struct.pack(byte_order + "2sHI", b"II" if byte_order == "<" else b"MM", 42, 0)
    )

    def append_bytes(data: bytes) -> int:
        buffer.extend(bytes(len(buffer) % 2))
        buffer.extend(data)
        return len(buffer) - len(data)

    def relocate_bytes(start: int, length: int) -> int:
        return (
            start if start + length <= prefix_size else append_bytes(source[start : start + length])
        )

    def store_value(entry: Entry) -> int:
        if entry.offset is not None and entry.offset + len(entry.data) <= prefix_size:
            return entry.offset
        return append_bytes(entry.data)

    def write_directory(directory: Directory) -> int:
        for tag, entry in directory.entries.items():
            if entry.type in CLASSIC_TYPES and (abs(directory.get_floats(tag)) < 2**31).all():
                directory.set_values(tag, CLASSIC_TYPES[entry.type], directory.get_floats(tag))
        for tag, children in directory.children.items():
            tiff_type = IFD if directory.entries[tag].type == IFD else LONG
            directory.set_values(tag, tiff_type, list(map(write_directory, children)) or [0])
        for tag in DATA_TAGS:
            if tag in directory.entries and directory is not image:
                directory.set_values(
                    tag, LONG, [relocate_bytes(*segment) for segment in directory.get_segments(tag)]
                )
        next_offset = write_directory(directory.next) if directory.next else 0
        table = pack_directory(directory, next_offset, store_value)
        if len(table) <= len(directory.byte_range) and directory.byte_range.stop <= prefix_size:
            start = directory.byte_range.start
            buffer[start : start + len(table)] = table
        else:
            start = append_bytes(table)
        directory.byte_range = range(start, start + len(table))
        return start

    if profiles := find_camera_profiles(root, source):
        offsets = [relocate_bytes(*profile) for profile in profiles]
        root.set_values(EXTRA_CAMERA_PROFILES, LONG, offsets)
    image.set_values(STRIP_OFFSETS, LONG, [0])
    image.set_values(STRIP_BYTES, LONG, [len(strip)])
    struct.pack_into(byte_order + "I", buffer, 4, write_directory(root))
    strip_entry = image.byte_range.start + 2 + 12 * sorted(image.entries).index(STRIP_OFFSETS)
    struct.pack_into(byte_order + "I", buffer, strip_entry + 8, append_bytes(b""))
    file.write(buffer)
    file.write(strip)
