"""Measures the CPU time that --chroma-strength, --dark and --movie add to a run.

Usage: python benchmarks/controls.py [--size 1920x1080x10]
Each control's work is timed alone, since it is smaller than the variation between whole runs.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import torch
from speed import CAMERA, add_noise, iter_clean_frames

from darkvrai_infer import DarkFrame, load_model, restore_path
from darkvrai_infer.formats.dng_writer import write_new_dng
from darkvrai_infer.imaging.bayer import pack_bayer
from darkvrai_infer.restore.grain import Strengths, blend_noise

DARK_COUNT = 16


def measure_cpu_seconds(function: Callable[..., object], *arguments: object, **options: object):
    """Return the CPU time of one call, summed over all threads."""
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


@click.command()
@click.option("--size", default="1920x1080x10", help="WIDTHxHEIGHTxFRAMES.")
def main(size: str) -> None:
    """Print the CPU seconds per frame of a run, and each control's share of it."""
    width, height, frame_count = map(int, size.split("x"))
    rng, model = np.random.default_rng(0), load_model(device="cpu")
    frames = [add_noise(rng, frame) for frame in iter_clean_frames(width, height, frame_count)]
    seconds = {}
    with tempfile.TemporaryDirectory() as directory:
        clip, output = Path(directory, "clip"), Path(directory, "out")
        clip.mkdir()
        for index, frame in enumerate(frames):
            with (clip / f"{index}.dng").open("wb") as file:
                write_new_dng(file, frame, CAMERA)
        seconds["run"] = measure_cpu_seconds(restore_path, model, clip, output)
        for name in ("a.mov", "a.mp4"):  # the restored frames are reused
            seconds[f"--movie {name}"] = measure_cpu_seconds(
                restore_path, model, clip, output, movie=output / name
            )

    planes = [pack_bayer(torch.from_numpy(frame)) for frame in frames]
    noise, strengths = model.estimate_noise(planes[0]), Strengths(0.4, 1)
    seconds["--chroma-strength"] = sum(
        measure_cpu_seconds(blend_noise, planes[0], noisy, noise, strengths) for noisy in planes
    )
    hot_pixels = 0.3 * (rng.random((height, width)) < 1e-4).astype(np.float32)
    darks = [add_noise(rng, hot_pixels) for _ in range(DARK_COUNT)]
    start = time.process_time()
    dark = DarkFrame(darks)
    print(f"Averaging {DARK_COUNT} darks, once for each run: {time.process_time() - start:.2f} s")
    seconds["--dark"] = sum(measure_cpu_seconds(dark.correct_mosaic, frame) for frame in frames)
    for name, value in seconds.items():
        print(f"| {name} | {value / frame_count:.3f} | {value / seconds['run']:.1%} |")


if __name__ == "__main__":
    main()
