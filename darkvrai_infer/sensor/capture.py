"""Converts input mosaics to packed planes, with borders cropped and repeated frames detected."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..imaging.bayer import PlaneLayout
from ..runtime.transfers import upload_frame
from .borders import Area, find_image_area
from .filter_layout import classify_filter_layout
from .stripes import measure_column_profiles


@dataclass(frozen=True)
class Layout:
    """The image area within a mosaic, and its Bayer packing."""

    area: Area
    packing: PlaneLayout


@dataclass(eq=False)
class Capture:
    """The packed image of one input mosaic, float32 [4, h, w], before any correction."""

    planes: Tensor
    layout: Layout | None = None
    bordered_mosaic: Tensor | None = None  # the input, in host memory, if it has borders
    filter_layout: str | None = None  # from `classify_filter_layout`

    @property
    def is_monochrome(self) -> bool:
        """Whether the sensor has no color filter."""
        return self.layout is not None and self.layout.packing.is_monochrome

    @cached_property
    def column_profiles(self) -> Tensor:
        """The column means per horizontal band, [4, BAND_COUNT, w]."""
        return measure_column_profiles(self.planes)

    def unpack_bayer(self, planes: Tensor) -> Tensor:
        """Return the mosaic of `planes`, [4, h, w], without the borders."""
        assert self.layout
        return self.layout.packing.unpack_bayer(planes)

    def add_borders(self, image: Tensor) -> Tensor:
        """Return a new [H, W] mosaic: `image`, from `unpack_bayer`, within the input's borders."""
        if self.layout is None or self.bordered_mosaic is None:
            return image.clone()
        mosaic = self.bordered_mosaic.clone()
        mosaic[self.layout.area] = image
        return mosaic


class MosaicPacker:
    """Converts the [H, W] mosaics of one clip, in host memory, to captures on `device`."""

    def __init__(self, packing: PlaneLayout, device: torch.device) -> None:
        self.packing, self.device = packing, device
        self._last: tuple[Tensor, Capture] | None = None

    def pack_mosaic(self, mosaic: Tensor) -> Capture:
        """Return the capture of `mosaic`; for a repeated one, the same object again.

        The tests that determine shapes read few samples, and run before the upload.
        """
        if self._last is None or not _is_equal(mosaic, self._last[0]):
            rows, columns = area = find_image_area(mosaic)
            image = mosaic[area]
            mirrored = self.packing.mirrored != bool((rows.start + columns.start) % 2)
            layout = Layout(area, replace(self.packing, shape=image.shape, mirrored=mirrored))
            planes = layout.packing.pack_bayer(upload_frame(mosaic, self.device)[area])
            bordered_mosaic = None if image.shape == mosaic.shape else mosaic
            capture = Capture(planes, layout, bordered_mosaic, classify_filter_layout(image))
            self._last = mosaic, capture
        return self._last[1]


def _is_equal(first: Tensor, second: Tensor) -> bool:
    middle = len(first) // 2  # one row tells almost all frames apart
    return torch.equal(first[middle], second[middle]) and torch.equal(first, second)
