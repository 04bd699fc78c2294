"""TIFF stacks, 8-bit frames and packed arrays, and levels that contradict the data."""

import io
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from footage import add_noise, make_panning_clip
from hypothesis import given
from hypothesis import strategies as st

from darkvrai_infer import InputError, Options, restore_path
from darkvrai_infer.formats import tiff_stack
from darkvrai_infer.formats.clips import open_frame
from darkvrai_infer.formats.levels import estimate_rounding_loss

LEVELS = {"black": 256, "white": 4095}
MOSAICS = add_noise(make_panning_clip(5, (64, 80)), 5e-4, 1e-6)
CODES = np.rint(MOSAICS * 3839 + 256).astype(np.uint16)


def decode_frames(path, **options):
    frame_count = open_frame(Path(path), Options(**options)).frame_count
    frames = [open_frame(Path(path), Options(**options), index) for index in range(frame_count)]
    return frames, np.stack([frame.decode_mosaic() for frame in frames])


def rewrite_file(path, **options):
    """Return the bytes that `run --strength 0` writes for `path`."""
    (frames, mosaics), file = decode_frames(path, **options), io.BytesIO()
    file.write(frames[0].make_header(len(frames)) if len(frames) > 1 else b"")
    for frame, mosaic in zip(frames, mosaics, strict=True):
        frame.write_mosaic(mosaic, file)
    file.seek(0)
    return file


@given(
    dtype=st.sampled_from(["u2", "i2", "u4", "f4"]),
    frame_count=st.integers(1, 5),
    compression=st.sampled_from([None, "zlib", "lzw", "zstd", "lzma", "packbits"]),
    has_predictor=st.booleans(),
    tile=st.sampled_from([None, (16, 32), (48, 48)]),
    rowsperstrip=st.integers(1, 70),
    byteorder=st.sampled_from("<>"),
    bigtiff=st.booleans(),
)
def test_tiff_layouts_round_trip(dtype, frame_count, has_predictor, **layout):
    codes = CODES[:frame_count].astype(dtype).squeeze()
    predictor = has_predictor and layout["compression"] in ("zlib", "lzw", "zstd")
    tags = [(274, "H", 1, 6, False)]
    tifffile.imwrite(
        "a.tif", codes, photometric="minisblack", predictor=predictor, extratags=tags, **layout
    )
    with tifffile.TiffFile(rewrite_file("a.tif", **LEVELS)) as output:
        assert output.asarray().dtype == dtype and len(output.pages) == frame_count
        np.testing.assert_allclose(output.asarray(), codes, atol=1e-3)
        assert {page.tags[274].value for page in output.pages} == {6}


@pytest.mark.parametrize("compression", ["png", "jpeg2000", "jpegxl"])
def test_tiff_with_image_codec_decodes_exactly(compression):
    arguments = {"lossless": True} if compression == "jpegxl" else None
    tifffile.imwrite("a.tif", CODES[0], compression=compression, compressionargs=arguments)
    assert np.array_equal(tifffile.imread(rewrite_file("a.tif", **LEVELS)), CODES[0])


@pytest.mark.parametrize("imagej", [False, True])
def test_stack_with_one_page_is_restored(model, monkeypatch, imagej):
    """Above 4 GB, ImageJ's files and the output have a page for the first frame only."""
    monkeypatch.setattr(tiff_stack, "MAX_CLASSIC_SIZE", 10_000)
    tifffile.imwrite("a.tif", CODES, imagej=imagej, truncate=True)
    (output,) = restore_path(model, "a.tif", options=Options(strength=0, **LEVELS))
    with tifffile.TiffFile(output) as file:
        assert len(file.pages) == 1 and np.array_equal(file.asarray(), CODES)


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "zlib.tif"])
@given(fraction=st.floats(0, 0.95))
def test_truncated_stack_ends_with_unreadable_frame(name, fraction):
    if name == "a.npy":
        np.save(name, CODES)
    else:
        tifffile.imwrite(name, CODES, compression="zlib" if name == "zlib.tif" else None)
    os.truncate(name, int(fraction * Path(name).stat().st_size))
    decoded_count = 0
    with pytest.raises(InputError, match=f"^{name}"):
        for index in range(open_frame(Path(name), Options(**LEVELS)).frame_count):
            mosaic = open_frame(Path(name), Options(**LEVELS), index).decode_mosaic()
            assert np.array_equal(np.rint(mosaic * 3839 + 256), CODES[index])
            decoded_count += 1
    assert decoded_count >= 5 * fraction - 1.1


