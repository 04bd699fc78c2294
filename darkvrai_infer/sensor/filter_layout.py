"""Validates the declared color filter array (CFA) layout against the image content."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from ..imaging.bayer import pack_bayer

REGION_COUNT = 4  # per axis
MAX_REGION_ROW_COUNT = 16  # packed rows sampled per region
MIN_CONTRAST = 0.08  # between two phases of one plane, as a fraction of their sum
MIN_T_STATISTIC = 8

LAYOUT_ERROR_MESSAGES = {
    "dual ISO": "the frames are dual ISO: their row pairs alternate between two gains; "
    "merge them first, for example with MLV App or cr2hdr",
    "Quad Bayer": "the frames are Quad Bayer: their colors repeat in blocks of 2x2 sites; "
    "export them binned or remosaiced to a 2x2 Bayer pattern",
}


class LayoutError(InputError):
    """The frames are not 2x2 Bayer mosaics. The message does not name their file."""


def check_bayer_layout(layouts: Sequence[str | None]) -> None:
    """Raise `LayoutError` if all `layouts`, from `classify_filter_layout`, have the same name."""
    if layouts[0] and len(set(layouts)) == 1:
        raise LayoutError(LAYOUT_ERROR_MESSAGES[layouts[0]])


def contradicts_pattern(mosaic: Tensor, pattern: str) -> bool:
    """Whether the greens of `mosaic`, [H, W], are clearly on the diagonal opposite `pattern`'s."""
    planes = pack_bayer(mosaic[: mosaic.shape[0] // 2 * 2, : mosaic.shape[1] // 2 * 2])
    rows, columns = (min(8, size // 8) for size in planes.shape[1:])
    a, b, c, d = F.adaptive_avg_pool2d(planes, (rows, columns))
    green_difference, red_blue_difference = (
        ((a - d), (b - c)) if pattern.startswith("G") else ((b - c), (a - d))
    )
    # Red and blue may be equal by chance, so also require a difference that true greens would not
    # have, relative to the signal level and the noise.
    tolerance = 0.05 * planes.mean().abs() + 0.1 * planes[0].diff().abs().mean()
    return bool(
        green_difference.abs().mean()
        > torch.maximum(2 * red_blue_difference.abs().mean(), tolerance)
    )


def classify_filter_layout(mosaic: Tensor) -> str | None:
    """Name a non-Bayer layout from its period of 4 sites in `mosaic`, [H, W], or return None."""
    height, width = (size // (4 * REGION_COUNT) * 4 for size in mosaic.shape)
    regions = mosaic[: REGION_COUNT * height, : REGION_COUNT * width].unflatten(0, (-1, height))
    phase_rows = regions[:, : 2 * MAX_REGION_ROW_COUNT].unflatten(1, (-1, 4)).mean(1)
    cells = phase_rows.unflatten(2, (REGION_COUNT, -1, 4)).mean(3).transpose(1, 2).flatten(0, 1)
    means = pack_bayer(cells).permute(2, 3, 1, 0).cpu()  # [row phase, column phase, plane, region]
    (a, b), (c, d) = means

    def compare_phases(first: Tensor, second: Tensor) -> Tensor:
        """Per plane, whether the contrast between two phases is significant."""
        contrast = (first - second) / (first.abs() + second.abs() + 1e-9)
        standard_error = contrast.std(1) / REGION_COUNT
        return contrast.mean(1).abs() > (MIN_T_STATISTIC * standard_error).clamp_min(MIN_CONTRAST)

    differs_vertically, differs_horizontally = (
        compare_phases(a, c) | compare_phases(b, d),
        compare_phases(a, b) | compare_phases(c, d),
    )
    if differs_vertically.all() and not differs_horizontally.any():
        return "dual ISO"
    has_green_diagonal = ~(compare_phases(a, d) & compare_phases(b, c))
    return (
        "Quad Bayer"
        if (differs_vertically & differs_horizontally & has_green_diagonal).all()
        else None
    )
