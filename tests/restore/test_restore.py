"""Restoration quality and behavior of the bundled weights, through the Python API."""

import subprocess
import sys
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from footage import add_noise, compute_psnr, make_panning_clip

from darkvrai_infer import Conditions, InputError, Journal, load_model, restore_clip, restore_window
from darkvrai_infer.imaging import resample_opencv
from darkvrai_infer.restore import algorithm, execution


def restore_clip_to_array(model, frames, **options):
    return np.stack(list(restore_clip(model, frames, **options)))


@pytest.mark.parametrize("pattern", ["RGGB", "BGGR", "GRBG", "GBRG"])
def test_every_bayer_pattern_is_restored_at_an_odd_size(model, pattern):
    clean = make_panning_clip(10, (101, 135), pattern=pattern)
    video = add_noise(clean)
    original = video.copy()
    restored = restore_window(model, video)
    assert restored.dtype == np.float32
    assert compute_psnr(restored, clean[-1]) > compute_psnr(video[-1], clean[-1]) + 9
    assert np.array_equal(restored, restore_window(model, video, pattern=pattern))
    assert np.array_equal(video, original)


@pytest.mark.parametrize("frame_count", [1, 2, 9, 10, 11])
def test_every_frame_of_a_clip_has_similar_psnr_gain(model, frame_count):
    clean = make_panning_clip(frame_count, (160, 224), velocity=(0.6, 0.2))
    video = add_noise(clean)
    interior = np.s_[:, 16:-16, 16:-16]  # content at the edges appears in fewer frames
    frames = zip(
        restore_clip_to_array(model, video)[interior], video[interior], clean[interior], strict=True
    )
    gains = [
        compute_psnr(restored, ground_truth) - compute_psnr(noisy, ground_truth)
        for restored, noisy, ground_truth in frames
    ]
    assert min(gains) > (4 if frame_count < 9 else 9)
    assert max(gains) - min(gains) < 0.7


def test_last_frame_of_restore_clip_matches_restore_window(model):
    video = add_noise(make_panning_clip(13))
    np.testing.assert_allclose(
        restore_clip_to_array(model, video)[-1], restore_window(model, video[3:]), atol=1e-5
    )


def test_frames_from_a_reused_buffer_are_copied(model):
    video = add_noise(make_panning_clip(4))
    buffer = np.empty_like(video[0])
    stream = (np.copyto(buffer, frame) or buffer for frame in video)
    assert np.array_equal(restore_window(model, stream), restore_window(model, video))


def test_overlapping_restore_clip_calls_leave_thread_counts_unchanged(model, two_threads):
    cv2.setNumThreads(3)
    expected = torch.get_num_threads(), cv2.getNumThreads()
    calls = [restore_clip(model, add_noise(make_panning_clip(3))) for _ in range(2)]
    for finish in (next, list):
        for call in calls:
            finish(call)
    next(restore_clip(model, add_noise(make_panning_clip(3))))
    assert (torch.get_num_threads(), cv2.getNumThreads()) == expected


def test_tiled_psnr_matches_untiled_psnr(model):
    clean = make_panning_clip(10, (320, 448))
    video = add_noise(clean)
    untiled, tiled = (restore_window(replace(model, tile=tile), video) for tile in (1024, 256))
    assert not np.array_equal(untiled, tiled)
    assert abs(compute_psnr(untiled, clean[-1]) - compute_psnr(tiled, clean[-1])) < 0.02


def test_tiling_adds_no_seams_to_a_dark_gradient(model):
    clean = np.tile(np.linspace(0.002, 0.02, 416, dtype=np.float32), (10, 512, 1))
    video = add_noise(clean)
    untiled, tiled = (restore_window(replace(model, tile=tile), video) for tile in (1024, 160))
    mse_by_band = [((x - clean[0]) ** 2).reshape(512, -1, 8).mean((0, 2)) for x in (tiled, untiled)]
    assert (mse_by_band[0] / mse_by_band[1]).max() < 1.15


def test_missing_or_wrong_conditions_have_small_psnr_effect(model):
    clean = make_panning_clip()
    video = add_noise(clean)
    condition_variants = (Conditions(9, 10, 60), Conditions(), Conditions(11, 1, 24))
    scores = [
        compute_psnr(restore_window(model, video, conditions), clean[-1])
        for conditions in condition_variants
    ]
    assert 0 < np.ptp(scores) < 0.2


def test_mean_is_preserved_near_black(model):
    clean = np.full((10, 256, 256), 2 / 959, np.float32)
    video = add_noise(clean, 0, (8 / 959) ** 2)
    restored = restore_window(model, video)
    for y, x in np.ndindex(2, 2):
        assert abs(restored[y::2, x::2].mean() - 2 / 959) * 959 < 0.25
    assert restored.std() < video.std() / 8


