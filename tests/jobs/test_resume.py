"""Reruns: what resumes, what is refused, and what is reported."""

import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from footage import take_file_snapshot, write_dng_clip, write_npy_clip

from darkvrai_infer import InputError, Options, restore_path
from darkvrai_infer.jobs import streaming

pytestmark = pytest.mark.usefixtures("stub_denoiser")

VIDEO = np.random.default_rng(0).normal(0.1, 0.01, (11, 32, 32)).astype(np.float32)
RUN_COMMAND = ("run", "--output", "out", "--input")
STORED_DIRECTORY = Path(__file__).parent / "stored"


def get_inodes(directory="out"):
    """An output that is written again gets a new inode and modification time."""
    files = filter(Path.is_file, Path(directory).rglob("[!.]*"))
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def test_second_card_with_equal_names_sizes_and_times_is_refused(cli, run_cli_expecting_error):
    def write_card(frames):
        for path in write_dng_clip("card", frames):
            os.utime(path, ns=(0, 0))

    write_card(VIDEO[:3])
    cli(*RUN_COMMAND, "card")
    expected = take_file_snapshot("out")
    write_card(VIDEO[3:6])
    assert "other input files (frame_000.dng, " in run_cli_expecting_error(*RUN_COMMAND, "card")
    assert take_file_snapshot("out") == expected


def test_copied_and_renamed_source_resumes(cli):
    write_npy_clip("SD", VIDEO[:4])
    cli(*RUN_COMMAND, "SD")
    Path("out/2.npy").unlink()
    kept_inodes = get_inodes()
    shutil.copytree("SD", "SD 1", copy_function=shutil.copyfile)
    shutil.rmtree("SD")
    assert "Keeping 3 frames" in cli(*RUN_COMMAND, "SD 1")
    assert kept_inodes.items() < get_inodes().items()


def test_renamed_stack_reuses_its_result(cli):
    np.save("take.npy", VIDEO)
    cli(*RUN_COMMAND, "take.npy")
    Path("take.npy").rename("final.npy")
    assert "Keeping 11 frames" in cli(*RUN_COMMAND, "final.npy")
    assert Path("out/final.npy").read_bytes() == Path("out/take.npy").read_bytes()


def test_options_are_compared_by_value(cli, model):
    np.save("take.npy", np.uint16(VIDEO * 959 + 64))
    restore_path(model, "take.npy", "out", options=Options(black=64, white=1023, strength=1))
    levels = ("--black", "64.0", "--white", 1023)
    text = cli(*RUN_COMMAND, "take.npy", *levels, "--frames", "0:11", "--crop", "0,0,32,32")
    assert "Keeping 11 frames" in text
    write_dng_clip("clip", VIDEO[:2])
    cli(*RUN_COMMAND, "clip")
    assert "Keeping 2 frames" in cli(*RUN_COMMAND, "clip", "--format", "dng", "--pattern", "RGGB")


@pytest.mark.parametrize(
    ("first_options", "trial_options"),
    [
        (("--frames", "0:6"), ("--frames", "0:2")),
        (("--frames", "2:6"), ("--frames", "3:9")),
        (("--crop", "0,0,64,32"), ("--crop", "0,0,32,32")),
    ],
)
def test_trial_never_shrinks_a_result(cli, run_cli_expecting_error, first_options, trial_options):
    np.save("take.npy", np.tile(VIDEO, (1, 2, 2)))
    cli(*RUN_COMMAND, "take.npy", *first_options)
    expected = take_file_snapshot("out")
    error = run_cli_expecting_error(*RUN_COMMAND, "take.npy", *trial_options, "--overwrite")
    assert "select less" in error and take_file_snapshot("out") == expected
    cli(*RUN_COMMAND, "take.npy", "--overwrite")
    assert np.load("out/take.npy").shape == (11, 64, 64)


def test_empty_output_is_rewritten_and_modified_output_is_named_and_kept(cli):
    write_npy_clip("clip", np.tile(VIDEO[:4], (1, 16, 16)))
    cli(*RUN_COMMAND, "clip")
    os.truncate("out/1.npy", 0)
    os.utime("out/2.npy")
    retouched, stat_result = np.load("out/3.npy"), Path("out/3.npy").stat()
    retouched[200, 100] = 1
    time.sleep(0.02)  # the resolution of file times
    np.save("out/3.npy", retouched)
    os.utime("out/3.npy", ns=(stat_result.st_atime_ns, stat_result.st_mtime_ns))
    for options in ((), ("--overwrite",)):
        assert "Keeping out/3.npy: modified" in cli(*RUN_COMMAND, "clip", *options)
        assert np.array_equal(np.load("out/3.npy"), retouched)
    assert np.array_equal(np.load("out/1.npy"), np.load("clip/1.npy"))


