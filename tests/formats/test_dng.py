import io
import struct
from pathlib import Path

import numpy as np
import pytest
import rawpy
import tifffile
from footage import get_raw_page, write_dng
from hypothesis import given, settings
from hypothesis import strategies as st

from darkvrai_infer import InputError, Options
from darkvrai_infer.formats.dng import DngFile

CAMERA_FILE_DIRECTORY = Path(__file__).parents[3] / "shared" / "raw"
PIXEL_DATA_TAGS = {258, 259, 273, 278, 279, 322, 323, 324, 325, 330, 50714, 50717, 50781}
CODES = np.random.default_rng(0).integers(200, 4096, (64, 96))


def open_dng(path, **options):
    return DngFile(Path(path), Options(**options))


def rewrite_dng(path, **options):
    frame, file = open_dng(path, **options), io.BytesIO()
    frame.write_mosaic(frame.decode_mosaic(), file)
    Path("out.dng").write_bytes(file.getvalue())
    return Path("out.dng")


def read_preserved_tags(path):
    with tifffile.TiffFile(path) as file:
        pages = {0: file.pages[0], 1: get_raw_page(file)}
        return {
            (page_index, tag.code): (tag.dtype, tag.count, repr(tag.value))
            for page_index, page in pages.items()
            for tag in page.tags
            if tag.code not in PIXEL_DATA_TAGS
        }


def read_codes_and_levels(path):
    with rawpy.imread(str(path)) as raw:
        return raw.raw_image.astype(int), np.array([*raw.black_level_per_channel, raw.white_level])


@settings(max_examples=200)
@given(
    height=st.integers(24, 70),
    width=st.integers(24, 70),
    bits=st.sampled_from([10, 12, 14, 16]),
    black=st.sampled_from([(0,), (64,), (60.25,), (60, 61.5, 62, 63)]),
    pattern=st.sampled_from(["RGGB", "BGGR", "GRBG", "GBRG"]),
    encoding=st.sampled_from(["plain", "strips", "tiles", "jpeg", "jpeg tiles"]),
    sub_ifd=st.booleans(),
    byteorder=st.sampled_from("<>"),
    compress=st.booleans(),
)
def test_rewrite_preserves_pixels_and_other_tags(height, width, bits, black, compress, **layout):
    white = 2**bits - 1
    codes = np.random.default_rng(0).integers(0, white + 1, (height, width))
    source = write_dng("in.dng", codes, black=black, white=white, bits=bits, **layout)
    frame = open_dng(source)
    black_levels = np.tile(np.resize(black, (2, 2)), (35, 35))[:height, :width]
    np.testing.assert_allclose(
        frame.decode_mosaic(), (codes - black_levels) / (white - max(black)), atol=1e-6
    )
    assert (frame.pattern, round(frame.fps, 3)) == (layout["pattern"], 23.976)

    output = rewrite_dng(source, compress=compress)
    assert np.array_equal(read_codes_and_levels(output)[0], codes << (16 - bits))
    np.testing.assert_allclose(open_dng(output).decode_mosaic(), frame.decode_mosaic(), atol=1e-6)
    assert read_preserved_tags(output) == read_preserved_tags(source)
    with tifffile.TiffFile(output) as file, tifffile.TiffFile(source) as original:
        page = get_raw_page(file)
        assert (page.bitspersample, page.compression, page.is_tiled) == (
            16,
            7 if compress else 1,
            False,
        )
        assert page.dataoffsets[0] + page.databytecounts[0] == output.stat().st_size
        assert compress or page.databytecounts == (2 * codes.size,)
        assert [tag.code for tag in page.tags] == sorted(tag.code for tag in page.tags)
        if layout["sub_ifd"]:
            assert np.array_equal(file.pages[0].asarray(), original.pages[0].asarray())


def test_rewrite_preserves_preview_after_pixel_data():
    write_dng("in.dng", CODES)
    preview = CODES[:16, :16].astype(np.uint8)
    tifffile.imwrite(
        "in.dng", preview, append="force", subfiletype=1, description="a preview", metadata=None
    )
    with tifffile.TiffFile(rewrite_dng("in.dng")) as file:
        assert np.array_equal(file.pages[1].asarray(), preview)
        assert file.pages[1].description == "a preview"


