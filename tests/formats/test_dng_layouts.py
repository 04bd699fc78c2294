"""Every supported DNG pixel layout decodes exactly, and incomplete pixel data is refused."""

import struct
import tracemalloc
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import rawpy
import tifffile
from dng_builder import LONG, SHORT, build_dng
from footage import write_dng
from hypothesis import given, settings
from hypothesis import strategies as st

from darkvrai_infer import InputError, Options, restore_path
from darkvrai_infer.formats.dng import DngFile

CODES = np.random.default_rng(0).integers(200, 4096, (64, 96))
ENCODINGS = ["plain", "jpeg", "deflate", "jxl"]
LAYOUTS = st.fixed_dictionaries(
    {
        "encoding": st.sampled_from(ENCODINGS),
        "bits": st.sampled_from([8, 10, 12, 14, 16]),
        "byteorder": st.sampled_from("<>"),
        "big_tiff": st.booleans(),
        "tile_shape": st.none() | st.tuples(*[st.sampled_from([16, 32, 80])] * 2),
        "rows_per_strip": st.none() | st.integers(1, 80),
        "gap_size": st.sampled_from([0, 0, 3, 64]),
        "reverse": st.booleans(),
        "predictor": st.sampled_from([1, 2, 34892, 34893]),
        "component_count": st.integers(1, 4),
        "interleave": st.tuples(st.integers(1, 3), st.integers(1, 3)),
    }
)


def decode_dng(path):
    return DngFile(Path(path), Options()).decode_mosaic()


def make_codes(shape, bits):
    return np.random.default_rng(0).integers(0, 2**bits, shape)


@settings(max_examples=70)
@given(
    layout=LAYOUTS,
    shape=st.tuples(st.integers(30, 70), st.integers(30, 70)),
    margins=st.tuples(*[st.integers(0, 3)] * 4),
)
def test_layouts_round_trip_at_strength_zero(model, tmp_path_factory, layout, shape, margins):
    codes, directory = make_codes(shape, layout["bits"]), tmp_path_factory.mktemp("layout")
    top, left, bottom, right = area = (*margins[:2], *np.subtract(shape, margins[2:]))
    source = build_dng(directory / "in.dng", codes, tags={50829: (LONG, area)}, **layout)
    expected = codes[top:bottom, left:right] / (2 ** layout["bits"] - 1)
    np.testing.assert_allclose(decode_dng(source), expected, atol=1e-6)
    (output,) = restore_path(model, source, directory / "out", options=Options(strength=0))
    with rawpy.imread(str(output)) as raw:
        assert np.array_equal(raw.raw_image, codes << (16 - layout["bits"]))
    np.testing.assert_allclose(decode_dng(output), expected, atol=1e-6)


@settings(max_examples=100)
@given(layout=LAYOUTS, fraction=st.floats(0, 0.999))
def test_truncated_file_is_refused(layout, fraction):
    data = build_dng("cut.dng", make_codes((40, 48), layout["bits"]), **layout).read_bytes()
    Path("cut.dng").write_bytes(data[: int(fraction * len(data))])
    with pytest.raises(InputError, match=r"^cut\.dng: [^\n]*$"):
        decode_dng("cut.dng")


@settings(max_examples=150)
@given(layout=LAYOUTS, fraction=st.floats(0, 1), ending=st.sampled_from(["", "eoi", "zeros"]))
def test_incomplete_segment_is_refused(layout, fraction, ending):
    """The byte counts and the file size are consistent, so only decoding finds the fault."""

    def truncate_segment(data):
        kept = data[: int(fraction * (len(data) - 6))]
        if layout["encoding"] == "jpeg":
            return {"eoi": kept + b"\xff\xd9", "zeros": kept.ljust(len(data), b"\0")}.get(
                ending, kept
            )
        return kept

    layout |= {"tile_shape": layout["tile_shape"] and (32, 48)}
    build_dng(
        "cut.dng", make_codes((64, 96), layout["bits"]), edit_segment=truncate_segment, **layout
    )
    with pytest.raises(InputError, match=r"^cut\.dng: "):
        decode_dng("cut.dng")


