"""The tags of an output DNG describe its pixels, and follow the options that override them."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from dng_builder import ASCII, LONG, RATIONAL, SHORT, SRATIONAL, build_dng, pack_ifd, pack_opcodes

from darkvrai_infer import InputError, Options
from darkvrai_infer.formats.dng import DngFile

CODES = np.random.default_rng(0).integers(300, 400, (32, 48))


def rewrite_dng(codes=CODES, tags=None, trailer=b"", fps=None, **options):
    """Return the decoded mosaic of a 12-bit DNG, and the tag values of its output by number."""
    source = build_dng("in.dng", codes, bits=12, tags=tags, trailer=trailer)
    frame, file = DngFile(source, Options(**options)), io.BytesIO()
    mosaic, frame.fps = frame.decode_mosaic(), fps or frame.fps
    frame.write_mosaic(mosaic, file)
    assert len(file.getvalue()) <= frame.estimate_output_size() < len(file.getvalue()) + 6000
    Path("out.dng").write_bytes(file.getvalue())
    output = DngFile(Path("out.dng"), frame.get_output_options())
    np.testing.assert_allclose(output.decode_mosaic(), mosaic, atol=2e-5)
    with tifffile.TiffFile("out.dng") as output_file:
        return mosaic, {tag.code: tag.value for tag in output_file.pages[0].tags}


@pytest.mark.parametrize(
    ("options", "black", "white", "expected_tags"),
    [
        ({"black": 250.5}, 250.5, 4095, {50714: (2505 * 16000, 10000), 50717: 65520}),
        ({"black": 256, "white": 1023}, 256, 1023, {50714: 16384, 50717: 65472}),
    ],
)
def test_level_options_override_tags(options, black, white, expected_tags):
    tags = {50713: (SHORT, [2, 2]), 50714: (SHORT, [1, 2, 3, 4]), 50716: (SRATIONAL, [1, 1] * 32)}
    mosaic, output_tags = rewrite_dng(tags=tags, **options)
    np.testing.assert_allclose(mosaic, (CODES - black) / (white - black), atol=1e-6)
    assert expected_tags.items() <= output_tags.items() and not output_tags.keys() & {50713, 50716}


def test_black_pattern_and_deltas_are_summed():
    rows, columns = np.indices(CODES.shape)
    black = np.array([[10, 20], [30, 40]])[rows % 2, columns % 2] + rows % 3 - columns % 5
    tags = {50713: (SHORT, [2, 2]), 50714: (SHORT, [10, 20, 30, 40])}
    tags[50715] = (SRATIONAL, [n for column in range(48) for n in (-(column % 5), 1)])
    tags[50716] = (SRATIONAL, [n for row in range(32) for n in (row % 3, 1)])
    np.testing.assert_allclose(rewrite_dng(tags=tags)[0], (CODES - black) / (4095 - 42), atol=1e-6)


def test_white_option_keeps_stored_black_level():
    mosaic, tags = rewrite_dng(tags={50714: (SHORT, [256])}, white=2111)
    np.testing.assert_allclose(mosaic, (CODES - 256) / (2111 - 256), atol=1e-6)
    assert (tags[50714], tags[50717]) == (16 * 256, 16 * 2111)


@pytest.mark.parametrize("tags", [{50714: (SHORT, [2048])}, {50717: (SHORT, [63])}])
def test_level_tags_that_contradict_pixels_are_refused(tags):
    with pytest.raises(InputError, match="set --black and --white"):
        rewrite_dng(tags=tags)


def test_pattern_option_updates_cfa_pattern_and_bayer_phase():
    tags = pack_opcodes((4, [0, 0]), (5, [0, 0, 0])) | {50829: (LONG, [1, 0, 32, 48])}
    _, output_tags = rewrite_dng(tags=tags, pattern="GRBG")
    assert output_tags[33422] == bytes([1, 0, 2, 1])
    assert output_tags[51008] == pack_opcodes((4, [0, 3]), (5, [3, 0, 0]))[51008][1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, (1000, 1000)), ({"strength": 0.5}, (600, 1000)), ({"crop": (0, 0, 32, 32)}, (0, 0))],
)
def test_noise_reduction_applied_is_updated(options, expected):
    assert rewrite_dng(tags={50935: (RATIONAL, [1, 5])}, **options)[1][50935] == expected


@pytest.mark.parametrize(
    ("stored", "fps", "expected"),
    [(None, 25, (25, 1)), (None, 29.97, (30000, 1001)), ((24000, 1001), 24, (24000, 1001))],
)
def test_frame_rate_is_written(stored, fps, expected):
    assert rewrite_dng(tags=stored and {51044: (SRATIONAL, stored)}, fps=fps)[1][51044] == expected


@pytest.mark.parametrize("constant", [0, 4095])
@pytest.mark.parametrize("table", [None, np.arange(512) // 2 + 100])
def test_marked_pixels_are_interpolated_and_codes_are_scaled(constant, table):
    codes = np.full((32, 48), 300)
    codes[3, 5], codes[8, 9], codes[12:24, 20:32] = constant, 2000, 3000
    tags = pack_opcodes((4, [constant, 0]), (5, [0, 1, 1, 8, 9, 12, 20, 24, 32]))
    mosaic, output_tags = rewrite_dng(codes, tags | ({} if table is None else {50712: (3, table)}))
    np.testing.assert_allclose(mosaic * 4095, 300 if table is None else 250, atol=1e-3)
    assert output_tags[50717] == 65520


def test_camera_profile_after_pixel_data_is_preserved():
    profile = b"IIRC" + struct.pack("<I", 8) + pack_ifd({50936: (ASCII, b"Night profile\0")}, 8)
    _, tags = rewrite_dng(tags={50933: (LONG, [16 + CODES.size * 3 // 2])}, trailer=profile)
    assert Path("out.dng").read_bytes()[tags[50933] :].startswith(profile)


def test_output_size_includes_embedded_original():
    assert len(rewrite_dng(tags={50828: (7, bytes(50_000))})[1][50828]) == 50_000
