"""Lens shading from the GainMap opcodes of a DNG."""

import struct

import numpy as np

from ..errors import InputError, error_context
from ..imaging.bayer import SITES
from ..options import MONOCHROME
from .frame_file import FrameFile
from .opcodes import parse_opcodes

GAIN_MAP = 9
LINEAR_OPCODES, DEMOSAICED_OPCODES = 51009, 51022  # OpcodeList2 and OpcodeList3
HEADER = struct.Struct(">4i6I4dI")
MAX_MAP_COUNT = 16  # in a list; each takes a pass over the frame


def read_shading_gains(frame: FrameFile, pattern: str) -> np.ndarray | None:
    """Return the float32 [H, W] gain of each site of `frame`, or None if it has no GainMap."""
    gains = None
    for tag in (LINEAR_OPCODES, DEMOSAICED_OPCODES):
        if not (directory := frame.find_tag_directory(tag)):
            continue
        has_colors = tag == DEMOSAICED_OPCODES and pattern != MONOCHROME
        plane_indices = np.array(["RGB".index(c) for c in pattern] if has_colors else [0] * 4)
        with error_context(frame.path, "has a damaged GainMap opcode"):
            opcodes = parse_opcodes(directory.entries[tag].data)
            maps = [opcode.parameters for opcode in opcodes if opcode.identifier == GAIN_MAP]
            if len(maps) > MAX_MAP_COUNT:
                raise InputError(f"has {len(maps)} GainMap opcodes, over {MAX_MAP_COUNT}")
            for parameters in maps:
                gains = np.ones(frame.shape, np.float32) if gains is None else gains
                _apply_gain_map(gains, parameters, plane_indices)
    return gains


def _apply_gain_map(gains: np.ndarray, parameters: bytes, plane_indices: np.ndarray) -> None:
    """Multiply [H, W] `gains` by one map. `plane_indices` has the plane of each site of a cell."""
    top, left, bottom, right, first_plane, plane_count, *fields = HEADER.unpack_from(parameters)
    pitches, point_counts, spacings, origins = np.reshape(fields[:8], (4, 2))
    table = np.frombuffer(parameters, ">f4", offset=HEADER.size)
    table = table.reshape(*point_counts.astype(int), fields[8])
    if not (np.isfinite(table).all() and np.isfinite(fields).all()):
        raise InputError("has a GainMap opcode with NaN or infinite values")
    if bottom <= top or right <= left:  # an empty area means the whole image
        top, left, (bottom, right) = 0, 0, gains.shape
    rows, columns = (
        np.arange(max(start, 0), min(stop, size), int(pitch))
        for start, stop, size, pitch in zip(
            (top, left), (bottom, right), gains.shape, pitches, strict=True
        )
    )
    for (y, x), plane in zip(SITES, plane_indices, strict=True):
        if first_plane <= plane < first_plane + plane_count:
            values = table[..., min(plane, table.shape[-1] - 1)].astype(np.float32)
            sites = rows[rows % 2 == y], columns[columns % 2 == x]
            for axis, indices in enumerate(sites):
                relative = (indices + 0.5) / gains.shape[axis] - origins[axis]
                values = _interpolate_rows(values, relative / (spacings[axis] or 1)).T
            gains[np.ix_(*sites)] *= values


def _interpolate_rows(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate the 2-D `table` linearly at the row `positions`, replicating its edges."""
    fractions, lower = np.modf(positions.clip(0, len(table) - 1))
    first, second = (table.take(lower.astype(int) + step, 0, mode="clip") for step in (0, 1))
    return first + (second - first) * fractions[:, None].astype(np.float32)
