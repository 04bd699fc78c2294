"""The neighbors of sites, as indices into flattened [4, h, w] planes, reflected at the edges."""

import torch
from torch import Tensor

from ..runtime.cuda_graphs import cache_constant

# (y, x): the 4 edge neighbors, then the 4 diagonal neighbors.
NEIGHBOR_OFFSETS = ((-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1))


def get_neighborhoods(planes: Tensor, sites: Tensor) -> Tensor:
    """Return [site_count, 9] indices: each of `sites`, then its neighbors in its own plane."""
    return _look_up_sites(planes, sites, False)


def get_adjacent_sites(planes: Tensor, sites: Tensor) -> tuple[Tensor, Tensor]:
    """Return the [site_count, 8] neighbors in the mosaic, and which sites are not at an edge."""
    terms = _look_up_sites(planes, sites, True)
    return terms[:, :-1], terms[:, -1] == 0


def _look_up_sites(planes: Tensor, sites: Tensor, in_mosaic: bool) -> Tensor:
    _, height, width = planes.shape
    row_terms, column_terms, parities = _make_tables(height, width, in_mosaic, planes.device)
    rows = sites // width  # of the planes stacked vertically
    return row_terms[rows] + column_terms[parities[rows], sites % width]


@cache_constant
def _make_tables(height: int, width: int, in_mosaic: bool, device: torch.device) -> list[Tensor]:
    """Return the index terms by row, [4 * h, 9], and by parity and column, [2, w, 9], and the
    column parity of each row. With `in_mosaic`, the last term is nonzero at an edge."""
    offsets, parity, tables = torch.tensor(NEIGHBOR_OFFSETS).T, torch.arange(2).view(2, 1, 1), []
    strides = (2 * height * width, width), (height * width, 1)
    for size, shifts, (plane_stride, stride) in zip((height, width), offsets, strides, strict=True):
        position = torch.arange(size).view(-1, 1).expand(2, -1, -1)
        if in_mosaic:
            adjacent = _reflect_positions(2 * position + parity + shifts, 2 * size)
            terms = [
                adjacent % 2 * plane_stride + adjacent // 2 * stride,
                position % (size - 1) == 0,
            ]
            tables.append(torch.cat(terms, 2))
        else:
            positions = torch.cat([position, _reflect_positions(position + shifts, size)], 2)
            tables.append(parity * plane_stride + positions * stride)
    row_terms = tables[0].repeat_interleave(2, 0).flatten(0, 1)
    return [x.to(device) for x in (row_terms, tables[1], torch.arange(4 * height) // height % 2)]


def _reflect_positions(positions: Tensor, size: int) -> Tensor:
    return torch.minimum(positions.abs(), 2 * (size - 1) - positions)
