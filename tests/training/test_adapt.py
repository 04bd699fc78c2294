import re
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from footage import (
    READ,
    SHOT,
    add_noise,
    compute_psnr,
    make_panning_clip,
    take_file_snapshot,
    write_dng_clip,
    write_npy_clip,
)
from frames import make_frames

from darkvrai_infer import Conditions, adapt, load_model, restore_clip, restore_window
from darkvrai_infer.training.adapt import adaptation
from darkvrai_infer.training.adapt.empirical_noise import extract_noise_samples
from darkvrai_infer.training.adapt.held_out_validation import (
    HeldOutSample,
    compare_errors,
    estimate_gain,
)
from darkvrai_infer.training.recipe import Recipe


def add_correlated_noise(clean, seed=0):
    rng = np.random.default_rng(seed)
    noise = np.stack([cv2.GaussianBlur(f, (0, 0), 0.85) for f in rng.normal(size=clean.shape)])
    noise = noise / noise.std() + rng.normal(0, 0.3, (len(clean), 1, clean.shape[2]))
    return (clean + noise * np.sqrt(SHOT * clean + READ)).astype(np.float32)


def add_interference(clean, seed=0):
    """Add correlated noise, and a sinusoid whose phase drifts between frames."""
    times, rows, columns = np.indices(clean.shape, np.float32)
    return add_correlated_noise(clean, seed) + 0.01 * np.sin(
        0.5 * columns + 0.3 * rows + 2.2 * times
    )


@pytest.fixture
def fake_clock(monkeypatch):
    """Advance the clock by 1 s per training step only, so results do not depend on the machine."""

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    clock, get_learning_rate = Clock(), Recipe.get_learning_rate

    def advance_clock(recipe, step, progress):
        clock.now += 1
        return get_learning_rate(recipe, step + 40, progress)  # skip most of the warm-up

    monkeypatch.setattr(adaptation, "time", clock)
    monkeypatch.setattr(Recipe, "get_learning_rate", advance_clock)


def test_adaptation_on_two_clips_improves_psnr_on_third_clip(cli, model, fake_clock):
    write_dng_clip(
        "one", add_interference(make_panning_clip(9, (128, 160), pattern="GRBG")), pattern="GRBG"
    )
    write_npy_clip("two", add_interference(make_panning_clip(9, (96, 128), seed=1), 1).clip(0))
    output = cli("adapt", "--input", "one", "--input", "two", "--output", "adapted.safetensors",
                  "--minutes", 0.25)  # fmt: skip
    assert float(re.search(r"held-out frames: (\S+) dB", output)[1]) > 1
    assert "excerpts=2" in cli("info", "adapted.safetensors")
    clean = make_panning_clip(10, seed=2)
    video, adapted_model = add_interference(clean, 2), load_model("adapted.safetensors")
    baseline, adapted = (
        compute_psnr(restore_window(m, video), clean[-1]) for m in (model, adapted_model)
    )
    assert adapted > baseline + 1
    estimators = (m.weights.noise_estimator.filters.weight for m in (model, adapted_model))
    assert not torch.equal(*estimators)


def test_insignificant_gain_keeps_initial_weights(model, fake_clock):
    write_npy_clip("clip", add_noise(make_panning_clip(10, (128, 160))))
    result = adapt(model, "clip", "adapted.safetensors", 0.05)
    assert result.steps == 3 and not result.improved
    digests = (m.weights.description["sha256"] for m in (model, load_model(result.path)))
    assert len(set(digests)) == 1


@pytest.mark.parametrize(
    ("gain", "dispersion", "is_significant"), [(-3, 0, False), (0.5, 0.1, True), (0.5, 1, False)]
)
def test_gain_significance_depends_on_standard_error(gain, dispersion, is_significant):
    baseline, factors = (
        torch.randn(2, 100, generator=torch.Generator().manual_seed(0)).mul(0.7).exp()
    )
    adapted = baseline * factors**dispersion
    estimate = compare_errors(
        baseline, adapted * baseline.mean() / adapted.mean() * 10 ** (-gain / 10)
    )
    assert (estimate.gain, estimate.is_significant) == (
        pytest.approx(gain, abs=0.01),
        is_significant,
    )


def test_extracted_noise_preserves_correlation_and_excludes_signal(model):
    clean = make_panning_clip(8, (128, 192))
    samples = extract_noise_samples(
        make_frames(add_correlated_noise(clean)), Conditions(), model.estimate_noise
    )
    fields = samples.fields
    assert (fields[..., 1:] * fields[..., :-1]).mean() / fields.var() == pytest.approx(
        0.65, abs=0.1
    )
    assert fields.var() * samples.noise.compute_variance(clean.mean()) == pytest.approx(
        1.09 * (SHOT * clean.mean() + READ), rel=0.2
    )
    assert abs(np.corrcoef(fields.ravel(), clean.ravel())[0, 1]) < 0.05


def test_extracted_noise_is_corrected_for_clipping_at_black(model):
    video = add_noise(np.full((8, 128, 192), 0.003), 0, 0.006**2).clip(0)
    samples = extract_noise_samples(make_frames(video), Conditions(), model.estimate_noise)
    noise = samples.fields * samples.noise.compute_variance(0.003) ** 0.5 / 0.006
    assert abs(noise.mean()) < 0.1 and noise.std() == pytest.approx(1, abs=0.15)


def test_estimated_gain_matches_ground_truth_gain(model):
    clean = make_panning_clip(10, (192, 256))
    video = add_correlated_noise(clean)
    frames = make_frames(video)
    samples = extract_noise_samples(frames, Conditions(), model.estimate_noise).split()[1]
    degraded_model = load_model(device="cpu")
    with torch.no_grad():
        degraded_model.weights.network.outro.weight[:4] /= 2
    baseline, adapted = (
        compute_psnr(next(restore_clip(m, video, start=5)), clean[5])
        for m in (degraded_model, model)
    )
    estimate = estimate_gain(degraded_model, model, [HeldOutSample(frames, samples)])
    assert estimate.is_significant and estimate.gain == pytest.approx(adapted - baseline, rel=0.3)


@pytest.mark.parametrize(
    ("video", "output", "message"),
    [
        (
            add_noise(make_panning_clip(4)),
            "adapted.safetensors",
            "clip: contains no shot of 8 or more frames",
        ),
        (np.zeros((9, 32, 32)), "adapted.safetensors", "with measurable noise"),
        (add_noise(make_panning_clip(9)), "clip/1.npy", "would be overwritten"),
        (add_noise(make_panning_clip(9)), "clip/1.npy/adapted.safetensors", "cannot be written"),
    ],
)
def test_invalid_input_or_output_is_reported_without_writing_files(
    run_cli_expecting_error, video, output, message
):
    write_npy_clip("clip", video)
    snapshot = take_file_snapshot(".")
    assert message in run_cli_expecting_error("adapt", "--input", "clip", "--output", output)
    assert take_file_snapshot(".") == snapshot and not Path("adapted.safetensors").exists()
