"""A window of aligned frames, which it warps into the inputs of the network and the estimator."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..constants import FLOW_CELL_SIZE, WINDOW_LENGTH
from ..imaging.resample_opencv import upsample_bilinear
from ..imaging.tiling import Tile
from ..runtime.cuda_graphs import cache_constant, can_skip
from ..sensor.noise import MIN_READ_VARIANCE, EstimateNoise, Noise
from ..sensor.noise_blocks import sample_blocks, select_matching_blocks
from .bayer_spline import BayerSpline, sample_splines
from .illumination import expand_segments

CPU_BATCH_PIXELS = 150_000  # packed pixels of all neighbors in a batch, sized for the cache


def get_neighbor_batch_size(image: Tensor) -> int:
    """Return how many neighbors of the size of `image`, [..., h, w], to process at once."""
    return max(1, CPU_BATCH_PIXELS // image.shape[-2:].numel()) if image.is_cpu else WINDOW_LENGTH


class Window(NamedTuple):
    """A reference and its N neighbors, near to far. Tiles are warped on demand, to save memory."""

    planes: Tensor  # of the reference, [4, h, w]
    splines: Sequence[BayerSpline] = ()
    flows: Tensor | None = None  # [N, 2, h/4, w/4], in packed pixels
    gains: Tensor | None = None  # [N, 1, 1, 1]
    local_gains: Sequence[Tensor | None] = ()  # further factors, as from `estimate_local_gain`
    unaligned_planes: Sequence[Tensor] = ()  # the neighbors, if there are no `splines`
    is_noise_free: bool = False

    @torch.no_grad()
    def estimate_noise(self, estimate_noise: EstimateNoise) -> Noise:
        """Estimate the reference's noise, with each block's best match among the neighbors."""
        if self.is_noise_free:
            zero = self.planes.new_zeros(())
            return Noise(zero, zero + MIN_READ_VARIANCE, zero)
        blocks = sample_blocks(self.planes)
        if self.splines or self.unaligned_planes:
            candidates = self._read_neighbor_blocks(blocks)[None]
            blocks = select_matching_blocks(blocks[None], candidates)[0]
        return estimate_noise(self.planes, blocks)

    def read_tiles(self, tiles: Sequence[Tile]) -> tuple[Tensor, Tensor, Tensor]:
        """The network's `frames` and `valid`, far to near, and its `flows`, for tiles of one size.

        `valid` is false outside a frame, and where the reference fills a short window.
        """
        shape = len(tiles[0].rows), len(tiles[0].columns)
        frames = self.planes.new_empty(len(tiles), WINDOW_LENGTH, 4, *shape)
        valid = frames.new_zeros(len(tiles), WINDOW_LENGTH, *shape, dtype=torch.bool)
        cell_shape = (-(-size // FLOW_CELL_SIZE) for size in shape)
        flows = frames.new_zeros(len(tiles), WINDOW_LENGTH, 2, *cell_shape)
        first = WINDOW_LENGTH - 1 - len(self.splines or self.unaligned_planes)
        for index, tile in enumerate(tiles):
            planes, valid_mask, tile_flows = frames[index], valid[index], flows[index]
            for slot, source in enumerate([self.planes, *self.unaligned_planes], 1):
                planes[-slot] = tile.extract(source)
                valid_mask[-slot].fill_(True)
            if first:
                planes[:first] = planes[-1]
            if self.flows is not None:
                tile_flows[first:-1] = tile.downscale(FLOW_CELL_SIZE).extract(self.flows).flip(0)
                self._warp_neighbors(tile, planes[first:-1], valid_mask[first:-1])
        return frames, valid, flows

    def read_full_frame(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return `read_tiles` of one tile that covers the frame, without the batch axis."""
        frames, valid, flows = self.read_tiles([Tile.from_image(self.planes)])
        return frames[0], valid[0], flows[0]

    def _warp_neighbors(self, tile: Tile, planes: Tensor, valid: Tensor) -> None:
        """Write `tile` of the neighbors, far to near, to `planes` and `valid`."""
        assert self.flows is not None and self.gains is not None
        (height, width), device = self.planes.shape[1:], self.planes.device
        pixels, center, half_size = _make_tile_coordinates(tile, height, width, device)
        for batch in batched(range(len(planes)), get_neighbor_batch_size(planes)):
            coordinates = _upsample_tile_flow(self.flows[batch[0] : batch[-1] + 1], tile) + pixels
            splines = self.splines[batch[0] : batch[-1] + 1]
            sample_splines(splines, coordinates, [planes[-1 - index] for index in batch])
            x, y = coordinates.sub_(center).abs_().sub_(half_size).unbind(1)
            valid[len(valid) - 1 - batch[-1] :][: len(batch)] = x.clamp_min_(y).flip(0) <= 0
        if not can_skip(self.gains != 1):
            planes *= self.gains.flip(0)
        for index, local_gain in enumerate(self.local_gains):
            if local_gain is not None:
                segments = Tile(tile.rows, range(local_gain.shape[3])).extract(local_gain)
                gain = expand_segments(segments, width)[0]
                planes[-1 - index] *= Tile(range(len(tile.rows)), tile.columns).extract(gain)

    def _read_neighbor_blocks(self, blocks: Tensor) -> Tensor:
        """Return each neighbor at the reference's `blocks`, warping nothing else."""
        if self.flows is None or self.gains is None:
            return torch.stack([sample_blocks(planes) for planes in self.unaligned_planes])
        pixels, grid = _make_block_coordinates(*self.planes.shape[1:], self.planes.device)
        flows = F.grid_sample(self.flows.flatten(0, 1)[None], grid, "bilinear", "border", False)
        coordinates = flows.view(-1, *pixels.shape).add_(pixels)
        warped = blocks.new_empty(len(coordinates), 4, *pixels.shape[1:])
        sample_splines(self.splines, coordinates, warped.unbind())
        warped = warped.mul_(self.gains).unflatten(3, blocks.shape[2:]).transpose(1, 2)
        for neighbor_blocks, local_gain in zip(warped, self.local_gains, strict=True):
            if local_gain is not None:
                neighbor_blocks *= sample_blocks(
                    expand_segments(local_gain, self.planes.shape[2])[0]
                )
        return warped


