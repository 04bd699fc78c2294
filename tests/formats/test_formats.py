"""Formats other than DNG, and conversions between them."""

import os
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import rawpy
import tifffile
from footage import (
    add_noise,
    compute_psnr,
    make_panning_clip,
    read_dng,
    write_dng,
    write_dng_clip,
)
from hypothesis import given
from hypothesis import strategies as st

from darkvrai_infer import InputError, Options, restore_clip, restore_path
from darkvrai_infer.formats.dump import pack_rows, unpack_rows

LEVEL_OPTIONS = ("--black", 64, "--white", 1023)
CLEAN = make_panning_clip(12, (48, 64))
CODES = np.rint(add_noise(CLEAN) * 959 + 64).astype(np.uint16)


@pytest.fixture(scope="module")
def expected(model):
    return np.stack(list(restore_clip(model, (CODES.astype(np.float32) - 64) / 959))) * 959 + 64


def pack_mipi_row(codes, bits):
    """Reference CSI-2 packing, one pixel at a time."""
    low_bit_count, data = bits - 8, bytearray()
    group_size = 8 // low_bit_count
    codes = [*map(int, codes), *[0] * (-len(codes) % group_size)]
    for start in range(0, len(codes), group_size):
        pixels = codes[start : start + group_size]
        data += bytes(pixel >> low_bit_count for pixel in pixels)
        data.append(
            sum(
                pixel % 2**low_bit_count << index * low_bit_count
                for index, pixel in enumerate(pixels)
            )
        )
    return bytes(data)


def encode_dump(frames, packing, padding=b""):
    def encode_row(codes):
        if packing.startswith("raw16"):
            return codes.astype(">u2" if packing == "raw16be" else "<u2").tobytes()
        return pack_mipi_row(codes, int(packing[3:]))

    return b"".join(encode_row(codes) + padding for frame in frames for codes in frame)


@pytest.mark.parametrize("suffix", [".tif", ".TIFF", ".png", ".pgm", ".npy"])
def test_integer_frames_preserve_format_and_dtype(
    cli, run_cli_expecting_error, model, expected, suffix
):
    def load_frame(path):
        return np.load(path) if suffix == ".npy" else cv2.imread(path, cv2.IMREAD_UNCHANGED)

    Path("clip").mkdir()
    for number, codes in enumerate(CODES, 1):
        (np.save if suffix == ".npy" else cv2.imwrite)(f"clip/{number}{suffix}", codes)
    assert "--black and --white" in run_cli_expecting_error("run", "--input", "clip")
    cli("run", "--input", "clip", *LEVEL_OPTIONS, "--device", "cpu")
    restored = np.stack([load_frame(f"restored/clip/{number}{suffix}") for number in range(1, 13)])
    assert restored.dtype == np.uint16 and np.abs(restored - expected).max() < 0.51

    os.truncate(f"clip/7{suffix}", 2000)
    with pytest.raises(InputError, match=f"7{suffix}: is "):
        restore_path(model, "clip", "again", options=Options(black=64, white=1023, strength=0))


def test_pgm_preserves_codes_and_maxval(cli):
    header = b"P5\n# a comment\n64 48\n1023\n"
    Path("a.pgm").write_bytes(header + CODES[0].astype(">u2").tobytes())
    cli("run", "--input", "a.pgm", *LEVEL_OPTIONS, "--strength", 0)
    assert (
        Path("restored/a/a.pgm").read_bytes()
        == b"P5\n64 48\n1023\n" + CODES[0].astype(">u2").tobytes()
    )


def test_each_npy_stack_is_restored_as_separate_stack(cli, expected):
    Path("takes").mkdir()
    np.save("takes/1.npy", np.asfortranarray(CODES))
    np.save("takes/5.npy", CODES[:3].astype(float))
    cli("run", "--input", "takes", *LEVEL_OPTIONS, "--device", "cpu")
    assert np.abs(np.load("restored/takes/1.npy") - expected).max() < 0.51
    assert np.load("restored/takes/5.npy").shape == (3, 48, 64)
    assert not list(Path("restored").rglob("*.part"))


