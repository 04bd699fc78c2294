"""DNG tag numbers, and functions that parse and update those tags."""

from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from ..errors import InputError
from ..options import BAYER_PATTERNS, MONOCHROME, Options
from . import tiff_directories as tiff
from .tiff_directories import Directory

CFA_SHAPE, CFA_PATTERN, EXIF_CFA_PATTERN = 33421, 33422, 41730
DNG_VERSION, BACKWARD_VERSION, CAMERA_MODEL, CFA_LAYOUT = 50706, 50707, 50708, 50711
LINEARIZATION, BLACK_SHAPE, BLACK, BLACK_BY_COLUMN, BLACK_BY_ROW, WHITE = range(50712, 50718)
DEFAULT_SCALE, CROP_ORIGIN, CROP_SIZE, COLOR_MATRIX, SECOND_MATRIX = range(50718, 50723)
NEUTRAL, ILLUMINANT, SECOND_ILLUMINANT, ACTIVE_AREA = 50728, 50778, 50779, 50829
NOISE_REDUCTION, RAW_OPCODES, FRAME_RATE = 50935, 51008, 51044
SUB_TILE_SHAPE, ROW_INTERLEAVE, COLUMN_INTERLEAVE = 50974, 50975, 52547
CFA, LINEAR_RAW = 32803, 34892
D65, TUNGSTEN_ILLUMINANTS = 21, (3, 17, 24)  # EXIF LightSource values
MAX_VERSION = [1, 7, 1, 0]
MAX_BLACK_PERIOD = 64
XYZ_TO_SRGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.204, 1.057]]
)
# The tags that describe a color filter, or whose sizes depend on the number of colors.
COLOR_TAGS = (
    CFA_SHAPE, CFA_PATTERN, 50710, CFA_LAYOUT, 50733,  # with CFAPlaneColor and BayerGreenSplit
    *range(COLOR_MATRIX, NEUTRAL + 2),  # the matrices, AnalogBalance and the as-shot white
    ILLUMINANT, SECOND_ILLUMINANT, 50964, 50965,  # with the forward matrices
    *range(52529, 52533),  # the third illuminant and its matrices
)  # fmt: skip

SOURCE_ENCODING_TAGS = (
    280, 281, 347,  # MinSampleValue, MaxSampleValue and JPEGTables
    tiff.PREDICTOR, tiff.TILE_WIDTH, tiff.TILE_HEIGHT, tiff.TILE_OFFSETS, tiff.TILE_BYTES,
    LINEARIZATION, SUB_TILE_SHAPE, ROW_INTERLEAVE, COLUMN_INTERLEAVE,
    52553, 52554, 52555,  # JPEG XL distance, effort and decode speed
)  # fmt: skip
# RawDataUniqueID, RawImageDigest, NoiseProfile, NewRawImageDigest and ImageStats.
PIXEL_DEPENDENT_TAGS = (50781, 50972, 51041, 51111, 52550)


def find_raw_image(root: Directory) -> Directory:
    """Return the full-resolution raw directory, or raise `InputError` if it is unsupported."""
    if DNG_VERSION not in root.entries:
        raise InputError("is a TIFF file, not a DNG")
    version = root.get_integers(BACKWARD_VERSION, root.get_integers(DNG_VERSION)[:2])
    if version > MAX_VERSION:
        raise InputError(f"needs a reader for DNG {'.'.join(map(str, version[:4]))}, above 1.7.1")
    main_images = [image for image in root.walk() if image.get_integer(tiff.SUBFILE_TYPE, 0) == 0]
    photometric_types = [image.get_integer(tiff.PHOTOMETRIC, 0) for image in main_images]
    raw_type = CFA if CFA in photometric_types else LINEAR_RAW
    if raw_type not in photometric_types:
        raise InputError("contains no Bayer (CFA) or monochrome image")
    if (frame_count := photometric_types.count(raw_type)) > 1:
        raise InputError(f"contains {frame_count} raw frames; export one frame per DNG file")
    image = main_images[photometric_types.index(raw_type)]
    if raw_type == LINEAR_RAW and image.get_integer(tiff.SAMPLES, 1) != 1:
        raise InputError("is a linear (demosaiced) DNG; export the Bayer RAW as DNG")
    if image.get_integer(tiff.SAMPLE_FORMAT, 1) != 1 or image.get_integer(tiff.BITS) > 16:
        raise InputError("has floating-point or 32-bit samples; export it as 16-bit integer DNG")
    if (layout := image.get_integer(CFA_LAYOUT, 1)) != 1:
        raise InputError(f"has the staggered CFALayout={layout}; only 2x2 Bayer is supported")
    return image


