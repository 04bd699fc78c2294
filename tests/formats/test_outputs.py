"""What `run` writes and reports about its outputs: frame rate, rounding loss and disk space."""

import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from footage import add_noise, make_panning_clip, write_dng, write_dng_clip, write_npy_clip

LEVEL_OPTIONS = ("--black", 64, "--white", 1023)
CLEAN = make_panning_clip(2, (32, 48))
CODES = np.rint(add_noise(CLEAN, 1e-5, 1e-6) * 959 + 64).astype(np.uint16)


def test_fps_option_is_written_to_converted_and_source_dng(cli):
    np.save("take.npy", CODES)
    write_dng_clip("clip", CLEAN)
    options = ("--fps", 25, "--strength", 0, "--output", "out", "--format", "dng")
    cli("run", "--input", "take.npy", *LEVEL_OPTIONS, "--pattern", "RGGB", *options)
    cli("run", "--input", "clip", *options)
    for name in ("take_000001.dng", "frame_001.dng"):
        with tifffile.TiffFile(f"out/{name}") as file:
            assert file.pages[0].tags[51044].value == (25, 1)


def test_rounding_loss_is_reported_with_formats_that_avoid_it(cli, run_cli_expecting_error):
    tifffile.imwrite("take.tif", CODES)
    command = ("run", "--input", "take.tif", *LEVEL_OPTIONS)
    assert re.search(r"rounding .* up to [\d.]+ dB .* --format tiff", cli(*command))
    assert "other black and white levels" in run_cli_expecting_error(*command, "--format", "tiff")
    text = cli(*command, "--format", "tiff", "--overwrite", "--report")
    assert "rounding" not in text and "black at 4096 and white at 65472" in text
    assert tifffile.imread("restored/take/take.tif").mean() == pytest.approx(
        64 * CODES.mean(), 0.01
    )


def test_npy_format_converts_integer_arrays_to_floats(cli):
    np.save("take.npy", CODES)
    cli("run", "--input", "take.npy", *LEVEL_OPTIONS, "--format", "npy", "--strength", 0)
    result = np.load("restored/take/take.npy")
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, (CODES - 64.0) / 959, atol=1e-6)


@pytest.mark.parametrize("content", ["embedded original", "margins", "sidecar", "report"])
def test_disk_space_check_counts_everything_written(
    cli, run_cli_expecting_error, monkeypatch, content
):
    codes = add_noise(make_panning_clip(1, (256, 256))[0]) * 3839 + 256
    tags = {
        "embedded original": [(50828, 7, 200_000, bytes(200_000), True)],
        "margins": [(50829, "I", 4, (0, 0, 32, 32), True)],
    }.get(content, [])
    for index in range(3):
        write_dng(
            f"clip/{index}.dng", codes, tags=tags if index == 0 or content == "margins" else []
        )
    Path("clip/take.wav").write_bytes(bytes(200_000 * (content == "sidecar")))
    command = ["run", "--input", "clip", "--strength", 0]
    command += ["--report", "--preview", "restored/a.mp4"] * (content == "report")
    cli(*command)
    written_size = sum(path.stat().st_size for path in Path("restored").rglob("*.*"))
    shutil.rmtree("restored")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=written_size - 1))
    assert "are free" in run_cli_expecting_error(*command)
    assert not Path("restored").exists()


def test_directory_of_packed_frames_keeps_its_layout_and_is_previewed(cli):
    mosaics = add_noise(make_panning_clip(2, (64, 80)), 1e-4, 1e-6)
    packed = np.stack([mosaics[:, y::2, x::2] for y in (0, 1) for x in (0, 1)], 1)
    write_npy_clip("clip", packed)
    text = cli("run", "--input", "clip", "--strength", 0, "--preview", "a.mp4")
    assert "1 clip" in text and "2 frames" in text and Path("a.mp4").exists()
    assert np.array_equal(np.load("restored/clip/2.npy"), packed[1])


def test_run_resumes_and_protects_inputs_without_inodes(cli, run_cli_expecting_error, monkeypatch):
    def get_status(path, original=Path.stat, **options):
        status = original(path, **options)
        times = {name: getattr(status, name) for name in ("st_mtime_ns", "st_ctime_ns")}
        return os.stat_result((status.st_mode, 0, *status[2:]), times)

    monkeypatch.setattr(Path, "stat", get_status)
    write_dng_clip("clip", CLEAN)
    command = ("run", "--input", "clip", "--strength", 0)
    cli(*command)
    Path("restored/clip/frame_001.dng").unlink()
    assert "Keeping 1 frame" in cli(*command)
    assert "overwrite this input" in run_cli_expecting_error(*command, "--output", "clip")
