"""Sensor preprocessing: defects, stripes, borders, CFA layouts, repeated frames and flicker."""

import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from footage import (
    add_noise,
    make_panning_clip,
    read_dng,
    take_file_snapshot,
    write_dng,
    write_dng_clip,
    write_npy_clip,
)
from frames import measure_gain, restore_middle_frame
from hypothesis import given
from hypothesis import strategies as st

from darkvrai_infer import InputError, Journal, restore_clip, restore_window
from darkvrai_infer.formats.dng import DngFile
from darkvrai_infer.imaging.bayer import pack_bayer
from darkvrai_infer.options import Options
from darkvrai_infer.sensor.borders import find_image_area
from darkvrai_infer.sensor.defects import find_defects
from darkvrai_infer.sensor.noise import Noise

SHAPE = (160, 192)
ROWS, COLUMNS = np.indices(SHAPE)
FRAME_INDICES = np.arange(10)[:, None, None]


@pytest.mark.parametrize("velocity", [(0, 0), (2.6, 0.7)])
def test_hot_dead_and_paired_sites_are_repaired(model, velocity):
    clean = make_panning_clip(10, SHAPE, velocity) / 3 + 0.15
    video = add_noise(clean, 2e-4, 1e-6)
    hot_sites = [20, 41, 60, 60, 91, 93, 120, 120], [20, 90, 141, 143, 50, 50, 30, 31]
    dead_sites = [30, 131], [170, 100]
    video[:, *hot_sites] += 0.4
    video[:, *dead_sites] = 0
    error = np.abs(restore_middle_frame(model, video) - clean[5])
    assert error[hot_sites].max() < 0.04 and error[dead_sites].max() < 0.04


@pytest.mark.parametrize("color", [(1, 0.1, 0.02), (1, 0, 0), (0.02, 0.2, 1), (0.1, 1, 0.2)])
def test_defect_repair_preserves_flux_of_static_colored_point_sources(model, color):
    rng = np.random.default_rng(0)
    centers = np.mgrid[14:150:22, 14:180:22].reshape(2, -1).T + rng.uniform(-1, 1, (56, 2))
    spots = sum(np.exp(-((ROWS - y) ** 2 + (COLUMNS - x) ** 2) / (2 * 0.7**2)) for y, x in centers)
    lights = 0.25 * spots * np.array(color)[ROWS % 2 + COLUMNS % 2]
    restored = restore_middle_frame(model, add_noise(np.stack([0.01 + lights] * 10), 5e-4, 2e-6))
    for y, x in centers.astype(int):
        area = np.s_[y - 2 : y + 4, x - 2 : x + 4]
        assert (restored[area] - 0.01).sum() > 0.7 * lights[area].sum()


@pytest.mark.parametrize("frame_count", [2, 8])
@pytest.mark.parametrize("seed", range(6))
def test_peaks_of_sharp_fluctuating_texture_are_not_defects(frame_count, seed):
    rng = np.random.default_rng(seed)
    texture = cv2.GaussianBlur(rng.lognormal(-4, 1, (512, 512)), (0, 0), 0.55)
    frames = texture * rng.lognormal(0, 0.03, (frame_count, 512, 512))
    planes = pack_bayer(torch.from_numpy(add_noise(frames, 1e-6, 1e-9)))
    assert not find_defects(list(planes), Noise(1e-6, 1e-9)).is_defect.any()


@pytest.mark.parametrize("variant", ["constant", "list"])
def test_sites_that_dng_opcodes_mark_are_interpolated(variant):
    codes = np.rint(256 + 3839 * make_panning_clip(1, (64, 96), pattern="RGGB")[0])
    marked = codes.copy()
    marked[11, 20] = marked[11, 22] = marked[:, 51] = 0
    points_and_column = struct.pack(">11I", 0, 2, 1, 11, 20, 11, 22, 0, 51, 64, 52)
    identifier, parameters = (4, bytes(8)) if variant == "constant" else (5, points_and_column)
    opcodes = struct.pack(">5I", 1, identifier, 0x01030000, 0, len(parameters)) + parameters
    path = write_dng("a.dng", marked, tags=[(51008, 7, len(opcodes), opcodes, True)])
    error = np.abs(DngFile(path, Options()).decode_mosaic() - (codes - 256) / 3839)
    assert error[marked > 0].max() < 1e-6 and error[marked == 0].mean() < 0.01


def test_repeated_frames_are_deduplicated_and_give_identical_results(model):
    video, repeat_counts = (
        add_noise(make_panning_clip(12, (64, 96))),
        [1, 2, 2, 1, 3, 2, 1, 1, 2, 2, 1, 4],
    )
    expected = np.repeat(list(restore_clip(model, video)), repeat_counts, 0)
    assert np.array_equal(list(restore_clip(model, video.repeat(repeat_counts, 0))), expected)
    assert np.array_equal(
        restore_window(model, video[:5].repeat(2, 0)), restore_window(model, video[:5])
    )


def test_frame_range_matches_full_run_with_repeated_frames_and_defects(cli):
    video = add_noise(make_panning_clip(26, (48, 64)))
    video[:, 5:45:7, 5:60:9] += 0.05
    write_npy_clip("clip", video.repeat(3, 0))
    cli("run", "--input", "clip", "--output", "full")
    cli("run", "--input", "clip", "--output", "partial", "--frames", "73:75")
    assert all(
        take_file_snapshot("partial")[name] == take_file_snapshot("full")[name]
        for name in ("74.npy", "75.npy")
    )


