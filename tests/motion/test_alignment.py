import numpy as np
import pytest
import torch
from footage import READ, SHOT, add_noise, make_panning_clip
from frames import make_frames, make_window, measure_noise

from darkvrai_infer import Journal, restore_window
from darkvrai_infer.imaging import resample_opencv
from darkvrai_infer.imaging.bayer import pack_bayer
from darkvrai_infer.imaging.tiling import plan_tiles
from darkvrai_infer.motion.aligned_window import Window
from darkvrai_infer.motion.bayer_spline import build_spline
from darkvrai_infer.motion.sliding_window import sort_indices_by_distance
from darkvrai_infer.motion.window_alignment import build_window


@pytest.mark.parametrize("velocity", [(0, 0), (3.3, -1.4), (15.0, 0.5)])
@pytest.mark.parametrize("clipped", [False, True])
def test_noise_is_measured_under_motion_and_clipping(velocity, clipped):
    video = add_noise(make_panning_clip(6, (256, 320), velocity) / 4, SHOT, 4 * READ)
    noise = measure_noise(make_window(video.clip(0) if clipped else video))
    assert noise.clipped == clipped
    for level in (0.005, 0.02, 0.05):
        assert noise.shot * level + noise.read == pytest.approx(SHOT * level + 4 * READ, rel=0.15)


@pytest.mark.parametrize("dimming", [30, 200])
def test_noise_is_measured_under_heavy_black_clipping(dimming):
    clean = make_panning_clip(10, (192, 256)) / dimming
    noise = measure_noise(make_window(add_noise(clean, SHOT, 2 * READ).clip(0), 9))
    assert noise.compute_variance(clean.mean()) == pytest.approx(
        SHOT * clean.mean() + 2 * READ, rel=0.15
    )


def test_noise_is_measured_in_frames_smaller_than_a_block():
    noise = measure_noise(make_window(add_noise(np.full((6, 24, 26), 0.1, np.float32))))
    assert noise.compute_variance(0.1) == pytest.approx(SHOT * 0.1 + READ, rel=0.3)


def test_noise_is_measured_with_repeated_frames_and_black_borders(model):
    video = add_noise(make_panning_clip(5, (192, 256))).repeat(2, 0)
    video[:, :48] = 0
    restore_window(model, video, journal=(journal := Journal()))
    (noise,) = journal.noises
    assert noise.shot * 0.1 + noise.read == pytest.approx(SHOT * 0.1 + READ, rel=0.15)


@pytest.mark.parametrize("velocity", [(0.7, 0.3), (-11.3, 4.6)])
@pytest.mark.parametrize("reference", [9, 5, 0])
def test_warped_frames_match_reference(velocity, reference):
    clean = make_panning_clip(10, (192, 320), velocity)
    frames, valid, _ = make_window(add_noise(clean), reference).read_full_frame()
    ground_truth = pack_bayer(torch.from_numpy(clean[reference]))
    error = ((frames - ground_truth) ** 2 / (SHOT * ground_truth + READ)).mean(1)
    assert (
        max(frame[valid_mask].mean() for frame, valid_mask in zip(error, valid, strict=True)) < 1.3
    )
    max_offset = max(reference, 9 - reference)
    overlap = (1 - max_offset * abs(velocity[0]) / 320) * (1 - max_offset * abs(velocity[1]) / 192)
    assert valid[0].float().mean() == pytest.approx(overlap, abs=0.05)


@pytest.mark.parametrize("reference", [0, 2, 5])
def test_flow_matches_each_frame_displacement(reference):
    velocity = (3.3, -1.4)
    flows = make_window(
        add_noise(make_panning_clip(6, (192, 256), velocity)), reference
    ).read_full_frame()[2]
    frame_offsets = [0] * 4 + [
        index - reference for index in sort_indices_by_distance(6, reference)
    ]
    expected = np.outer(frame_offsets, velocity) / 2
    np.testing.assert_allclose(flows.flatten(2).median(2).values, expected, atol=0.05)


def test_gain_compensates_exposure_change():
    clean = make_panning_clip(4, (128, 160)) * np.float32([0.5, 1, 1.6, 1])[:, None, None]
    frames, valid, _ = make_window(add_noise(clean), 3).read_full_frame()
    for frame, valid_mask in zip(frames[-4:], valid[-4:], strict=True):
        assert abs(frame[:, valid_mask].mean() / frames[-1][:, valid_mask].mean() - 1) < 0.01


