"""DNG and CinemaDNG. The output is a copy of the source file with new pixel data."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from ..errors import InputError
from ..options import MONOCHROME, Options
from . import dng_tags, opcodes
from . import tiff_directories as tiff
from .dng_writer import DngMetadata, encode_strip, write_new_dng
from .frame_file import HEADER_ALLOWANCE, FrameFile, check_shape, quantize_mosaic
from .levels import scale_to_16_bits
from .tiff_segments import SegmentLayout
from .tiff_writer import find_camera_profiles, write_with_strip

BLACK_TAGS = (dng_tags.BLACK, dng_tags.BLACK_BY_COLUMN, dng_tags.BLACK_BY_ROW)


class DngFile(FrameFile):
    """A DNG file with a 2x2 Bayer or monochrome image of up to 16 bits."""

    name, suffixes = "DNG", (".dng",)

    def _read_header(self) -> None:
        with tiff.map_tiff_file(self.path) as source:
            self._root = root = tiff.read_directories(source)
            self._file_size = len(source)
            find_camera_profiles(root, source)  # validates what `write_mosaic` copies
        self._image = image = dng_tags.find_raw_image(root)
        self._layout = SegmentLayout.from_directory(image)
        self._stored_pattern = dng_tags.read_pattern(image)
        self.pattern = self.options.pattern or self._stored_pattern
        self._area = dng_tags.read_active_area(image, self._layout.shape)
        self.shape = check_shape(tuple(span.stop - span.start for span in self._area))
        self._linearization = image.get_floats(dng_tags.LINEARIZATION, []).astype(np.uint16)
        self._read_levels()
        self.fps = self._stored_fps = dng_tags.read_frame_rate(root, image)
        self.orientation = root.get_orientation()
        scale = image.get_floats(dng_tags.DEFAULT_SCALE, [])
        if len(scale) == 2 and 0 < scale.min() <= scale.max() < math.inf:
            self.pixel_aspect_ratio = float(scale[0] / scale[1])

    def _read_levels(self) -> None:
        image = self._image
        if self.options.black is not None:
            image.remove_tags(dng_tags.BLACK_SHAPE, *BLACK_TAGS)
            dng_tags.set_levels(image, dng_tags.BLACK, np.array([self.options.black]))
        self._black_levels = dng_tags.BlackLevels.from_directory(image, self.shape)
        self.black, self.white = self.options.get_levels(
            self._black_levels.get_maximum(),
            image.get_integer(dng_tags.WHITE, 2**self._layout.bit_depth - 1),
        )
        if not 1 <= self.white <= 65536:
            raise InputError(f"has a white level of {self.white:g} for 16-bit codes; set --white")
        if self._black_levels.get_magnitude() > 2 * self.white:
            raise InputError("has black level tags that far exceed its white level; set --black")
        opcode_list = image.entries.get(dng_tags.RAW_OPCODES)
        self._opcodes = opcodes.parse_opcodes(opcode_list.data if opcode_list else b"")
        depends_on_codes = any(
            opcode.identifier in opcodes.CODE_DEPENDENT_OPCODES for opcode in self._opcodes
        )
        if depends_on_codes and self._linearization.size:
            raise InputError("has both a code-dependent OpcodeList1 and a LinearizationTable")
        self._scale = 1 if depends_on_codes else max(1, scale_to_16_bits(self.white))

    def _read_mosaic(self) -> np.ndarray:
        codes = self._layout.decode_image(self.path)
        bad_pixels = opcodes.find_bad_pixels(self._opcodes, codes)
        if self._linearization.size:
            codes = self._linearization.take(codes, mode="clip")
        self._codes_with_margins = None if self.shape == codes.shape else codes
        codes = codes[self._area]
        if bad_pixels is not None:
            codes = opcodes.interpolate_bad_pixels(codes, bad_pixels[self._area])
        return self._normalize_codes(codes, self._black_levels.make_map())

    def write_mosaic(self, restored: np.ndarray, file: BinaryIO) -> None:
        """Write the source file with the float32 [H, W] mosaic `restored` as its active area."""
        source_codes = self._codes_with_margins
        codes = np.empty_like(restored) if source_codes is None else source_codes.astype(np.float32)
        active_codes = np.multiply(restored, self.white - self.black, out=codes[self._area])
        active_codes += self._black_levels.make_map()
        root, image = deepcopy((self._root, self._image))
        self._update_tags(root, image)
        strip = encode_strip(image, quantize_mosaic(codes, 0, self._scale), self.options.compress)
        with tiff.map_tiff_file(self.path) as source:
            write_with_strip(file, root, image, strip, source, min(self._layout.segments)[0])

    def _update_tags(self, root: tiff.Directory, image: tiff.Directory) -> None:
        """Make the tags describe the restored pixels, the scaled levels and the overrides."""
        image.remove_tags(*dng_tags.SOURCE_ENCODING_TAGS)
        for directory in [image] if image is root else [root, image]:
            directory.remove_tags(*dng_tags.PIXEL_DEPENDENT_TAGS)
            if dng_tags.NOISE_REDUCTION in directory.entries:
                dng_tags.update_noise_reduction(directory, self.options)
        for tag in image.entries.keys() & BLACK_TAGS:
            dng_tags.set_levels(image, tag, image.get_floats(tag) * self._scale)
        dng_tags.set_levels(image, dng_tags.WHITE, np.array([self.white * self._scale]))
        # A nominal rate, such as 24, does not replace the exact NTSC rate.
        if self.fps and not math.isclose(self.fps, self._stored_fps or 0, rel_tol=0.002):
            image.remove_tags(dng_tags.FRAME_RATE)
            dng_tags.set_frame_rate(root, self.fps)
        # The pixels that FixBadPixelsConstant marks are interpolated, and only the constant 0
        # keeps its meaning in scaled codes.
        new_opcodes = [
            opcode
            for opcode in self._opcodes
            if opcode.identifier != opcodes.FIX_BAD_PIXELS_CONSTANT
            or not (any(opcode.parameters[:4]) or self._linearization.size)
        ]
        if (pattern := self.pattern) and pattern != self._stored_pattern:
            dng_tags.set_pattern(root, image, pattern)
            for directory in root.walk():
                directory.remove_tags(dng_tags.EXIF_CFA_PATTERN)
            if pattern != MONOCHROME:
                origin = self._area[0].start, self._area[1].start
                new_opcodes = [opcodes.set_bayer_phase(x, pattern, origin) for x in new_opcodes]
        if new_opcodes != self._opcodes:
            data = opcodes.encode_opcodes(new_opcodes)
            image.set_values(dng_tags.RAW_OPCODES, tiff.UNDEFINED, list(data))

    @classmethod
    def write_new(cls, restored: np.ndarray, file: BinaryIO, source: FrameFile) -> None:
        """Write the float32 [H, W] mosaic `restored` as a DNG with the metadata of `source`."""
        assert source.pattern
        matrix, neutral = source.read_color_calibration() or (dng_tags.XYZ_TO_SRGB, None)
        other_tags = deepcopy(source.camera_tags) or tiff.Directory("<")
        dng_tags.update_noise_reduction(other_tags, source.options)
        camera = DngMetadata(
            *source.get_output_levels(),
            source.pattern,
            matrix,
            np.ones(3) if neutral is None else neutral,
            source.fps,
            source.orientation,
            other_tags,
        )
        write_new_dng(file, restored, camera, source.options.compress)

    def find_tag_directory(self, tag: int) -> tiff.Directory | None:
        """Return the directory that contains `tag`, if any: the raw image's, or else another."""
        directories = (self._image, *self._root.walk())
        return next((directory for directory in directories if tag in directory.entries), None)

    def get_output_levels(self) -> tuple[float, float]:
        """Return the black and white levels of this frame's output, in `options.format`."""
        if self.options.format not in (None, "dng"):
            return super().get_output_levels()
        return self.black * self._scale, self.white * self._scale

    def get_output_options(self) -> Options:
        """Return the options with which this frame's output decodes to the restored mosaic."""
        if self.options.format:
            return super().get_output_options()
        return replace(self.options, black=None, white=None)

    def estimate_output_size(self) -> int:
        """Return the size in bytes of this frame's output, with its margins and embedded data."""
        if self.options.format not in (None, "dng"):
            return super().estimate_output_size()
        other_size = self._file_size - sum(length for _, length in self._layout.segments)
        # Black levels are written again, and tag data within the pixel data is copied.
        start, stop = min(self._layout.segments)[0], self._layout.end_offset
        rewritten_size = sum(
            8 * entry.count if tag in BLACK_TAGS else len(entry.data)
            for directory in self._root.walk()
            for tag, entry in directory.entries.items()
            if tag in BLACK_TAGS or start - len(entry.data) < (entry.offset or stop) < stop
        )
        pixel_data_size = 2 * math.prod(self._layout.shape)
        return max(other_size, 0) + rewritten_size + pixel_data_size + HEADER_ALLOWANCE

    def read_color_calibration(self) -> tuple[np.ndarray, np.ndarray | None] | None:
        """Return the [3, 3] XYZ-to-camera matrix, preferring daylight, and the [3] neutral."""
        root = self._root
        illuminants = root.get_floats(dng_tags.SECOND_ILLUMINANT, [])
        is_tungsten = np.isin(illuminants, dng_tags.TUNGSTEN_ILLUMINANTS).any()
        tag = (
            dng_tags.SECOND_MATRIX
            if dng_tags.SECOND_MATRIX in root.entries and not is_tungsten
            else dng_tags.COLOR_MATRIX
        )
        matrix, neutral = root.get_floats(tag, []), root.get_floats(dng_tags.NEUTRAL, [])
        if len(matrix) != 9 or not np.isfinite(matrix).all():
            return None
        return matrix.reshape(3, 3), neutral if len(neutral) == 3 else None