@pytest.mark.parametrize("velocity", [(0, 0), (2.6, -1.7)])
@pytest.mark.parametrize(
    "illumination",
    [
        1 + 0.7 * np.sin(ROWS / 8 + 2.5 * FRAME_INDICES),
        1 + 0.5 * np.tanh(4 * np.sin(ROWS / 20 + 1.7 * FRAME_INDICES)),
        np.where(FRAME_INDICES % 2, 0.5 + COLUMNS / 150, 1),
    ],
    ids=["sine bands", "square bands", "uneven strobe"],
)
def test_neighbor_frames_improve_psnr_under_flicker(model, illumination, velocity):
    clean = make_panning_clip(10, SHAPE, velocity)
    video = add_noise(clean * illumination)
    list(restore_clip(model, video, stop=10, journal=(journal := Journal())))
    assert not journal.cuts
    illuminated = clean * illumination
    assert (
        measure_gain(model, video, illuminated)
        > measure_gain(model, video[5:6], illuminated[5:6]) + 2
    )


@given(st.tuples(*[st.integers(0, 19)] * 4), st.sampled_from([0, -0.07, 0.3]), st.booleans())
def test_constant_borders_are_detected(margins, value, clipped):
    top, bottom, left, right = margins
    image = add_noise(np.full((40, 48), 0.002)).clip(0 if clipped else None)
    mosaic = np.pad(image, ((top, bottom), (left, right)), constant_values=value)
    assert find_image_area(torch.from_numpy(mosaic)) == np.s_[top : top + 40, left : left + 48]


def test_regions_clipped_at_white_or_black_are_not_borders():
    ramp = np.linspace(-0.05, 1.2, 640)[:, None] * np.ones(96)
    mosaic = (ramp + np.random.default_rng(0).normal(0, 0.01, ramp.shape)).clip(0, 1)
    assert find_image_area(torch.from_numpy(mosaic)) == np.s_[0:640, 0:96]


@pytest.mark.parametrize(
    "variant", ["letterbox", "odd padding", "random data", "data with padding"]
)
def test_borders_and_data_rows_are_preserved_and_do_not_affect_the_image(model, variant):
    video, rng = add_noise(make_panning_clip(10, (96, 128)) / 3), np.random.default_rng(0)
    area = {"letterbox": np.s_[20:-20, :], "odd padding": np.s_[:, 3:-8]}.get(variant, np.s_[2:, :])
    bordered = np.full_like(video, -0.06)
    if variant == "random data":
        bordered[:] = rng.random(video.shape)
    if variant == "data with padding":
        bordered[..., :30] = rng.random((10, 96, 30))
    bordered[:, *area] = video[:, *area]
    expected = bordered[-1].copy()
    expected[area] = restore_window(model, video[:, *area])
    assert np.array_equal(restore_window(model, bordered, pattern="RGGB"), expected)


@pytest.mark.parametrize("period", [6, 16, 192])
def test_column_stripes_are_removed_from_a_pan(model, period):
    offsets = np.resize(np.random.default_rng(period).normal(0, 0.004, period), SHAPE[1])
    offsets -= offsets.mean()
    clean = make_panning_clip(10, SHAPE) / 6
    error = restore_middle_frame(model, np.float32(add_noise(clean) + offsets)) - clean[5]
    assert abs(error.mean(0) @ offsets) < 0.25 * offsets @ offsets


@pytest.mark.parametrize("velocity", [(0, 0), (0, 3.1)])
def test_stripe_removal_preserves_static_vertical_texture(model, velocity):
    background = make_panning_clip(10, SHAPE, velocity) / 4
    stripes = 0.2 * np.sin(COLUMNS * 2 * np.pi / 8) * background
    restored = restore_middle_frame(model, add_noise(background + stripes))
    assert ((restored - background[5]) * stripes[5]).sum() > 0.85 * (stripes[5] ** 2).sum()


def make_quad_bayer_clip():
    return make_panning_clip(4, (64, 96), (1, 0.5)).repeat(2, 1).repeat(2, 2)


def make_dual_iso_clip():
    return (
        make_panning_clip(4, (128, 192))
        / 4
        * np.where((np.arange(128)[:, None] + 1) // 2 % 2, 4, 1)
    )


@pytest.mark.parametrize(
    ("make_clip", "name"), [(make_quad_bayer_clip, "Quad Bayer"), (make_dual_iso_clip, "dual ISO")]
)
def test_non_bayer_layouts_raise_an_error_that_names_the_layout(
    model, run_cli_expecting_error, make_clip, name
):
    video = add_noise(make_clip())
    write_dng_clip("clip", video)
    assert f"clip: the frames are {name}" in run_cli_expecting_error("run", "--input", "clip")
    assert not list(Path("restored").rglob("*.dng"))
    with pytest.raises(InputError, match=name):
        restore_window(model, video)


def test_wrong_cfa_tag_is_reported_and_pattern_option_overrides_it(cli):
    clean = make_panning_clip(6, pattern="GRBG")
    video = add_noise(clean)
    write_dng_clip("wrong", video, pattern="RGGB")
    write_dng_clip("correct", video, pattern="GRBG")
    assert "looks like GRBG or GBRG" in cli("run", "--input", "wrong", "--output", "as_tagged")
    assert "looks like" not in cli("run", "--input", "wrong", "--pattern", "GRBG")
    assert "looks like" not in cli("run", "--input", "correct")
    corrected, expected = (Path("restored", name, "frame_003.dng") for name in ("wrong", "correct"))
    assert np.array_equal(read_dng(corrected), read_dng(expected))
    assert DngFile(corrected, Options()).pattern == "GRBG"
