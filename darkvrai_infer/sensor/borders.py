"""Detects non-image lines at a mosaic's edges: letterboxing, padding and embedded data rows."""

import torch
from torch import Tensor

from ..constants import SATURATION_LEVEL

MIN_IMAGE_SIZE = 24
MAX_DATA_ROW_COUNT = 8
# Regions clipped at white or black end gradually. In the image line adjacent to a true border, at
# most this fraction of the samples equal their predecessor.
MAX_EQUAL_FRACTION = 0.75
DATA_ROUGHNESS_RATIO = 8  # min ratio of a data row's roughness to any nearby image row's

Area = tuple[slice, slice]


def find_image_area(mosaic: Tensor) -> Area:
    """Return the row and column slices of `mosaic`, [H, W], that exclude its borders."""
    rows = _trim_lines(mosaic, has_data_rows=True)
    columns = _trim_lines(mosaic[rows].T, has_data_rows=False)
    # Wide constant side borders dominate the row statistics, so repeat without those columns.
    if columns != slice(0, mosaic.shape[1]):
        rows = _trim_lines(mosaic[:, columns], has_data_rows=True)
    return rows, columns


def _trim_lines(lines: Tensor, has_data_rows: bool) -> slice:
    indices = torch.arange(len(lines), device=lines.device)
    margins = []
    for order in (indices, indices.flip(0)):
        margin = _count_constant_lines(lines, order)
        if has_data_rows:
            margin += _count_data_rows(lines[order[margin : margin + 2 * MAX_DATA_ROW_COUNT]])
        margins.append(margin)
    start, stop = margins[0], len(lines) - margins[1]
    return slice(start, stop) if stop - start >= MIN_IMAGE_SIZE else slice(0, len(lines))


def _count_constant_lines(lines: Tensor, order: Tensor) -> int:
    """Count the leading lines in `order` that are constant per color; 0 if they end gradually."""
    line_count, chunk_size = 0, 2
    while line_count < len(order):
        chunk = lines[order[line_count : line_count + chunk_size]]
        for fraction in _measure_equal_fraction(chunk).tolist():
            if fraction < 1:
                return line_count if fraction <= MAX_EQUAL_FRACTION else 0
            line_count += 1
        chunk_size *= 4
    return 0


def _count_data_rows(rows: Tensor) -> int:
    """Count the leading `rows` of embedded data: much rougher than the image, or padded."""
    if len(rows) < 2 * MAX_DATA_ROW_COUNT:
        return 0
    roughness = (rows[:, 2:] - rows[:, :-2]).abs().median(1).values
    equal_fraction = _measure_equal_fraction(rows)
    image_roughness = roughness[MAX_DATA_ROW_COUNT:]
    is_rough = roughness > DATA_ROUGHNESS_RATIO * image_roughness.max()
    is_padding = equal_fraction > (0.5 + equal_fraction[MAX_DATA_ROW_COUNT:].max())
    is_data = ((is_rough | is_padding) & (image_roughness.min() > 0))[:MAX_DATA_ROW_COUNT]
    return int(is_data.cumprod(0).sum())


def _measure_equal_fraction(lines: Tensor) -> Tensor:
    """Per line, the fraction of unsaturated samples equal to their same-color predecessor."""
    return ((lines[:, 2:] == lines[:, :-2]) & (lines[:, 2:] < SATURATION_LEVEL)).float().mean(1)
