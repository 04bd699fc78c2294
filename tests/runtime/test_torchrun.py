"""Two CPU processes under torchrun produce the same results as a single process."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from footage import add_noise, make_panning_clip, write_npy_clip, write_sequence

from darkvrai_infer import load_model

TORCHRUN_COMMAND = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
TORCHRUN_COMMAND += [
    "--rdzv-backend",
    "c10d",
    "--rdzv-endpoint",
    "127.0.0.1:0",
    "--local-addr",
    "127.0.0.1",
]
TRAINING_SCRIPT = """
import sys, torch
from darkvrai_infer.cli import main
from darkvrai_infer.training import loop, recipe
torch.cpu.get_capabilities = dict  # float32, since rounding to bfloat16 would hide a difference
loop.CHECKPOINT_SECONDS = 0
recipe.RECIPES["fast"] = recipe.Recipe(
    steps=30, crop=32, pool_scenes=2, steps_per_scene=20, validation_scenes=1, optimiser="adam"
)
main(["train", "--device", "cpu", "--output", sys.argv[1]])
"""


def run_torchrun(*arguments):
    result = subprocess.run(
        [*TORCHRUN_COMMAND, *arguments], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_run_shards_frames_and_sequences(cli):
    write_npy_clip("card/clip", add_noise(make_panning_clip(23, (48, 64))))
    for sensor in (1, 2, 3):
        write_sequence(f"card/a_1lx_24/sensor_{sensor}.npz", seed=sensor)
    cli("run", "--input", "card", "--output", "one", "--device", "cpu")
    stderr = run_torchrun(
        "-m", "darkvrai_infer", "run", "--input", "card", "--output", "two", "--device", "cpu"
    )
    assert stderr.count("26 frames in two") == 1
    text = cli("run", "--input", "card", "--output", "two")
    assert "Keeping 26 frames" in text and "modified" not in text
    assert {path.suffix for path in Path("two").rglob("*.*")} == {".npy", ".json"}
    for path in Path("one").rglob("*.npy"):
        np.testing.assert_allclose(
            np.load("two" / path.relative_to("one")), np.load(path), atol=1e-4
        )


def test_pack_submission_shards_sequences():
    for sensor in (1, 2, 3):
        frame = np.full((1024, 1024), sensor / 4, np.float32)
        np.savez(f"sensor_{sensor}.npz", **{f"frame_0{n}": frame for n in range(10)})
    run_torchrun("-m", "darkvrai_infer", "pack-submission", "--input", ".", "--device", "cpu")
    with np.load("submission/submission.zip") as archive:
        means = [(Path(name).name, round(float(archive[name].mean()), 3)) for name in archive]
    assert means == [("sensor_1", 0.25), ("sensor_2", 0.5), ("sensor_3", 0.75)]


def test_training_matches_single_process_and_resumes_after_sigkill():
    Path("train.py").write_text(TRAINING_SCRIPT)
    subprocess.run([sys.executable, "train.py", "one"], check=True)
    run_torchrun("train.py", "two")

    launcher = psutil.Popen([*TORCHRUN_COMMAND, "train.py", "killed"], stderr=subprocess.DEVNULL)
    checkpoint = Path("killed/checkpoint.safetensors")
    while not (checkpoint.exists() and checkpoint.stat().st_size > 3e6):  # includes Adam's state
        assert launcher.poll() is None
        time.sleep(0.02)
    for process in [*launcher.children(recursive=True), launcher]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    launcher.wait()
    assert load_model(checkpoint).weights.description["progress"]["step"] < 30
    assert "Resuming at step" in run_torchrun("train.py", "killed")

    networks = (
        load_model(f"{n}/checkpoint.safetensors").weights.network for n in ("one", "two", "killed")
    )
    single_process, distributed, resumed = (
        torch.cat([p.flatten() for p in n.parameters()]) for n in networks
    )
    assert torch.equal(resumed, distributed)
    assert (single_process - distributed).abs().mean() < 1e-4