def read_pattern(image: Directory) -> str:
    """Return the 2x2 Bayer pattern of `image`, such as `RGGB`, or `mono`."""
    is_linear = image.get_integer(tiff.PHOTOMETRIC) == LINEAR_RAW
    if is_linear or len(set(image.get_integers(CFA_PATTERN))) == 1:
        return MONOCHROME
    pattern = "".join("RGB?"[min(color, 3)] for color in image.get_integers(CFA_PATTERN)[:36])
    if image.get_integers(CFA_SHAPE) != [2, 2] or pattern not in BAYER_PATTERNS:
        raise InputError(
            f"has CFARepeatPatternDim={image.get_integers(CFA_SHAPE)[:2]} and "
            f"CFAPattern={pattern}; only 2x2 Bayer is supported, not X-Trans or Quad Bayer"
        )
    return pattern


def set_pattern(root: Directory, image: Directory, pattern: str) -> None:
    """Make `image`, the raw directory of `root`, monochrome or a CFA with a Bayer `pattern`."""
    image.set_values(tiff.PHOTOMETRIC, tiff.SHORT, [LINEAR_RAW if pattern == MONOCHROME else CFA])
    if pattern == MONOCHROME:
        root.remove_tags(*COLOR_TAGS)
        image.remove_tags(*COLOR_TAGS)
        return
    image.set_values(CFA_SHAPE, tiff.SHORT, [2, 2])
    image.set_values(CFA_PATTERN, tiff.BYTE, ["RGB".index(color) for color in pattern])
    if COLOR_MATRIX not in root.entries:  # a color DNG requires it
        root.set_rationals(COLOR_MATRIX, tiff.SRATIONAL, XYZ_TO_SRGB.ravel(), 10000)


def read_active_area(image: Directory, shape: tuple[int, int]) -> tuple[slice, slice]:
    """Return the row and column slices of ActiveArea, clipped to the stored `shape`."""
    top, left, bottom, right = image.get_integers(ACTIVE_AREA, [0, 0, *shape])
    return slice(max(top, 0), min(bottom, shape[0])), slice(max(left, 0), min(right, shape[1]))


