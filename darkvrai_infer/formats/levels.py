"""Checks that black and white levels fit a frame's codes, and the cost of rounding to codes."""

import math

import numpy as np

from ..errors import InputError

MAX_SAMPLE_VALUE = 4.0  # white is 1, so a larger magnitude indicates unnormalized data
SAMPLED_ROW_COUNT = 16
ROUNDING_VARIANCE = 1 / 12  # in squared codes
MEDIAN_DIFFERENCE_PER_SIGMA = 6 * 0.6745  # the filter's norm times the median of |N(0, 1)|
MIN_RESIDUAL_RATIO = 10**-1.5  # residual over input noise variance, at a gain of 15 dB


def scale_to_16_bits(white: float) -> float:
    """Return the power of two that scales `white` to 16 bits.

    Restored pixels have less noise than one source code, so quantizing them at the source bit depth
    would add noise.
    """
    return 2.0 ** (16 - int(white).bit_length())


def check_levels(codes: np.ndarray, black: float, white: float) -> None:
    """Raise `InputError`, with the likely fix, if the [H, W] `codes` contradict the levels."""
    rows = _sample_rows(codes)
    values = rows.astype(np.float64)
    if white <= MAX_SAMPLE_VALUE or not np.isfinite(values).all():
        return  # normalized floats are checked by `validate_mosaic`
    if fix := _find_level_fix(rows, values, black, white):
        raise InputError(
            f"has values from {codes.min():g} to {codes.max():g}, which do not fit "
            f"black={black:g} and white={white:g}; {fix}"
        )


def estimate_rounding_loss(mosaic: np.ndarray, code_range: float, strength: float) -> float:
    """Estimate the PSNR loss, in dB, of rounding the restored version of a noisy [H, W] `mosaic`.

    `code_range` is the number of output codes from black to white.
    """
    # Second differences between same-color pixels, along both axes, cancel most of the texture.
    rows = _sample_rows(mosaic[:-4]) - 2 * _sample_rows(mosaic[2:-2]) + _sample_rows(mosaic[4:])
    differences = np.abs(rows[:, :-4] - 2 * rows[:, 2:-2] + rows[:, 4:]) * code_range
    differences = differences[differences > 1e-3]  # borders and clipped areas are constant
    if not strength or not differences.size:
        return 0.0
    variance = float(np.median(differences) / MEDIAN_DIFFERENCE_PER_SIGMA) ** 2
    residual_variance = variance * (MIN_RESIDUAL_RATIO + (1 - strength) ** 2)
    return 10 * math.log10(1 + ROUNDING_VARIANCE / residual_variance)


def _sample_rows(image: np.ndarray) -> np.ndarray:
    return image[:: len(image) // SAMPLED_ROW_COUNT | 1]  # an odd step samples all Bayer sites


def _find_level_fix(rows: np.ndarray, values: np.ndarray, black: float, white: float) -> str | None:
    """Return the likely fix if the levels do not fit `rows`, whose float64 copy is `values`."""
    max_code, max_value = 2 ** int(white).bit_length() - 1, values.max()
    is_integer = rows.dtype.kind != "f"
    # Codes that are aligned to the most significant of 16 bits are multiples of `alignment`.
    alignment = 65536 // (max_code + 1)
    is_aligned = alignment > 1 and max_value > max_code and not (values % alignment).any()
    # A sensor may saturate slightly above the white level, at one value for each Bayer site.
    excess_values = values[values > max_code]
    is_out_of_range = (
        excess_values.size > 0.25 * values.size and len(np.unique(excess_values)) > 4
    ) or np.count_nonzero(excess_values > MAX_SAMPLE_VALUE * white) > 0.002 * values.size
    if is_integer and rows.itemsize == 2:
        swapped = rows.byteswap()
        fits_if_swapped = is_out_of_range and 0 <= swapped.min() <= swapped.max() <= max_code
        if fits_if_swapped or _is_smoother(swapped, rows):
            return (
                "its byte order seems reversed: swap the bytes, or for a dump, "
                "switch --packing between raw16 and raw16be"
            )
    if is_aligned and values.min() < max_value:
        return (
            f"its codes seem multiplied by {alignment}: "
            f"try --black {black * alignment:g} --white {white * alignment:g}"
        )
    if is_out_of_range:
        return "its bit depth seems higher: set --black and --white in the file's codes"
    if not is_integer and white >= 255 and max_value <= 1.5 and (values % 1).any():
        return "it seems normalized already: omit --black and --white"
    # Zeros are excluded, since borders and dropped frames consist of them.
    positive_values = values[values > 0]
    if np.count_nonzero(positive_values < 0.75 * black - 1) > 0.5 * max(
        positive_values.size, values.size / 8
    ):
        return "most are far below black: set --black and --white in the file's codes"
    return None


def _is_smoother(swapped: np.ndarray, rows: np.ndarray) -> bool:
    """Whether `swapped`, the byte-swapped copy of 16-bit `rows`, is much more like an image."""
    low_bytes = rows & 0xFF
    if np.mean(low_bytes[:, 2:] != low_bytes[:, :-2]) < 0.01:
        return False  # 8-bit codes in the high byte are valid, and smoother if swapped
    swapped_gradient, gradient = (
        np.abs(np.subtract(codes[:, 2:], codes[:, :-2], dtype=np.int32)).mean()
        for codes in (swapped, rows)
    )
    return bool(8 * swapped_gradient < gradient and np.mean(low_bytes > 0) > 0.25)