def test_outputs_and_sidecars_of_changed_or_missing_inputs_are_reported(cli):
    for name in ("a", "b"):
        write_npy_clip(f"card/{name}", VIDEO[:3] if name == "a" else VIDEO[3:4])
    for name in ("take.wav", "notes.txt"):
        Path("card/a", name).write_text("original")
    cli(*RUN_COMMAND, "card")
    expected_inodes = get_inodes()
    Path("card/a/take.wav").write_text("trimmed")
    for name in ("a/3.npy", "a/notes.txt", "b/1.npy"):
        Path("card", name).unlink()
    Path("card/b").rmdir()
    for _ in range(2):
        text = cli(*RUN_COMMAND, "card")
        assert all(f"out/{n}" in text for n in ("a/3.npy", "b/1.npy", "a/take.wav", "a/notes.txt"))
    assert get_inodes() == expected_inodes
    cli(*RUN_COMMAND, "card", "--overwrite", "--strength", 0.5)
    assert Path("out/a/take.wav").read_text() == "trimmed" and Path("out/a/3.npy").exists()
    np.save("card/a/3.npy", VIDEO[2])
    with pytest.raises(SystemExit):  # the stale frame has the earlier strength
        cli(*RUN_COMMAND, "card", "--strength", 0.5)


def test_clips_share_an_output_directory(cli, run_cli_expecting_error):
    for index, name in enumerate("AB"):
        write_dng_clip(name, VIDEO[index::6], name + "_{}.dng")
    cli(*RUN_COMMAND, "A")
    cli(*RUN_COMMAND, "B", "--strength", 0.5)
    expected_inodes = get_inodes()
    text = cli(*RUN_COMMAND, "A") + cli(*RUN_COMMAND, "B", "--strength", 0.5)
    assert text.count("Keeping") == text.count("Keeping 2 frames") == 2
    write_dng_clip("C", VIDEO[2:4], "A_{}.dng")
    assert "not restored from C" in run_cli_expecting_error(*RUN_COMMAND, "C", "--overwrite")
    assert get_inodes() == expected_inodes


def test_running_clip_is_locked_and_other_clips_are_not(model, monkeypatch):
    started, resumed = Event(), Event()

    def restore_after_pause(model, frames, *_, **__):
        if not started.is_set():
            started.set()
            assert resumed.wait(30)
        return frames

    write_npy_clip("clip", VIDEO[:2])
    np.save("take.npy", VIDEO)
    monkeypatch.setattr(streaming, "restore_clip", restore_after_pause)
    with ThreadPoolExecutor() as pool:
        first_run = pool.submit(restore_path, model, "clip", "out")
        try:
            assert started.wait(30)
            with pytest.raises(InputError, match="out: another process is writing"):
                restore_path(model, "clip", "out", overwrite=True)
            assert restore_path(model, "take.npy", "out") == [Path("out/take.npy")]
        finally:
            resumed.set()
    assert all(map(Path.exists, first_run.result()))
    assert {path.suffix for path in Path("out").iterdir()} == {".npy", ".json"}


def test_version_1_manifests_resume(cli, run_cli_expecting_error):
    """Releases 0.4.1 and 0.5.0 both wrote the stored manifests, for inputs of these sizes."""
    write_npy_clip("in/clip", VIDEO)
    np.save("in/take.npy", VIDEO)
    Path("in/a_1lx_24").mkdir()
    np.savez("in/a_1lx_24/sensor_1.npz", **{f"frame_{n:02}": VIDEO[n] for n in range(10)})
    for path in Path("in").rglob("*.np?"):
        os.utime(path, ns=(10**18, 10**18))
    write_npy_clip("out/clip", VIDEO[:9])
    Path("out/a_1lx_24").mkdir()
    np.save("out/a_1lx_24/sensor_1.npy", VIDEO[0])
    Path("out/.take.npy.0.part").write_bytes(VIDEO[5].tobytes())
    manifests = json.loads((STORED_DIRECTORY / "version_1_manifests.json").read_text())
    for name, manifest in manifests.items():
        Path("out", name).write_text(json.dumps(manifest))
    kept_inodes = get_inodes()
    command = (
        *RUN_COMMAND,
        "in",
        "--model",
        Path(__file__).parents[1] / "stored/version_1/model.safetensors",
    )
    assert "3 of 3 clips failed" in run_cli_expecting_error(*command, "--strength", 0.5)
    assert "Keeping 11 frames" in cli(*command)
    assert kept_inodes.items() < get_inodes().items()
    assert np.array_equal(np.load("out/take.npy"), [VIDEO[5], *VIDEO[1:]])
    for path in Path("in").rglob("*.np?"):
        os.utime(path)
    assert cli(*command).count("Keeping") == 1


def test_newer_manifest_is_refused(cli, run_cli_expecting_error):
    write_npy_clip("clip", VIDEO[:1])
    cli(*RUN_COMMAND, "clip")
    next(Path("out").glob(".*.json")).write_text('{"format_version": 99}')
    assert "upgrade darkvrai-infer" in run_cli_expecting_error(*RUN_COMMAND, "clip")
