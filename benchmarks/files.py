"""Measures file I/O time relative to restoration, and peak memory by clip length.

Usage: python benchmarks/files.py formats | memory. Needs Linux.
"""

import tempfile
import time
from pathlib import Path

import click
import numpy as np
from speed import CAMERA, add_noise, iter_clean_frames, time_command

from darkvrai_infer import Options, load_model, restore_clip
from darkvrai_infer.formats.clips import FORMATS_BY_SUFFIX, open_frame
from darkvrai_infer.formats.dng import write_new_dng
from darkvrai_infer.formats.dump import pack_rows
from darkvrai_infer.formats.frame_file import quantize_mosaic
from darkvrai_infer.runtime.atomic import atomic_write

SUFFIXES = (".dng", ".tif", ".pgm", ".npy", ".raw16", ".raw12", ".raw10", ".png")
REPEAT_COUNT = 5


@click.group(help=__doc__)
def main() -> None:
    pass


def write_input(path: Path, mosaic: np.ndarray, options: Options) -> None:
    """Write `mosaic` in the format of `path`'s suffix."""
    with path.open("wb") as file:
        if path.suffix == ".dng":
            write_new_dng(file, mosaic, CAMERA)
        elif path.suffix.startswith(".raw"):
            file.write(
                pack_rows(quantize_mosaic(mosaic, *options.get_levels()), path.suffix[1:]).tobytes()
            )
        else:
            output_format = FORMATS_BY_SUFFIX[path.suffix].name.lower()
            source = open_frame(path.with_suffix(".dng"), Options(format=output_format))
            FORMATS_BY_SUFFIX[path.suffix].write_new(mosaic, file, source)


def time_read_and_write(path: Path, options: Options) -> float:
    """Return the mean seconds to read the frame at `path` and write it again."""
    start = time.perf_counter()
    for _ in range(REPEAT_COUNT):
        frame = open_frame(path, options)
        mosaic = frame.decode_mosaic()
        with atomic_write(path.with_name("out")) as file:
            frame.write_mosaic(mosaic, file)
    return (time.perf_counter() - start) / REPEAT_COUNT


@main.command("formats")
def time_formats() -> None:
    """Time I/O in isolation. This is an upper bound, since `run` overlaps it with restoration."""
    model, rng = load_model(), np.random.default_rng(0)
    for width, height in ((1920, 1080), (3840, 2160)):
        frames = [add_noise(rng, frame) for frame in iter_clean_frames(width, height, 10)]
        start = time.perf_counter()
        frame_count = sum(1 for _ in restore_clip(model, frames))
        restore_seconds = (time.perf_counter() - start) / frame_count
        print(f"{width}x{height}: restoring takes {restore_seconds:.2f} s a frame")
        with tempfile.TemporaryDirectory() as directory:
            for suffix in SUFFIXES:
                black, white = (64, 1023) if "raw" in suffix else (4096, 65520)
                options = Options(black=black, white=white, size=(width, height))
                write_input(path := Path(directory, "in" + suffix), frames[0], options)
                seconds = time_read_and_write(path, options)
                print(
                    f"  {suffix}: {seconds * 1000:.0f} ms, {seconds / restore_seconds:.1%}",
                    flush=True,
                )


@main.command("memory")
def measure_memory() -> None:
    """Measure the peak memory of `run` on 50 and 5000 frames."""
    rng, (clean,) = np.random.default_rng(0), iter_clean_frames(64, 64, 1)
    for frame_count in (50, 5000):
        with tempfile.TemporaryDirectory() as directory:
            for index in range(frame_count):
                write_input(Path(directory, f"{index}.dng"), add_noise(rng, clean), Options())
            seconds, peak_gigabytes = time_command(
                "run", "--input", directory, "--output", Path(directory, "out")
            )
        print(
            f"{frame_count} frames of 64x64: {peak_gigabytes * 1000:.0f} MB, {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
