"""Footage whose detail resembles noise, or whose noise is non-uniform."""

import cv2
import numpy as np
import pytest
import torch
from footage import add_noise, compute_psnr, make_panning_clip
from frames import measure_gain, restore_middle_frame

from darkvrai_infer import restore_clip
from darkvrai_infer.restore.streaks import restore_streaks
from darkvrai_infer.sensor.noise import Noise

SHAPE = (192, 256)
ROWS, COLUMNS = np.indices(SHAPE, np.float32)
FRAME_INDICES = np.arange(10)[:, None, None]
COLOR_GAINS = np.float32([0.5, 1, 0.6])[(ROWS % 2 + COLUMNS % 2).astype(int)]


def render_sharp_texture(displacements):
    """Render multi-scale texture with pixel-level detail, one frame per (x, y) displacement."""
    rng = np.random.default_rng(0)
    fields = rng.standard_normal((3, 320, 384), np.float32)
    octaves = zip(fields, (0.7, 2, 8), strict=True)
    texture = sum(sigma * cv2.GaussianBlur(field, (0, 0), sigma) for field, sigma in octaves)
    texture = 0.1 * np.exp(texture)
    maps = ((np.float32(COLUMNS + 60 + x), np.float32(ROWS + 60 + y)) for x, y in displacements)
    return np.stack([cv2.remap(texture, *xy, cv2.INTER_CUBIC) for xy in maps]).clip(0) * COLOR_GAINS


def make_sharp_pan():
    return render_sharp_texture((3.1 * index, -1.3 * index) for index in range(10))


def make_nonrigid_motion():
    fields = np.random.default_rng(1).standard_normal((10, 2, 20, 26), np.float32)
    return render_sharp_texture(
        [1.5 * cv2.resize(axis, SHAPE[::-1], interpolation=cv2.INTER_CUBIC) for axis in field]
        for field in fields
    )


def make_moving_grating():
    return make_panning_clip(10, SHAPE, (0, 0)) * (
        0.65 + 0.35 * np.sin((COLUMNS + 0.2 * ROWS + 3.1 * FRAME_INDICES) * 0.9)
    )


def make_sharp_single_frame():
    return render_sharp_texture([(0, 0)])


@pytest.mark.parametrize(
    "make_clip",
    [make_sharp_pan, make_nonrigid_motion, make_moving_grating, make_sharp_single_frame],
)
@pytest.mark.parametrize(("shot", "min_gain"), [(2e-3, 1), (1e-4, -0.2), (2e-6, -0.2)])
def test_sharp_texture_meets_minimum_psnr_gain(model, make_clip, shot, min_gain):
    clean = make_clip()
    assert measure_gain(model, add_noise(clean, shot, 4 * shot**2), clean) > min_gain


def test_a_sharp_pan_is_denoised_although_its_nearest_frame_aliases(model):
    clean = make_sharp_pan()
    assert measure_gain(model, add_noise(clean, 1e-4, 4e-8), clean) > 0.5


def test_streak_restoration_ignores_row_and_column_noise():
    restored, generator = torch.full((4, 96, 128), 0.1), torch.Generator().manual_seed(0)
    for shape in ((4, 96, 1), (4, 1, 128)):
        lines = torch.empty(shape).exponential_(generator=generator) - 1
        frame = restored + 0.01 * (torch.randn(restored.shape, generator=generator) + lines)
        assert torch.equal(restore_streaks(restored, frame, Noise(0, 1e-4)), restored)


def make_wire():
    return 0.02 * np.exp(-((COLUMNS + 0.3 * ROWS - 50 - 19 * FRAME_INDICES) ** 2) / 3)


def make_precipitation(length, radius):
    rng, masks = np.random.default_rng(2), np.zeros((10, *SHAPE), np.float32)
    for mask in masks:
        for x, y in rng.integers(SHAPE[::-1], size=(40, 2)).tolist():
            cv2.line(mask, (x, y), (x - length // 3, y + length), 0.03, radius)
    return np.stack([cv2.GaussianBlur(mask, (0, 0), 0.7) for mask in masks])


@pytest.mark.parametrize(
    "objects",
    [make_wire(), make_precipitation(30, 1), make_precipitation(1, 3)],
    ids=["wire", "rain", "snow"],
)
def test_faint_moving_objects_keep_the_contrast_of_a_single_frame(model, objects):
    background, objects = make_panning_clip(10, SHAPE, (0, 0)) / 5, objects * COLOR_GAINS
    video, mask = add_noise(background + objects), objects[5] > 0.3 * objects.max()
    clip_contrast, single_frame_contrast = (
        (restore_middle_frame(model, frames) - background[5])[mask].sum() / objects[5][mask].sum()
        for frames in (video, video[5:6])
    )
    assert clip_contrast > max(0.5, single_frame_contrast - 0.1)


def test_noise_estimate_tracks_iso_change(model):
    clean = make_panning_clip(16, (96, 128))
    video = np.concatenate([add_noise(clean[:8], 2e-4, 1e-6), add_noise(clean[8:])])
    frames = zip(restore_clip(model, video, start=8), video[8:], clean[8:], strict=True)
    assert (
        min(
            compute_psnr(restored, ground_truth) - compute_psnr(noisy, ground_truth)
            for restored, noisy, ground_truth in frames
        )
        > 9
    )


def test_corners_with_lens_shading_correction_are_restored(model):
    shading = 1 + 3 * ((COLUMNS - 128) ** 2 + (ROWS - 96) ** 2) / 160**2
    clean, corners = make_panning_clip(10, SHAPE) / 2, shading > 3
    video = add_noise(clean / shading) * shading
    restored = restore_middle_frame(model, video)
    assert (
        compute_psnr(restored[corners], clean[5][corners])
        > compute_psnr(video[5][corners], clean[5][corners]) + 10
    )


def test_saturation_below_white_level_does_not_prevent_denoising(model):
    clean = make_panning_clip(10, SHAPE)
    video = add_noise(clean)
    video[:, 20:90, 10:-10] = 0.95
    restored = restore_middle_frame(model, video)
    assert (
        compute_psnr(restored[100:], clean[5, 100:])
        > compute_psnr(video[5, 100:], clean[5, 100:]) + 10
    )
    assert np.abs(restored[30:80, 20:-20] - 0.95).max() < 0.01


def test_green_channel_imbalance_is_preserved(model):
    levels = np.array([[0.04, 0.1], [0.11, 0.03]])
    restored = restore_middle_frame(model, add_noise(np.tile(levels, (10, 48, 64))))
    np.testing.assert_allclose(restored.reshape(48, 2, 64, 2).mean((0, 2)), levels, atol=6e-4)
