"""Measures the quality figures in docs/benchmarks.md.

Usage: python benchmarks/quality.py [--clips TREE] [--burst DNG_DIRECTORY] [--still DNG]
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import click
import cv2
import numpy as np
import torch
from speed import add_noise

from darkvrai_infer import (
    Conditions,
    Model,
    Options,
    load_model,
    restore_clip,
    restore_path,
    restore_window,
)
from darkvrai_infer.formats.challenge import ChallengeSequence
from darkvrai_infer.formats.clips import find_sequences
from darkvrai_infer.formats.dng import DngFile, DngMetadata, write_new_dng
from darkvrai_infer.imaging.metrics import compute_psnr
from darkvrai_infer.simulator.scenes import render_scene

PATH_TYPE = click.Path(exists=True, path_type=Path)


def compute_array_psnr(image: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return the PSNR in dB of two arrays of the same shape."""
    return compute_psnr(torch.from_numpy(image), torch.from_numpy(ground_truth))


def measure_label_and_tile_effects(model: Model, data_directory: Path) -> None:
    """Print the PSNR with missing or wrong conditions, and with other tile sizes."""
    scores: dict[str, list[float]] = {}
    for path in find_sequences(data_directory):
        sequence = ChallengeSequence(path)
        frames, ground_truth, true_conditions = (
            sequence.read_frames(),
            sequence.read_array("gt"),
            sequence.conditions,
        )
        wrong_conditions = Conditions(
            ((true_conditions.sensor or 0) + 6) % 14 + 1, true_conditions.lux, true_conditions.fps
        )
        for name, tile, conditions in (
            ("default", None, true_conditions),
            ("conditions unknown", None, Conditions()),
            ("sensor wrong", None, wrong_conditions),
            ("whole frame", 8192, true_conditions),
            ("tiles of 256", 256, true_conditions),
        ):
            restored = restore_window(replace(model, tile=tile), frames, conditions)
            scores.setdefault(name, []).append(compute_array_psnr(restored, ground_truth))
    for name, values in scores.items():
        max_change = np.abs(
            np.subtract(values, scores["whole frame" if "tile" in name else "default"])
        ).max()
        print(f"{name}: {np.mean(values):.3f} dB; largest change on a clip {max_change:.3f} dB")


def compare_window_types(model: Model) -> None:
    """Print the PSNR of two-sided and causal windows, and the flicker on a static scene."""
    two_sided_psnrs, causal_psnrs = [], []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        clean = render_scene(rng, (256, 384), 14)
        clean = (clean * (0.04 / clean.mean())).clip(0, 1)
        noisy = add_noise(rng, clean)
        two_sided_psnrs.append(
            compute_array_psnr(next(restore_clip(model, noisy, start=9, stop=10)), clean[9])
        )
        causal_psnrs.append(compute_array_psnr(restore_window(model, noisy[:10]), clean[9]))
    print(
        f"window on both sides: {np.mean(two_sided_psnrs):.2f} dB; "
        f"on the past: {np.mean(causal_psnrs):.2f} dB"
    )

    noisy = add_noise(rng, np.stack([clean[0]] * 30))
    restored = np.stack(list(restore_clip(model, noisy)))
    flicker = np.diff(noisy, axis=0).std() / np.diff(restored, axis=0).std()
    print(f"flicker on a static scene falls by {20 * np.log10(flicker):.1f} dB")


def measure_static_burst(model: Model, directory: Path, temporary_directory: Path) -> None:
    """Print the mean shift and noise reduction on a real clip whose first ten frames are static."""
    outputs = restore_path(
        model, directory, temporary_directory / "burst", Conditions("s03", 5, 30)
    )
    sources = [DngFile(directory / path.name, Options()) for path in outputs]
    noisy = np.stack([source.decode_mosaic() for source in sources]).astype(float)
    restored = np.stack([DngFile(path, Options()).decode_mosaic() for path in outputs]).astype(
        float
    )
    shift = (restored - noisy).mean((1, 2)) * (sources[0].white - sources[0].black)
    noise_reduction = 10 * np.log10((noisy[0] - noisy[9]).var() / (restored[0] - restored[9]).var())
    print(f"burst: means move by {shift.round(3).tolist()} codes")
    print(f"burst: noise between frames 0 and 9 falls by {noise_reduction:.1f} dB")


def measure_panning_clip(model: Model, still: Path, temporary_directory: Path) -> None:
    """Print the PSNR on a sharp real image, darkened, panned by Bayer cells, with added noise."""
    image, rng = DngFile(still, Options()).decode_mosaic().clip(0) / 4, np.random.default_rng(0)
    clean = np.stack([image[2 * n :, 6 * n :][:720, :1280] for n in range(12)])
    signal = rng.poisson(clean / 1e-3) * 1e-3 + rng.normal(0, 3e-3, clean.shape)
    noisy = (np.rint(signal * 3839) / 3839).clip(-256 / 3839, 1)
    (temporary_directory / "pan").mkdir()
    for index, frame in enumerate(noisy):
        with (temporary_directory / "pan" / f"{index}.dng").open("wb") as file:
            write_new_dng(file, frame, DngMetadata(black=256, white=4095, fps=24))
    outputs = restore_path(model, temporary_directory / "pan", temporary_directory / "panned")
    results = {
        "noisy": noisy,
        "blurred": np.stack([blur_color_planes(frame) for frame in noisy]),
        "DNG in and out": np.stack([DngFile(path, Options()).decode_mosaic() for path in outputs]),
        "Python": np.stack(list(restore_clip(model, noisy))),
    }
    for name, frames in results.items():
        print(f"pan, {name}: {compute_array_psnr(frames, clean):.3f} dB")


def blur_color_planes(mosaic: np.ndarray) -> np.ndarray:
    """Low-pass filter each color plane separately, as a baseline denoiser."""
    taps = np.array([1, 0, 2, 0, 1]) / 4
    return cv2.sepFilter2D(mosaic, -1, taps, taps)


@click.command(help=__doc__)
@click.option("--clips", type=PATH_TYPE, help="Sequences in the challenge's format, with `gt`.")
@click.option("--burst", type=PATH_TYPE, help="A DNG clip whose first ten frames are static.")
@click.option("--still", type=PATH_TYPE, help="A sharp RGGB DNG of at least 1350x750.")
@click.option("--model", default="fast")
def main(clips: Path | None, burst: Path | None, still: Path | None, model: str) -> None:
    loaded_model = load_model(model)
    compare_window_types(loaded_model)
    with tempfile.TemporaryDirectory() as temporary_directory:
        if clips:
            measure_label_and_tile_effects(loaded_model, clips)
        if burst:
            measure_static_burst(loaded_model, burst, Path(temporary_directory))
        if still:
            measure_panning_clip(loaded_model, still, Path(temporary_directory))


if __name__ == "__main__":
    main()
