"""Builds DNG files byte by byte, in layouts that tifffile does not write."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, SRATIONAL = 1, 2, 3, 4, 5, 7, 10
DTYPES = {BYTE: "u1", ASCII: "u1", SHORT: "u2", LONG: "u4", RATIONAL: "u4", UNDEFINED: "u1"}
DTYPES[SRATIONAL] = "i4"
COMPRESSIONS = {"plain": 1, "jpeg": 7, "deflate": 8, "jxl": 52546}
PREDICTOR_DISTANCES = {2: 1, 34892: 2, 34893: 4}


def pack_ifd(entries, offset, byteorder="<", big_tiff=False):
    """Return an IFD and its values. `entries` maps a tag to (type, values); rationals are flat."""
    count_format, offset_format, inline_size = ("Q", "Q", 8) if big_tiff else ("H", "I", 4)
    table, value_data = struct.pack(byteorder + count_format, len(entries)), b""
    value_offset = offset + len(table) + len(entries) * (4 + 2 * inline_size) + inline_size
    for tag, (tiff_type, values) in sorted(entries.items()):
        field = np.array(list(values), byteorder + DTYPES[tiff_type]).tobytes()
        if len(field) > inline_size:
            field_offset = value_offset + len(value_data)
            value_data += field + bytes(len(field) % 2)
            field = struct.pack(byteorder + offset_format, field_offset)
        count = len(values) // (2 if tiff_type in (RATIONAL, SRATIONAL) else 1)
        entry_format = f"{byteorder}HH{offset_format}{inline_size}s"
        table += struct.pack(entry_format, tag, tiff_type, count, field)
    return table + bytes(inline_size) + value_data


def encode_segment(codes, encoding, bits, byteorder, predictor, component_count):
    codes = np.ascontiguousarray(codes, np.uint8 if bits == 8 else np.uint16)
    if encoding == "jxl":
        return bytes(imagecodecs.jpegxl_encode(codes, lossless=True, effort=1))
    if encoding == "jpeg":
        if codes.shape[1] % component_count == 0:
            codes = codes.reshape(len(codes), -1, component_count)
        return bytes(imagecodecs.jpeg8_encode(codes, lossless=True, bitspersample=bits))
    if distance := PREDICTOR_DISTANCES.get(predictor):
        codes = np.hstack([codes[:, :distance], codes[:, distance:] - codes[:, :-distance]])
    if bits in (8, 16):
        data = codes.astype(codes.dtype.newbyteorder(byteorder)).tobytes()
    else:
        bit_rows = codes[..., None] >> np.arange(bits)[::-1] & 1
        data = np.packbits(bit_rows.reshape(len(codes), -1), axis=1).tobytes()
    return zlib.compress(data) if encoding == "deflate" else data


def build_dng(
    path, codes, *, encoding="plain", bits=16, byteorder="<", big_tiff=False, tile_shape=None,
    rows_per_strip=None, gap_size=0, reverse=False, predictor=1, component_count=2,
    interleave=(1, 1), block_shape=(1, 1), tags=None, edit_segment=bytes, trailer=b"",
):  # fmt: skip
    """Write `codes` as a DNG with black at 0: pixel data, then `trailer`, then the IFD.

    `edit_segment` is applied to the last segment, and `reverse` stores the segments backward.
    """
    height, width = codes.shape
    for axis, factor in enumerate(interleave):
        fields = [np.arange(start, codes.shape[axis], factor) for start in range(factor)]
        codes = codes.take(np.concatenate(fields), axis)
    rows, columns = tile_shape or (rows_per_strip or height, width)
    if tile_shape:
        codes = np.pad(codes, [(0, -height % rows), (0, -width % columns)])
    predictor, segments = predictor if encoding == "deflate" else 1, []
    for top in range(0, height, rows):
        for left in range(0, width, columns):
            segment = codes[top : top + rows, left : left + columns]
            blocks = segment.reshape(-1, block_shape[0], columns // block_shape[1], block_shape[1])
            segment = blocks.swapaxes(1, 2).reshape(segment.shape)
            segments.append(
                encode_segment(segment, encoding, bits, byteorder, predictor, component_count)
            )
    segments[-1] = edit_segment(segments[-1])
    data, offsets = bytearray(16), [0] * len(segments)
    for index in range(len(segments))[:: -1 if reverse else 1]:
        offsets[index] = len(data)
        data += segments[index] + b"\xa5" * gap_size
    data += trailer + bytes((len(data) + len(trailer)) % 2)
    lengths = list(map(len, segments))
    layout = {322: [columns], 323: [rows], 324: offsets, 325: lengths}
    layout = layout if tile_shape else {273: offsets, 278: [rows], 279: lengths}
    layout |= {254: [0], 256: [width], 257: [height], 50717: [2**bits - 1]}
    shorts = {258: [bits], 259: [COMPRESSIONS[encoding]], 262: [32803], 277: [1], 317: [predictor]}
    shorts |= {33421: [2, 2], 50974: block_shape, 50975: interleave[:1], 52547: interleave[1:]}
    entries = {tag: (LONG, values) for tag, values in layout.items()}
    entries |= {tag: (SHORT, values) for tag, values in shorts.items()}
    entries |= {33422: (BYTE, [0, 1, 1, 2]), 50706: (BYTE, [1, 4, 0, 0]), 50708: (ASCII, b"T\0")}
    fields = ("HHHQ", 43, 8, 0, len(data)) if big_tiff else ("HI", 42, len(data))
    header = {"<": b"II", ">": b"MM"}[byteorder] + struct.pack(byteorder + fields[0], *fields[1:])
    data[: len(header)] = header
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(data + pack_ifd(entries | (tags or {}), len(data), byteorder, big_tiff))
    return Path(path)


def pack_opcodes(*opcodes):
    """Return an OpcodeList1 entry of (identifier, unsigned 32-bit parameters) `opcodes`."""
    data = struct.pack(">I", len(opcodes))
    for identifier, values in opcodes:
        data += np.array([identifier, 0x01030000, 0, 4 * len(values), *values], ">u4").tobytes()
    return {51008: (UNDEFINED, data)}
