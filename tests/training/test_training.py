import csv
import re
import shlex
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from footage import add_noise, compute_psnr, make_panning_clip, write_npy_clip

from darkvrai_infer import InputError, load_model, restore_window
from darkvrai_infer.imaging.bayer import pack_bayer, unpack_bayer
from darkvrai_infer.model.config import PRESETS
from darkvrai_infer.model.noise_estimator import NoiseEstimator
from darkvrai_infer.runtime.distributed import ProcessGroup
from darkvrai_infer.simulator import clips
from darkvrai_infer.training import loop
from darkvrai_infer.training.examples import crop_examples
from darkvrai_infer.training.learner import Learner
from darkvrai_infer.training.losses import compute_estimator_loss, compute_l1_ms_ssim_loss
from darkvrai_infer.training.recipe import RECIPES, Recipe
from darkvrai_infer.training.scene_pool import TRAINING_STREAM, SceneDataset, ScenePool

SMALL_CONFIG = PRESETS["fast"].model_copy(update={"width": 8, "denoiser_widths": (16, 16, 16)})
SHORT_RECIPE = Recipe(
    steps=18,
    batch=2,
    crop=32,
    steps_per_scene=5,
    pool_scenes=3,
    validation_scenes=1,
    train_estimator=True,
)


def run_training(output_directory, recipe=SHORT_RECIPE, config=SMALL_CONFIG, **options):
    return loop.train(config, recipe, Path(output_directory), **({"device": "cpu"} | options))


def read_weights_digest(result):
    return load_model(result.path.with_name("checkpoint.safetensors")).weights.description["sha256"]


@pytest.fixture(scope="module")
def uninterrupted_digest(tmp_path_factory):
    return read_weights_digest(run_training(tmp_path_factory.mktemp("run")))


def test_short_run_improves_psnr():
    clean = make_panning_clip(10, velocity=(0, 0))
    video = add_noise(clean)
    long_recipe = SHORT_RECIPE.model_copy(
        update={"steps": 150, "pool_scenes": 16, "steps_per_scene": 30, "train_estimator": False}
    )
    runs = (
        run_training("start", long_recipe.model_copy(update={"steps": 1})),
        run_training("end", long_recipe),
    )
    start, end = (
        compute_psnr(restore_window(load_model(run.path), video[-2:]), clean[-1]) for run in runs
    )
    assert end > start + 0.5


def test_an_interrupted_run_resumes_to_the_same_weights(uninterrupted_digest, monkeypatch):
    get_learning_rate = Recipe.get_learning_rate

    def interrupt_at_step_12(recipe, step, progress):
        if step == 12:
            raise KeyboardInterrupt
        return get_learning_rate(recipe, step, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Recipe, "get_learning_rate", interrupt_at_step_12)
        run_training("run")
    assert load_model("run/checkpoint.safetensors").weights.description["progress"]["step"] == 12
    assert read_weights_digest(run_training("run")) == uninterrupted_digest


def test_different_seed_changes_weights_and_prevents_resume(uninterrupted_digest):
    assert (
        read_weights_digest(run_training("run", SHORT_RECIPE.model_copy(update={"seed": 1})))
        != uninterrupted_digest
    )
    with pytest.raises(InputError, match="checkpoint has seed=1, but this run has seed=0"):
        run_training("run")


def test_worker_processes_simulate_the_same_scenes():
    scenes = SceneDataset(SMALL_CONFIG, [], TRAINING_STREAM)
    for index, example in enumerate(scenes.iter_examples(range(2), workers=1)):
        torch.testing.assert_close(example["target"], scenes[index]["target"])
        torch.testing.assert_close(example["frames"], scenes[index]["frames"], atol=1e-3, rtol=0)


