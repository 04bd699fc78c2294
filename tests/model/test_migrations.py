"""Files of earlier format versions must open in every later release.

Each directory of `stored/` was written by the code of its version.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from footage import add_noise, compute_psnr, make_panning_clip
from safetensors.torch import load_file

from darkvrai_infer import InputError, Journal, load_model, restore_window
from darkvrai_infer.model import weights

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
VERSIONS = (1, 2, 3, 4)


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_weights_reproduce_stored_output(version):
    directory = STORED_DIRECTORY / f"version_{version}"
    network = load_model(directory / "model.safetensors", "cpu").weights.network
    frames = 0.1 + 0.01 * torch.arange(10 * 4 * 16 * 16).square().sin().view(1, 10, 4, 16, 16)
    noise = torch.tensor([[1e-3, 1e-5, 0]])
    with torch.no_grad():
        result = network(
            frames, frames[:, :, 0] > 0, frames[:, :, :2, ::4, ::4], torch.ones(1, 20), noise
        )
    np.testing.assert_allclose(result, np.load(directory / "result.npy"), atol=1e-6)


def test_weights_without_estimator_use_shipped_estimator(model):
    stored, clean = (
        load_model(STORED_DIRECTORY / "version_1/model.safetensors", "cpu"),
        make_panning_clip(10, velocity=(0, 0)),
    )
    video = add_noise(clean)
    journals = Journal(), Journal()
    restored = restore_window(stored, video, journal=journals[0])
    restore_window(model, video, journal=journals[1])
    assert journals[0].noises == journals[1].noises
    assert compute_psnr(restored, clean[-1]) > compute_psnr(video[-1], clean[-1]) + 5


@pytest.mark.parametrize("version", VERSIONS)
def test_train_resumes_stored_checkpoint_with_its_own_settings(cli, version):
    directory = STORED_DIRECTORY / f"version_{version}"
    shutil.copy(directory / "checkpoint.safetensors", ".")
    stored_tensors = load_file("checkpoint.safetensors")
    assert "Resuming at step 2" in cli("train", "--output", ".", "--device", "cpu")
    assert "Resuming at step 4" in cli("train", "--output", ".", "--device", "cpu")
    resumed, expected = (
        load_model(path).weights
        for path in ("checkpoint.safetensors", directory / "model.safetensors")
    )
    assert resumed.network.config == expected.network.config
    tensors = load_file("checkpoint.safetensors")
    assert stored_tensors.keys() <= tensors.keys()
    assert (stored_tensors["5.step"], tensors["5.step"]) == (2, 4)


def test_stored_checkpoint_refuses_other_options(run_cli_expecting_error):
    shutil.copy(STORED_DIRECTORY / "version_4/checkpoint.safetensors", ".")
    assert "checkpoint has seed=0" in run_cli_expecting_error("train", "--output", ".", "--seed", 1)


@pytest.mark.parametrize(
    ("key", "arguments"), [("teachers", ()), ("started_from", ("--init", "fast"))]
)
def test_stored_checkpoint_resumes_without_the_weights_that_it_used(
    cli, monkeypatch, key, arguments
):
    path = STORED_DIRECTORY / "version_3/checkpoint.safetensors"
    tensors, description = weights.read_tensors(path, "checkpoint")
    description["settings"]["data set"][key] = "digest of weights that are no longer shipped"
    with monkeypatch.context() as patch:
        patch.setattr(weights, "FORMAT_VERSION", 3)
        weights.write_tensors(Path("runs/fast/checkpoint.safetensors"), tensors, description)
    assert "Resuming at step 2" in cli("train", *arguments)
    assert key in load_model("runs/fast/model.safetensors").weights.description["data"]


def test_small_file_that_declares_a_huge_network_is_refused():
    path = STORED_DIRECTORY / "version_4/model.safetensors"
    tensors, description = weights.read_tensors(path, "weights")
    description["config"] |= {"width": 1024, "alignment_units": (32, 32, 32), "enrich_blocks": 32}
    weights.write_tensors(Path("huge.safetensors"), tensors, description)
    with pytest.raises(InputError, match=r"huge\.safetensors: is damaged: its config has over"):
        load_model("huge.safetensors")


def test_weights_load_from_a_path_that_is_not_utf_8():
    path = shutil.copy(
        STORED_DIRECTORY / "version_4/model.safetensors", os.fsdecode(b"\xe9.safetensors")
    )
    assert load_model(path).weights.description["format_version"] == 4
