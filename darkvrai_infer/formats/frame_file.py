"""The base class of frame formats, and mosaic validation and quantization."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, ClassVar

import numpy as np

from ..errors import InputError, error_context
from ..options import Options
from .levels import MAX_SAMPLE_VALUE, check_levels, scale_to_16_bits

if TYPE_CHECKING:
    from .tiff_directories import Directory

MIN_FRAME_SIZE = 24
MAX_PIXEL_COUNT = 200_000_000
HEADER_ALLOWANCE = 4096  # bytes per output frame, for headers and file system blocks


class FrameFile(ABC):
    """One frame of a file. The constructor validates it, from the header alone where possible."""

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    default_output: ClassVar[str | None] = None  # output format name, for a read-only format

    shape: tuple[int, int]  # height and width, without masked margins
    black, white = 0.0, 1.0
    frame_count = 1  # frames in the file
    fps: float | None = None
    orientation = 1  # value of the TIFF Orientation tag
    pixel_aspect_ratio = 1.0  # pixel width over height, before orientation
    dtype: np.dtype = np.dtype(np.uint16)  # of the samples that `write_mosaic` writes
    camera_tags: "Directory | None" = None  # tags that a conversion to DNG copies

    def __init__(self, path: Path, options: Options, index: int = 0) -> None:
        self.path, self.options, self.index = path, options, index
        self.pattern = options.pattern
        with self._frame_error_context():
            self._read_header()

    def decode_mosaic(self) -> np.ndarray:
        """Return the float32 [H, W] mosaic, with black at 0 and white at 1, not clamped."""
        with self._frame_error_context():
            return self._read_mosaic()

    @abstractmethod
    def write_mosaic(self, restored: np.ndarray, file: BinaryIO) -> None:
        """Write this frame with the float32 [H, W] mosaic `restored`, after `decode_mosaic`."""

    @classmethod
    def write_new(cls, restored: np.ndarray, file: BinaryIO, source: "FrameFile") -> None:
        """Write the float32 [H, W] mosaic `restored` of `source`, which has another format."""
        raise NotImplementedError

    def make_header(self, frame_count: int) -> bytes:
        """Return the header bytes of a file of `frame_count` frames."""
        return b""

    def read_color_calibration(self) -> tuple[np.ndarray, np.ndarray | None] | None:
        """Return the [3, 3] XYZ-to-camera matrix and the [3] camera neutral, if known."""
        return None

    def find_tag_directory(self, tag: int) -> "Directory | None":
        """Return the TIFF directory of this frame's metadata that contains `tag`, if any."""
        directories = self.camera_tags.walk() if self.camera_tags else ()
        return next((directory for directory in directories if tag in directory.entries), None)

    def get_output_levels(self) -> tuple[float, float]:
        """Return the black and white levels of this frame's output, in `options.format`."""
        output_format = self.options.format or self.default_output
        if output_format is None:
            return self.black, self.white
        return (0, 1) if output_format == "npy" else self.get_16_bit_levels()

    def get_16_bit_levels(self) -> tuple[int, int]:
        """Return the black and white levels for conversion to a 16-bit integer format."""
        if self.white <= MAX_SAMPLE_VALUE:
            return 4096, 65535  # float source: the offset preserves values below black
        scale = scale_to_16_bits(self.white)
        return round(self.black * scale), min(round(self.white * scale), 65535)

    def get_output_dtype(self) -> np.dtype:
        """Return the sample dtype of this frame's output, in `options.format`."""
        if self.options.format is None:
            return self.dtype
        return np.dtype(np.float32 if self.options.format == "npy" else np.uint16)

    def quantize_output(self, restored: np.ndarray) -> np.ndarray:
        """Convert the float32 [H, W] mosaic `restored` to the output's levels and dtype."""
        return quantize_mosaic(restored, *self.get_output_levels(), self.get_output_dtype())

    def get_output_options(self) -> Options:
        """Return the options with which this frame's output decodes to the restored mosaic."""
        black, white = self.get_output_levels()
        if (self.options.format or self.default_output) == "dng":
            return replace(self.options, black=None, white=None)
        return replace(self.options, black=black, white=white)

    def estimate_output_size(self) -> int:
        """Return the size in bytes of this frame's output, without compression."""
        pixel_data_size = self.shape[0] * self.shape[1] * self.get_output_dtype().itemsize
        return pixel_data_size + HEADER_ALLOWANCE

    @abstractmethod
    def _read_header(self) -> None: ...

    @abstractmethod
    def _read_mosaic(self) -> np.ndarray: ...

    @contextmanager
    def _frame_error_context(self) -> Iterator[None]:
        subject = f"{self.path}, frame {self.index}" if self.index else self.path
        # Non-finite results are reported by validation, not by NumPy's warnings.
        with (
            error_context(subject, f"is not a readable {self.name} file"),
            np.errstate(all="ignore"),
        ):
            yield

    def _set_sample_type(self, dtype: np.dtype, bit_depth: int | None = None) -> None:
        """Set `dtype`, and the levels from `options`, for a format that stores no levels."""
        if dtype.kind == "f":
            self.dtype = np.dtype(np.float32)
            if (self.options.black is None) != (self.options.white is None):
                raise InputError("holds floats and stores no levels; set both --black and --white")
            self.black, self.white = self.options.get_levels(0, 1)
            return
        self.dtype = dtype
        self.black, self.white = self.options.get_levels()
        max_code = 2**bit_depth - 1 if bit_depth else np.iinfo(dtype).max
        if self.white > max_code + 1:
            raise InputError(
                f"--white={self.white:g} exceeds the range of its samples, whose maximum is "
                f"{max_code}; give the levels in the file's codes, or check its sample type"
            )

    def _normalize_codes(
        self, codes: np.ndarray, black_levels: np.ndarray | None = None
    ) -> np.ndarray:
        """Convert [H, W] `codes` to a mosaic, after checking that the levels fit them.

        Formats with level tags pass `black_levels`, which broadcasts to [H, W]. Their isolated
        codes above `MAX_SAMPLE_VALUE` are clipped, since the formats define them as saturated.
        """
        if codes.shape != self.shape:
            raise InputError(f"decodes to shape {codes.shape}, expected {self.shape}")
        black = self.black if black_levels is None else black_levels
        check_levels(codes, float(np.min(black)), self.white)
        mosaic = np.subtract(codes, black, dtype=np.float32, order="C")
        mosaic /= self.white - self.black
        if black_levels is not None and mosaic.max() > MAX_SAMPLE_VALUE:
            np.minimum(mosaic, MAX_SAMPLE_VALUE, out=mosaic)
        return validate_mosaic(mosaic)


