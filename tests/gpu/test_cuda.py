"""CUDA against the CPU, and CUDA graphs against eager execution."""

from pathlib import Path

import numpy as np
import pytest
import torch
from footage import add_noise, compute_psnr, make_panning_clip

from darkvrai_infer import Journal, load_model, restore_clip
from darkvrai_infer.model.config import PRESETS
from darkvrai_infer.model.scan import selective_scan
from darkvrai_infer.runtime import cuda_graphs
from darkvrai_infer.training.loop import train
from darkvrai_infer.training.recipe import Recipe

pytestmark = pytest.mark.gpu
SHAPE = (160, 224)


def make_clip(variant):
    """Return the noisy and the clean frames."""
    clean = make_panning_clip(18, SHAPE) / 2
    if variant == "flicker":
        phases = np.arange(SHAPE[0])[:, None] / 8 + 2.5 * np.arange(18)[:, None, None]
        clean = np.float32(clean * (1 + 0.7 * np.sin(phases)))
    if variant == "cut":
        clean[9:] = make_panning_clip(9, SHAPE, seed=5)
    video = add_noise(clean)
    if variant == "sensor flaws":
        video[:, 11:150:15, 3:220:21] += 0.4
        video += np.resize(np.float32([1, -1, -1, 1, 0.5, -0.5, -0.5, 0.5]) / 100, SHAPE[1])
        video[:, :6] = clean[:, :6] = 0
    return video, clean


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("plain", {"half": False}),
        ("plain", {"tile": 128}),
        ("flicker", {}),
        ("cut", {}),
        ("sensor flaws", {}),
    ],
)
def test_cuda_psnr_matches_cpu_psnr(variant, options, caplog):
    (video, clean), scores, journals = make_clip(variant), [], (Journal(), Journal())
    for device, journal in zip(("cpu", "cuda"), journals, strict=True):
        model = load_model(device=device, **options)
        scores.append(
            compute_psnr(np.stack(list(restore_clip(model, video, journal=journal))), clean)
        )
    assert scores[1] == pytest.approx(scores[0], abs=0.03)
    assert journals[0].cuts == journals[1].cuts == ({9} if variant == "cut" else set())
    assert "without a CUDA graph" not in caplog.text


def test_graphs_match_eager_execution(monkeypatch):
    model, video = load_model(device="cuda"), make_clip("sensor flaws")[0]
    with_graphs = list(restore_clip(model, video))
    monkeypatch.setattr(cuda_graphs.GraphedFunction, "_is_captured", lambda self: False)
    monkeypatch.setattr(cuda_graphs, "WARM_UP_CALL_COUNT", len(video))
    np.testing.assert_allclose(with_graphs, list(restore_clip(model, video)), atol=1e-4, rtol=0)


def test_function_that_synchronizes_runs_eagerly(caplog):
    add_total = cuda_graphs.GraphedFunction(lambda x: x + float(x.sum()))
    results = [add_total(torch.full((2,), n, device="cuda")).tolist() for n in np.arange(5.0)]
    assert results == [[3.0 * n] * 2 for n in range(5)] and "without a CUDA graph" in caplog.text


def test_fused_scan_matches_cpu_output_and_gradients():
    shapes = [(2, 10, 37, 96), (2, 10, 37, 96), (8, 96), (2, 10, 37, 8), (2, 10, 37, 8)]
    inputs = [(torch.rand(shape) / 4).requires_grad_() for shape in shapes]
    outputs = selective_scan(*inputs), selective_scan(*(x.cuda() for x in inputs))
    assert "Fused" in outputs[1].grad_fn.name()
    results = [(y.cpu(), torch.autograd.grad(y.square().sum(), inputs)) for y in outputs]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_training_improves_psnr_in_graphs(optimizer, caplog):
    recipe = Recipe(steps=150, validation_scenes=2, pool_scenes=8, steps_per_scene=30)
    recipe = recipe.model_copy(update={"train_estimator": True, "optimiser": optimizer})
    result = train(PRESETS["fast"], recipe, Path("run"), device="cuda", workers=0)
    assert result.psnr > result.initial_psnr + 0.5
    assert "without a CUDA graph" not in caplog.text
