"""Restores seeded simulated clips of every type, and lists those with the lowest PSNR gain.

Usage: python benchmarks/robustness.py [--photos DIR] [--videos DIR] [--count 200] [--seed 0]
The shot-noise SNR ranges from 1 (one photon per pixel) to 1000.
"""

from itertools import pairwise
from pathlib import Path

import click
import numpy as np
import torch

from darkvrai_infer import Conditions, load_model, restore_clip
from darkvrai_infer.imaging.metrics import compute_psnr
from darkvrai_infer.simulator import clips
from darkvrai_infer.simulator.noise_model import Exposure
from darkvrai_infer.simulator.textures import find_photos, sample_log_uniform
from darkvrai_infer.simulator.videos import find_videos

DIRECTORY_TYPE = click.Path(exists=True, file_okay=False, path_type=Path)
RNG_STREAM = 99  # distinct from the training streams
SNR_EDGES = (1, 10, 100, 1000)


def simulate_case(seed: int, index: int, photos, videos) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the noisy mosaics, the clean middle frame, and its shot-noise SNR."""
    rng = np.random.default_rng([RNG_STREAM, seed, index])
    level, snr = (
        sample_log_uniform(rng, 0.02, 0.35),
        sample_log_uniform(rng, SNR_EDGES[0], SNR_EDGES[-1]),
    )
    shot = min(level / snr**2, 0.04)
    exposure = Exposure(
        level, shot, max(min(shot * sample_log_uniform(rng, 0.8, 4), 0.06), 1e-5) ** 2
    )
    scene = clips.simulate_scene(rng, level, photos, videos, rng.choice([24, 60]))
    clips.add_effects(rng, scene, exposure.sigma)
    clip = clips.simulate_sensor(rng, scene, exposure, Conditions())
    indices = np.arange(10)
    if (draw := rng.random()) < 0.1:  # a short clip
        indices = indices[: rng.integers(1, 4)]
    elif draw < 0.2:  # repeated frames
        indices = indices // 2 * 2
    return clip.noisy[indices], clip.clean[indices[len(indices) // 2]], snr


@click.command(help=__doc__)
@click.option("--photos", type=DIRECTORY_TYPE)
@click.option("--videos", type=DIRECTORY_TYPE)
@click.option("--count", "clip_count", default=200)
@click.option("--seed", default=0)
@click.option("--model", "model_name", default="fast")
def main(
    photos: Path | None, videos: Path | None, clip_count: int, seed: int, model_name: str
) -> None:
    model = load_model(model_name)
    sources = find_photos(photos) if photos else (), find_videos(videos) if videos else ()
    rows = []
    for index in range(clip_count):
        noisy, clean, snr = simulate_case(seed, index, *sources)
        middle_index = len(noisy) // 2
        (restored,) = restore_clip(
            model, noisy, pattern="RGGB", start=middle_index, stop=middle_index + 1
        )
        noisy_psnr, restored_psnr = (
            compute_psnr(*map(torch.from_numpy, (x, clean)))
            for x in (noisy[middle_index], restored)
        )
        rows.append((index, snr, restored_psnr - noisy_psnr))
    _, snrs, gains = np.array(rows).T
    print("| Signal-to-noise ratio | Clips | Median gain, dB | Least gain, dB |")
    for low, high in pairwise(SNR_EDGES):
        bin_gains = gains[(snrs >= low) & (snrs < high)]
        print(
            f"| {low} to {high} | {len(bin_gains)} | "
            f"{np.median(bin_gains):.2f} | {bin_gains.min():.2f} |"
        )
    for index, snr, gain in sorted(rows, key=lambda row: row[2])[:8]:
        print(f"clip {index}: ratio {snr:.0f}, gain {gain:+.2f} dB")


if __name__ == "__main__":
    main()
