"""The EXIF metadata of a camera RAW file, as the tags of a new DNG."""

import re
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError
from . import tiff_directories as tiff
from .tiff_directories import EXIF_IFD, GPS_IFD, Directory, TiffReader

if TYPE_CHECKING:
    import rawpy

MAKE, MODEL, DATE_TIME, ARTIST, COPYRIGHT = 271, 272, 306, 315, 33432
EXPOSURE_TIME, F_NUMBER, ISO_SPEED, EXIF_VERSION = 33434, 33437, 34855, 36864
DATE_TIME_ORIGINAL, FOCAL_LENGTH, LENS_MAKE, LENS_MODEL = 36867, 37386, 42035, 42036
ROOT_TAGS = (tiff.DESCRIPTION, MAKE, MODEL, DATE_TIME, ARTIST, COPYRIGHT)
# Tags that contain file offsets or describe the source's pixel data: ComponentsConfiguration,
# CompressedBitsPerPixel, MakerNote, PixelXDimension, PixelYDimension and CFAPattern.
EXCLUDED_TAGS = (37121, 37122, 37500, 40962, 40963, 41730, *tiff.DIRECTORY_TAGS, *tiff.DATA_TAGS)
# The bytes that precede a TIFF structure, and the IFD that it starts with (None for IFD0). They are
# the start of the file, the CMT boxes of CR3, the TTW block of MRW, and the embedded JPEG of RAF.
TIFF_LOCATIONS = {
    rb"\A": None, b"CMT1": None, b"CMT2": EXIF_IFD, b"CMT4": GPS_IFD,
    b"\0TTW....": None, b"Exif\0\0": None,
}  # fmt: skip
SEARCH_SIZE = 1 << 16  # bytes


def read_camera_tags(data: bytes) -> Directory:
    """Return an IFD with the make, model, date, EXIF and GPS tags of the camera RAW file `data`."""
    root = None
    for prefix, child_tag in TIFF_LOCATIONS.items():
        if not (match := re.search(prefix + b"(?=II|MM)", data[:SEARCH_SIZE], re.DOTALL)):
            continue
        with suppress(InputError):  # LibRaw accepts files whose metadata is incomplete
            reader = TiffReader(data, match.end())
            directory, _ = reader.read_directory(reader.first_offset)
            root = root or Directory(directory.byte_order)
            if child_tag:
                _merge_tags(_get_child(root, child_tag), directory)
                continue
            _merge_tags(root, directory, ROOT_TAGS)
            for tag in directory.entries.keys() & {EXIF_IFD, GPS_IFD}:
                if offset := directory.get_integer(tag):
                    _merge_tags(_get_child(root, tag), reader.read_directory(offset)[0])
    return root or Directory("<")


def add_missing_tags(root: Directory, raw: "rawpy.RawPy") -> None:
    """Add the exposure, date and lens that LibRaw found, often in a maker note, to `root`."""
    found, shot, lens = Directory(root.byte_order), raw.other, raw.lens
    found.set_values(EXIF_VERSION, tiff.UNDEFINED, list(b"0230"))
    for tag, value in (
        (EXPOSURE_TIME, shot.shutter_speed),
        (F_NUMBER, shot.aperture),
        (FOCAL_LENGTH, shot.focal_length),
    ):
        if 0 < value < 40_000:
            ratio = Fraction(value).limit_denominator(100_000 if value < 1 else 100)
            found.set_values(tag, tiff.RATIONAL, np.array([ratio.as_integer_ratio()]))
    if shot.iso_speed > 0:
        found.set_values(ISO_SPEED, tiff.SHORT, [min(shot.iso_speed, 65535)])
    date = f"{shot.timestamp:%Y:%m:%d %H:%M:%S}" if shot.timestamp.year > 1970 else ""
    for tag, text in ((DATE_TIME_ORIGINAL, date), (LENS_MAKE, lens.make), (LENS_MODEL, lens.model)):
        if text:
            found.set_text(tag, text)
    exif = _get_child(root, EXIF_IFD)
    _merge_tags(exif, found)
    if DATE_TIME not in root.entries and DATE_TIME_ORIGINAL in exif.entries:
        root.entries[DATE_TIME] = exif.entries[DATE_TIME_ORIGINAL]


def _get_child(root: Directory, tag: int) -> Directory:
    root.set_values(tag, tiff.LONG, [0])  # the offset is assigned on writing
    return root.children.setdefault(tag, [Directory(root.byte_order)])[0]


def _merge_tags(target: Directory, source: Directory, tags: tuple[int, ...] | None = None) -> None:
    """Copy the entries of `source` that `target` lacks: those in `tags`, or else all valid ones."""
    for tag, entry in source.entries.items():
        is_selected = tag in tags if tags else tag not in EXCLUDED_TAGS
        if is_selected and tag not in target.entries:
            numpy_type = tiff.NUMPY_TYPES[entry.type]
            values = np.frombuffer(entry.data, source.byte_order + numpy_type)
            values = values.astype(target.byte_order + numpy_type)
            target.entries[tag] = replace(entry, data=values.tobytes(), offset=None)