def test_mipi_packing_matches_reference_bytes():
    for packing, data, codes in (
        ("raw10", "00000000e4", [0, 1, 2, 3]),
        ("raw12", "abcd21", [0xAB1, 0xCD2]),
    ):
        rows = np.frombuffer(bytes.fromhex(data), np.uint8)[None]
        assert unpack_rows(rows, packing).tolist() == [codes]
        assert pack_rows(np.uint16([codes]), packing).tobytes().hex() == data


@given(
    size=st.tuples(st.integers(24, 45), st.integers(24, 30)),
    frame_count=st.integers(1, 3),
    packing=st.sampled_from(["raw10", "raw12", "raw16", "raw16be"]),
    padding=st.binary(max_size=5),
    black=st.integers(0, 300),
    pattern=st.sampled_from([None, "RGGB", "BGGR", "GRBG", "GBRG"]),
)
def test_dumps_round_trip_at_strength_zero(model, tmp_path_factory, frame_count, padding, **layout):
    (width, height), white = layout["size"], 2 ** int(layout["packing"][3:5]) - 1
    frames = np.random.default_rng(0).integers(0, white + 1, (frame_count, height, width))
    data = encode_dump(frames, layout["packing"], padding)
    options = Options(white=white, stride=len(data) // frame_count // height, strength=0, **layout)
    source = tmp_path_factory.mktemp("dump") / "take.raw"
    source.write_bytes(data)
    (output,) = restore_path(model, source, source.parent / "out", options=options)
    assert output.read_bytes() == data

    source.write_bytes(data[:-1])
    with pytest.raises(
        InputError, match=f"has {len(data) - 1} bytes, .* has {len(data) // frame_count}"
    ):
        restore_path(model, source, source.parent / "out", options=options)


def test_padded_multi_frame_dump_is_restored_or_converted_to_dng(
    cli, run_cli_expecting_error, expected
):
    Path("take.raw10").write_bytes(encode_dump(CODES, "raw10", bytes(16)))
    assert "--size" in run_cli_expecting_error("run", "--input", "take.raw10")
    command = ("run", "--input", "take.raw10", *LEVEL_OPTIONS, "--size", "64x48", "--stride", 96)
    cli(*command, "--device", "cpu")
    rows = np.fromfile("restored/take/take.raw10", np.uint8).reshape(-1, 96)
    assert np.abs(unpack_rows(rows[:, :80], "raw10").reshape(CODES.shape) - expected).max() < 0.51

    assert "--pattern" in run_cli_expecting_error(*command, "--format", "dng")
    cli(*command, "--format", "dng", "--pattern", "rggb", "--compress", "--device", "cpu")
    assert np.abs(read_dng("restored/take/take_000011.dng") * 959 + 64 - expected[11]).max() < 0.01


@pytest.mark.parametrize(
    ("name", "suffix"), [("tiff", ".tif"), ("png", ".png"), ("pgm", ".pgm"), ("npy", ".npy")]
)
def test_dng_conversion_logs_output_levels(cli, name, suffix):
    (source,) = write_dng_clip("clip", add_noise(CLEAN[:1]))
    cli_output = cli("run", "--input", "clip", "--format", name, "--strength", 0)
    path = f"restored/clip/frame_000{suffix}"
    black, white = (0, 1) if name == "npy" else (4096, 65520)
    stored = np.load(path) if name == "npy" else cv2.imread(path, cv2.IMREAD_UNCHANGED)
    assert f"black at {black} and white at {white}" in cli_output
    np.testing.assert_allclose(
        (stored.astype(float) - black) / (white - black), read_dng(source), atol=1e-6
    )


def test_camera_raw_converts_to_dng_with_color_calibration(cli):
    """LibRaw detects formats by content, so a DNG renamed to .NEF exercises `CameraFile`."""
    tags = [(50728, "2I", 3, (1, 2, 1, 1, 5, 8), True), (274, "H", 1, 6, True)]
    clean = make_panning_clip(10, pattern="GBRG")
    sources = write_dng_clip(
        "clip",
        add_noise(clean),
        "IMG_{}.NEF",
        pattern="GBRG",
        black=(250, 256, 256, 254),
        tags=tags,
    )
    cli("run", "--input", "clip")
    cli("run", "--input", "clip", "--output", "same", "--strength", 0)
    assert (
        compute_psnr(read_dng("restored/clip/IMG_5.dng"), clean[5])
        > compute_psnr(read_dng(sources[5]), clean[5]) + 8
    )
    renders = []
    for path in (sources[5], "same/IMG_5.dng"):
        with rawpy.imread(str(path)) as raw:
            renders.append(raw.postprocess(use_camera_wb=True, no_auto_bright=True).astype(int))
    assert renders[0].shape == (128, 96, 3) and np.abs(renders[0] - renders[1]).mean() < 0.5


def write_nef(path, codes):
    """Write an uncompressed NEF, whose levels and color matrix come from LibRaw's tables."""
    tags = [
        (271, "s", 0, "NIKON CORPORATION", True),
        (272, "s", 0, "NIKON D700", True),
        (33421, "H", 2, (2, 2), True),
        (33422, "B", 4, (0, 1, 1, 2), True),
    ]
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, codes, photometric=32803, extratags=tags, metadata=None)
    with tifffile.TiffFile(path, mode="r+b") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(14)


