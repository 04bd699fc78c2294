"""The paper's ablation and one per addition, at `fast` size, compared with the baseline U-Net.

Usage: python benchmarks/ablation.py [--photos DIR] [--steps N]. Run it again to resume.
"""

import statistics
import time
from pathlib import Path

import click
import torch
import torch.nn.functional as F
from baseline import BaselineUNet

from darkvrai_infer.imaging.metrics import compute_psnr
from darkvrai_infer.model.config import ADDITIONS, PRESETS
from darkvrai_infer.model.weights import load_weights
from darkvrai_infer.runtime.devices import select_device
from darkvrai_infer.runtime.distributed import ProcessGroup
from darkvrai_infer.training.loop import train
from darkvrai_infer.training.recipe import Recipe
from darkvrai_infer.training.training_data import TrainingData

VARIANTS = {
    "neither": ("c3", "boss"),
    "c3": ("boss",),
    "c3_and_boss": (),
    **{f"without_{name}": (name,) for name in ADDITIONS},
}


def train_baseline(recipe: Recipe, photos: Path | None, minutes: float) -> tuple[float, int]:
    """Train as the organizers do (L1, Adam at 1e-4, unaligned frames). Return (PSNR, steps)."""
    device = select_device(None)
    training_data = TrainingData(PRESETS["paper"], recipe, photos, None, None, Path(), device, None)
    torch.manual_seed(0)
    network = BaselineUNet().to(device)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    deadline, steps = None, 0
    pool = training_data.create_scene_pool(0)
    for batch in training_data.iter_batches(pool, 0, ProcessGroup()):
        deadline = deadline or time.monotonic() + 60 * minutes
        if time.monotonic() > deadline:
            break
        optimizer.zero_grad()
        F.l1_loss(network(batch["frames"].flatten(1, 2)), batch["target"]).backward()
        optimizer.step()
        steps += 1
        pool.advance_to_step(steps)
    with torch.no_grad():
        pairs = (
            (network(s["frames"].flatten(0, 1)[None])[0], s["target"])
            for s in training_data.load_validation_examples()
        )
        return statistics.fmean(compute_psnr(*pair) for pair in pairs), steps


@click.command(help=__doc__)
@click.option("--photos", type=click.Path(exists=True, path_type=Path))
@click.option("--steps", default=400)
@click.option("--output", type=click.Path(path_type=Path), default="runs/ablation")
def main(photos: Path | None, steps: int, output: Path) -> None:
    recipe = Recipe(steps=steps)
    for name, disabled_flags in VARIANTS.items():
        config = PRESETS["fast"].model_copy(update=dict.fromkeys(disabled_flags, False))
        result = train(config, recipe, output / name, photos=photos, progress_bar=True)
        print(f"{name}: {result.psnr:.2f} dB, from {result.noisy_psnr:.2f}", flush=True)
    budget = load_weights(output / "c3_and_boss" / "model.safetensors").description["budget"]
    psnr, baseline_steps = train_baseline(recipe, photos, budget["minutes"])
    print(f"baseline U-Net: {psnr:.2f} dB in {budget['minutes']} minutes, {baseline_steps} steps")


if __name__ == "__main__":
    main()
