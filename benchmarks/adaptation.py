"""Measures the PSNR gain of `adapt` against ground truth, on moving clips of each noise type.

Usage: python benchmarks/adaptation.py gain|estimate [--photos DIR] [--minutes M]
"""

import statistics
import tempfile
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
import torch
from noises import NOISE_TYPES, add_noise, make_clean_clip

from darkvrai_infer import Model, adapt, load_model, restore_clip
from darkvrai_infer.imaging.metrics import compute_psnr
from darkvrai_infer.simulator.textures import find_photos
from darkvrai_infer.training.adapt.adaptation import AdaptationResult
from darkvrai_infer.training.adapt.held_out_validation import GainEstimate

SCENE_SEEDS = (6, 13)  # scenes with motion
FIRST_ESTIMATE_SEED = 200

photos_option = click.option("--photos", type=click.Path(exists=True, path_type=Path))


def compute_clip_psnr(model: Model, noisy: np.ndarray, clean: np.ndarray) -> float:
    """Restore `noisy`, [frames, height, width], and return the mean PSNR in dB."""
    pairs = zip(restore_clip(model, noisy, pattern="RGGB"), clean, strict=True)
    return statistics.fmean(compute_psnr(*map(torch.from_numpy, pair)) for pair in pairs)


def adapt_to_clip(
    initial_model: Model, noisy: np.ndarray, minutes: float
) -> tuple[AdaptationResult, Model]:
    """Run `adapt` on the mosaics `noisy`. Return its result and the model that it wrote."""
    with tempfile.TemporaryDirectory() as directory:
        np.save(Path(directory, "clip.npy"), noisy)
        result = adapt(initial_model, directory, Path(directory, "adapted.safetensors"), minutes)
        return result, load_model(result.path)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("gain")
@photos_option
@click.option("--minutes", default=3.0)
@click.option(
    "--kind",
    "noise_types",
    type=click.Choice(list(NOISE_TYPES)),
    multiple=True,
    default=list(NOISE_TYPES),
)
@click.option("--clip-black", is_flag=True, help="Divide the signal by 5, and clip at black.")
def measure_gain(
    photos: Path | None, minutes: float, noise_types: tuple[str, ...], clip_black: bool
) -> None:
    """Adapt on one clip, and score that clip and another from the same camera."""
    initial_model, held_out_photos = load_model(), find_photos(photos)[11::12] if photos else ()
    clean_clips = [
        make_clean_clip(seed, held_out_photos) / (5 if clip_black else 1) for seed in SCENE_SEEDS
    ]
    print("| Noise | Steps | Its own estimate | The clip, before and after | Another clip |")
    for noise_type in noise_types:
        noisy = [add_noise(noise_type, clean, seed) for seed, clean in enumerate(clean_clips)]
        noisy = [clip.clip(0) for clip in noisy] if clip_black else noisy
        result, adapted_model = adapt_to_clip(initial_model, noisy[0], minutes)
        scores = " | ".join(
            f"{compute_clip_psnr(initial_model, *pair):.2f} to "
            f"{compute_clip_psnr(adapted_model, *pair):.2f}"
            for pair in zip(noisy, clean_clips, strict=True)
        )
        estimate = f"{result.gain:+.2f}" + ", not taken" * (not result.improved)
        print(f"| {noise_type} | {result.steps} | {estimate} | {scores} |", flush=True)


@main.command("estimate")
@photos_option
@click.option("--minutes", default=0.75)
@click.option("--count", "clip_count", default=25)
def check_estimate(photos: Path | None, minutes: float, clip_count: int) -> None:
    """Compare the estimated gain with the true one, on clips of different noise."""
    initial_model, photo_paths = load_model(), find_photos(photos) if photos else ()
    errors = []
    print("| Noise | Estimated gain | True gain | Taken |")
    for seed in range(FIRST_ESTIMATE_SEED, FIRST_ESTIMATE_SEED + clip_count):
        noise_type = list(NOISE_TYPES)[seed % len(NOISE_TYPES)]
        clean = (make_clean_clip(seed, photo_paths, 13) * (0.3, 1, 3)[seed % 3]).clip(0, 1)
        noisy = add_noise(noise_type, clean, seed, camera_seed=seed).clip(
            None if seed % 4 else 0, 1
        )
        with patch.object(GainEstimate, "is_significant", True):  # keep the weights, to score them
            result, adapted_model = adapt_to_clip(initial_model, noisy, minutes)
        true_gain = compute_clip_psnr(adapted_model, noisy, clean) - compute_clip_psnr(
            initial_model, noisy, clean
        )
        standard_error = adapted_model.weights.description["adaptation"]["standard_error"]
        is_significant = GainEstimate(result.gain, standard_error).is_significant
        errors.append(result.gain - true_gain)
        print(
            f"| {noise_type} | {result.gain:+.2f} | {true_gain:+.2f} | {is_significant} |",
            flush=True,
        )
    print(
        f"estimate less truth: mean {np.mean(errors):+.2f} dB with a standard error of "
        f"{np.std(errors, ddof=1) / clip_count**0.5:.2f}; "
        f"median size {np.median(np.abs(errors)):.2f}"
    )


if __name__ == "__main__":
    main()