# With zero read noise, zero samples resemble clipping at black, which the model compensates for.
@pytest.mark.parametrize(("read", "tolerance"), [(1e-4, 0.05), (0, 0.17)])
def test_mean_is_preserved_at_one_photon_per_pixel(model, read, tolerance):
    clean = make_panning_clip(10, (128, 160)) / 8
    video = add_noise(clean, 0.01, read).clip(0)
    restored = restore_window(model, video)
    assert compute_psnr(restored, clean[-1]) > compute_psnr(video[-1], clean[-1]) + 10
    assert restored.mean() == pytest.approx(clean[-1].mean(), rel=tolerance)


def test_clipped_highlights_remain_at_white_level(model):
    clean = make_panning_clip()
    clean[:, 30:60, 40:90] = 3
    restored = restore_window(model, add_noise(clean))
    assert (restored[30:60, 40:90] == 1).all() and restored.max() == 1


@pytest.mark.parametrize("content", [0.0, 0.18, 1.0, "sharp"])
def test_noise_free_frames_are_unchanged_within_one_lsb(model, content):
    frame = (
        make_panning_clip(1)[0] if content == "sharp" else np.full((64, 64), content, np.float32)
    )
    assert np.abs(restore_window(model, [frame] * 10) - frame).max() < 1 / 4095


@pytest.mark.parametrize("velocity", [(2, 0), (2.6, 0.7)])
def test_noise_free_pan_is_unchanged_within_one_lsb(model, velocity):
    clean = make_panning_clip(10, (192, 256), velocity)
    assert np.abs(restore_window(model, clean) - clean[-1]).max() < 1 / 1023


@pytest.mark.parametrize("velocity", [(2.6, 0.7), (5.3, -3.4), (1.3, 1.9)])
@pytest.mark.parametrize(("sigma", "min_gain"), [(1e-3, 3.8), (3e-4, 0.9), (1e-4, -1.5)])
def test_low_noise_moving_texture_meets_minimum_psnr_gain(model, velocity, sigma, min_gain):
    clean = make_panning_clip(10, (192, 256), velocity)
    video = add_noise(clean, 0, sigma**2)
    assert (
        compute_psnr(restore_window(model, video), clean[-1])
        > compute_psnr(video[-1], clean[-1]) + min_gain
    )


def test_correlated_noise_that_is_clipped_at_black_is_reduced(model):
    clean = make_panning_clip(10, (192, 256)) / 10
    white_noise = add_noise(clean) - clean
    correlated_noise = np.stack([cv2.GaussianBlur(frame, (0, 0), 0.85) for frame in white_noise])
    video = (clean + correlated_noise * white_noise.std() / correlated_noise.std()).clip(0)
    assert (
        compute_psnr(restore_window(model, video), clean[-1])
        > compute_psnr(video[-1], clean[-1]) + 8
    )


def test_concurrent_tile_batches_match_sequential_batches(model, monkeypatch, two_threads):
    video = add_noise(make_panning_clip(3, (200, 400)))
    thread_ids, restore_tiles = set(), algorithm._restore_tiles

    def record_thread_id(*arguments):
        thread_ids.add(threading.get_ident())
        return restore_tiles(*arguments)

    monkeypatch.setitem(execution.BATCH_PIXELS, "cpu", 64 * 64)
    sequential_result = restore_window(model, video)
    monkeypatch.setattr(execution, "MAX_CONCURRENT_PIXELS", video[0].size)
    monkeypatch.setattr(algorithm, "_restore_tiles", record_thread_id)
    np.testing.assert_allclose(restore_window(model, video), sequential_result, atol=3e-4)
    assert len(thread_ids) == 2


def test_shots_are_restored_independently(model):
    video = add_noise(
        np.concatenate([make_panning_clip(11, seed=1), make_panning_clip(11, seed=2)])
    )
    expected = np.concatenate([restore_clip_to_array(model, shot) for shot in np.split(video, 2)])
    np.testing.assert_allclose(restore_clip_to_array(model, video), expected, atol=1e-5)
    np.testing.assert_allclose(
        restore_window(model, video[4:14]), restore_window(model, video[11:14])
    )


@pytest.mark.parametrize("period", [11, 14, 19])
def test_pan_over_periodic_texture_has_no_cuts(model, period):
    columns = np.arange(256) + 3.3 * np.arange(4)[:, None, None]
    clean = make_panning_clip(4, (192, 256), (3.3, 0)) / 10 + 0.1 * (
        1 + np.sin(2 * np.pi * columns / period)
    )
    restore_window(model, add_noise(clean), journal=(journal := Journal()))
    assert not journal.cuts


def test_flash_frame_brightness_is_preserved(model):
    clean = make_panning_clip()
    clean[5] *= 2
    video = add_noise(clean)
    restored = restore_clip_to_array(model, video)
    np.testing.assert_allclose(restored.mean((1, 2)), clean.mean((1, 2)), rtol=0.005)
    assert compute_psnr(restored[5], clean[5]) > compute_psnr(
        restore_window(model, video[5:6]), clean[5]
    )


