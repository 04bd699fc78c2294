"""Times the command line and the Python API against the organizers' baseline network.

Usage: python benchmarks/speed.py [--size 1920x1080x40 ...] [--model fast] [--device cuda]
It also times the report, the preview, evaluate, pack-submission, adapt and training.
Needs Linux, for peak memory, and an idle machine.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import psutil
import torch
from baseline import BaselineUNet

from darkvrai_infer import (
    Journal,
    Model,
    Options,
    adapt,
    evaluate,
    load_model,
    pack_submission,
    restore_clip,
    restore_path,
)
from darkvrai_infer.formats.dng import DngFile, DngMetadata, write_new_dng
from darkvrai_infer.restore.journal import STAGES
from darkvrai_infer.simulator.scenes import render_scene
from darkvrai_infer.training.loop import train
from darkvrai_infer.training.recipe import RECIPES

SIZES = (
    *("256x256x10", "256x256x100", "1024x1024x10", "1920x1080x10", "1920x1080x40"),
    *("3840x2160x40", "4080x3072x10"),
)
CAMERA = DngMetadata(black=256, white=4095, fps=24)
# The child prints its own VmHWM, because `ru_maxrss` inherits the parent's peak.
MEASURED_CLI = (
    "from darkvrai_infer.cli import main; main();"
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
)


def iter_clean_frames(width: int, height: int, frame_count: int):
    """Yield mosaics of a scene with camera and layer motion, tiled to [height, width]."""
    rng = np.random.default_rng(11)
    scene = render_scene(rng, (540, 960), frame_count)
    for mosaic in scene * (0.04 / scene.mean()):
        yield np.tile(mosaic, (height // 540 + 1, width // 960 + 1))[:height, :width].clip(0, 1)


def add_noise(rng: np.random.Generator, clean: np.ndarray) -> np.ndarray:
    """Add Gaussian shot and read noise to `clean`, and clip at 1."""
    noise = np.sqrt(2e-3 * clean + 2e-5) * rng.standard_normal(clean.shape, np.float32)
    return (clean + noise).clip(None, 1)


def time_command(*arguments: object) -> tuple[float, float]:
    """Run the CLI. Return the seconds from launch to exit, and the peak memory in GB."""
    start = time.perf_counter()
    command = [sys.executable, "-c", MEASURED_CLI, *map(str, arguments)]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    return time.perf_counter() - start, int(result.stdout.split()[-1]) * 1024 / 1e9


@torch.inference_mode()
def time_baseline(width: int, height: int, device: torch.device) -> float:
    """Return the baseline network's minimum seconds per frame over both memory formats."""
    times = []
    for layout in (torch.contiguous_format, torch.channels_last):
        network = BaselineUNet().to(device, memory_format=layout).eval()
        frames = torch.rand(1, 40, -(-height // 16) * 8, -(-width // 16) * 8, device=device)
        frames = frames.contiguous(memory_format=layout)
        for _ in range(2 if width * height < 4e6 else 1):
            start = time.perf_counter()
            network(frames).cpu()
            times.append(time.perf_counter() - start)
    return min(times)


def time_call(function: Callable[..., object], *arguments: object, **options: object) -> float:
    """Return the seconds that one call of `function` takes."""
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def time_clip(
    model: Model, size: str, restored_count: int, directory: Path, time_reports: bool, rounds: int
) -> float:
    """Print a row for the first `restored_count` frames of a clip. Return seconds per pixel."""
    width, height, frame_count = map(int, size.split("x"))
    rng, clip, output = np.random.default_rng(0), directory / "clip", directory / "out"
    clip.mkdir()
    paths = [clip / f"{index}.dng" for index in range(frame_count)]
    for path, frame in zip(paths, iter_clean_frames(width, height, frame_count), strict=True):
        with path.open("wb") as file:
            write_new_dng(file, add_noise(rng, frame), CAMERA)
    options = ("--output", output, "--device", model.device, "--model", model.weights.name)
    measurements = []
    for _ in range(rounds):  # interleaved, because a shared machine's speed drifts
        shutil.rmtree(output, ignore_errors=True)
        run = time_command("run", "--input", clip, "--frames", f"0:{restored_count}", *options)
        measurements.append((*run, time_baseline(width, height, model.device)))
    seconds, memory, baseline = np.median(measurements, 0)

    arrays, journal = [DngFile(path, Options()).decode_mosaic() for path in paths], Journal()
    start = time.perf_counter()
    frames = restore_clip(model, arrays, stop=restored_count, journal=journal)
    times = [time.perf_counter() - start for _ in frames]
    assert not journal.cuts, "cuts shorten the windows, and would understate the time"
    stages = ", ".join(f"{journal.seconds[stage] / restored_count:.2f}" for stage in STAGES[1:-1])
    print(
        f"| {width}x{height}, {restored_count} of {frame_count} | {seconds / restored_count:.3f} | "
        f"{times[-1] / restored_count:.3f} | {baseline:.3f} | "
        f"{baseline * restored_count / seconds:.2f} | "
        f"{times[0]:.1f} | {stages} | {memory:.2f} GB |",
        flush=True,
    )
    if rounds > 1:
        print(
            "  by round:",
            *(f"{b * restored_count / s:.2f}" for s, _, b in measurements),
            flush=True,
        )
    if time_reports and restored_count == frame_count:  # the restored frames are reused, not timed
        report = time_call(restore_path, model, clip, output, report=True)
        preview = time_call(restore_path, model, clip, output, preview=directory / "a.mp4")
        print(f"  report: {report:.2f} s; preview: {preview / seconds:.1%} of `run`", flush=True)
    return times[-1] / (restored_count * width * height)


def time_sizes(
    model: Model, sizes: tuple[str, ...], minutes: float, time_reports: bool, rounds: int
) -> None:
    """Print the timing table, restoring at most about `minutes` of work for each of `sizes`."""
    print(f"{model}, {psutil.cpu_count()} cores, torch {torch.__version__}; seconds a frame")
    print(
        "| Clip, frames | `run` | Python | Baseline | Baseline / `run` | First frame | "
        f"{', '.join(STAGES[1:-1])} | Peak memory of `run` |"
    )
    seconds_per_pixel = 1e-12  # updated from each measured clip
    for size in sizes:
        width, height, frame_count = map(int, size.split("x"))
        restored_count = min(frame_count, int(60 * minutes / (seconds_per_pixel * width * height)))
        if restored_count >= min(frame_count, 2):  # one frame alone would leave cores idle
            with tempfile.TemporaryDirectory() as directory:
                seconds_per_pixel = time_clip(
                    model, size, restored_count, Path(directory), time_reports, rounds
                )
        else:
            print(
                f"  {size}: left out, as two frames would take over {minutes:g} minutes", flush=True
            )


def time_other_commands(model: Model, directory: Path) -> None:
    """Print the times of evaluate, pack-submission, adapt and train."""
    rng, clean = np.random.default_rng(0), list(iter_clean_frames(1024, 1024, 10))
    frames = {f"frame_{n:02}": add_noise(rng, frame).clip(0) for n, frame in enumerate(clean)}
    data_directory = directory / "tree"
    (data_directory / "a_5lx_60").mkdir(parents=True)
    for sensor in (1, 2):
        np.savez(data_directory / f"a_5lx_60/sensor_{sensor}.npz", gt=clean[-1], **frames)
    print(f"evaluate: {time_call(evaluate, model, data_directory) / 2:.2f} s a 1024x1024 sequence")
    packing_seconds = time_call(pack_submission, data_directory, directory / "a.zip", model)
    print(f"pack-submission from .npz: {packing_seconds / 2:.2f} s a 1024x1024 sequence")
    print(
        f"adapt for half a minute: "
        f"{time_call(adapt, model, data_directory, directory / 'adapted', 0.5):.0f} s"
    )
    recipe = RECIPES["fast"].model_copy(update={"minutes": 0.25, "validation_scenes": 1})
    run = train(model.weights.network.config, recipe, directory / "run", device=str(model.device))
    steps = load_model(run.path).weights.description["budget"]["steps"]
    print(f"train: {steps * recipe.batch / (60 * recipe.minutes):.1f} samples a second")


@click.command(help=__doc__)
@click.option("--size", "sizes", multiple=True, default=SIZES, help="Width x height x frames.")
@click.option("--device", default="cpu")
@click.option("--model", "model_names", multiple=True, default=["fast", "full"])
@click.option("--minutes", default=2.0, help="Restore no more of a clip than fits in this time.")
@click.option("--commands/--no-commands", default=True, help="Time the other commands too.")
@click.option("--rounds", default=1, help="Repetitions of `run` and the baseline; prints medians.")
def main(
    sizes: tuple[str, ...],
    device: str,
    model_names: tuple[str, ...],
    minutes: float,
    commands: bool,
    rounds: int,
) -> None:
    print(f"--help: {min(time_command('--help')[0] for _ in range(5)):.2f} s")
    for model_name in model_names:
        model, time_extras = (
            load_model(model_name, device),
            commands and model_name == model_names[0],
        )
        time_sizes(model, sizes, minutes, time_extras, rounds)
        if time_extras:
            with tempfile.TemporaryDirectory() as directory:
                time_other_commands(model, Path(directory))


if __name__ == "__main__":
    main()
