"""`Denoiser`, and the ONNX file that `export` makes of it."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from footage import add_noise, compute_psnr, make_panning_clip

from darkvrai_infer import Denoiser, InputError, restore_window


def make_flawed_clip(shape, pattern, seed=0):
    """Return noisy frames with hot pixels, and the clean last frame."""
    clean = make_panning_clip(10, shape, pattern=pattern, seed=seed)
    video = add_noise(clean)
    video[:, 11::25, 5::30] += 0.4
    return video, clean[-1]


def test_onnx_file_matches_restore_window(cli, run_cli_expecting_error, model):
    command = "export", "--size", "224x160", "--pattern", "GRBG", "--output", "model.onnx"
    assert cli(*command) == "model.onnx\n"
    assert b"darkvrai_infer/" not in Path("model.onnx").read_bytes()
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]
    video, clean = make_flawed_clip((160, 224), "GRBG")
    (restored,) = onnxruntime.InferenceSession("model.onnx").run(None, {"frames": video})
    expected = compute_psnr(restore_window(model, video, pattern="GRBG"), clean)
    assert compute_psnr(restored, clean) == pytest.approx(expected, abs=0.1)
    assert "model.onnx: already exists" in run_cli_expecting_error(*command)


@pytest.mark.parametrize(("pattern", "frame_count"), [("GRBG", 10), ("BGGR", 3), ("mono", 1)])
def test_each_sample_matches_restore_window(model, pattern, frame_count):
    clips = [make_flawed_clip((65, 99), pattern.replace("mono", "GGGG"), seed) for seed in (0, 1)]
    videos = np.stack([video[-frame_count:] for video, _ in clips])
    with torch.no_grad():
        results = Denoiser(model, pattern)(torch.from_numpy(videos))
    for result, video, (_, clean) in zip(results, videos, clips, strict=True):
        expected = compute_psnr(restore_window(model, video, pattern=pattern), clean)
        assert compute_psnr(result, clean) == pytest.approx(expected, abs=0.1)


def test_gradients_reach_the_weights_and_every_frame(model):
    denoiser = Denoiser(model).double()
    frames = (
        torch.from_numpy(add_noise(make_panning_clip(4, (64, 64)))).double()[None].requires_grad_()
    )
    result = denoiser(frames)
    result.mean().backward()
    assert result.dtype == torch.float64
    assert all(parameter.grad.isfinite().all() for parameter in denoiser.network.parameters())
    assert denoiser.network.outro.weight.grad.any()
    # An offset of all frames passes to the result, and each frame contributes.
    assert frames.grad.sum() == pytest.approx(1, abs=0.05) and frames.grad.sum((2, 3)).min() > 0.02
    assert model.weights.network.outro.weight.dtype == torch.float32


@pytest.mark.parametrize("shape", [(10, 32, 32), (1, 11, 32, 32), (1, 2, 8, 32)])
def test_invalid_shapes_raise_input_error(model, shape):
    with pytest.raises(InputError, match="32"):
        Denoiser(model)(torch.zeros(shape))
