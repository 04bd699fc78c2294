"""Arrays that store a mosaic as four half-size planes, and the detection of their order."""

from itertools import combinations

import numpy as np

# The (row, column) Bayer site of each plane, by `--packing`.
PLANE_SITES = {
    "planes": ((0, 0), (0, 1), (1, 0), (1, 1)),
    "rgbg": ((0, 0), (0, 1), (1, 1), (1, 0)),
}
GREEN_PAIRS = {(1, 2): "planes", (0, 3): "planes", (1, 3): "rgbg", (0, 2): "rgbg"}
GRID_SIZE = 4  # blocks per axis, whose means represent a plane
MIN_DISTANCE_RATIO = 3


def merge_planes(planes: np.ndarray, packing: str) -> np.ndarray:
    """Interleave [4, h, w] `planes` into a [2h, 2w] mosaic."""
    mosaic = np.empty((2 * planes.shape[1], 2 * planes.shape[2]), planes.dtype)
    for plane, (y, x) in zip(planes, PLANE_SITES[packing], strict=True):
        mosaic[y::2, x::2] = plane
    return mosaic


def split_planes(mosaic: np.ndarray, packing: str, axis: int) -> np.ndarray:
    """Split an [H, W] `mosaic` into four planes along `axis`. The inverse of `merge_planes`."""
    return np.stack([mosaic[y::2, x::2] for y, x in PLANE_SITES[packing]], axis)


def detect_plane_order(planes: np.ndarray) -> str:
    """Return the packing of [4, h, w] `planes`: `rgbg` if only that makes the greens diagonal."""
    distances = _compute_distances(planes)
    rgbg_distance = min(distances[1, 3], distances[0, 2])
    is_rgbg = MIN_DISTANCE_RATIO * rgbg_distance < min(distances[1, 2], distances[0, 3])
    return "rgbg" if is_rgbg else "planes"


def are_color_planes(images: np.ndarray) -> bool:
    """Whether [4, h, w] `images` are the planes of one frame, and not four mosaics.

    Planes have no 2x2 structure, and exactly two of them, the greens, are alike.
    """
    distances = _compute_distances(images)
    green_pair = min(GREEN_PAIRS, key=distances.__getitem__)
    color_distances = [distances[pair] for pair in distances if len({*pair} & {*green_pair}) == 1]
    height, width = (size // 2 * 2 for size in images.shape[1:])
    site_distance = max(
        max(_compute_distances(split_planes(image[:height, :width], "planes", 0)).values())
        for image in images
    )
    return (
        min(color_distances) > MIN_DISTANCE_RATIO * distances[green_pair]
        and max(color_distances) > 2 * site_distance
    )


def _compute_distances(planes: np.ndarray) -> dict[tuple[int, int], float]:
    """Return the mean absolute difference of the block means of each pair of [4, h, w] `planes`."""
    height, width = (size // GRID_SIZE for size in planes.shape[1:])
    blocks = planes[:, : GRID_SIZE * height, : GRID_SIZE * width]
    means = blocks.reshape(4, GRID_SIZE, height, GRID_SIZE, width).mean((2, 4), np.float64)
    return {(i, j): float(np.abs(means[i] - means[j]).mean()) for i, j in combinations(range(4), 2)}
