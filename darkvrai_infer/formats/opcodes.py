"""The DNG OpcodeList1 tag, which applies to the stored codes, and the bad pixels that it marks."""

import struct
from typing import NamedTuple

import numpy as np

from ..errors import InputError

FIX_BAD_PIXELS_CONSTANT, FIX_BAD_PIXELS_LIST = 4, 5
# MapTable, MapPolynomial, DeltaPerRow and DeltaPerColumn.
CODE_DEPENDENT_OPCODES = {7, 8, 10, 11}
BAYER_PHASES = ("RGGB", "GRBG", "GBRG", "BGGR")
BAYER_PHASE_OFFSETS = {FIX_BAD_PIXELS_CONSTANT: 4, FIX_BAD_PIXELS_LIST: 0}  # in the parameters
SAME_COLOR_OFFSETS = [(y, x) for y in (-2, 0, 2) for x in (-2, 0, 2) if y or x]
MAX_INTERPOLATION_PASSES = 8  # each pass fills two more pixels of a cluster, from each side


class Opcode(NamedTuple):
    identifier: int
    version: int
    flags: int
    parameters: bytes  # big-endian, regardless of the file's byte order


def parse_opcodes(data: bytes) -> list[Opcode]:
    """Parse the bytes of an opcode list tag. Empty `data` gives an empty list."""
    opcodes, offset = [], 4
    for _ in range(int.from_bytes(data[:4], "big")):
        identifier, version, flags, length = struct.unpack_from(">4I", data, offset)
        offset += 16 + length
        if offset > len(data):
            raise InputError(f"is damaged: opcode {identifier} ends after its OpcodeList1 tag")
        opcodes.append(Opcode(identifier, version, flags, data[offset - length : offset]))
    return opcodes


def encode_opcodes(opcodes: list[Opcode]) -> bytes:
    """Return the bytes of an opcode list tag. The inverse of `parse_opcodes`."""
    return struct.pack(">I", len(opcodes)) + b"".join(
        struct.pack(">4I", *opcode[:3], len(opcode.parameters)) + opcode.parameters
        for opcode in opcodes
    )


def set_bayer_phase(opcode: Opcode, pattern: str, origin: tuple[int, int]) -> Opcode:
    """Return `opcode` with its BayerPhase, if any, set for `pattern` at (row, column) `origin`."""
    if (offset := BAYER_PHASE_OFFSETS.get(opcode.identifier)) is None:
        return opcode
    parameters = bytearray(opcode.parameters)
    phase = BAYER_PHASES.index(pattern) ^ (origin[0] % 2 * 2 + origin[1] % 2)
    parameters[offset : offset + 4] = phase.to_bytes(4, "big")
    return opcode._replace(parameters=bytes(parameters))


def find_bad_pixels(opcodes: list[Opcode], codes: np.ndarray) -> np.ndarray | None:
    """Return the bool [H, W] mask of bad pixels, or None without a bad-pixel opcode.

    `codes` is the full stored image, including masked margins, before linearization.
    """
    constants, rectangle_lists = [], []
    for opcode in opcodes:
        if opcode.identifier == FIX_BAD_PIXELS_CONSTANT:
            constants.append(int.from_bytes(opcode.parameters[:4], "big"))
        elif opcode.identifier == FIX_BAD_PIXELS_LIST:
            values = np.frombuffer(opcode.parameters, ">u4").astype(np.int64)
            _, point_count, rectangle_count = values[:3].tolist()
            points = values[3 : 3 + 2 * point_count].reshape(point_count, 2)
            rectangle_lists.append(np.hstack([points, points + 1]))
            rectangle_lists.append(values[3 + 2 * point_count :].reshape(rectangle_count, 4))
    if not constants and not rectangle_lists:
        return None
    mask = np.isin(codes, constants, kind="sort")
    if rectangle_lists:
        rectangles = np.minimum(np.concatenate(rectangle_lists), codes.shape * 2)
        if (rectangles[:, 2:] - rectangles[:, :2]).clip(0).prod(1).sum() > 4 * codes.size:
            raise InputError("is damaged: FixBadPixelsList marks more pixels than the image has")
        for top, left, bottom, right in rectangles.tolist():
            mask[top:bottom, left:right] = True
    return mask


def interpolate_bad_pixels(codes: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return [H, W] `codes` as float32, with each pixel in `mask` interpolated from its color."""
    padded_codes, is_valid = np.pad(codes.astype(np.float32), 2), np.pad(~mask, 2)
    rows, columns = (indices + 2 for indices in mask.nonzero())
    for _ in range(MAX_INTERPOLATION_PASSES):
        neighbor_sum, neighbor_count = np.zeros((2, len(rows)), np.float32)
        for row_offset, column_offset in SAME_COLOR_OFFSETS:
            neighbors = rows + row_offset, columns + column_offset
            neighbor_sum += padded_codes[neighbors] * is_valid[neighbors]
            neighbor_count += is_valid[neighbors]
        if not (has_neighbors := neighbor_count > 0).any():
            break
        filled = rows[has_neighbors], columns[has_neighbors]
        padded_codes[filled] = neighbor_sum[has_neighbors] / neighbor_count[has_neighbors]
        is_valid[filled] = True
        rows, columns = rows[~has_neighbors], columns[~has_neighbors]
    return padded_codes[2:-2, 2:-2]