@pytest.mark.parametrize(("size", "tolerance"), [(8, 0.03), (4, 0.05), (2, 0.15)])
def test_small_fast_light_has_no_attenuation_or_ghosting(model, size, tolerance):
    clean = make_panning_clip(10, (96, 192), velocity=(0, 0)) / 3
    for index, frame in enumerate(clean):
        frame[40 : 40 + size, 20 + 14 * index : 20 + size + 14 * index] = 0.6
    restored = restore_window(model, add_noise(clean))
    assert restored[40 : 40 + size, 146 : 146 + size].mean() == pytest.approx(0.6, rel=tolerance)
    assert np.abs(restored - clean[-1])[40:48, :140].max() < 0.025


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([], "1 to 10 frames, got 0"),
        (np.zeros((11, 32, 32)), "1 to 10 frames, got more"),
        ([np.zeros((32, 32)), np.zeros((32, 40))], "frame 1: is 40x32, but frame 0 is 32x32"),
        ([np.zeros((32, 32)), np.full((32, 32), np.nan)], "frame 1: holds NaN"),
        ([np.zeros((32, 32), np.uint16)], "no black or white level"),
        ([np.full((32, 32), 1023.0)], "white is 1"),
        ([np.zeros((32, 32, 3))], "2-D Bayer mosaic"),
    ],
)
def test_invalid_frames_raise_input_error(model, frames, message):
    with pytest.raises(InputError, match=message):
        restore_window(model, frames)


def test_array_api_imports_neither_rawpy_nor_training():
    script = (
        "import sys, numpy, darkvrai_infer as d, darkvrai_infer.jobs.run\n"
        "d.restore_window(d.load_model(), numpy.zeros((2, 32, 32)))\n"
        "assert not {'rawpy', 'darkvrai_infer.training'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_torch_resampling_matches_opencv_resampling(model, monkeypatch):
    clean = make_panning_clip(10, (136, 202))
    video = add_noise(clean)
    opencv_result = restore_window(model, video)
    monkeypatch.setattr(resample_opencv, "OPENCV_MAX_SIZE", 0)
    torch_result = restore_window(model, video)
    assert (
        30 < compute_psnr(opencv_result, torch_result) - compute_psnr(torch_result, clean[-1]) < 100
    )


@pytest.mark.parametrize("has_bfloat16", [False, True])
@pytest.mark.parametrize("noise", [(2e-3, 2e-5), (2e-5, 1e-7)])
def test_cpu_uses_bfloat16_only_with_native_support_and_psnr_matches(
    model, monkeypatch, has_bfloat16, noise
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
    clean = make_panning_clip(10, (96, 128))
    video = add_noise(clean, *noise)
    half_result, float32_result = (
        restore_window(replace(model, half=half), video) for half in (True, False)
    )
    assert np.array_equal(half_result, float32_result) != has_bfloat16
    assert compute_psnr(half_result, clean[-1]) == pytest.approx(
        compute_psnr(float32_result, clean[-1]), abs=0.02
    )


def test_cpu_uses_float32_without_measured_noise(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    model, video = load_model(device="cpu"), add_noise(make_panning_clip(4, (64, 64)))
    network = model.weights.network
    network.config = network.config.model_copy(update={"measured_noise": False})
    half_result, float32_result = (
        restore_window(replace(model, half=half), video) for half in (True, False)
    )
    assert np.array_equal(half_result, float32_result)


@pytest.mark.parametrize("velocity", [(0, 0), (2.6, 0.7)])
def test_hot_pixel_repair_preserves_point_source(model, velocity):
    clean = make_panning_clip(10, velocity=velocity) / 4
    spot = np.exp(-(np.arange(-2, 3) ** 2) / (2 * 0.7**2))
    clean[:, 68:73, 28:33] += 0.5 * np.outer(spot, spot)
    video, hot_sites = add_noise(clean), np.s_[..., 11:60:15, 0:128:21]
    video[hot_sites] += np.float32([0.15, 0.3, 0.6, 0.9])[:, None]
    restored = restore_window(model, video)
    assert np.abs(restored - clean[-1])[hot_sites].mean() < 0.01
    assert (
        compute_psnr(restored, clean[-1])
        > compute_psnr(restore_window(model, add_noise(clean)), clean[-1]) - 2
    )
    assert restored[70, 30] == pytest.approx(clean[-1, 70, 30], rel=0.15)
    unrepaired = restore_window(replace(model, keep_hot_pixels=True), video)
    assert (unrepaired - clean[-1])[hot_sites].mean() > 0.05


def test_row_noise_is_reduced(model):
    clean = make_panning_clip(10, (128, 256)) / 10
    video = add_noise(clean) + np.random.default_rng(0).normal(0, 0.002, (10, 128, 1))
    input_sigma, output_sigma = (
        (x - clean[-1]).mean(1).std() for x in (video[-1], restore_window(model, video))
    )
    assert output_sigma < input_sigma / 3
