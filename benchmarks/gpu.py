"""Runs the GPU tests, then times restoration from host memory to host memory, beside the baseline.

Usage: python benchmarks/gpu.py [--model fast] [--size 1920x1080 ...] [--no-tests] [--profile]
"""

import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path

import click
import numpy as np
import torch
from baseline import BaselineUNet
from speed import add_noise, iter_clean_frames

from darkvrai_infer import Model, load_model, restore_clip, restore_window
from darkvrai_infer.imaging.metrics import compute_psnr

DISTINCT_FRAME_COUNT = 10  # played forward and backward, which needs little memory and has no cut
WARM_UP_FRAME_COUNT, TIMED_SECONDS = 16, 3
COMPARED_AREA = np.s_[:, :512, :768]  # the CPU restores only this crop, to save time


def measure_frame_rate(model: Model, frames: np.ndarray) -> tuple[float, float]:
    """Return the steady frames per second of `restore_clip`, and the seconds of its warm-up."""
    start_time, frame_count = time.perf_counter(), 0
    results = restore_clip(model, cycle([*frames, *frames[-2:0:-1]]), pattern="RGGB")
    for _ in islice(results, WARM_UP_FRAME_COUNT):
        pass
    warm_time = time.perf_counter()
    while (seconds := time.perf_counter() - warm_time) < TIMED_SECONDS or frame_count < 20:
        next(results)
        frame_count += 1
    return frame_count / seconds, warm_time - start_time


def measure_psnr_difference(model: Model, noisy: np.ndarray, clean: np.ndarray) -> float:
    """Return the PSNR of `model` minus that of the same weights in float32 on the CPU, in dB."""
    gpu_psnr, cpu_psnr = (
        compute_psnr(
            torch.from_numpy(restore_window(each_model, noisy[COMPARED_AREA], pattern="RGGB")),
            torch.from_numpy(clean[COMPARED_AREA][-1]),
        )
        for each_model in (model, load_model(model.weights.name, "cpu", half=False))
    )
    return gpu_psnr - cpu_psnr


@torch.inference_mode()
def measure_baseline_rate(width: int, height: int, device: torch.device) -> float:
    """Return the baseline network's best frames per second, with its input on the device."""
    rates = []
    for dtype in (torch.float16, torch.bfloat16):
        for layout in (torch.contiguous_format, torch.channels_last):
            network = BaselineUNet().to(device, dtype, memory_format=layout).eval()
            frames = torch.rand(1, 40, -(-height // 16) * 8, -(-width // 16) * 8, device=device)
            frames = frames.to(dtype, memory_format=layout)
            network(frames)[0, 0, 0, 0].item()
            start_time = time.perf_counter()
            [network(frames) for _ in range(5)][-1][0, 0, 0, 0].item()
            rates.append(5 / (time.perf_counter() - start_time))
    return max(rates)


def print_profile(model: Model, frames: np.ndarray) -> None:
    """Print the kernels that take the most time in 10 frames."""
    results = restore_clip(model, cycle([*frames, *frames[-2:0:-1]]), pattern="RGGB")
    list(islice(results, WARM_UP_FRAME_COUNT))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        list(islice(results, 10))
    events = sorted(profile.key_averages(), key=lambda event: -event.self_device_time_total)
    print(f"{sum(event.self_device_time_total for event in events) / 1e4:.1f} ms a frame")
    for event in events[:40]:
        name = event.key.replace("at::native::", "").replace("(anonymous namespace)::", "")
        print(f"{event.self_device_time_total / 1e4:6.2f} ms {event.count / 10:5.0f} {name[:150]}")


@click.command(help=__doc__)
@click.option("--model", "model_names", multiple=True, default=["fast", "full"])
@click.option("--size", "sizes", multiple=True, default=["1920x1080", "3840x2160", "4032x3024"])
@click.option("--tests/--no-tests", default=True)
@click.option("--profile", is_flag=True, help="Print the costliest kernels.")
@click.option("--device", default="cuda")
def main(
    model_names: tuple[str, ...], sizes: tuple[str, ...], tests: bool, profile: bool, device: str
) -> None:
    if tests:
        test_directory = Path(__file__).parents[1] / "tests/gpu"
        subprocess.run([sys.executable, "-m", "pytest", "-q", test_directory], check=True)
    print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}")
    print("| Model | Size | Frames/s | Baseline | First 16, s | Peak memory | dB over the CPU |")
    for size in sizes:
        width, height = map(int, size.split("x"))
        clean = np.stack(list(iter_clean_frames(width, height, DISTINCT_FRAME_COUNT)))
        noisy = add_noise(np.random.default_rng(0), clean)
        baseline_rate = measure_baseline_rate(width, height, torch.device(device))
        for name in model_names:
            model = load_model(name, device)
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(device)
            rate, warm_up_seconds = measure_frame_rate(model, noisy)
            peak_bytes = torch.cuda.max_memory_allocated(device)
            difference = measure_psnr_difference(model, noisy, clean)
            print(
                f"| {name} | {size} | {rate:.1f} | {baseline_rate:.1f} | {warm_up_seconds:.1f} | "
                f"{peak_bytes / 1e9:.1f} GB | {difference:+.3f} |",
                flush=True,
            )
            if profile:
                print_profile(model, noisy)


if __name__ == "__main__":
    main()
