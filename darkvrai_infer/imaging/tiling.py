"""Splits a frame into overlapping tiles, and blends their results with tapered weights."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ..constants import TILE_ALIGNMENT
from ..runtime.cuda_graphs import cache_constant

TILE_OVERLAP = 16  # packed pixels
MIN_TILE_SIZE = 64


@dataclass(frozen=True)
class Tile:
    """A rectangle of packed pixels, which may extend past the bottom and right of the image."""

    rows: range
    columns: range

    @classmethod
    def from_image(cls, image: Tensor) -> "Tile":
        """Return the tile that covers a [..., h, w] `image`."""
        return cls(*map(range, image.shape[-2:]))

    def downscale(self, factor: int) -> "Tile":
        """Return the covering tile in cells of `factor` pixels, which must divide the origin."""
        spans = self.rows, self.columns
        return Tile(*(range(span.start // factor, -(-span.stop // factor)) for span in spans))

    def extract(self, image: Tensor) -> Tensor:
        """Crop a 3-D or 4-D `image` to the tile, replicating its bottom and right edges."""
        cropped = image[
            ..., self.rows.start : self.rows.stop, self.columns.start : self.columns.stop
        ]
        padding = 0, len(self.columns) - cropped.shape[-1], 0, len(self.rows) - cropped.shape[-2]
        return F.pad(cropped, padding, "replicate") if any(padding) else cropped


def plan_tiles(
    height: int, width: int, max_tile_size: int, max_pixel_count: float = math.inf
) -> list[Tile]:
    """Cover a packed frame with equal tiles, limited in edge length and area (packed pixels)."""
    rows = _plan_spans(height, max_tile_size)
    columns = _plan_spans(width, int(min(max_tile_size, max_pixel_count / len(rows[0]))))
    return [Tile(*spans) for spans in product(rows, columns)]


def blend_tiles(results: Iterable[tuple[Tile, Tensor]], template: Tensor) -> Tensor:
    """Blend the tiles' results into an image with the [C, h, w] shape of `template`."""
    weighted_sum, weight_sum = torch.zeros_like(template), torch.zeros_like(template[0])
    for tile, result in results:
        area = slice(tile.rows.start, tile.rows.stop), slice(tile.columns.start, tile.columns.stop)
        height, width = weight_sum[area].shape
        if (height, width) == weight_sum.shape:  # the only tile
            return result[:, :height, :width]
        weight = _make_blend_weights(len(tile.rows), len(tile.columns), template.device)
        weighted_sum[:, *area].addcmul_(result[:, :height, :width], weight[:height, :width])
        weight_sum[area] += weight[:height, :width]
    return weighted_sum.div_(weight_sum)


def _plan_spans(size: int, max_tile_size: int) -> list[range]:
    cell_count, overlap_cell_count = (
        math.ceil(size / TILE_ALIGNMENT),
        TILE_OVERLAP // TILE_ALIGNMENT,
    )
    tile_count = max(
        1,
        math.ceil(
            (cell_count - overlap_cell_count)
            / (max(max_tile_size, MIN_TILE_SIZE) // TILE_ALIGNMENT - overlap_cell_count)
        ),
    )
    tile_cell_count = math.ceil((cell_count + (tile_count - 1) * overlap_cell_count) / tile_count)
    starts = (
        index * (cell_count - tile_cell_count) // max(1, tile_count - 1)
        for index in range(tile_count)
    )
    return [
        range(start * TILE_ALIGNMENT, (start + tile_cell_count) * TILE_ALIGNMENT)
        for start in starts
    ]


@cache_constant
def _make_blend_weights(height: int, width: int, device: torch.device) -> Tensor:
    """Return positive weights that approach 0 at the edges, where context is smallest."""
    positions = (torch.arange(size) + 0.5 for size in (height, width))
    rows, columns = ((x.minimum(x.flip(0)) / TILE_OVERLAP).clamp_max(1) ** 3 for x in positions)
    return torch.outer(rows, columns).to(device)