@dataclass(frozen=True)
class BlackLevels:
    """The black levels of an [H, W] image, in codes: a repeating 2-D pattern, and offsets."""

    shape: tuple[int, int]
    pattern: np.ndarray
    row_deltas: np.ndarray = field(default_factory=lambda: np.zeros(1))  # [H] or [1]
    column_deltas: np.ndarray = field(default_factory=lambda: np.zeros(1))  # [W] or [1]

    @classmethod
    def from_directory(cls, image: Directory, shape: tuple[int, int]) -> "BlackLevels":
        """Read the black level tags of `image`, whose active area has `shape`."""
        pattern = image.get_floats(BLACK, [0])
        pattern = pattern.reshape(image.get_integers(BLACK_SHAPE) if pattern.size > 1 else (1, 1))
        deltas = [image.get_floats(tag, [0]) for tag in (BLACK_BY_ROW, BLACK_BY_COLUMN)]
        for values, period, size in zip(deltas, pattern.shape, shape, strict=True):
            if len(values) not in (1, size) or period > MAX_BLACK_PERIOD:
                raise InputError("has black level tags whose sizes do not match its ActiveArea")
        return cls(shape, pattern, *deltas)

    def get_maximum(self) -> float:
        """Return the largest black level, without allocating the [H, W] map."""
        column_maxima = _add_cyclically(self.pattern, self.row_deltas[:, None]).max(0)
        return float(np.float32(_add_cyclically(column_maxima, self.column_deltas).max()))

    def get_magnitude(self) -> float:
        """Return the largest absolute value in the pattern and the offsets."""
        values = np.concatenate([self.pattern.ravel(), self.row_deltas, self.column_deltas])
        return float(np.abs(values).max())

    def make_map(self) -> np.ndarray:
        """Return the float32 levels: [H, W], or [1, 1] if they are all equal."""
        levels = _add_cyclically(self.pattern, self.row_deltas[:, None])
        levels = _add_cyclically(levels.T, self.column_deltas[:, None]).T.astype(np.float32, "C")
        if levels.min() == levels.max():
            return levels[:1, :1]
        repeats = [
            -(-size // period) for size, period in zip(self.shape, levels.shape, strict=True)
        ]
        return np.tile(levels, repeats)[: self.shape[0], : self.shape[1]]


def _add_cyclically(pattern: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    """Add `deltas` to `pattern`, which repeats along the first axis."""
    if len(deltas) > 1:
        pattern = pattern[np.arange(len(deltas)) % len(pattern)]
    return pattern + deltas


def set_levels(image: Directory, tag: int, values: np.ndarray) -> None:
    """Set the black or white level `tag` to [N] `values`, keeping its type if it can store them."""
    tiff_type = image.entries[tag].type if tag in image.entries else tiff.LONG
    if tiff_type in (tiff.SHORT, tiff.LONG) and np.array_equal(values, values.astype(np.uint16)):
        image.set_values(tag, tiff_type, values)
    elif tag == WHITE:
        image.set_values(tag, tiff.LONG, np.rint(values))
    else:
        is_signed = tag != BLACK or values.min() < 0
        image.set_rationals(tag, tiff.SRATIONAL if is_signed else tiff.RATIONAL, values, 10000)


def read_frame_rate(*directories: Directory) -> float | None:
    """Return the first valid FrameRate in `directories`, in frames per second."""
    rates = (rate for directory in directories for rate in directory.get_floats(FRAME_RATE, []))
    return next((float(rate) for rate in rates if 0 < rate < np.inf), None)


def convert_frame_rate(fps: float) -> Fraction:
    """Return `fps` as a fraction. Rounded NTSC rates, such as 23.976, get the denominator 1001."""
    nominal_fps = round(fps * 1.001)
    if nominal_fps % 6 == 0 and abs(nominal_fps / 1.001 / fps - 1) < 2e-4:
        return Fraction(1000 * nominal_fps, 1001)
    return Fraction(fps).limit_denominator(max(1, min(100_000, int((2**31 - 1) / fps))))


def set_frame_rate(root: Directory, fps: float) -> None:
    """Set FrameRate to `fps`."""
    ratio = convert_frame_rate(fps).as_integer_ratio()
    root.set_values(FRAME_RATE, tiff.SRATIONAL, np.array([ratio]))


def update_noise_reduction(image: Directory, options: Options) -> None:
    """Set NoiseReductionApplied for `options.strength`, or to unknown if `options.crop` is set."""
    previous = next(iter(np.nan_to_num(image.get_floats(NOISE_REDUCTION, [])).clip(0, 1)), 0)
    if options.crop:
        image.set_values(NOISE_REDUCTION, tiff.RATIONAL, np.zeros((1, 2)))
    elif options.strength:
        amount = previous + (1 - previous) * options.strength
        image.set_rationals(NOISE_REDUCTION, tiff.RATIONAL, [amount], 1000)
