"""`evaluate`, `info`, `demo`, and the weights that they load."""

import json
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from footage import (
    add_noise,
    compute_psnr,
    make_panning_clip,
    read_dng,
    take_file_snapshot,
    write_dng_clip,
    write_sequence,
)
from safetensors.torch import save_file
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from darkvrai_infer import evaluate, load_model
from darkvrai_infer.cli import train as train_command
from darkvrai_infer.model.config import PRESETS, SWITCHES, ModelConfig

WEIGHTS_PATH = Path(__file__).parents[2] / "weights" / "fast.safetensors"
EVALUATION_DIRECTORY = Path(__file__).parents[3] / "shared" / "clips"


def test_evaluate_matches_scikit_image_and_groups_scores(cli):
    names = ["a_1lx_24/sensor_2", "a_1lx_24/sensor_10", "b_5lx_60/sensor_2"]
    sequences = {f"{n}.npz": write_sequence(f"data/{n}.npz", seed=i) for i, n in enumerate(names)}
    table = cli("evaluate", "--input", "data", "--json", "scores.json")
    cli("run", "--input", "data")
    report = json.loads(Path("scores.json").read_text())
    scores = {score["name"]: score for score in report["sequences"]}
    for name, arrays in sequences.items():
        restored = np.load(Path("restored/data", name).with_suffix(".npy"))
        for prefix, image in (("", restored), ("noisy_", arrays["frame_09"])):
            expected = [
                metric(arrays["gt"], image, data_range=1)
                for metric in (peak_signal_noise_ratio, structural_similarity)
            ]
            assert [scores[name][prefix + m] for m in ("psnr", "ssim")] == pytest.approx(
                expected, abs=1e-4
            )
    assert list(report["by_sensor"]) == ["s02", "s10"]
    expected_1_lux_psnr = np.mean([scores[f"{name}.npz"]["psnr"] for name in names[:2]])
    assert report["by_condition"]["1 lx, 24 fps"]["psnr"] == pytest.approx(expected_1_lux_psnr)
    assert f"{report['mean']['psnr']:.2f}" in table.splitlines()[-1]


def test_evaluate_requires_ground_truth_and_does_not_overwrite_input(run_cli_expecting_error):
    write_sequence("sensor_1.npz", gt=None)
    assert "sensor_1.npz: gt is missing" in run_cli_expecting_error("evaluate", "--input", ".")
    assert "overwritten" in run_cli_expecting_error(
        "evaluate", "--input", ".", "--json", "sensor_1.npz"
    )


def test_evaluate_replaces_only_its_own_json(cli, run_cli_expecting_error):
    for scene in "ab":
        write_sequence(f"{scene}/sensor_1.npz", (32, 32))
    cli("evaluate", "--input", "a", "--json", "scores.json")
    cli("evaluate", "--input", "a", "--input", "b", "--json", "scores.json")
    scores = json.loads(Path("scores.json").read_text())["sequences"]
    assert [score["name"] for score in scores] == ["a/sensor_1.npz", "b/sensor_1.npz"]
    Path("scores.json").write_text('{"black": 256}')
    error = run_cli_expecting_error("evaluate", "--input", "a", "--json", "scores.json")
    assert "scores.json: exists" in error and Path("scores.json").read_text() == '{"black": 256}'


@pytest.mark.skipif(not EVALUATION_DIRECTORY.exists(), reason="needs the evaluation clips")
def test_shipped_weights_outperform_classical_baseline_on_every_clip(model):
    baselines = json.loads((EVALUATION_DIRECTORY / "peers.json").read_text())
    scores = evaluate(model, EVALUATION_DIRECTORY)
    assert np.mean([score.psnr for score in scores]) >= 53.0
    assert all(score.psnr > baselines[score.name]["flow_merge_bm3d"] + 1.5 for score in scores)


def test_info_describes_clip(cli):
    write_dng_clip(
        "clip", add_noise(make_panning_clip(4, (192, 256), pattern="GRBG")), pattern="GRBG"
    )
    text = cli("info", "clip")
    for expected in ("DNG", "4 of 256x192", "black 256, white 4095", "GRBG", "23.976 fps"):
        assert expected in text
    assert float(re.search(r"variance = (\S+)", text)[1]) == pytest.approx(2e-3, rel=0.2)


def test_info_prints_shipped_weights_metadata(cli):
    text = cli("info", "fast")
    for expected in (
        "format_version: 4",
        "config:",
        "recipe:",
        "simulated",
        "budget:",
        "validation:",
    ):
        assert expected in text


def test_full_model_has_paper_config_fits_size_limit_and_denoises(cli):
    assert WEIGHTS_PATH.with_stem("full").stat().st_size < 32e6
    config = load_model("full").weights.network.config
    assert config == ModelConfig(realign=False)
    arrays = write_sequence("sensor_1.npz", (64, 64))
    assert "model full" in cli(
        "run", "--input", "sensor_1.npz", "--output", "out", "--model", "full"
    )
    assert (
        compute_psnr(np.load("out/sensor_1.npy"), arrays["gt"])
        > compute_psnr(arrays["frame_09"], arrays["gt"]) + 8
    )


def flip_bit(data):
    return data[:-8] + bytes([data[-8] ^ 1]) + data[-7:]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[: len(data) // 2], "is damaged"),
        (lambda data: b"", "is damaged"),
        (flip_bit, "checksum"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: data.replace(b'format_version\\": 4', b'format_version\\": 9'), "newer"),
        (lambda data: data.replace(b'width\\": 16', b'width\\": 32'), "does not fit"),
    ],
)
def test_corrupt_weights_are_rejected_before_writing_output(
    run_cli_expecting_error, corrupt, message
):
    write_sequence("sensor_1.npz")
    Path("w.safetensors").write_bytes(corrupt(WEIGHTS_PATH.read_bytes()))
    error = run_cli_expecting_error("run", "--input", "sensor_1.npz", "--model", "w.safetensors")
    assert "w.safetensors" in error and message in error and len(error) < 250
    assert not Path("restored").exists()


def test_foreign_weights_file_is_rejected(run_cli_expecting_error):
    save_file({}, "w.safetensors")
    assert "not a darkvrai-infer weights file" in run_cli_expecting_error("info", "w.safetensors")


def test_demo_restores_dng_clip_and_writes_comparison_image(cli):
    gain = float(re.search(r"\+(\S+) dB", cli("demo"))[1])
    assert gain > 12
    noisy, restored = (
        read_dng(f"demo/{directory}/frame_0006.dng") for directory in ("noisy", "restored")
    )
    assert 35 < compute_psnr(noisy, restored) < 45
    assert "data:image" in Path("demo/report.html").read_text()
    left, right = np.hsplit(cv2.imread("demo/before_after.png").astype(float), 2)
    assert np.abs(np.diff(left, axis=0)).mean() > 2 * np.abs(np.diff(right, axis=0)).mean()


def test_demo_does_not_overwrite_unrelated_files(run_cli_expecting_error):
    write_dng_clip("demo/noisy", add_noise(make_panning_clip(1)), "frame_{:04}.dng")
    before = take_file_snapshot(".")
    assert "was not created by the demo" in run_cli_expecting_error("demo")
    assert take_file_snapshot(".") == before


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "darkvrai_infer", "run", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--sensor" in result.stdout and "click" in result.stderr and "torch" not in result.stderr


def test_cli_choices_match_presets_and_switches():
    assert tuple(PRESETS) == train_command.PRESET_NAMES
    assert tuple(name.replace("-", "_") for name in train_command.SWITCHES) == SWITCHES
