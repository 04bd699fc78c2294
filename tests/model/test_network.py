import numpy as np
import pytest
import torch
import torch.nn.functional as F

from darkvrai_infer import Conditions
from darkvrai_infer.model import scan
from darkvrai_infer.model.alignment import apply_deformable_conv
from darkvrai_infer.model.boss import BossBlock
from darkvrai_infer.model.conditioning import AdaptiveNorm
from darkvrai_infer.model.config import PRESETS, SWITCHES
from darkvrai_infer.model.merge import _embed_patches
from darkvrai_infer.model.nafnet import Upsampler
from darkvrai_infer.model.network import DarkVRAI
from darkvrai_infer.model.scan import selective_scan

KNOWN_CONDITIONS = Conditions("s03", 5, 60)
NOISE = (1e-3, 1e-5, 0.0)


@pytest.fixture(autouse=True)
def seed_rng():
    torch.manual_seed(0)


def randomize_zero_parameters(module):
    """Randomize zero-initialized parameters, which would mask the output of preceding layers."""
    for parameter in module.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.05)
    return module


def make_random_window(batch_size=1):
    return 0.1 + 0.01 * torch.randn(batch_size, 10, 4, 16, 32)


@torch.no_grad()
def run_network(network, frames, conditions=KNOWN_CONDITIONS, noise=NOISE, valid=None):
    valid = torch.ones_like(frames[:, :, 0], dtype=torch.bool) if valid is None else valid
    labels = torch.from_numpy(conditions.encode())[None]
    return network(
        frames, valid, torch.zeros_like(frames[:, :, :2, ::4, ::4]), labels, torch.tensor([noise])
    )


def test_scan_matches_scalar_recurrence():
    x, step = torch.randn(2, 10, 3, 4), torch.rand(2, 10, 3, 4)
    decay, input_matrix, output_matrix = (
        -torch.rand(5, 4),
        torch.randn(2, 10, 3, 5),
        torch.randn(2, 10, 3, 5),
    )
    expected = torch.zeros_like(x)
    for sample, pixel, channel, n in np.ndindex(2, 3, 4, 5):
        state = 0.0
        for time in range(10):
            index = sample, time, pixel
            delta = step[index][channel]
            state = (delta * decay[n, channel]).exp() * state + delta * input_matrix[index][n] * x[
                index
            ][channel]
            expected[index][channel] += output_matrix[index][n] * state
    torch.testing.assert_close(
        selective_scan(x, step, decay, input_matrix, output_matrix), expected
    )


def test_chunked_scan_matches_unchunked_output_and_gradients(monkeypatch):
    shapes = [(2, 10, 7, 4), (2, 10, 7, 4), (5, 4), (2, 10, 7, 5), (2, 10, 7, 5)]
    inputs = [(torch.rand(shape) / 2).requires_grad_() for shape in shapes]
    unchunked = selective_scan(*inputs)
    monkeypatch.setitem(scan.CHUNK_ELEMENT_COUNTS, "cpu", 2 * 3 * 5 * 4)
    pair = [
        (y, torch.autograd.grad(y.square().sum(), inputs))
        for y in (unchunked, selective_scan(*inputs))
    ]
    torch.testing.assert_close(*pair)


@pytest.mark.parametrize("preset", PRESETS)
def test_min_parameter_count_is_a_close_lower_bound(preset):
    count = sum(parameter.numel() for parameter in DarkVRAI(PRESETS[preset]).parameters())
    assert count / 20 < PRESETS[preset].min_parameter_count < count


def test_boss_is_causal_and_independent_per_sample():
    block, condition = randomize_zero_parameters(BossBlock(PRESETS["fast"], 8)), torch.randn(2, 32)
    frames = torch.randn(20, 16, 4, 4)
    changed = frames.clone()
    changed[4] = torch.randn(16, 4, 4)
    is_changed = (block(changed, condition) != block(frames, condition)).flatten(1).any(1)
    assert is_changed.tolist() == [False] * 4 + [True] * 6 + [False] * 10


@pytest.mark.parametrize("shifts", [[(0, 0), (0, 0)], [(2, -1), (2, -1)], [(-3, 0), (1, 2)]])
def test_deformable_conv_matches_conv2d_at_integer_offsets(shifts):
    x, weight, mask = torch.randn(3, 8, 12, 14), torch.randn(6, 8, 3, 3), torch.rand(2, 9)
    offsets = torch.tensor(shifts).float()[None, :, None, :, None, None].expand(3, 2, 9, 2, 12, 14)
    groups = F.pad(x, (5, 5, 5, 5)).chunk(2, 1)
    shifted = [
        g[..., 3 + dy : 19 + dy, 3 + dx : 21 + dx]
        for g, (dx, dy) in zip(groups, shifts, strict=True)
    ]
    masked = weight * mask.repeat_interleave(4, 0).view(8, 3, 3)
    expected = F.conv2d(torch.cat(shifted, 1), masked, dilation=2)
    actual = apply_deformable_conv(
        x, offsets, mask[None, :, :, None, None].expand(3, 2, 9, 12, 14), weight
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("preset", "axes"), [("paper", (1, 2, 3)), ("full", (1,))])
@pytest.mark.parametrize("training", [False, True])
def test_folded_norm_equals_norm_then_gain_and_bias_then_convolution(preset, axes, training):
    norm = randomize_zero_parameters(AdaptiveNorm(8, 12, PRESETS[preset]))
    x, condition = 0.5 + torch.randn(20, 8, 5, 6, requires_grad=training), torch.randn(2, 32)
    gain, bias = norm.modulation(condition).repeat_interleave(10, 0)[..., None, None].chunk(2, 1)
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    modulated = (1 + gain) * (x - mean) / (variance + 1e-3).sqrt() + bias
    expected = F.conv2d(modulated, norm.linear.weight[..., None, None], norm.linear.bias)
    torch.testing.assert_close(norm(x, condition), expected)


