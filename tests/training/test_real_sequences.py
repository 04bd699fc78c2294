"""`train --data`: real sequences in the challenge's layout."""

from pathlib import Path

import numpy as np
import pytest
import torch
from footage import write_sequence

from darkvrai_infer import load_model
from darkvrai_infer.imaging.bayer import unpack_bayer
from darkvrai_infer.training.real_sequences import Recording, find_recordings, sample_patch
from darkvrai_infer.training.recipe import RECIPES, Recipe

SHORT_RECIPE = Recipe(steps=3, batch=2, crop=32, pool_scenes=1, validation_scenes=2)


def test_patches_use_paper_stride_and_every_noise_realization(model):
    extra = np.random.default_rng(0).random((470, 650), np.float32)
    arrays = write_sequence("data/a_1lx_24/sensor_1.npz", extra.shape, extra_noisy_09_00=extra)
    (recording,) = find_recordings(Path("data"), Path("cache"), motion=False)
    recording.prepare(model.device, model.estimate_noise)
    rng = np.random.default_rng(0)
    assert {sample_patch(rng, [recording])[1:] for _ in range(200)} == set(np.ndindex(2, 3, 2))

    patch = recording.read_patch(1, 2, 1)
    keys = [f"frame_0{n}" for n in range(9)] + ["extra_noisy_09_00", "gt"]
    expected = np.stack([arrays[key][192:448, 384:640] for key in keys]).astype(np.float16)
    assert np.array_equal(
        unpack_bayer(torch.cat([patch["frames"], patch["target"][None]])), expected
    )
    assert patch["labels"].nonzero().flatten().tolist() == [0, 14, 17]


@pytest.mark.parametrize("mixing_options", [[], ["--simulated-share", 0.5]])
def test_fine_tuning_holds_out_one_scene_and_reuses_cache(
    cli, run_cli_expecting_error, model, monkeypatch, mixing_options
):
    monkeypatch.setitem(RECIPES, "fast", SHORT_RECIPE)
    for seed, directory_name in enumerate(["books_1lx_24", "books_5lx_60", "toys_1lx_24"]):
        write_sequence(f"data/{directory_name}/sensor_2.npz", (256, 256), seed)
    scenes_read, read_patch = set(), Recording.read_patch
    monkeypatch.setattr(
        Recording, "read_patch", lambda r, *index: scenes_read.add(r.scene) or read_patch(r, *index)
    )
    command = ("train", "--data", "data", "--init", "fast", "--cache", "cache", *mixing_options)
    assert "Preparing" in cli(*command)
    assert "Preparing" not in cli(*command, "--output", "second_run")

    tuned = load_model("runs/fast/model.safetensors").weights
    data, scores = tuned.description["data"], tuned.description["validation"]
    assert (data["training_scenes"], data["validation_scenes"]) == (["books"], ["toys"])
    assert scenes_read == {"books", "toys"} and ("simulated" in data["source"]) == bool(
        mixing_options
    )
    assert scores["psnr"] > scores["noisy_psnr"] + 9
    final = load_model("runs/fast/checkpoint.safetensors").weights
    max_weight_change = (
        (final.network.outro.weight - model.weights.network.outro.weight).abs().max()
    )
    assert 0 < max_weight_change < 1e-3

    write_sequence("data/toys_1lx_24/sensor_2.npz", (256, 256), seed=7)
    assert "checkpoint has sequences_sha256=" in run_cli_expecting_error(*command)


def test_a_cache_without_flows_is_completed_in_place(model):
    write_sequence("data/a_1lx_24/sensor_1.npz", (256, 256))
    (recording,) = find_recordings(Path("data"), Path("cache"), motion=True)
    recording.prepare(model.device, model.estimate_noise)
    flows = recording.read_patch(0, 0, 0)["flows"]
    (recording.cache_directory / "flows.npy").unlink()
    assert recording.required_bytes == pytest.approx(flows.nbytes, rel=0.01)
    recording.prepare(model.device, model.estimate_noise)
    assert flows.any() and torch.equal(recording.read_patch(0, 0, 0)["flows"], flows)


def test_invalid_data_and_mismatched_init_are_reported(run_cli_expecting_error):
    write_sequence("small/sensor_1.npz", (24, 64))
    assert "sensor_1.npz: is 64x24, and a training patch" in run_cli_expecting_error(
        "train", "--data", "small"
    )
    write_sequence("no_gt/sensor_1.npz", gt=None)
    assert "sensor_1.npz: gt is missing" in run_cli_expecting_error("train", "--data", "no_gt")
    assert "different network" in run_cli_expecting_error(
        "train", "--init", "fast", "--without", "boss"
    )
