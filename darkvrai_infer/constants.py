"""Sizes and signal levels used by several layers."""

WINDOW_LENGTH = 10  # frames per network input; the last is the reference
TILE_ALIGNMENT = (
    16  # packed pixels: tile sizes and origins are multiples of it, and local pooling spans it
)
FLOW_CELL_SIZE = 4  # packed pixels per flow vector, along each axis
SATURATION_LEVEL = 0.999  # samples at or above this normalized level are clipped