@pytest.mark.parametrize("patch_size", [1, 2, 4])
def test_embedding_without_a_transpose_equals_a_strided_convolution(patch_size):
    planes, kernel = torch.randn(2, 10, 4, 8, 12), torch.randn(6, 4, patch_size, patch_size)
    expected = F.conv2d(planes.flatten(0, 1), kernel, stride=patch_size)
    torch.testing.assert_close(_embed_patches(planes, kernel.flatten(1), patch_size), expected)


def test_the_upsampler_equals_a_convolution_and_a_pixel_shuffle():
    upsampler, x = Upsampler(8, 3), torch.randn(2, 8, 5, 6)
    torch.testing.assert_close(upsampler(x), F.pixel_shuffle(upsampler[0](x), 2))


@pytest.mark.parametrize("preset", PRESETS)
def test_every_frame_and_every_condition_changes_the_output(preset):
    network, frames = randomize_zero_parameters(DarkVRAI(PRESETS[preset])), make_random_window()
    baseline = run_network(network, frames)
    assert torch.equal(run_network(network, frames), baseline)
    for index in range(10):
        changed = frames.clone()
        changed[:, index] += 0.02 * torch.randn(4, 16, 32)
        assert (run_network(network, changed) - baseline).abs().max() > 1e-6, index
    for other in (Conditions(4, 5, 60), Conditions(3, 1, 60), Conditions(3, 5, 30), Conditions()):
        assert (run_network(network, frames, other) - baseline).abs().max() > 1e-6, other
    for noise in ((2e-3, 1e-5, 0.0), (1e-3, 4e-5, 0.0), (1e-3, 1e-5, 1.0)):
        assert torch.equal(run_network(network, frames, noise=noise), baseline) == (
            preset == "paper"
        )


@pytest.mark.parametrize("preset", PRESETS)
def test_batch_samples_are_independent(preset):
    network, frames = randomize_zero_parameters(DarkVRAI(PRESETS[preset])), make_random_window(2)
    unbatched = torch.cat([run_network(network, sample[None]) for sample in frames])
    torch.testing.assert_close(run_network(network, frames), unbatched, atol=1e-4, rtol=0)


@pytest.mark.parametrize("preset", PRESETS)
def test_autocast_output_is_float32_and_matches_full_precision(preset):
    network, frames = randomize_zero_parameters(DarkVRAI(PRESETS[preset])), make_random_window()
    with torch.autocast("cpu", torch.float16):
        half = run_network(network, frames)
    assert half.dtype == torch.float32
    baseline = run_network(network, frames)
    assert (half - baseline).abs().mean() < 0.01 * (baseline - frames[:, -1]).abs().mean()


@pytest.mark.parametrize("switch", SWITCHES)
def test_each_ablation_has_finite_gradients(switch):
    network = randomize_zero_parameters(
        DarkVRAI(PRESETS["fast"].model_copy(update={switch: False}))
    )
    frames = make_random_window(2)
    inputs = frames, frames[:, :, 0] > -1, torch.randn(2, 10, 2, 4, 8) / 10
    network(*inputs, torch.rand(2, 20), torch.tensor([NOISE] * 2)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    labels_affect_output = not torch.equal(
        run_network(network, frames), run_network(network, frames, Conditions())
    )
    assert labels_affect_output == (switch != "c3")
    assert any(isinstance(module, BossBlock) for module in network.modules()) == (switch != "boss")


def test_paper_preset_has_published_block_counts():
    class_names = [type(module).__name__ for module in DarkVRAI(PRESETS["paper"]).modules()]
    assert [class_names.count(name) for name in ("BossBlock", "AlignmentUnit", "NafBlock")] == [
        6,
        4,
        32,
    ]


def test_an_untrained_network_averages_the_valid_frames():
    frames, valid = make_random_window(), torch.ones(1, 10, 16, 32, dtype=torch.bool)
    valid[:, :3] = False
    restored = run_network(DarkVRAI(PRESETS["fast"]), frames, noise=(0, 4e-4, 0), valid=valid)
    initial_gate = torch.tensor(-3.0).sigmoid()
    torch.testing.assert_close(restored, frames[:, 3:].mean(1).lerp(frames[:, -1], initial_gate))


def test_condition_encoding_interpolates_on_log_scale():
    assert Conditions("sensor_3") == Conditions(3) == Conditions("s03")
    encoded = Conditions(3, 50, (24 * 60) ** 0.5).encode()
    np.testing.assert_allclose(
        encoded[[2, 14, 15, 16, 17, 18, 19]], [1, 0, 0, 1, 0.5, 0.5, 0], atol=1e-6
    )
    assert not Conditions().encode().any()
