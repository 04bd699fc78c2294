"""Dark frames, monochrome files, the chroma strength, and the measured noise."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from footage import add_noise, make_panning_clip, read_dng, write_dng_clip, write_npy_clip
from frames import restore_middle_frame

import darkvrai_infer as dv

SHAPE, SIGMA = (64, 64), 0.01
RUN = ("run", "--input", "clip", "--output", "out")


def make_darks(frame_count, pattern, seed=2):
    noise = np.random.default_rng(seed).normal(0, SIGMA, (frame_count, *SHAPE))
    return (pattern + noise).astype(np.float32)


def make_fixed_pattern():
    rng = np.random.default_rng(3)
    pattern = rng.normal(0, 0.8 * SIGMA, SHAPE) + rng.normal(0, 0.6 * SIGMA, SHAPE[1])
    return pattern - pattern.mean()


def compute_rms(array):
    return np.sqrt(np.mean(np.square(array)))


@pytest.mark.parametrize("lower_limit", [None, 0])
def test_32_darks_more_than_halve_the_error(model, lower_limit):
    clean, pattern = make_panning_clip(10, SHAPE, (0, 0)), make_fixed_pattern()
    video = (clean + make_darks(10, pattern, seed=4)).clip(lower_limit, 1)
    dark = dv.DarkFrame(make_darks(32, pattern).clip(lower_limit, 1))
    before, after = (
        compute_rms(restore_middle_frame(model, frames) - clean[0])
        for frames in (video, list(map(dark.correct_mosaic, video)))
    )
    assert after < before / 2


@pytest.mark.parametrize("frame_count", [1, 2, 3, 8])
def test_few_darks_add_no_noise_and_keep_the_black_level(frame_count):
    assert compute_rms(dv.DarkFrame(make_darks(frame_count, 0.004)).offsets) < 0.08 * SIGMA
    pattern = make_fixed_pattern()
    offsets = dv.DarkFrame(make_darks(frame_count, pattern)).offsets
    assert compute_rms(offsets - pattern) < 0.9 * compute_rms(pattern)


def test_darks_ignore_outliers_repair_defects_and_keep_saturation():
    darks, mosaic = make_darks(16, make_fixed_pattern()), np.full(SHAPE, 0.2, np.float32)
    darks[:, 10, 11] = mosaic[10, 11] = 1
    darks[2, 30, 30] = darks[12, 40:50, 40:50] = 0.9
    mosaic[20:24, 20:24] = 1
    dark = dv.DarkFrame(darks)
    assert np.argwhere(dark.defect_mask).tolist() == [[10, 11]]
    assert np.abs(dark.offsets - make_fixed_pattern())[~dark.defect_mask].max() < 1.5 * SIGMA
    corrected = dark.correct_mosaic(mosaic)
    assert abs(corrected[10, 11] - 0.2) < 3 * SIGMA and (corrected[20:24, 20:24] == 1).all()


def test_manifest_identifies_the_dark_by_content(stub_denoiser, cli, run_cli_expecting_error):
    pattern = make_fixed_pattern()
    write_dng_clip("clip", [0.2 + pattern] * 2)
    write_npy_clip("darks", make_darks(16, pattern))
    cli(*RUN, "--dark", "darks")
    assert compute_rms(read_dng("out/frame_001.dng") - 0.2) < 0.3 * SIGMA
    shutil.move("darks", "moved")
    assert "Keeping 2 frames" in cli(*RUN, "--dark", "moved")
    assert "dark=" in run_cli_expecting_error(*RUN)
    write_npy_clip("moved", make_darks(1, pattern, seed=5))
    assert "dark=" in run_cli_expecting_error(*RUN, "--dark", "moved")


def test_dark_must_fit_the_clip(stub_denoiser, cli, run_cli_expecting_error):
    darks = make_darks(2, 0)
    write_dng_clip("clip", make_darks(2, 0.02), tags=[(34855, "H", 1, 3200, True)])
    write_dng_clip("small", darks[:, :32])
    write_dng_clip("shifted", darks, pattern="GRBG")
    write_dng_clip("lit", darks + 0.2)
    for name, expected_message in (
        ("small", "is 64x32, but clip is 64x64"),
        ("shifted", "pattern GRBG"),
        ("lit", "lens capped"),
        ("clip", "frames of the input"),
    ):
        assert expected_message in run_cli_expecting_error(*RUN, "--dark", name)
    assert not Path("out").exists()
    write_dng_clip("clip/darks", darks, tags=[(34855, "H", 1, 100, True)])
    assert "has ISO 100, but clip has ISO 3200" in cli(*RUN, "--dark", "clip/darks")
    assert not list(Path("out").glob("darks/*.dng"))


def test_chroma_strength_is_applied_and_compared_by_value(model, cli, run_cli_expecting_error):
    video = add_noise(make_panning_clip(2, (32, 32)))
    write_npy_clip("clip", video)
    arguments = (*RUN, "--pattern", "RGGB", "--strength", 0.4)
    summary = cli(*arguments).splitlines()[-1]
    assert re.fullmatch(r"2 frames in out, [\d.]+ frames/s, noise before [\d.]+% .*", summary)
    assert "Keeping 2 frames" in cli(*arguments, "--chroma-strength", 0.4)
    assert "chroma_strength=" in run_cli_expecting_error(*arguments, "--chroma-strength", 1)
    cli(*arguments, "--chroma-strength", 1, "--overwrite")
    expected = next(dv.restore_clip(model, video, pattern="RGGB", strength=0.4, chroma_strength=1))
    np.testing.assert_allclose(np.load("out/1.npy"), expected, atol=1e-5)


@pytest.mark.parametrize("write_clip", [write_dng_clip, write_npy_clip])
def test_monochrome_dng_is_written_and_read(model, cli, write_clip):
    write_clip("clip", add_noise(make_panning_clip(2, (32, 48), pattern="GGGG")))
    cli(*RUN, "--pattern", "mono", "--format", "dng", "--strength", 0, "--fps", 30)
    paths = sorted(Path("out").glob("*.dng"))
    with tifffile.TiffFile(paths[0]) as file:
        assert file.pages[0].photometric == 34892
        assert not {33421, 33422, 50721, 50728} & set(file.pages[0].tags.keys())
        black, white = np.ravel(file.pages[0].tags[50714].value), file.pages[0].tags[50717].value
    black = black[0] / (black[1] if len(black) > 1 else 1)
    cli("run", "--input", "out", "--output", "second", "--report")
    video, results = (
        (np.float32([tifffile.imread(Path(directory, path.name)) for path in paths]) - int(black))
        / int(white - black)
        for directory in ("out", "second")
    )
    expected = list(dv.restore_clip(model, video, dv.Conditions(fps=30), pattern="mono"))
    np.testing.assert_allclose(results, expected, atol=3e-4)
    assert "monochrome" in Path("second/report.html").read_text()


def test_linear_color_dng_is_refused(run_cli_expecting_error):
    (path,) = write_dng_clip("clip", make_darks(1, 0.1))
    with tifffile.TiffFile(path, mode="r+b") as file:
        file.pages[0].tags[262].overwrite(34892)
        file.pages[0].tags[277].overwrite(3)
    assert "linear" in run_cli_expecting_error(*RUN)


@pytest.mark.parametrize("row_noise", [0, 6])
def test_info_measures_the_noise_in_codes(cli, row_noise):
    code_range, rng = 4095 - 256, np.random.default_rng(0)
    clean = make_panning_clip(10, (128, 128)) / 4
    video = add_noise(clean, 4 / code_range, (15 / code_range) ** 2)
    video += rng.normal(0, row_noise / code_range, (10, 128, 1))
    video[:, [20, 51, 90], [31, 70, 100]] = 0.8
    write_dng_clip("clip", video)
    record = json.loads(cli("info", "clip", "--noise", "--json"))
    assert record["gain"] == pytest.approx(4, rel=0.15)
    assert record["read_noise"] == pytest.approx(15, rel=0.2)
    assert record["row_noise"] == pytest.approx(row_noise, abs=1.5)
    assert record["defect_count"] == 3
    assert f"{record['gain']:.3g} codes per electron" in cli("info", "clip", "--noise")
