"""End-to-end tests of the `run` command."""

import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from footage import (
    add_noise,
    compute_psnr,
    make_panning_clip,
    read_dng,
    take_file_snapshot,
    write_dng_clip,
    write_npy_clip,
    write_sequence,
)

from darkvrai_infer import Conditions, restore_clip, restore_path, restore_window

SMALL_SHAPE = (48, 64)


def read_manifest_conditions(directory):
    (manifest,) = Path(directory).glob(".*.json")
    return Conditions(**json.loads(manifest.read_text())["conditions"])


def test_dng_round_trip_matches_python_api_psnr(cli, model):
    clean = make_panning_clip(11, pattern="GBRG")
    sources = write_dng_clip("nuit d'été", add_noise(clean), "A001 {}.DNG", pattern="GBRG")
    for name in ("._A001 0.DNG", ".DS_Store", "Thumbs.db", "A001.wav"):
        Path("nuit d'été", name).write_bytes(b"other")
    before = take_file_snapshot("nuit d'été")
    assert "model fast" in cli("run", "--input", "nuit d'été", "--device", "cpu")

    assert take_file_snapshot("nuit d'été") == before
    visible = {path.name for path in Path("restored/nuit d'été").glob("[!.]*")}
    assert visible == {path.name for path in sources} | {"A001.wav"}
    from_files = [read_dng("restored" / path) for path in sources]
    from_arrays = list(restore_clip(model, map(read_dng, sources)))
    assert abs(compute_psnr(from_files, clean) - compute_psnr(from_arrays, clean)) < 0.05
    assert (
        compute_psnr(from_files, clean)
        > compute_psnr([read_dng(path) for path in sources], clean) + 9
    )


def test_fps_option_overrides_frame_rate_tag(cli):
    write_dng_clip("clip", add_noise(make_panning_clip(2, SMALL_SHAPE)))
    cli("run", "--input", "clip")
    assert read_manifest_conditions("restored/clip") == Conditions(fps=24000 / 1001)
    cli("run", "--input", "clip", "--sensor", "s03", "--lux", 5, "--fps", 30, "--overwrite")
    assert read_manifest_conditions("restored/clip") == Conditions(3, 5, 30)


def test_npy_frames_are_read_in_numeric_order(model):
    video = add_noise(make_panning_clip(12, SMALL_SHAPE))
    write_npy_clip("clip", video)
    outputs = restore_path(model, "clip", "out")
    assert outputs == [Path(f"out/{n}.npy") for n in range(1, 13)]
    assert np.array_equal([np.load(path) for path in outputs], list(restore_clip(model, video)))


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("data", "restored/data/toys_5lx_60/sensor_3.npy"),
        ("data/toys_5lx_60", "restored/toys_5lx_60/sensor_3.npy"),
        ("data/toys_5lx_60/sensor_3.npz", "restored/toys_5lx_60/sensor_3.npy"),
    ],
)
def test_challenge_sequence_outputs_last_frame(cli, model, source, output):
    arrays = write_sequence("data/toys_5lx_60/sensor_3.npz")
    cli("run", "--input", source, "--device", "cpu")
    frames = [arrays[f"frame_{n:02}"] for n in range(10)]
    assert np.load(output).dtype == np.float32
    assert np.array_equal(np.load(output), restore_window(model, frames, Conditions(3, 5, 60)))


def test_conflicting_conditions_fail_for_file_and_are_overridden_for_directory(
    cli, run_cli_expecting_error
):
    write_sequence("toys_5lx_60/sensor_3.npz")
    assert "contradicts" in run_cli_expecting_error(
        "run", "--input", "toys_5lx_60/sensor_3.npz", "--fps", 30
    )
    assert "path names" in cli("run", "--input", "toys_5lx_60", "--fps", 30)
    assert read_manifest_conditions("restored/toys_5lx_60") == Conditions(3, 5, 60)


def test_resumed_run_produces_identical_files(cli):
    sources = write_dng_clip("clip", add_noise(make_panning_clip(16, SMALL_SHAPE)))
    cli("run", "--input", "clip")
    expected = [("restored" / path).read_bytes() for path in sources]
    for path in sources[12:]:
        ("restored" / path).unlink()
    assert "Keeping 12 frames" in cli("run", "--input", "clip")
    assert [("restored" / path).read_bytes() for path in sources] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--lux", 1], "lux=None (not 1.0)"),
        (["--strength", 0.5], "strength=1.0 (not 0.5)"),
        (
            ["--model", Path(__file__).parents[1] / "stored/version_1/model.safetensors"],
            "other weights (fast",
        ),
        ([], "other input files"),
    ],
)
def test_results_are_replaced_only_with_overwrite(cli, run_cli_expecting_error, options, message):
    write_npy_clip("clip", add_noise(make_panning_clip(3, SMALL_SHAPE)))
    cli("run", "--input", "clip")
    before = take_file_snapshot("restored")
    if not options:
        np.save("clip/2.npy", add_noise(make_panning_clip(3, SMALL_SHAPE), seed=5)[1])
    error = run_cli_expecting_error("run", "--input", "clip", *options)
    assert message in error and "--overwrite" in error and take_file_snapshot("restored") == before
    cli("run", "--input", "clip", "--overwrite", *options)
    assert all(data != before[name] for name, data in take_file_snapshot("restored").items())


