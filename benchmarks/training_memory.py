"""The time and peak memory of one training step of a preset, on a GPU if there is one.

Usage: python benchmarks/training_memory.py [PRESET] [BATCH]
"""

import resource
import sys
import time

import torch

from darkvrai_infer.conditions import ENCODED_SIZE
from darkvrai_infer.constants import FLOW_CELL_SIZE, WINDOW_LENGTH
from darkvrai_infer.model.config import PRESETS
from darkvrai_infer.model.network import DarkVRAI
from darkvrai_infer.model.noise_estimator import NoiseEstimator
from darkvrai_infer.runtime.devices import select_device
from darkvrai_infer.runtime.distributed import ProcessGroup
from darkvrai_infer.training.recipe import RECIPES
from darkvrai_infer.training.trainer import Trainer


def main(preset: str = "paper", batch: str = "4") -> None:
    recipe, device = RECIPES[preset], select_device(None)
    trainer = Trainer(DarkVRAI(PRESETS[preset]).to(device), NoiseEstimator(), recipe)
    frames = torch.rand(int(batch), WINDOW_LENGTH, 4, recipe.crop, recipe.crop, device=device)
    example = {
        "frames": frames,
        "valid": frames[:, :, 0] >= 0,
        "flows": frames[:, :, :2, ::FLOW_CELL_SIZE, ::FLOW_CELL_SIZE],
        "labels": frames.new_zeros(len(frames), ENCODED_SIZE),
        "noise": frames.new_ones(len(frames), 3),
        "target": frames.mean(1),
        "weight": torch.ones_like(frames[:, 0]),
    }
    start = time.perf_counter()
    trainer.take_step(example, None, 0, recipe.learning_rate, ProcessGroup())
    peak_host_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes = torch.cuda.max_memory_reserved() if device.type == "cuda" else peak_host_bytes
    print(
        f"{preset}, batch {batch}: {time.perf_counter() - start:.0f} s, {peak_bytes / 1e9:.1f} GB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
