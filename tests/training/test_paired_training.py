"""`train` on paired clips, and on clean RAW video alone."""

from pathlib import Path

import numpy as np
import pytest
import torch
from footage import compute_psnr
from paired_trees import (
    CLEAN_ROOT,
    CRVD_OPTIONS,
    LEVEL_ARGUMENTS,
    NOISY_ROOT,
    read_tiff,
    write_crvd_tree,
)

from darkvrai_infer import load_model
from darkvrai_infer.imaging.bayer import unpack_bayer
from darkvrai_infer.model.config import PRESETS
from darkvrai_infer.runtime.distributed import ProcessGroup
from darkvrai_infer.training.api import train
from darkvrai_infer.training.recipe import RECIPES, Recipe
from darkvrai_infer.training.training_data import TrainingData

SHORT_RECIPE = Recipe(steps=1, batch=2, pool_scenes=2, validation_scenes=1)


@pytest.fixture(autouse=True)
def use_short_recipe(monkeypatch):
    monkeypatch.setitem(RECIPES, "fast", SHORT_RECIPE)


def load_training_data(data, recipe=SHORT_RECIPE):
    arguments = None, None, data, Path("cache"), torch.device("cpu"), 0, CLEAN_ROOT, CRVD_OPTIONS
    return TrainingData(PRESETS["fast"], recipe, *arguments)


def test_each_frame_is_a_reference_with_its_takes_and_aligned_neighbors(model):
    write_crvd_tree([1], [200], shape=(64, 100))
    training_data = load_training_data(NOISY_ROOT)
    training_data.prepare_recordings(model.weights.noise_estimator, ProcessGroup(), False)
    assert training_data.recipe.crop == 32 and not training_data.validation_recordings
    for number, recording in zip((1, 2, 3), training_data.recordings, strict=True):
        patch = recording.read_patch(0, 0, 1)
        for planes, suffix in ((patch["frames"][-1], "noisy1"), (patch["target"], "clean")):
            mosaic = read_tiff(NOISY_ROOT / f"scene1/ISO200/frame{number}_{suffix}.tiff")
            assert unpack_bayer(planes).numpy() == pytest.approx(mosaic[:, ::-1][:, :96], abs=3e-4)
        assert patch["valid"].flatten(1).any(1).tolist() == [False] * 7 + [True] * 3
        psnrs = [
            compute_psnr(x[:, 4:-4, 4:-4], patch["target"][:, 4:-4, 4:-4].numpy())
            for x in patch["frames"][-3:]
        ]
        assert min(psnrs) > psnrs[-1] - 2


def test_named_scenes_validate_and_other_levels_cannot_resume(cli, run_cli_expecting_error):
    write_crvd_tree([1, 2, 3], [1600], frame_count=1)
    command = (
        "train",
        "--init",
        "fast",
        "--data",
        NOISY_ROOT,
        "--clean",
        CLEAN_ROOT,
        *LEVEL_ARGUMENTS,
    )
    assert "Patches shrink to 32" in cli(*command, "--hold-out", "scene[12]")
    data = load_model("runs/fast/model.safetensors").weights.description["data"]
    assert (data["training_scenes"], data["validation_scenes"]) == (
        ["scene3"],
        ["scene1", "scene2"],
    )
    for arguments, expected_message in (
        (("--hold-out", "scene[12]", "--black", 200), "checkpoint has sequences_sha256="),
        (("--hold-out", "scene4"), "--hold-out=scene4 matches none of the scenes scene1, "),
        (("--hold-out", "*"), "leaves no scene"),
    ):
        assert expected_message in run_cli_expecting_error(*command, *arguments)


def test_clean_video_gets_simulated_noise():
    write_crvd_tree([1, 2], [1600], frame_count=1, shape=(40, 64))
    reference = read_tiff(next(CLEAN_ROOT.glob("scene1/*/*.tiff")))[:, ::-1]
    pool = load_training_data(None).create_scene_pool(0)
    for target, frames in zip(pool.tensors["target"], pool.tensors["frames"], strict=True):
        image = unpack_bayer(target).numpy().ravel()
        correlations = [
            np.corrcoef(image, reference[y : y + 32].ravel())[0, 1] for y in range(0, 9, 2)
        ]
        assert max(correlations) > 0.98 and not torch.equal(frames[-1], target)

    result = train("run", init="fast", clean=str(CLEAN_ROOT), options=CRVD_OPTIONS)
    data = load_model(result.path).weights.description["data"]
    assert data["validation_scenes"] == ["scene2"] and result.psnr > result.noisy_psnr
    mixed_recipe = SHORT_RECIPE.model_copy(update={"simulated_share": 0.01, "pool_scenes": 1})
    mixed_pool = load_training_data(None, mixed_recipe).create_scene_pool(0)
    assert mixed_pool.tensors["target"].shape == (1, 4, 128, 192)
