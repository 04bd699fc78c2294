"""Mutation-fuzzes the frame readers and writers, under a cap on memory and on time per input.

Usage: python benchmarks/fuzz.py [--seconds 600] [--seed 0]. Needs Linux. Each input must be
rewritten to a readable file, or raise `InputError`. Other inputs are saved in --output. After a
crash or a timeout, the process exits with a stack trace and the input is in --output/current.
"""

import faulthandler
import io
import random
import re
import resource
import shutil
import sys
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import click
import imagecodecs
import numpy as np
import tifffile

from darkvrai_infer import InputError, Options
from darkvrai_infer.formats.challenge import ChallengeSequence
from darkvrai_infer.formats.registry import open_frame

TEST_DIRECTORY = Path(__file__).parents[1] / "tests"
sys.path += [str(TEST_DIRECTORY), str(TEST_DIRECTORY / "formats")]

from dng_builder import LONG, RATIONAL, SHORT, SRATIONAL, build_dng, pack_opcodes  # noqa: E402
from footage import write_dng, write_sequence  # noqa: E402
from test_camera import write_rw2  # noqa: E402
from test_dng_layouts import make_all_ones_huffman_stream  # noqa: E402

MEMORY_HEADROOM = 1 << 30  # bytes
TIMEOUT_SECONDS = 5
METADATA_SIZE = 700  # bytes at each end of a file, which receive most mutations
BOUNDARY_VALUES = (0, 1, 2, 3, 4, 5, 7, 8, 11, 12, 16, 255, 14000, 65535, 2**31 - 1, 2**32 - 1)
LEVEL_OPTIONS = Options(black=64, white=4095)


def write_seed_files(directory: Path) -> None:
    """Write one small valid file for each parser and codec."""
    codes = np.random.default_rng(0).integers(200, 300, (32, 48)).astype(np.uint16)
    stack = np.stack([codes] * 4)
    tags = pack_opcodes((4, [0, 0]), (5, [0, 1, 1, 8, 9, 2, 2, 4, 4])) | {
        50713: (SHORT, [2, 2]), 50714: (SHORT, [64, 65, 66, 67]), 50716: (SRATIONAL, [1, 2] * 30),
        50718: (RATIONAL, [3, 1, 1, 1]), 50829: (LONG, [2, 2, 32, 48]), 50935: (RATIONAL, [0, 1]),
        51044: (SRATIONAL, [24, 1]), 50712: (SHORT, range(0, 600, 20)), 274: (SHORT, [6]),
    }  # fmt: skip
    build_dng(directory / "tags.dng", codes, bits=12, tags=tags)
    build_dng(directory / "big.dng", codes, big_tiff=True, byteorder=">", rows_per_strip=8)
    build_dng(directory / "jpeg.dng", codes, encoding="jpeg", tile_shape=(16, 32), bits=12)
    build_dng(directory / "deflate.dng", codes, encoding="deflate", predictor=34892)
    build_dng(directory / "jxl.dng", codes, encoding="jxl", interleave=(2, 2))
    build_dng(
        directory / "huffman.dng",
        codes[:24, :32],
        encoding="jpeg",
        bits=12,
        edit_segment=lambda _: make_all_ones_huffman_stream(),
    )
    write_dng(directory / "sub_ifd.dng", codes, black=(64,), sub_ifd=True)
    write_rw2(directory / "camera.rw2", codes, {14: 2111, 15: 2111, 16: 2111, 47: 2, 49: 30})
    tifffile.imwrite(directory / "pages.tif", stack[:2], compression="lzw", predictor=True)
    tifffile.imwrite(directory / "imagej.tif", stack, imagej=True, truncate=True)
    tifffile.imwrite(directory / "float.tif", np.float32(codes), compression="zstd", predictor=True)
    (directory / "image.png").write_bytes(imagecodecs.png_encode(codes))
    (directory / "image.pgm").write_bytes(b"P5\n#\n48 32\n4095\n" + codes.astype(">u2").tobytes())
    np.save(directory / "stack.npy", stack)
    np.save(directory / "planes.npy", np.asfortranarray(np.stack([codes] * 4, -1)))
    write_sequence(directory / "sensor_1.npz", (24, 24))