def test_rewrite_preserves_margins_and_scales_black_deltas():
    row_deltas = [n for row in range(57) for n in (row % 3, 2)]
    tags = [(50829, "I", 4, (3, 5, 60, 90), True), (50716, "2i", 57, row_deltas, True)]
    frame = open_dng(write_dng("in.dng", CODES, tags=tags))
    black = 256 + np.arange(57)[:, None] % 3 / 2
    np.testing.assert_allclose(
        frame.decode_mosaic(), (CODES[3:60, 5:90] - black) / (4095 - 257), atol=1e-6
    )
    with Path("out.dng").open("wb") as file:
        frame.write_mosaic(np.zeros((57, 85), np.float32), file)
    expected = 16.0 * CODES
    expected[3:60, 5:90] = 16 * black
    assert np.array_equal(tifffile.imread("out.dng"), expected)
    assert not open_dng("out.dng").decode_mosaic().any()


def test_rewrite_applies_linearization_table_and_removes_stale_tags():
    table = np.arange(256) ** 2 // 16
    tags = [
        (50712, "H", 256, table.tolist(), True),
        (51041, "d", 2, (1, 1), True),
        (51111, "B", 16, [7] * 16, True),
    ]
    output = rewrite_dng(write_dng("in.dng", CODES % 256, black=(0,), tags=tags))
    assert np.array_equal(tifffile.imread(output), 16 * table[CODES % 256])
    assert not {(0, 50712), (0, 51041), (0, 51111)} & read_preserved_tags(output).keys()


def test_code_dependent_opcode_disables_scaling():
    map_polynomial = struct.pack(">9I2d", 0, 0, 64, 96, 0, 1, 1, 1, 1, 5.0, 1.0)
    opcodes = struct.pack(">5I", 1, 8, 0x01030000, 1, len(map_polynomial)) + map_polynomial
    source = write_dng("in.dng", CODES, tags=[(51008, 7, len(opcodes), opcodes, True)])
    assert np.array_equal(tifffile.imread(rewrite_dng(source)), CODES)


@given(fraction=st.floats(0, 0.999), encoding=st.sampled_from(["plain", "tiles", "jpeg"]))
def test_truncated_file_error_includes_path(fraction, encoding):
    data = write_dng("cut.dng", CODES, encoding=encoding, bits=12).read_bytes()
    Path("cut.dng").write_bytes(data[: int(fraction * len(data))])
    with pytest.raises(InputError, match=r"^cut\.dng: "):
        open_dng("cut.dng").decode_mosaic()


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_corrupt_header_parses_or_raises_input_error(corruptions):
    data = bytearray(write_dng("bad.dng", CODES).read_bytes())
    for offset, value in corruptions:
        data[offset] = value
    Path("bad.dng").write_bytes(data)
    try:
        assert open_dng(rewrite_dng("bad.dng")).shape == open_dng("bad.dng").shape
    except InputError as error:
        assert str(error).startswith("bad.dng: ")


@pytest.mark.parametrize(
    ("tag", "value", "expected_message"),
    [
        (262, 2, "no Bayer"),
        (33421, (6, 6), "X-Trans"),
        (256, 10**8, "over the limit"),
        (259, 4, "compression 4"),
        (259, 34892, "lossy JPEG"),
        (277, 2, "SamplesPerPixel"),
        (258, 12, "16 bits per pixel"),
        (50706, bytes([1, 8, 0, 0]), "DNG 1.8"),
    ],
)
def test_unsupported_dng_error_states_cause(tag, value, expected_message):
    with tifffile.TiffFile(write_dng("odd.dng", CODES), mode="r+b") as file:
        file.pages[0].tags[tag].overwrite(value)
    with pytest.raises(InputError, match=expected_message):
        open_dng("odd.dng")


@pytest.mark.skipif(not CAMERA_FILE_DIRECTORY.exists(), reason="needs real camera files")
@pytest.mark.parametrize(
    "name", ["canon_5d3_lossless_jpeg.dng", "canon_packed14_margins.dng", "pi_burst/image_0.dng"]
)
def test_rewrite_preserves_camera_file_tags_and_levels(name):
    source = CAMERA_FILE_DIRECTORY / name
    output = rewrite_dng(source)
    (codes, levels), (new_codes, new_levels) = (
        read_codes_and_levels(source),
        read_codes_and_levels(output),
    )
    scale = 64 if "pi" in name else 4
    assert np.array_equal(new_codes, scale * codes) and np.array_equal(new_levels, scale * levels)
    assert read_preserved_tags(output) == read_preserved_tags(source)
