"""An invalid frame or a gap affects no window."""

import os
from pathlib import Path

import numpy as np
import pytest
from footage import (
    add_noise,
    make_panning_clip,
    write_dng,
    write_dng_clip,
    write_npy_clip,
    write_sequence,
)

from darkvrai_infer import InputError, Options, restore_clip, restore_path, restore_window

SHAPE = (32, 32)
VIDEO = add_noise(make_panning_clip(8, SHAPE))


def replace_with_dangling_link(path):
    path.unlink()
    path.symlink_to("missing")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: os.truncate(path, path.stat().st_size // 2), "frame_002.dng: is "),
        (lambda path: path.write_bytes(b""), "frame_002.dng: is empty"),
        (lambda path: path.write_bytes(b"\xff\xd8\xff\xe0JFIF"), "frame_002.dng: is not a DNG"),
        (lambda path: write_dng(path, np.ones((32, 48))), "frame_002.dng: is 48x32"),
        (lambda path: write_dng(path, np.ones(SHAPE), pattern="BGGR"), "CFA pattern BGGR, but"),
        (replace_with_dangling_link, "frame_002.dng: "),
    ],
)
def test_invalid_frame_is_named_and_restored_once_repaired(
    cli, run_cli_expecting_error, stub_denoiser, corrupt, message
):
    path = write_dng_clip("clip", VIDEO[:5])[2]
    data = path.read_bytes()
    corrupt(path)
    assert message in run_cli_expecting_error("run", "--input", "clip")
    names = sorted(path.stem for path in Path("restored/clip").glob("*.dng"))
    assert names == ["frame_000", "frame_001", "frame_003", "frame_004"]
    path.unlink()
    path.write_bytes(data)
    assert "Keeping 4 frames" in cli("run", "--input", "clip")
    assert ("restored" / path).exists()


@pytest.mark.parametrize("is_stack", [False, True])
def test_nan_frames_are_left_out_of_every_window(model, is_stack):
    video, valid_indices = VIDEO.copy(), [1, 2, 3, 5, 6]
    video[[0, 4, 7], 3, 3] = np.nan
    source = "take.npy" if is_stack else "take"
    (np.save if is_stack else write_npy_clip)(source, video)
    options = Options(pattern="RGGB")
    for _ in range(2):
        with pytest.raises(InputError, match=r"(frame 4|5\.npy): holds NaN"):
            restore_path(model, source, "out", options=options, report=True, preview="out.mp4")
    expected = list(restore_clip(model, video[valid_indices], pattern="RGGB"))
    if is_stack:
        results = np.load("out/take.npy")
        assert np.array_equal(results[valid_indices], expected) and not results[[0, 4, 7]].any()
    else:
        assert np.array_equal([np.load(p) for p in sorted(Path("out").glob("*.npy"))], expected)
        (path,) = restore_path(
            model, source, "part", options=Options(pattern="RGGB", frames=(5, 6))
        )
        assert np.array_equal(np.load(path), expected[3])
    assert "holds NaN" in Path("out/report.html").read_text()


def test_sequence_is_restored_without_its_invalid_frame(model):
    arrays = write_sequence("take.npz", SHAPE, frame_04=np.full(SHAPE, np.nan))
    with pytest.raises(InputError, match="frame_04: holds NaN"):
        restore_path(model, "take.npz", "out")
    frames = [arrays[f"frame_{index:02}"] for index in range(10) if index != 4]
    assert np.array_equal(np.load("out/take.npy"), restore_window(model, frames))


def test_result_is_kept_when_its_input_becomes_unreadable(
    cli, run_cli_expecting_error, stub_denoiser
):
    write_npy_clip("clip", VIDEO[:3])
    cli("run", "--input", "clip")
    os.truncate("clip/2.npy", 500)
    error = run_cli_expecting_error("run", "--input", "clip", "--overwrite", "--strength", 0.5)
    assert "clip/2.npy: is " in error
    assert np.array_equal(np.load("restored/clip/2.npy"), VIDEO[1])


@pytest.mark.parametrize(
    ("missing_count", "shots"), [(9, [np.s_[:]]), (10, [np.s_[:4], np.s_[4:]])]
)
def test_long_gap_is_a_cut(cli, model, missing_count, shots):
    paths = [Path(f"clip/{index + missing_count * (index > 3)}.npy") for index in range(8)]
    Path("clip").mkdir()
    for path, frame in zip(paths, VIDEO, strict=True):
        np.save(path, frame)
    text = cli("run", "--input", "clip", "--pattern", "RGGB", "--device", "cpu")
    assert f"missing frames: {missing_count} before {paths[4].name}" in text
    expected = [
        frame for shot in shots for frame in restore_clip(model, VIDEO[shot], pattern="RGGB")
    ]
    assert np.array_equal([np.load("restored" / path) for path in paths], expected)