@pytest.mark.parametrize("suffix", [".png", ".pgm", ".tif"])
def test_8_bit_frame_keeps_its_depth_unless_converted(suffix):
    codes, name = np.uint8(CODES[0] >> 4), f"a{suffix}"
    cv2.imwrite(name, codes)
    for output_format, expected in (
        (None, codes),
        (suffix[1:].replace("tif", "tiff"), np.uint16(codes) << 8),
    ):
        data = rewrite_file(name, black=16, white=255, format=output_format).getvalue()
        output = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        assert output.dtype == expected.dtype and np.array_equal(output, expected)


@pytest.mark.parametrize("axis", [-1, -3])
@pytest.mark.parametrize("frames", [0, slice(4)])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 1, 3, 2)], ids=["row-major", "rgbg"])
def test_packed_planes_are_read_as_mosaics_and_written_packed(axis, frames, order):
    packed = np.stack([MOSAICS[frames, site // 2 :: 2, site % 2 :: 2] for site in order], axis)
    np.save("a.npy", packed)
    assert np.array_equal(decode_frames("a.npy")[1].squeeze(), MOSAICS[frames])
    assert np.array_equal(np.load(rewrite_file("a.npy")), packed)


def test_four_mosaics_are_a_stack_unless_packing_is_set():
    for mosaics in (MOSAICS[:4], MOSAICS[:4] * np.float32([1, 2, 2, 3])[:, None, None]):
        np.save("a.npy", mosaics)
        assert decode_frames("a.npy")[1].shape == (4, 64, 80)
    assert decode_frames("a.npy", packing="planes")[1].shape == (1, 128, 160)


@pytest.mark.parametrize(
    ("codes", "levels", "expected_message"),
    [
        (CODES << 4, LEVELS, "--black 4096 --white 65520"),
        ((CODES // 8 + 224) << 4, LEVELS, "--black 4096 --white 65520"),
        (CODES >> 2 << 6, LEVELS, "--black 4096 --white 65520"),
        (CODES * np.int32(201), {"black": 256, "white": 65535}, "bit depth seems higher"),
        (CODES.byteswap(), LEVELS, "byte order"),
        ((CODES << 4).byteswap(), {"black": 4096, "white": 65535}, "byte order"),
        (CODES, {"black": 16, "white": 255}, "bit depth seems higher"),
        (CODES, {"black": 4096, "white": 65535}, "far below black"),
        (MOSAICS, {"black": 0, "white": 4095}, "normalized already"),
        (np.int16(CODES), {"black": 0, "white": 65535}, "maximum is 32767"),
    ],
)
def test_levels_that_contradict_data_are_refused(codes, levels, expected_message):
    np.save("a.npy", codes)
    with pytest.raises(InputError, match=expected_message):
        decode_frames("a.npy", **levels)


@pytest.mark.parametrize(
    ("codes", "levels"),
    [
        (np.zeros_like(CODES), LEVELS),
        (np.where(CODES > 300, 4351 - CODES % 4, CODES), LEVELS),
        (CODES << 4, {"black": 4096, "white": 65535}),
        (CODES >> 4 << 8, {"black": 4096, "white": 65535}),
        (np.pad(CODES[:, :20], [(0, 0), (22, 22), (0, 0)]), LEVELS),
    ],
    ids=["dropped", "saturated", "12-bit aligned", "8-bit aligned", "letterboxed"],
)
def test_unusual_valid_data_is_accepted(codes, levels):
    np.save("a.npy", codes)
    assert np.array_equal(np.load(rewrite_file("a.npy", **levels)), codes)


def test_conversion_scales_codes_above_16_bits_down(model):
    np.save("a.npy", np.int32(CODES[0]) * 256)
    options = Options(black=65536, white=2**20 - 1, format="tiff", strength=0)
    (output,) = restore_path(model, "a.npy", options=options)
    assert np.abs(tifffile.imread(output) - 16.0 * CODES[0]).max() <= 1


def test_concatenated_frames_are_refused():
    array_file = io.BytesIO()
    np.save(array_file, CODES[0])
    pgm_data = cv2.imencode(".pgm", CODES[0])[1].tobytes()
    for name, data in (("a.npy", array_file.getvalue()), ("a.pgm", pgm_data)):
        Path(name).write_bytes(2 * data)
        with pytest.raises(InputError, match="contains several"):
            decode_frames(name, **LEVELS)


def test_rounding_loss_depends_on_noise_in_output_codes():
    mosaic = np.random.default_rng(0).normal(0.1, 1.5 / 959, (128, 128))
    assert estimate_rounding_loss(mosaic, 959, 1) == pytest.approx(3.4, abs=0.3)
    assert estimate_rounding_loss(mosaic, 959 * 64, 1) < 0.01
    assert estimate_rounding_loss(mosaic, 959, 0) == 0