def test_train_command_uses_photos_and_prints_valid_usage_hint(cli, monkeypatch):
    monkeypatch.setitem(RECIPES, "fast", SHORT_RECIPE)
    Path("photos").mkdir()
    for index in range(12):
        cv2.imwrite(
            f"photos/{index}.png", (make_panning_clip(1, seed=index)[0] * 600).astype(np.uint8)
        )
    output = cli("train", "--photos", "photos", "--minutes", 0.01, "--without", "boss")
    write_npy_clip("CLIP", add_noise(make_panning_clip(2)))
    cli(*shlex.split(output.split("Use it: darkvrai-infer")[1].splitlines()[0]))
    assert Path("restored/CLIP/2.npy").exists()
    info_output = cli("info", "runs/fast/model.safetensors")
    assert "boss=False" in info_output and "training_photos=11, validation_photos=1" in info_output


def test_train_command_uses_videos_and_reports_corrupt_file(
    cli, run_cli_expecting_error, monkeypatch
):
    monkeypatch.setitem(RECIPES, "fast", SHORT_RECIPE.model_copy(update={"steps": 2}))
    monkeypatch.setattr(clips, "VIDEO_FRACTION", 1)
    Path("videos").mkdir()
    assert "holds no videos" in run_cli_expecting_error("train", "--videos", "videos")
    writer = cv2.VideoWriter("videos/a.avi", cv2.VideoWriter.fourcc(*"MJPG"), 24, (320, 240))
    for frame in make_panning_clip(14, (240, 320)):
        writer.write(cv2.cvtColor((frame * 600).astype(np.uint8), cv2.COLOR_GRAY2BGR))
    writer.release()
    cli("train", "--videos", "videos")
    cli("train", "--output", "baseline")
    with_videos, baseline = (
        load_model(f"{run}/checkpoint.safetensors").weights for run in ("runs/fast", "baseline")
    )
    assert with_videos.description["settings"]["data set"]["training_videos"] == 1
    assert with_videos.description["sha256"] != baseline.description["sha256"]
    Path("videos/b.mp4").write_text("text")
    assert "b.mp4: is not a readable video" in run_cli_expecting_error(
        "train", "--videos", "videos"
    )


def test_log_scores_step_0_and_each_interval_and_a_finished_run_extends(cli, monkeypatch):
    monkeypatch.setitem(RECIPES, "fast", SHORT_RECIPE)
    cli("train", "--steps", 3, "--validate-every", 2, "--float16")
    assert "Resuming at step 3" in cli("train", "--steps", 5, "--validate-every", 2, "--float16")
    rows = list(csv.DictReader(Path("runs/fast/log.csv").read_text().splitlines()))
    assert [int(row["step"]) for row in rows] == [0, 2, 3, 4, 5]
    assert all(float(value) for row in rows[1:] for value in (row["loss"], row["learning_rate"]))
    weights = load_model("runs/fast/model.safetensors").weights
    best_psnr = max(float(row["validation_psnr"]) for row in rows)
    assert weights.description["validation"]["psnr"] == round(best_psnr, 2)
    assert re.fullmatch(
        "darkvrai-infer train --steps [35] --validate-every 2 --float16",
        weights.description["command"],
    )
    parameters = *weights.network.parameters(), *weights.noise_estimator.parameters()
    assert Path(weights.name).stat().st_size < 2.1 * sum(p.numel() for p in parameters)

    assert "step=5" in cli("info", "runs/fast/checkpoint.safetensors")
    command = (
        "train",
        "--init",
        "runs/fast/checkpoint.safetensors",
        "--steps",
        1,
        "--output",
        "next",
    )
    assert f"Step 0: validation {float(rows[-1]['validation_psnr']):.2f} dB" in cli(*command)


def test_fine_tuning_that_loses_keeps_initial_weights_and_is_not_recommended(
    cli, model, monkeypatch
):
    monkeypatch.setitem(RECIPES, "fast", SHORT_RECIPE)
    output = cli("train", "--init", "fast", "--steps", 2, "--learning-rate", 1)
    assert "below the" in output and "Use it" not in output
    digest = load_model("runs/fast/model.safetensors").weights.description["sha256"]
    assert digest == model.weights.description["sha256"]