def quantize_mosaic(
    mosaic: np.ndarray, black: float, white: float, dtype: np.typing.DTypeLike = np.uint16
) -> np.ndarray:
    """Map `mosaic` from [0, 1] to [`black`, `white`]; round and clip for an integer `dtype`."""
    dtype = np.dtype(dtype)
    codes = np.multiply(mosaic, white - black, dtype=np.result_type(dtype, np.float32))
    codes += black
    if dtype.kind != "f":
        limits = np.iinfo(dtype.name)
        np.rint(codes, out=codes).clip(limits.min, limits.max, out=codes)
    return codes.astype(dtype, copy=False)


def check_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return `shape` as (height, width); raise `InputError` unless 2-D and within the limits."""
    if len(shape) != 2:
        raise InputError(f"a frame must be a 2-D Bayer mosaic, but its shape is {shape}")
    height, width = shape
    if min(shape) < MIN_FRAME_SIZE:
        raise InputError(f"is {width}x{height}, and each side must be at least {MIN_FRAME_SIZE}")
    if height * width > MAX_PIXEL_COUNT:
        raise InputError(
            f"is {width}x{height}, over the limit of {MAX_PIXEL_COUNT // 10**6} megapixels"
        )
    return height, width


def check_same_shape(
    shape: tuple[int, ...], expected_shape: tuple[int, ...], reference_name: str
) -> None:
    """Raise `InputError` unless `shape` equals `expected_shape`, that of `reference_name`."""
    if shape != expected_shape:
        raise InputError(
            f"is {shape[1]}x{shape[0]}, but {reference_name} is "
            f"{expected_shape[1]}x{expected_shape[0]}"
        )


def check_length(file_size: int, required_size: int) -> None:
    """Raise `InputError` if `file_size` is less than `required_size`, both in bytes."""
    if file_size < required_size:
        raise InputError(f"is cut off: it has {file_size} bytes and needs {required_size}")


def check_float(dtype: np.dtype) -> None:
    """Raise `InputError` unless `dtype` is a floating-point type."""
    if dtype.kind != "f":
        raise InputError(
            f"has dtype {dtype}, which has no black or white level; "
            "convert the values to floats, as (value - black) / (white - black)"
        )


def validate_mosaic(array: np.ndarray) -> np.ndarray:
    """Check that `array` is a finite, normalized [H, W] mosaic; return it as writable float32."""
    check_shape(array.shape)
    check_float(array.dtype)
    max_magnitude = np.maximum(array.max(), -array.min())
    if not np.isfinite(max_magnitude):
        raise InputError("holds NaN or infinite values")
    if max_magnitude > MAX_SAMPLE_VALUE:
        raise InputError(
            f"has a sample magnitude of {max_magnitude:.3g}, above the limit of "
            f"{MAX_SAMPLE_VALUE:g}; normalize it so that black is 0 and white is 1, "
            "or pass its levels as --black and --white"
        )
    return np.require(array, np.float32, ["C", "W"])
