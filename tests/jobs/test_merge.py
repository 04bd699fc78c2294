"""Merging a burst into one still."""

import weakref
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from footage import (
    add_noise,
    compute_psnr,
    make_panning_clip,
    read_dng,
    take_file_snapshot,
    write_dng_clip,
)
from frames import restore_middle_frame

import darkvrai_infer as dv


def make_handheld_burst(frame_count, size=64):
    """Return clean RGGB mosaics of a fine texture, with random shifts and rotations."""
    rng = np.random.default_rng(0)
    texture = sum(
        cv2.GaussianBlur(rng.normal(0, sigma**0.5, (2 * size, 2 * size)), (0, 0), sigma)
        for sigma in (1.5, 3, 8)
    )
    texture = (0.03 * np.exp(2 * texture)).astype(np.float32)
    frames = []
    for *shift, angle in np.cumsum(rng.normal(0, [1.5, 1.5, 0.1], (frame_count, 3)), 0):
        matrix = cv2.getRotationMatrix2D((size, size), angle, 1)
        matrix[:, 2] += np.subtract(shift, size / 2)
        frames.append(cv2.warpAffine(texture, matrix, (size, size), flags=cv2.INTER_LANCZOS4))
    return np.stack(frames) * np.tile(np.float32([[0.5, 1], [1, 0.6]]), (size // 2, size // 2))


@pytest.mark.parametrize("lower_limit", [None, 0])
def test_32_frames_beat_one_window_by_2_db(model, lower_limit):
    clean = make_handheld_burst(32, 96)
    burst = add_noise(clean).clip(lower_limit, 1)
    still = dv.merge_burst(model, burst, pattern="RGGB", reference=16)
    window = restore_middle_frame(model, burst)
    assert compute_psnr(still, clean[16]) > compute_psnr(window, clean[16]) + 2


def test_moving_object_and_other_scene_leave_no_ghost(model):
    clean = make_handheld_burst(24)
    for index in range(12):  # only in frames far from the reference
        clean[index, 24:40, 16 + index : 32 + index] += 0.04
    clean[14] = make_panning_clip(1, (64, 64))[0]
    error = dv.merge_burst(model, add_noise(clean), pattern="RGGB", reference=20) - clean[20]
    # A plain mean has errors of 0.015 in the object's path, and of 0.001 from the other scene.
    assert abs(error[26:40, 20:40].mean()) < 5e-4 and abs(error.mean()) < 3e-4


def test_frames_are_read_one_at_a_time(model):
    burst, references, live_counts = add_noise(make_handheld_burst(30, 32)), [], []

    class LazyBurst:
        def __len__(self):
            return len(burst)

        def __getitem__(self, index):
            references.append(weakref.ref(frame := burst[index].copy()))
            live_counts.append(sum(reference() is not None for reference in references))
            return frame

    assert dv.merge_burst(model, LazyBurst(), pattern="RGGB").shape == (32, 32)
    assert max(live_counts) <= 2


def test_still_has_16_bits_and_the_metadata_of_the_sharpest_frame(cli):
    clean = make_panning_clip(12, (48, 64), (0.4, 0.2))
    for index in set(range(12)) - {7}:
        for y, x in np.ndindex(2, 2):
            clean[index, y::2, x::2] = cv2.GaussianBlur(clean[index, y::2, x::2], (0, 0), 1)
    for index, frame in enumerate(add_noise(clean, 2e-4)):
        write_dng_clip("burst", [frame], f"{index}.dng", tags=[(270, "s", 0, f"n{index}", True)])
    text = cli("merge", "--input", "burst", "--output", "still.dng")
    assert "Merged 12 of 12 frames" in text and "frame 7 " in text
    with tifffile.TiffFile("still.dng") as file:
        assert (file.pages[0].description, file.pages[0].tags[50717].value) == ("n7", 65520)
    noisy_psnr = compute_psnr(read_dng("burst/7.dng"), clean[7])
    assert compute_psnr(read_dng("still.dng"), clean[7]) > noisy_psnr


def test_invalid_frame_is_reported_after_the_others_are_merged(model):
    paths = write_dng_clip("burst", add_noise(make_panning_clip(3, (32, 32))))
    paths[1].write_bytes(b"damaged")
    with pytest.raises(dv.InputError, match=r"frame_001\.dng.*still\.npy uses the others"):
        dv.merge_path(model, "burst", "still.npy", reference=2)
    assert np.abs(np.load("still.npy") - read_dng(paths[2])).mean() < 0.02


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--output", "a.jpg"], "must end in"),
        (["--output", "old.dng"], "--overwrite"),
        (["--output", "burst/frame_000.dng", "--overwrite"], "overwrite this input"),
        (["--output", "a.dng", "--reference", 2], "--reference=2 must be from 0 to 1"),
    ],
)
def test_invalid_arguments_change_no_file(run_cli_expecting_error, arguments, expected_message):
    write_dng_clip("burst", add_noise(make_panning_clip(2, (32, 32))))
    Path("old.dng").write_bytes(b"earlier")
    snapshot = take_file_snapshot(".")
    assert expected_message in run_cli_expecting_error("merge", "--input", "burst", *arguments)
    assert take_file_snapshot(".") == snapshot