@cache_constant
def _make_tile_coordinates(
    tile: Tile, height: int, width: int, device: torch.device
) -> list[Tensor]:
    """Return the x and y of each pixel, [2, h, w], then the frame's center and half size.

    Beyond the bottom and right of the frame, the edge coordinates are replicated.
    """
    y, x = (
        torch.arange(span.start, span.stop).clamp_max(size - 1).float()
        for span, size in ((tile.rows, height), (tile.columns, width))
    )
    half_size = torch.tensor([width / 2, height / 2]).view(2, 1, 1)
    pixels = torch.stack(torch.meshgrid(x, y, indexing="xy"))
    return [tensor.to(device) for tensor in (pixels, half_size - 0.5, half_size)]


@cache_constant
def _make_block_coordinates(height: int, width: int, device: torch.device) -> list[Tensor]:
    """Return the x and y of the blocks' pixels, [2, block_count, pixel_count], and their
    `grid_sample` coordinates in a cell flow."""
    axes = torch.arange(float(width)), torch.arange(float(height))
    blocks = sample_blocks(torch.stack(torch.meshgrid(*axes, indexing="xy")))
    pixels = blocks.flatten(2).transpose(0, 1).contiguous()
    padded_size = (torch.tensor([width, height]) / FLOW_CELL_SIZE).ceil() * FLOW_CELL_SIZE
    grid = (2 * pixels.permute(1, 2, 0)[None] + 1) / padded_size - 1
    return [pixels.to(device), grid.to(device)]


def _upsample_tile_flow(flows: Tensor, tile: Tile) -> Tensor:
    cells = Tile(_get_padded_cell_range(tile.rows), _get_padded_cell_range(tile.columns))
    top = tile.rows.start - FLOW_CELL_SIZE * cells.rows.start
    left = tile.columns.start - FLOW_CELL_SIZE * cells.columns.start
    pixel_flows = upsample_bilinear(cells.extract(flows).contiguous(), FLOW_CELL_SIZE)
    return pixel_flows[..., top : top + len(tile.rows), left : left + len(tile.columns)]


def _get_padded_cell_range(span: range) -> range:
    return range(max(0, span.start // FLOW_CELL_SIZE - 1), span.stop // FLOW_CELL_SIZE + 2)