def test_cached_analysis_matches_recomputed_analysis():
    video = add_noise(make_panning_clip(11))
    frames = make_frames(video)
    build_window(frames[:10], 5)
    reused, recomputed = (
        build_window(frames[1:], 5),
        make_window(video[1:], 5),
    )
    assert torch.equal(
        reused.read_full_frame()[0], recomputed.read_full_frame()[0]
    ) and measure_noise(reused) == measure_noise(recomputed)


def warp_planes(planes, x, y):
    flow = torch.tensor([x, y])[None, :, None, None].expand(1, 2, 5, 6)
    return Window(planes, [build_spline(planes)], flow, torch.ones(1, 1, 1, 1)).read_full_frame()[
        0
    ][-2]


def test_warp_preserves_integer_shift_samples_and_flat_fields():
    planes = torch.rand(4, 20, 24, generator=torch.Generator().manual_seed(0))
    warped = warp_planes(planes, 2.0, 1.0)
    torch.testing.assert_close(warped[:, :-1, :-2], planes[:, 1:, 2:], atol=1e-4, rtol=0)
    flat = torch.tensor([0.1, 0.5, 0.5, 0.9])[:, None, None].expand(4, 20, 24)
    torch.testing.assert_close(warp_planes(flat, 0.74, 0.37), flat, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shift", [(0.25, 0.25), (0.1, 0.35), (0.37, 0.0)])
def test_subpixel_warp_has_lower_error_than_bilinear(shift):
    def make_sinusoid(x, y):
        rows, columns = torch.meshgrid(torch.arange(40.0), torch.arange(48.0), indexing="ij")
        return 0.5 + 0.2 * (0.5 * (columns + 2 * x)).sin() * (0.4 * (rows + 2 * y)).cos()

    planes, ground_truth = pack_bayer(make_sinusoid(0, 0)), pack_bayer(make_sinusoid(*shift))
    # Subtract the demosaicing error at the sites, which is common to both methods.
    x, y = shift
    corners = [
        (a, b, (1 - 2 * abs(x - a)) * (1 - 2 * abs(y - b))) for a in (0.0, 0.5) for b in (0.0, 0.5)
    ]
    demosaic_error = sum(
        weight * (warp_planes(planes, a, b) - pack_bayer(make_sinusoid(a, b)))
        for a, b, weight in corners
    )
    bilinear = sum(weight * pack_bayer(make_sinusoid(a, b)) for a, b, weight in corners)
    spline_result = warp_planes(planes, x, y) - demosaic_error
    errors = [(image - ground_truth)[:, 4:-4, 4:-4].std() for image in (spline_result, bilinear)]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize("shape", [(160, 192), (102, 134)])
@pytest.mark.parametrize("flicker", [0, 0.6])
def test_tiled_warp_matches_full_frame_warp(shape, flicker):
    bands = 1 + flicker * np.sin(np.arange(shape[0])[:, None] / 9 + 2 * np.arange(4)[:, None, None])
    window = make_window(add_noise(make_panning_clip(4, shape, (5.3, -2.2)) * bands), 1)
    assert all((gain is not None) == bool(flicker) for gain in window.local_gains)
    height, width = window.planes.shape[1:]
    tiles = plan_tiles(height, width, 64)
    assert len(tiles) > 1
    for full_frame, tile_outputs, cell_size in zip(
        window.read_full_frame(), window.read_tiles(tiles), (1, 1, 4), strict=True
    ):
        for tile, tile_output in zip(
            (tile.downscale(cell_size) for tile in tiles), tile_outputs, strict=True
        ):
            rows, columns = full_frame.shape[-2:]
            in_bounds = np.s_[..., : rows - tile.rows.start, : columns - tile.columns.start]
            torch.testing.assert_close(
                tile_output[in_bounds].float(),
                tile.extract(full_frame.float())[in_bounds],
                atol=1e-4,
                rtol=0,
            )


def test_opencv_uint16_window_matches_torch_window(monkeypatch):
    clean = make_panning_clip(6, (136, 202), (3.3, -1.4)) / 20
    clean[:, 20:30, 20:30] = 1  # a highlight increases the quantization step
    clean[:, ::2, 1::2] *= 0.9  # green channel imbalance
    video = add_noise(clean, 1e-5, 1e-7)
    opencv_frames, opencv_valid, _ = make_window(video, 3).read_full_frame()
    monkeypatch.setattr(resample_opencv, "OPENCV_MAX_SIZE", 0)
    torch_frames, torch_valid, _ = make_window(video, 3).read_full_frame()
    error = (opencv_frames - torch_frames)[-6:-1]
    assert 0 < error.abs().quantile(0.9) < 4e-5 and abs(error[..., 30:, :].mean()) < 2e-6
    assert (opencv_valid != torch_valid).float().mean() < 1e-3
