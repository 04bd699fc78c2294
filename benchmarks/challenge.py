"""Times each command of the challenge workflow, at the challenge's frame sizes.

Usage: python benchmarks/challenge.py. Needs Linux, an idle machine and 4 GB of temporary space.
"""

import os
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from speed import add_noise, iter_clean_frames, time_command

from darkvrai_infer.imaging.metrics import compute_psnr
from darkvrai_infer.model.config import PRESETS
from darkvrai_infer.model.weights import load_weights
from darkvrai_infer.runtime.distributed import ProcessGroup
from darkvrai_infer.training.recipe import RECIPES
from darkvrai_infer.training.training_data import TrainingData

# (width, height, left, top), where left and top are the origin of the organizers' crop.
SEQUENCES = {
    "large/books_5lx_60/sensor_1": (4032, 3022, 1504, 1000),
    "large/books_5lx_60/sensor_2": (4080, 3072, 1528, 1024),
    "small/toys_1lx_24/sensor_3": (2592, 1944, 784, 460),
}


def write_sequences() -> dict[str, np.ndarray]:
    """Write `SEQUENCES` under data/. Return the ground truth crops by archive entry name."""
    ground_truths, rng = {}, np.random.default_rng(0)
    for name, (width, height, left, top) in SEQUENCES.items():
        clean = list(iter_clean_frames(width, height, 10))
        keys = [f"frame_{n:02}" for n in range(10)] + ["extra_noisy_09_00"]
        noisy_frames = (
            np.rint(add_noise(rng, frame).clip(0, 1) * 959) / 959 for frame in clean + clean[-1:]
        )
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(
            f"data/{name}.npz", gt=clean[-1], **dict(zip(keys, noisy_frames, strict=True))
        )
        ground_truths[name.partition("/")[2]] = clean[-1][
            None, top : top + 1024, left : left + 1024
        ].copy()
    return ground_truths


def print_command_time(command: str) -> float:
    """Run the CLI `command`, print its time and peak memory, and return its seconds."""
    seconds, memory = time_command(*command.split())
    print(f"{command}: {seconds:.1f} s, {memory:.2f} GB", flush=True)
    return seconds


def time_batch_loading() -> float:
    """Return the seconds to load one batch, after evicting the patches from the page cache."""
    cache = Path("runs/fast/patches")
    for path in cache.rglob("*.npy"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    settings = PRESETS["fast"], RECIPES["fast"]
    training_data = TrainingData(*settings, None, None, Path("data"), cache, torch.device("cpu"), 0)
    start = time.perf_counter()
    batch_count = sum(1 for _ in islice(training_data.iter_batches(None, 0, ProcessGroup()), 30))
    return (time.perf_counter() - start) / batch_count


def main() -> None:
    ground_truths = write_sequences()
    print_command_time("train --data data --init fast --steps 100")
    budget = load_weights(Path("runs/fast/model.safetensors")).description["budget"]
    print(f"a batch: {time_batch_loading():.3f} s to load, {budget['minutes'] * 0.6:.2f} s a step")
    full_frame_seconds = print_command_time("run --input data/large")
    print_command_time("run --input data/small")
    print_command_time("evaluate --input data/small --model runs/fast/model.safetensors")
    print_command_time("pack-submission")
    direct_seconds = print_command_time("pack-submission --input data/large --output direct.zip")
    print(f"straight from .npz is {full_frame_seconds / direct_seconds:.1f} times faster")
    for archive in ("submission/submission.zip", "direct.zip"):
        with np.load(archive) as crops:
            for name in crops:
                psnr = compute_psnr(
                    torch.from_numpy(crops[name]), torch.from_numpy(ground_truths[name])
                )
                print(f"{archive}, {name}: {psnr:.3f} dB against the organisers' crop of gt")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        main()
