"""`--strength`, `--frames`, `--crop`, resuming, and resource limits."""

import gc
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from footage import (
    add_noise,
    compute_psnr,
    make_panning_clip,
    read_dng,
    take_file_snapshot,
    write_dng_clip,
    write_npy_clip,
)

from darkvrai_infer import restore_clip, restore_window
from darkvrai_infer.motion.frame import Frame

SMALL_SHAPE = (48, 64)


def read_outputs(directory):
    """Return the bytes of all files but the manifests, which record the times of the others."""
    files = take_file_snapshot(directory).items()
    return {name: data for name, data in files if not name.endswith(".json")}


def test_strength_interpolates_between_input_and_full_result(cli):
    video = add_noise(make_panning_clip(3, SMALL_SHAPE))
    video[:, 20, 20] = 0.9
    source = write_dng_clip("clip", video)[1]
    results = {}
    for strength in (0, 0.25, 1):
        cli("run", "--input", "clip", "--strength", strength, "--overwrite")
        results[strength] = read_dng("restored" / source)
    assert np.array_equal(results[0], read_dng(source))
    np.testing.assert_allclose(results[0.25], 0.75 * results[0] + 0.25 * results[1], atol=2e-5)


def test_frame_range_matches_full_run_across_cut(cli):
    write_dng_clip(
        "clip",
        add_noise(np.concatenate([make_panning_clip(15, seed=1), make_panning_clip(14, seed=2)])),
    )
    cli("run", "--input", "clip", "--output", "whole")
    cli("run", "--input", "clip", "--output", "part", "--frames", "14:16")
    partial_output, full_output = map(read_outputs, ("part", "whole"))
    assert partial_output == {
        name: full_output[name] for name in ("frame_014.dng", "frame_015.dng")
    }
    assert "Keeping 2 frames" in cli("run", "--input", "clip", "--output", "part")
    assert read_outputs("part") == full_output


def test_crop_restores_region_and_preserves_other_pixels(cli):
    clean = make_panning_clip()
    video = add_noise(clean)
    write_npy_clip("clip", video)
    cli("run", "--input", "clip", "--crop", "33,16,64,48", "--frames", "9:")
    result, region = np.load("restored/clip/10.npy"), np.s_[16:64, 32:97]
    assert (
        compute_psnr(result[region], clean[9][region])
        > compute_psnr(video[9][region], clean[9][region]) + 8
    )
    result[region] = video[9][region]
    assert np.array_equal(result, video[9])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--frames", "0:1", "--strength", "0.5"], "--frames=0:1 and --crop=None select less"),
        (["--crop", "0,0,32,32"], "--frames=0: and --crop=0,0,32,32 select less"),
        (["--crop", "40,0,32,32"], "--crop=40,0,32,32 is out of bounds"),
        (["--frames", "7:"], "has 3 frames"),
        (["--frames", "2:1"], "--frames=2:1 must satisfy 0 <= FIRST < STOP"),
        (["--frames", "2"], "FIRST:STOP"),
        (["--strength", "1.5"], "from 0 to 1"),
        (["--strength", "nan"], "from 0 to 1"),
        (["--compress"], "--compress requires DNG output"),
        (["--black", "64"], "both --black and --white"),
        (["--black", "64", "--white", "10"], "black < white"),
    ],
)
def test_invalid_options_leave_existing_output_unchanged(
    cli, run_cli_expecting_error, options, message
):
    write_npy_clip("clip", add_noise(make_panning_clip(3, SMALL_SHAPE)))
    cli("run", "--input", "clip")
    before = take_file_snapshot(".")
    assert message in run_cli_expecting_error("run", "--input", "clip", *options)
    assert take_file_snapshot(".") == before


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_resumed_stack_after_signal_matches_uninterrupted_run(cli, signal_number):
    np.save("take.npy", add_noise(make_panning_clip(40, SMALL_SHAPE)))
    command = [sys.executable, "-m", "darkvrai_infer", "run", "--input", "take.npy"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not Path("restored/take/.take.npy.12.part").exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal_number)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode and not Path("restored/take/take.npy").exists()
    text = cli(*command[3:])
    assert "Keeping" in text and "modified" not in text
    cli(*command[3:], "--output", "uninterrupted")
    assert read_outputs("restored/take") == read_outputs("uninterrupted")


def test_disk_space_is_checked_before_restoring(run_cli_expecting_error, monkeypatch):
    write_dng_clip("clip", add_noise(make_panning_clip(3, SMALL_SHAPE)))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10_000))
    assert "GB are free" in run_cli_expecting_error("run", "--input", "clip")
    assert not Path("restored").exists()


def test_frames_are_streamed_and_released(model):
    read_indices = []
    stream = (
        read_indices.append(n) or frame
        for n, frame in enumerate(add_noise(make_panning_clip(50, (32, 32))))
    )
    for index, _ in enumerate(restore_clip(model, stream)):
        assert len(read_indices) <= index + 20
        if index == 40:
            assert sum(type(instance) is Frame for instance in gc.get_objects()) <= 22


def test_out_of_memory_retries_with_smaller_tiles(model):
    video = add_noise(make_panning_clip(3, (320, 320)))

    def raise_on_large_tiles(network, inputs):
        if inputs[1][:, 0].numel() > 80 * 80:
            raise torch.OutOfMemoryError

    with model.weights.network.register_forward_pre_hook(raise_on_large_tiles):
        retried = restore_window(replace(model, tile=320), video)
    np.testing.assert_allclose(retried, restore_window(replace(model, tile=160), video), atol=1e-5)