def mutate_bytes(data: bytes, rng: random.Random) -> bytes:
    """Apply one to four random mutations: bytes, integers, digits, deletions and truncation."""
    result = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4))):
        distance = rng.randrange(min(METADATA_SIZE, len(result)))
        offset = rng.choice((distance, len(result) - 1 - distance, rng.randrange(len(result))))
        kind = rng.random()
        if kind < 0.45:
            result[offset] = rng.choice(
                (rng.randrange(256), result[offset] ^ 1 << rng.randrange(8))
            )
        elif kind < 0.88:
            size, offset = rng.choice((2, 4)), offset // 2 * 2
            value = rng.choice(BOUNDARY_VALUES) % 256**size
            result[offset : offset + size] = value.to_bytes(size, rng.choice(("little", "big")))
        elif kind < 0.95 and (numbers := list(re.finditer(rb"\d+", bytes(result[:METADATA_SIZE])))):
            result[slice(*rng.choice(numbers).span())] = b"%d" % rng.choice(BOUNDARY_VALUES)
        else:
            del result[offset + 1 : rng.choice((offset + 9, None))]
    return bytes(result)


def rewrite_file(path: Path, output_path: Path) -> bool:
    """Decode and rewrite the last frame of `path`. Return False if it raises `InputError`."""
    options = Options() if path.suffix in (".dng", ".rw2") else LEVEL_OPTIONS
    try:
        if path.suffix == ".npz":
            return bool(ChallengeSequence(path).read_array("frame_09").size)
        frame = open_frame(path, options, open_frame(path, options).frame_count - 1)
        mosaic = frame.decode_mosaic()
    except InputError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)
        return False
    file = io.BytesIO()
    file.write(frame.make_header(1) if frame.frame_count > 1 else b"")
    frame.write_mosaic(mosaic, file)
    frame.read_color_calibration()
    assert file.tell() <= frame.estimate_output_size()
    output_path = output_path.with_suffix(".dng" if frame.default_output else path.suffix)
    output_path.write_bytes(file.getvalue())
    assert open_frame(output_path, frame.get_output_options()).shape == mosaic.shape
    return True


@click.command(help=__doc__)
@click.option("--seconds", default=600.0)
@click.option("--seed", default=0)
@click.option("--output", "output_directory", type=click.Path(path_type=Path), default="fuzz")
def main(seconds: float, seed: int, output_directory: Path) -> None:
    seed_directory, current_directory = output_directory / "seeds", output_directory / "current"
    for directory in (seed_directory, current_directory):
        directory.mkdir(parents=True, exist_ok=True)
    write_seed_files(seed_directory)
    seeds = {path.name: path.read_bytes() for path in sorted(seed_directory.iterdir())}
    assert all(rewrite_file(seed_directory / name, current_directory / "out") for name in seeds)
    page_count = int(Path("/proc/self/statm").read_text().split()[0])
    memory_limit = page_count * resource.getpagesize() + MEMORY_HEADROOM
    resource.setrlimit(resource.RLIMIT_AS, (memory_limit, memory_limit))
    faulthandler.enable()
    warnings.simplefilter("error", RuntimeWarning)
    rng, counts, deadline = random.Random(seed), Counter(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        path = current_directory / rng.choice(list(seeds))
        path.write_bytes(mutate_bytes(seeds[path.name], rng))
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        try:
            is_accepted = rewrite_file(path, current_directory / "out")
            counts["accepted" if is_accepted else "refused"] += 1
        except Exception as error:
            counts["failed"] += 1
            saved_path = shutil.copy(path, output_directory / f"{counts['failed']}_{path.name}")
            location = traceback.extract_tb(error.__traceback__)[-1]
            print(f"{saved_path}: {error!r} in {location.name}:{location.lineno}", flush=True)
    faulthandler.cancel_dump_traceback_later()
    print(dict(counts))
    sys.exit(counts["failed"] > 0)


if __name__ == "__main__":
    main()