def test_noise_estimator_learns_from_random_weights():
    recipe = SHORT_RECIPE.model_copy(update={"batch": 12, "pool_scenes": 3})
    scenes = SceneDataset(SMALL_CONFIG, [], TRAINING_STREAM)
    batch = ScenePool(scenes, recipe, torch.device("cpu"), 0, 0).sample_estimator_batch(0)
    torch.manual_seed(0)
    learner = Learner(NoiseEstimator(), compute_estimator_loss)
    losses = [learner.take_step(batch, step, 2e-3, ProcessGroup())[0] for step in range(15)]
    assert losses[-1] < losses[0] - 1


@pytest.mark.parametrize("flags", [(0, 0), (0.9, 0), (0, 0.9), (0.9, 0.9)])
def test_crops_transform_the_mosaic_and_its_flow_together(flags):
    mosaic = torch.rand(128, 128)
    planes, flow = pack_bayer(mosaic), torch.tensor([1.0, 2.0]).view(2, 1, 1).expand(2, 16, 16)
    example = {"frames": planes[None], "valid": planes[:1] > 0, "flows": flow[None]}
    example |= {"target": planes, "weight": planes, "labels": flow[0, 0], "noise": flow[0, 0]}
    stacked = {key: tensor[None] for key, tensor in example.items()}
    crop = crop_examples(stacked, np.zeros(1), np.array([[0.99, 0, *flags]]), SHORT_RECIPE)
    expected, expected_flow = mosaic[64:, :64], torch.tensor([1.0, 2.0])
    if flags[0]:
        expected, expected_flow = expected.T, expected_flow.flip(0)
    if flags[1]:
        expected, expected_flow = expected.flip(0, 1), -expected_flow
    assert torch.equal(unpack_bayer(crop["target"][0]), expected)
    assert torch.equal(crop["frames"][0, 0], crop["target"][0])
    assert torch.equal(crop["flows"][0, 0, :, 0, 0], expected_flow)


def test_paper_recipe_trains():
    config = PRESETS["paper"].model_copy(update={"width": 8, "denoiser_widths": (8, 16)})
    update = {"steps": 2, "batch": 1, "crop": 32, "pool_scenes": 1, "validation_scenes": 1}
    result = run_training("run", RECIPES["paper"].model_copy(update=update), config)
    video = add_noise(make_panning_clip(3, (48, 48)))
    model = load_model(result.path.with_name("checkpoint.safetensors"))
    assert 0 < np.abs(restore_window(model, video) - video[-1]).max() < 0.01


def test_paper_loss_is_zero_at_target_and_has_finite_gradient_on_inverted_target():
    target = torch.rand(2, 4, 96, 96, generator=torch.Generator().manual_seed(0))
    assert compute_l1_ms_ssim_loss(target, target) == pytest.approx(0, abs=1e-6)
    inverted = (1 - target).requires_grad_()
    loss = compute_l1_ms_ssim_loss(inverted, target)
    loss.backward()
    assert loss > 1 and inverted.grad.isfinite().all()


def test_invalid_training_options_are_reported(run_cli_expecting_error):
    Path("photos").mkdir()
    assert "holds no photographs" in run_cli_expecting_error("train", "--photos", "photos")
    Path("photos/a.jpg").write_text("text")
    assert "a.jpg: is not a readable picture" in run_cli_expecting_error(
        "train", "--photos", "photos"
    )
    assert "not both" in run_cli_expecting_error("train", "--steps", 5, "--minutes", 1)
    assert "--minutes" in run_cli_expecting_error("train", "--minutes", 0)
    assert "--minutes" in run_cli_expecting_error("train", "--minutes", "nan")
    Path("model.safetensors").write_text("existing content")
    assert "would be overwritten" in run_cli_expecting_error("train", "--output", ".")


def test_activation_checkpointing_gives_identical_weights(uninterrupted_digest):
    assert (
        read_weights_digest(
            run_training("run", SHORT_RECIPE.model_copy(update={"recompute": True}))
        )
        == uninterrupted_digest
    )


@pytest.mark.gpu
def test_gpu_training_with_workers_exceeds_noisy_psnr():
    result = run_training("run", device="cuda", workers=2)
    assert result.psnr > result.noisy_psnr + 3