@pytest.mark.parametrize(
    "layout",
    [
        {"tile_shape": (32, 48), "block_shape": (4, 8)},
        {"tags": {322: (LONG, [32]), 323: (LONG, [32])}},
        {"tags": {278: (LONG, [2**32 - 1])}},
        {"encoding": "jpeg", "edit_segment": lambda data: data[:-2]},
        {"encoding": "jpeg", "edit_segment": lambda data: data + bytes(510)},
    ],
    ids=["sub-tiles", "stray tile size", "default strip size", "no EOI", "padded"],
)
def test_unusual_layout_decodes_exactly(layout):
    assert np.array_equal(np.rint(decode_dng(build_dng("a.dng", CODES, **layout)) * 65535), CODES)


@pytest.mark.parametrize("bits", [12, 16])
def test_jpeg_that_ends_in_its_last_row_is_refused(bits):
    def truncate_stream(data):
        return data[:-5] + data[-2:]

    with pytest.raises(InputError, match="is incomplete"):
        decode_dng(
            build_dng("a.dng", CODES, encoding="jpeg", bits=bits, edit_segment=truncate_stream)
        )
    flat_codes = np.full((32, 32), 2 ** (bits - 1))  # the value that libjpeg substitutes
    assert decode_dng(build_dng("a.dng", flat_codes, encoding="jpeg", bits=bits)).min() > 0.5


def make_all_ones_huffman_stream():
    """Return a lossless JPEG whose table libjpeg refuses: 24x32 samples of 2048 and 2049."""
    header = bytes.fromhex("ffd8 ffc4 0015 00 02" + "00" * 15 + "0001 ffc3 000b 0c 0018 0020")
    header += bytes.fromhex("01 001100 ffda 0008 01 0000 010000")
    bits = np.array(list(("0" + "1110" * 15 + "11") * 24), np.uint8)
    return header + np.packbits(bits).tobytes().replace(b"\xff", b"\xff\0") + b"\xff\xd9"


def test_jpeg_with_all_ones_huffman_code_decodes_exactly():
    codes, stream = np.tile([2048, 2049], (24, 16)), make_all_ones_huffman_stream()
    build_dng("a.dng", codes, encoding="jpeg", bits=12, edit_segment=lambda _: stream)
    assert np.array_equal(np.rint(decode_dng("a.dng") * 4095), codes)


@pytest.mark.parametrize(
    ("encoding", "encode"),
    [
        ("jpeg", lambda codes: imagecodecs.jpeg8_encode(codes, level=95, bitspersample=12)),
        ("jxl", lambda codes: imagecodecs.jpegxl_encode(codes, distance=1, effort=1)),
    ],
)
def test_lossy_stream_is_refused(encoding, encode):
    stream = bytes(encode(np.uint16(CODES)))
    with pytest.raises(InputError, match="lossy JPEG"):
        decode_dng(build_dng("a.dng", CODES, encoding=encoding, edit_segment=lambda _: stream))


def test_several_raw_frames_are_refused():
    write_dng("a.dng", CODES)
    tifffile.imwrite("a.dng", np.uint16(CODES), append="force", photometric=32803, metadata=None)
    with pytest.raises(InputError, match="2 raw frames"):
        decode_dng("a.dng")


def enlarge_jpeg_header(data):
    data = bytearray(data)
    struct.pack_into(">HH", data, data.index(b"\xff\xc3") + 5, 60000, 60000)
    return data


LARGE_IMAGE_TAGS = {256: (LONG, [14000]), 257: (LONG, [14000])}


@pytest.mark.parametrize(
    "layout",
    [
        *({"encoding": name, "tags": LARGE_IMAGE_TAGS} for name in ENCODINGS[:3]),
        {"encoding": "jxl", "rows_per_strip": 32, "tags": LARGE_IMAGE_TAGS},
        {"encoding": "jpeg", "edit_segment": enlarge_jpeg_header},
        {"encoding": "jxl", "tile_shape": (64, 96), "tags": {322: (LONG, [2**24])}},
        {"tags": {50713: (SHORT, [1, 999]), 50714: (SHORT, [0] * 999)}},
    ],
)
def test_oversized_header_is_refused_without_allocation(layout):
    build_dng("big.dng", CODES, **layout)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"^big\.dng: "):
            decode_dng("big.dng")
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()
