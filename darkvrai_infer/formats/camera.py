"""Proprietary camera RAW formats, read through rawpy and written as DNG."""

import io
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from ..errors import InputError
from ..options import BAYER_PATTERNS
from . import dng_tags
from . import tiff_directories as tiff
from .dng import DngFile
from .dng_tags import XYZ_TO_SRGB
from .exif import add_missing_tags, read_camera_tags
from .frame_file import FrameFile, check_length, check_shape
from .opcodes import interpolate_bad_pixels

if TYPE_CHECKING:
    import rawpy

ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # TIFF Orientation, by LibRaw's `flip`
MAX_PIXELS_PER_BYTE = 16  # far above the compression ratio of any camera
ESTIMATED_HEADROOM = 1.07  # LibRaw divides `white_level` by it for Nikon files
PANASONIC_SIGNATURE, PANASONIC_RAW_FORMAT = b"IIU\0", 45


class CameraFile(FrameFile):
    """A camera RAW file with a 2x2 Bayer filter."""

    name, default_output = "camera RAW", "dng"
    suffixes = (
        ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".erf", ".iiq", ".kdc", ".mef", ".mos",
        ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw",
    )  # fmt: skip

    def _read_header(self) -> None:
        import rawpy  # lazy import: only camera RAW files need it

        data = self.path.read_bytes()  # `open_file` accepts only UTF-8 paths
        with rawpy.RawPy() as raw:
            raw.open_buffer(io.BytesIO(data))
            height, width = check_shape((raw.sizes.raw_height, raw.sizes.raw_width))
            check_length(len(data), height * width // MAX_PIXELS_PER_BYTE)
            self._unpack_only_frame(raw)  # only then does LibRaw set many cameras' levels
            if (
                raw.raw_type != rawpy.RawType.Flat
                or raw.raw_pattern is None
                or raw.raw_pattern.shape != (2, 2)
            ):
                raise InputError(
                    "is linear, monochrome or X-Trans; only 2x2 Bayer RAW is supported"
                )
            color_indices = raw.raw_colors_visible[:2, :2]
            self.pattern = "".join(
                chr(raw.color_desc[color_index]) for color_index in color_indices.flat
            )
            if self.pattern not in BAYER_PATTERNS:
                raise InputError(f"has CFA pattern {self.pattern}; only Bayer RAW is supported")
            self.pattern = self.options.pattern or self.pattern
            self._codes = raw.raw_image_visible.copy()  # LibRaw frees the buffer on close
            self.shape = check_shape(self._codes.shape)
            self._read_levels(raw, color_indices)
            self._read_color(raw)
            self.camera_tags = read_camera_tags(data)
            add_missing_tags(self.camera_tags, raw)
            self._read_geometry(raw.sizes, self.camera_tags)
        self._is_zero_defective = _marks_defects_with_zero(data)

    def _unpack_only_frame(self, raw: "rawpy.RawPy") -> None:
        import rawpy

        # rawpy has no frame count. Frame 1 of Canon's Dual Pixel RAW is a component of frame 0.
        raw.set_unpack_params(shot_select=2 if self.path.suffix.lower() in (".cr2", ".cr3") else 1)
        try:
            raw.unpack()
        except rawpy.LibRawRequestForNonexistentImageError:
            raw.set_unpack_params(shot_select=0)
            raw.unpack()
        else:
            raise InputError("contains several raw frames; export one frame per DNG file")

    def _read_levels(self, raw: "rawpy.RawPy", color_indices: np.ndarray) -> None:
        black_levels = np.array(raw.black_level_per_channel, np.float32)[color_indices]
        # `white_level` is often only the maximum of the bit depth. The clipping level is invalid if
        # it is for another bit depth, or is LibRaw's estimate for a file that states none.
        clipping_level = min(raw.camera_white_level_per_channel or [0])
        is_valid = max(black_levels.max(), raw.white_level / 4) < clipping_level < raw.white_level
        is_valid &= abs(clipping_level - raw.white_level / ESTIMATED_HEADROOM) > 1
        self.black, self.white = self.options.get_levels(
            float(black_levels.max()), clipping_level if is_valid else raw.white_level
        )
        if self.options.black is not None:
            black_levels[:] = self.black
        self._black_levels = dng_tags.BlackLevels(self.shape, black_levels)

    def _read_color(self, raw: "rawpy.RawPy") -> None:
        daylight = np.array(raw.daylight_whitebalance[:3])
        as_shot = np.array(raw.camera_whitebalance[:3])
        white_balance = as_shot if (as_shot > 0).all() else daylight
        self._neutral = white_balance[1] / white_balance
        self._matrix = np.array(raw.rgb_xyz_matrix[:3])
        if not self._matrix.any():  # derive it from the file's camera-to-sRGB matrix
            to_srgb = raw.color_matrix[:, :3] if raw.color_matrix.any() else np.eye(3)
            self._matrix = np.linalg.inv(to_srgb) / daylight[:, None] * daylight[1] @ XYZ_TO_SRGB

    def _read_geometry(self, sizes: "rawpy.ImageSizes", tags: tiff.Directory) -> None:
        self.orientation = ORIENTATIONS[sizes.flip % 8]
        if 0 < sizes.pixel_aspect < 100 and sizes.pixel_aspect != 1:
            self.pixel_aspect_ratio = sizes.pixel_aspect
            scale = np.maximum([sizes.pixel_aspect, 1 / sizes.pixel_aspect], 1)
            tags.set_rationals(dng_tags.DEFAULT_SCALE, tiff.RATIONAL, scale, 10000)
        # LibRaw's crop is relative to the stored image, and DNG's to the visible area.
        origin = np.subtract(
            (sizes.crop_left_margin, sizes.crop_top_margin), (sizes.left_margin, sizes.top_margin)
        ).clip(0)
        size = np.minimum((sizes.crop_width, sizes.crop_height), self.shape[::-1] - origin)
        if (size > 0).all():
            tags.set_values(dng_tags.CROP_ORIGIN, tiff.LONG, origin)
            tags.set_values(dng_tags.CROP_SIZE, tiff.LONG, size)

    def _read_mosaic(self) -> np.ndarray:
        codes = self._codes
        if self._is_zero_defective:
            codes = interpolate_bad_pixels(self._codes, self._codes == 0)
        return self._normalize_codes(codes, self._black_levels.make_map())

    def write_mosaic(self, restored: np.ndarray, file: BinaryIO) -> None:
        """Write the float32 [H, W] mosaic `restored` as a new DNG."""
        DngFile.write_new(restored, file, self)

    def estimate_output_size(self) -> int:
        """Return the size in bytes of this frame's output, with its EXIF tags."""
        directories = self.camera_tags.walk() if self.camera_tags else ()
        entries = (entry for directory in directories for entry in directory.entries.values())
        return super().estimate_output_size() + sum(12 + len(entry.data) for entry in entries)

    def read_color_calibration(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the [3, 3] XYZ-to-camera matrix and the [3] camera neutral."""
        return self._matrix, self._neutral


def _marks_defects_with_zero(data: bytes) -> bool:
    """Whether code 0 marks a defect, as in Panasonic and Leica files other than RawFormat 5."""
    if not data.startswith(PANASONIC_SIGNATURE):
        return False
    reader = tiff.TiffReader(data)
    return reader.read_directory(reader.first_offset)[0].get_integer(PANASONIC_RAW_FORMAT, 0) != 5
