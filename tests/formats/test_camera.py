"""Camera RAW files keep their metadata, levels and defect marks on conversion to DNG."""

import io
import os
import struct
from pathlib import Path

import numpy as np
import pytest
import rawpy
import tifffile
from dng_builder import ASCII, LONG, RATIONAL, SHORT, UNDEFINED, pack_ifd

from darkvrai_infer import InputError, Options
from darkvrai_infer.formats.camera import CameraFile
from darkvrai_infer.formats.exif import read_camera_tags

CODES = np.random.default_rng(0).integers(200, 300, (64, 80))
CAMERA_TAGS = {271: (ASCII, b"Panasonic\0"), 272: (ASCII, b"DMC-G81\0")}
EXIF_TAGS = {
    33434: (RATIONAL, [1, 50]),
    34855: (SHORT, [6400]),
    36867: (ASCII, b"2024:03:09 21:15:58\0"),
    37500: (UNDEFINED, bytes(32)),
    42036: (ASCII, b"25mm F1.7\0"),
}


def write_rw2(path, codes=CODES, short_tags=None):
    """Write an uncompressed Panasonic RW2 file, for which LibRaw's black level is 15."""
    height, width = codes.shape
    shorts = {2: width, 3: height, 4: 0, 5: 0, 6: height, 7: width, 9: 1, 10: 12}
    shorts |= {36: 256, 37: 256, 38: 256} | (short_tags or {})
    entries = {tag: (SHORT, [value]) for tag, value in shorts.items()} | CAMERA_TAGS
    entries |= {1: (UNDEFINED, b"0360"), 273: (LONG, [4096]), 34665: (LONG, [1024])}
    header = (b"IIU\0" + struct.pack("<I", 8) + pack_ifd(entries, 8)).ljust(1024, b"\0")
    header = (header + pack_ifd(EXIF_TAGS, 1024)).ljust(4096, b"\0")
    Path(path).write_bytes(header + (codes << 4).astype("<u2").tobytes())
    return Path(path)


def convert_to_dng(path, **options):
    frame, file = CameraFile(path, Options(**options)), io.BytesIO()
    frame.write_mosaic(frame.decode_mosaic(), file)
    Path("out.dng").write_bytes(file.getvalue())
    with tifffile.TiffFile("out.dng") as output:
        return output.asarray(), {tag.name: tag.value for tag in output.pages[0].tags}


def test_conversion_keeps_exif_orientation_crop_and_clipping_level():
    short_tags = {14: 2111, 15: 2111, 16: 2111, 47: 8, 48: 10, 49: 56, 50: 50, 274: 7}
    source = write_rw2(os.fsdecode(b"n\xe4cht.RW2"), short_tags=short_tags)
    codes, tags = convert_to_dng(source)
    assert np.array_equal(codes, 16 * CODES) and tags["WhiteLevel"] == 16 * 2111
    assert (tags["Make"], tags["Model"], tags["Orientation"]) == ("Panasonic", "DMC-G81", 7)
    assert (tags["UniqueCameraModel"], tags["DateTime"]) == (
        "Panasonic DMC-G81",
        "2024:03:09 21:15:58",
    )
    assert (tags["DefaultCropOrigin"], tags["DefaultCropSize"]) == ((10, 8), (40, 48))
    assert "MakerNote" not in tags["ExifTag"] and tags["NoiseReductionApplied"] == (1000, 1000)
    with rawpy.imread("out.dng") as raw:
        assert (raw.lens.model, raw.other.iso_speed) == ("25mm F1.7", 6400)
        assert raw.other.shutter_speed == pytest.approx(1 / 50)
        assert (raw.white_level, raw.black_level_per_channel) == (16 * 2111, [16 * 15] * 4)


def test_level_options_override_camera_levels():
    codes, tags = convert_to_dng(write_rw2("a.RW2"), black=128, white=2047)
    assert np.array_equal(codes, 32 * CODES)
    assert (tags["BlackLevel"], tags["WhiteLevel"]) == (32 * 128, 32 * 2047)


def test_panasonic_zero_codes_are_interpolated():
    codes = CODES.copy()
    codes[10, 20] = codes[0, 0] = 0
    restored = convert_to_dng(write_rw2("a.RW2", codes))[0] / 16
    assert restored.min() >= 200 and np.array_equal(restored[codes > 0], codes[codes > 0])


def test_oversized_header_is_refused():
    source = write_rw2("a.RW2", short_tags={2: 14000, 3: 14000, 6: 14000, 7: 14000})
    with pytest.raises(InputError, match="is cut off"):
        CameraFile(source, Options())


def test_several_raw_frames_are_refused():
    tags = [(271, "s", 0, "PENTAX"), (272, "s", 0, "PENTAX K-1"), (33421, "H", 2, (2, 2))]
    tags.append((33422, "B", 4, (0, 1, 1, 2)))
    with tifffile.TiffWriter("a.PEF") as file:
        for _ in range(4):
            file.write(np.uint16(CODES), photometric=32803, extratags=tags, metadata=None)
    with pytest.raises(InputError, match="several raw frames"):
        CameraFile(Path("a.PEF"), Options())


def pack_tiff(entries, byteorder):
    signature = b"II*\0" if byteorder == "<" else b"MM\0*"
    return signature + struct.pack(byteorder + "I", 8) + pack_ifd(entries, 8, byteorder)


@pytest.mark.parametrize("container", ["CR3", "RAF", "MRW"])
def test_exif_is_found_in_other_containers(container):
    nested = pack_tiff(CAMERA_TAGS | {34665: (LONG, [200])}, ">").ljust(200, b"\0")
    nested += pack_ifd(EXIF_TAGS, 200, ">")
    boxes = b"CMT1" + pack_tiff(CAMERA_TAGS, "<") + b"CMT2" + pack_tiff(EXIF_TAGS, ">")
    data = {"CR3": boxes, "RAF": b"Exif\0\0" + nested, "MRW": b"\0TTW\0\0\x01\0" + nested}
    root = read_camera_tags(bytes(100) + data[container])
    (exif,) = root.children[34665]
    assert (root.get_text(272), exif.get_text(42036)) == ("DMC-G81", "25mm F1.7")
    assert (exif.get_integer(34855), exif.get_floats(33434)[0]) == (6400, 1 / 50)