def test_output_inside_input_directory_is_not_read_as_input(cli):
    write_npy_clip("clip", add_noise(make_panning_clip(2, SMALL_SHAPE)))
    for _ in range(2):
        assert "Restoring 1 clip " in cli("run", "--input", ".")


def test_invalid_clip_does_not_abort_other_clips(run_cli_expecting_error):
    for name in "abc":
        write_npy_clip(f"card/{name}", add_noise(make_panning_clip(2, SMALL_SHAPE)))
    np.save("card/b/2.npy", np.full(SMALL_SHAPE, np.nan))
    assert "1 of 3 clips failed: card/b/2.npy: holds NaN" in run_cli_expecting_error(
        "run", "--input", "card"
    )
    assert {path.parent.name for path in Path("restored").rglob("2.npy")} == {"a", "c"}


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"frame_04": None}, "frame_04 is missing"),
        ({"frame_04": np.zeros((32, 32), "f4")}, "frame_04: is 32x32"),
        ({"frame_09": np.full((64, 96), np.inf, "f4")}, "frame_09: holds NaN or infinite"),
        ({"frame_00": np.full((64, 96), None)}, "frame_00: has dtype object"),
    ],
)
def test_corrupt_sequence_is_rejected(run_cli_expecting_error, replacements, message):
    write_sequence("a_1lx_24/sensor_1.npz", **replacements)
    assert f"sensor_1.npz: {message}" in run_cli_expecting_error("run", "--input", "a_1lx_24")
    assert not list(Path().rglob("*.npy"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sensor", "s15"], "unknown sensor 's15'"),
        (["--sensor", "imx296"], "unknown sensor 'imx296'"),
        (["--lux", "0"], "lux must be finite and greater than 0"),
        (["--fps", "-24"], "fps must be finite and greater than 0"),
        (["--fps", "nan"], "fps must be finite and greater than 0"),
        (["--fps", "fast"], "--fps"),
        (["--device", "tpu"], "unknown device 'tpu'"),
        (["--device", "cuda:99"], "'cuda:99' is not available"),
        (["--tile", "10"], "tile must be at least"),
        (["--model", "paper"], "no weights are shipped"),
        (["--model", "gone.safetensors"], "gone.safetensors: no such weights file"),
        (["--input", "gone"], "'gone' does not exist"),
        (["--output", "clip", "--overwrite"], "would overwrite this input"),
        (["--output", "link"], "would overwrite this input"),
        (["--output", "other", "--overwrite"], "was not restored from clip"),
        (["--output", "take.mlv/out"], "take.mlv"),
    ],
)
def test_invalid_options_are_reported_and_leave_files_unchanged(
    run_cli_expecting_error, options, message
):
    for directory in ("clip", "other"):
        write_npy_clip(directory, add_noise(make_panning_clip(2, SMALL_SHAPE)))
    Path("link").symlink_to("clip")
    Path("take.mlv").write_bytes(b"MLVI")
    before = take_file_snapshot(".")
    assert message in run_cli_expecting_error("run", "--input", "clip", *options)
    assert take_file_snapshot(".") == before


def test_unsupported_input_does_not_abort_other_inputs(run_cli_expecting_error, stub_denoiser):
    write_npy_clip("clip", add_noise(make_panning_clip(1, SMALL_SHAPE)))
    Path("take.mlv").write_bytes(b"MLVI")
    assert "MLV App" in run_cli_expecting_error("run", "--input", "take.mlv", "--input", "clip")
    assert Path("restored/clip/1.npy").exists()


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(2**50, np.uint8),
        lambda: torch.empty(2**50, dtype=torch.uint8),
        lambda: cv2.resize(np.zeros((2, 2)), (2**24, 2**24)),
    ],
)
@pytest.mark.parametrize(
    "function_name", ["jobs.streaming.restore_clip", "formats.frame_file.validate_mosaic"]
)
def test_out_of_host_memory_is_a_one_line_error(
    run_cli_expecting_error, monkeypatch, allocate, function_name
):
    write_npy_clip("clip", add_noise(make_panning_clip(1, SMALL_SHAPE)))
    monkeypatch.setattr(f"darkvrai_infer.{function_name}", lambda *_, **__: allocate())
    assert "Error: out of memory" in run_cli_expecting_error("run", "--input", "clip")


def test_failed_write_leaves_no_partial_file(run_cli_expecting_error, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    write_npy_clip("clip", add_noise(make_panning_clip(2, SMALL_SHAPE)))
    monkeypatch.setattr(
        os,
        "fsync",
        lambda descriptor: os.fstat(descriptor).st_size > 5000 and raise_disk_full(descriptor),
    )
    assert "restored/clip/1.npy: No space left" in run_cli_expecting_error("run", "--input", "clip")
    assert [
        name for name in take_file_snapshot("restored") if not name.endswith((".json", ".log"))
    ] == []
