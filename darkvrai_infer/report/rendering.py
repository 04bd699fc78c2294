"""Renders mosaics to sRGB or BT.709, with the same settings for noisy and restored frames."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..formats.dng_tags import XYZ_TO_SRGB
from ..formats.frame_file import FrameFile
from ..formats.gain_maps import read_shading_gains
from ..options import MONOCHROME
from .demosaic import demosaic_codes

# A linear value v has the 16-bit code BLACK_CODE + v * UNIT_SCALE, which preserves noise below
# black and highlights above 1.
BLACK_CODE, UNIT_SCALE = 16384, 16384
HEADROOM = 2.9
MID_GRAY = 0.16
MAX_STRETCH = 4  # limits the size of a movie, relative to the longer edge of its mosaic
_LINEAR_VALUES = ((np.arange(65536) - BLACK_CODE) / UNIT_SCALE).clip(0, 1)
SRGB_CURVE = np.rint(
    255
    * np.where(
        _LINEAR_VALUES < 0.0031308,
        12.92 * _LINEAR_VALUES,
        1.055 * _LINEAR_VALUES ** (1 / 2.4) - 0.055,
    )
).astype(np.uint8)
BT709_CURVE = np.rint(
    65535
    * np.where(_LINEAR_VALUES < 0.018, 4.5 * _LINEAR_VALUES, 1.099 * _LINEAR_VALUES**0.45 - 0.099)
).astype(np.uint16)
# By TIFF Orientation value: whether to transpose, the row step and the column step.
ORIENTATION_TRANSFORMS = {
    2: (False, 1, -1), 3: (False, -1, -1), 4: (False, -1, 1),
    5: (True, 1, 1), 6: (True, 1, -1), 7: (True, -1, -1), 8: (True, -1, 1),
}  # fmt: skip


@dataclass(frozen=True)
class RenderSettings:
    """Lens shading, white balance, exposure, color matrix and orientation for one frame or clip."""

    pattern: str
    white_balance: np.ndarray  # gains of red, green and blue
    exposure: float
    to_srgb: np.ndarray
    orientation: int
    description: str  # shown in the report
    pixel_aspect_ratio: float = 1.0  # pixel width over height, before orientation
    shading_gains: np.ndarray | None = None  # [H, W]

    @classmethod
    def from_mosaic(
        cls,
        restored: np.ndarray,
        pattern: str,
        source: FrameFile | None = None,
        area: tuple[slice, slice] = np.s_[:, :],
        stops: float | None = None,
    ) -> "RenderSettings":
        """Derive settings from the [H, W] `restored`, which is `area` of `source`, if any.

        `stops` replaces the automatic exposure. At 0, the sensor's white level is white.
        """
        rgb = _bin_to_rgb(restored, pattern, max(1, max(restored.shape) // 256)).reshape(-1, 3)
        means = rgb.mean(0).clip(1e-5)
        white_balance, to_srgb = (means[1] / means).clip(0.2, 5), np.eye(3)
        description = "white balance from the picture"
        if pattern == MONOCHROME:
            description = "monochrome"
        elif source and (calibration := source.read_color_calibration()):
            matrix, neutral = calibration
            from_srgb = matrix @ np.linalg.inv(XYZ_TO_SRGB)
            white = from_srgb.sum(1)
            if (white > 0).all() and np.linalg.cond(from_srgb) < 100:
                to_srgb = np.linalg.inv(from_srgb / white[:, None])
                description += ", the camera's colour matrix"
            if neutral is not None and (neutral > 0).all() and np.isfinite(neutral).all():
                white_balance = neutral[1] / neutral
                description = description.replace("from the picture", "as shot")
        highlight_level = np.percentile(rgb[:, 1], 98)
        exposure = max(1.0, 1 / max(means[1] / MID_GRAY, highlight_level / 1.5))
        exposure = exposure if stops is None else 2**stops
        shading_gains = read_shading_gains(source, pattern) if source else None
        description += f", exposure {np.log2(exposure):+.1f} stops"
        return cls(
            pattern,
            white_balance,
            exposure,
            to_srgb,
            source.orientation if source else 1,
            description,
            source.pixel_aspect_ratio if source else 1.0,
            None if shading_gains is None else shading_gains[area],
        )

    def crop(self, area: tuple[slice, slice]) -> "RenderSettings":
        """Return the settings for `area` of the frame."""
        gains = self.shading_gains
        return replace(self, shading_gains=None if gains is None else gains[area])

    def render_srgb(self, mosaic: np.ndarray, max_size: int | None = None) -> np.ndarray:
        """Render a float32 [H, W] mosaic to oriented uint8 RGB.

        With `max_size`, the result has square pixels and at most that many per edge. Without it,
        the result has one pixel per mosaic pixel.
        """
        downscale_factor = 1.0 if max_size is None else max(mosaic.shape) / max_size
        if self.shading_gains is not None:
            mosaic = mosaic * self.shading_gains
        if downscale_factor >= 2:
            rgb = _bin_to_rgb(mosaic, self.pattern, downscale_factor / 2)
            codes = self._quantize(rgb * self.white_balance.astype(np.float32))
        else:
            conversion = "GRAY" if self.pattern == MONOCHROME else f"Bayer{self.pattern}"
            codes = self._balance_sites(mosaic)
            codes = cv2.cvtColor(codes, getattr(cv2, f"COLOR_{conversion}2RGB"))
            if downscale_factor > 1:
                codes = _downscale_image(codes, downscale_factor)
        image = self._convert_colors(codes, SRGB_CURVE)
        if max_size and self.pixel_aspect_ratio != 1:
            image = _stretch_image(image, self.pixel_aspect_ratio, max_size)
        return self.apply_orientation(image)

    def render_bt709(self, mosaic: np.ndarray) -> np.ndarray:
        """Render a float32 [H, W] mosaic to oriented uint16 RGB: square pixels, even sizes."""
        codes = self._balance_sites(
            mosaic if self.shading_gains is None else mosaic * self.shading_gains
        )
        if self.pattern == MONOCHROME:
            codes = cv2.cvtColor(codes, cv2.COLOR_GRAY2RGB)
        else:
            codes = demosaic_codes(codes, self.pattern)
        image = self._convert_colors(codes, BT709_CURVE)
        if self.pixel_aspect_ratio != 1:
            image = _stretch_image(image, self.pixel_aspect_ratio, MAX_STRETCH * max(mosaic.shape))
        return self.apply_orientation(image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2])

    def _balance_sites(self, mosaic: np.ndarray) -> np.ndarray:
        """Return the white-balanced and exposed uint16 codes of a float32 [H, W] mosaic."""
        colors = "GGGG" if self.pattern == MONOCHROME else self.pattern
        site_gains = self.white_balance[["RGB".index(color) for color in colors]]
        linear = np.empty_like(mosaic)
        for row, row_gains in enumerate(site_gains.astype(np.float32).reshape(2, 2)):
            np.multiply(mosaic[row::2], np.resize(row_gains, mosaic.shape[1]), out=linear[row::2])
        return self._quantize(linear)

    def _quantize(self, balanced: np.ndarray) -> np.ndarray:
        """Expose the float32 array `balanced` in place, and return its uint16 codes."""
        # Clip all channels at the lowest saturation level; otherwise highlights turn magenta.
        max_value = min(float(self.white_balance.min() * self.exposure), HEADROOM)
        balanced *= np.float32(self.exposure * UNIT_SCALE)
        balanced += BLACK_CODE
        return balanced.clip(0, BLACK_CODE + max_value * UNIT_SCALE, out=balanced).astype(np.uint16)

    def _convert_colors(self, codes: np.ndarray, curve: np.ndarray) -> np.ndarray:
        offset = BLACK_CODE * (1 - self.to_srgb.sum(1, keepdims=True))
        return cv2.LUT(cv2.transform(codes, np.hstack([self.to_srgb, offset])), curve)

    def apply_orientation(self, image: np.ndarray) -> np.ndarray:
        """Transpose and flip an [H, W] or [H, W, C] `image` by the TIFF orientation."""
        transposed, row_step, column_step = ORIENTATION_TRANSFORMS.get(
            self.orientation, (False, 1, 1)
        )
        oriented = image.swapaxes(0, 1) if transposed else image
        return np.ascontiguousarray(oriented[::row_step, ::column_step])


def _bin_to_rgb(mosaic: np.ndarray, pattern: str, downscale_factor: float) -> np.ndarray:
    """Convert each 2x2 cell to one RGB pixel, then downscale by `downscale_factor`."""
    cropped = mosaic[: mosaic.shape[0] // 2 * 2, : mosaic.shape[1] // 2 * 2]
    planes = [_downscale_image(cropped[y::2, x::2], downscale_factor) for y, x in np.ndindex(2, 2)]
    if pattern == MONOCHROME:
        return cv2.merge([np.mean(planes, 0)] * 3)
    red, blue = (planes[pattern.index(color)] for color in "RB")
    return cv2.merge([red, (planes[pattern.index("G")] + planes[pattern.rindex("G")]) / 2, blue])


def _stretch_image(image: np.ndarray, pixel_aspect_ratio: float, max_size: int) -> np.ndarray:
    """Resample `image` to square pixels by enlarging one axis, within `max_size` per edge."""
    size = np.maximum([pixel_aspect_ratio, 1 / pixel_aspect_ratio], 1) * image.shape[1::-1]
    size = np.rint(size * min(1, max_size / size.max())).clip(2).astype(int)
    # INTER_AREA averages only if neither axis is enlarged.
    image = cv2.resize(
        image, np.minimum(size, image.shape[1::-1]).tolist(), interpolation=cv2.INTER_AREA
    )
    return cv2.resize(image, size.tolist(), interpolation=cv2.INTER_LINEAR)


def _downscale_image(image: np.ndarray, factor: float) -> np.ndarray:
    size = [max(1, round(length / factor)) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