def test_nef_is_restored_and_truncated_nef_is_rejected(cli, model):
    clean, paths = make_panning_clip(10), [Path(f"clip/DSC_{index}.NEF") for index in range(10)]
    for path, frame in zip(paths, add_noise(clean), strict=True):
        write_nef(path, (frame.clip(0) * 16383).round().astype(np.uint16))
    cli("run", "--input", "clip")
    with rawpy.imread(str(paths[5])) as source, rawpy.imread("restored/clip/DSC_5.dng") as result:
        ground_truth = (
            clean[5, :, source.sizes.left_margin :][:, : source.sizes.width]
            * 16383
            / source.white_level
        )
        assert np.array_equal(result.raw_pattern, source.raw_pattern)
        np.testing.assert_allclose(
            result.daylight_whitebalance[:3], source.daylight_whitebalance[:3], rtol=0.01
        )
    assert (
        compute_psnr(read_dng("restored/clip/DSC_5.dng"), ground_truth)
        > compute_psnr(read_dng(paths[5]), ground_truth) + 8
    )
    paths[3].write_bytes(paths[3].read_bytes()[:12000])
    with pytest.raises(InputError, match=r"DSC_3\.NEF: is not a readable camera RAW"):
        restore_path(model, "clip", "again")
    assert len(list(Path("again").glob("DSC_*.dng"))) == 9


def test_x_trans_raw_is_rejected(run_cli_expecting_error):
    x_trans = ["RGB".index(color) for color in "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"]
    with tifffile.TiffFile(write_dng("a.raf", CODES[0]), mode="r+b") as file:
        file.pages[0].tags[33421].overwrite((6, 6))
        file.pages[0].tags[33422].overwrite(bytes(x_trans))
    assert "X-Trans" in run_cli_expecting_error("run", "--input", "a.raf")


def write_oversized_npy(path):
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**5, 10**5)}
        np.lib.format.write_array_header_1_0(file, header)


OVERSIZED_PNG = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sIIBB", 13, b"IHDR", 10**5, 10**5, 16, 0)


@pytest.mark.parametrize(
    ("name", "write", "expected_message"),
    [
        ("a.npy", write_oversized_npy, "over the limit"),
        ("a.png", lambda path: path.write_bytes(OVERSIZED_PNG), "over the limit"),
        ("a.pgm", lambda path: path.write_bytes(b"P5 100000 100000 65535\n"), "over the limit"),
        ("a.npy", lambda path: np.save(path, np.zeros((32, 32, 3))), "2-D Bayer mosaic"),
        ("a.png", lambda path: cv2.imwrite(path, np.zeros((32, 32), np.uint8)), "--white=1023"),
        (
            "a.tif",
            lambda path: tifffile.imwrite(path, np.zeros((32, 32, 3), np.uint16)),
            "3 channel",
        ),
        ("a.tif", lambda path: tifffile.imwrite(path, CODES.reshape(2, 6, 48, 64)), "hyperstack"),
        ("a.cr2", lambda path: path.write_bytes(b"text" * 100), "not a readable camera RAW"),
        ("a.jpg", Path.touch, "is a processed image or video"),
        ("a.mcraw", Path.touch, "export it to CinemaDNG"),
    ],
)
def test_unsupported_input_error_states_cause(
    run_cli_expecting_error, name, write, expected_message
):
    write(Path(name))
    assert expected_message in run_cli_expecting_error("run", "--input", name, *LEVEL_OPTIONS)
