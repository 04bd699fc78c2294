import io
import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from footage import add_noise, compute_psnr, make_panning_clip, write_npy_clip, write_sequence

from darkvrai_infer.jobs import submission

OTHER_WEIGHTS = Path(__file__).parents[1] / "stored/version_1/model.safetensors"


def write_static_sequence(path, frame):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **{f"frame_{n:02}": frame for n in range(10)})


def read_zip_entries(path="submission/submission.zip"):
    with ZipFile(path) as archive:
        return {name: np.load(io.BytesIO(archive.read(name))) for name in archive.namelist()}


def make_random_frame(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize(
    ("shape", "top", "left"),
    [((3022, 1030), 1000, 4), ((1944, 1024), 460, 0), ((1025, 2592), 0, 784)],
)
def test_crop_offsets_follow_challenge_rule(cli, stub_denoiser, shape, top, left):
    frame = make_random_frame(*shape)
    write_static_sequence("seq_dir/toys_5lx_60/sensor_7.npz", frame)
    cli("run", "--input", "seq_dir", "--sensor", "s03", "--lux", 5, "--fps", 30)
    assert "1 entries" in cli("pack-submission")
    ((name, crop),) = read_zip_entries().items()
    assert (name, crop.dtype) == ("toys_5lx_60/sensor_7.npy", np.float32)
    assert np.array_equal(crop, frame[None, top : top + 1024, left : left + 1024])


def test_last_frame_is_packed_unless_challenge_results_exist(cli, stub_denoiser):
    video = make_random_frame(2, 1024, 1024)
    write_npy_clip("night", video)
    cli("run", "--input", "night")
    cli("pack-submission")
    assert np.array_equal(read_zip_entries()["night.npy"], video[1:])
    first_zip = Path("submission/submission.zip").read_bytes()
    cli("pack-submission")
    assert Path("submission/submission.zip").read_bytes() == first_zip

    write_static_sequence("a_1lx_24/sensor_1.npz", video[0])
    cli("run", "--input", "a_1lx_24")
    assert "Skipped restored/night" in cli("pack-submission")
    assert list(read_zip_entries()) == ["a_1lx_24/sensor_1.npy"]


def test_packing_from_npz_matches_full_frame_psnr(cli):
    ground_truth = write_sequence("data/a_1lx_24/sensor_1.npz", (1040, 1400))["gt"][
        8:1032, 188:1212
    ]
    cli("pack-submission", "--input", "data", "--output", "direct.zip")
    cli("run", "--input", "data")
    cli("pack-submission")
    direct, full_frame = (
        entries["a_1lx_24/sensor_1.npy"]
        for entries in (read_zip_entries("direct.zip"), read_zip_entries())
    )
    assert abs(compute_psnr(direct, ground_truth) - compute_psnr(full_frame, ground_truth)) < 0.02


RESULT_PATH = Path("restored/data/a_1lx_24/sensor_1.npy")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (RESULT_PATH.unlink, "sensor_1.npy: is missing"),
        (
            lambda: np.save(RESULT_PATH, make_random_frame(1000, 1024)),
            "sensor_1.npy: is 1024x1000, smaller",
        ),
        (lambda: np.save(RESULT_PATH, np.full((1024, 1024), np.nan)), "sensor_1.npy: holds NaN"),
        (lambda: np.save(RESULT_PATH, np.full((1024, 1024), 2.0)), "not within 0 to 1"),
        (lambda: np.save(RESULT_PATH, np.zeros((1024, 1024), int)), "sensor_1.npy: holds integers"),
        (lambda: Path("data/a_1lx_24/sensor_2.npz").touch(), "sensor_2.npz: has no result"),
        (lambda: shutil.copytree("restored/data", "restored/again"), "would both be"),
        (lambda: shutil.rmtree("restored"), "restored: does not exist"),
    ],
)
def test_invalid_entry_is_reported_and_existing_zip_is_unchanged(
    cli, run_cli_expecting_error, stub_denoiser, corrupt, message
):
    write_static_sequence("data/a_1lx_24/sensor_1.npz", make_random_frame(1024, 1024))
    cli("run", "--input", "data")
    cli("pack-submission", "--output", "old.zip")
    expected = Path("old.zip").read_bytes()
    corrupt()
    assert message in run_cli_expecting_error("pack-submission", "--output", "old.zip")
    assert Path("old.zip").read_bytes() == expected


def test_frames_smaller_than_crop_are_rejected(cli, run_cli_expecting_error):
    write_npy_clip("clip", add_noise(make_panning_clip(1)))
    cli("run", "--input", "clip")
    assert "1.npy: is 128x96, smaller than" in run_cli_expecting_error("pack-submission")


def test_mixed_results_need_allow_mixed(cli, run_cli_expecting_error, stub_denoiser):
    for scene in "ab":
        write_static_sequence(f"{scene}_1lx_24/sensor_1.npz", make_random_frame(1024, 1024))
    cli("run", "--input", "a_1lx_24")
    for options, message in (
        (("--strength", 0.5), "strength=0.5 (not 1.0)"),
        (
            ("--model", OTHER_WEIGHTS),
            "other weights",
        ),
    ):
        cli("run", "--input", "b_1lx_24", "--overwrite", *options)
        error = run_cli_expecting_error("pack-submission")
        assert message in error and "--allow-mixed" in error
    assert "2 entries" in cli("pack-submission", "--allow-mixed")


def test_linked_sequences_keep_their_names_beside_a_trial(cli, stub_denoiser, monkeypatch):
    monkeypatch.setattr(submission, "restore_window", lambda model, frames, _: frames[-1])
    write_static_sequence("blobs/9f2c.npz", np.zeros((1024, 1024), np.float16))
    for scene in "ab":
        Path(f"data/{scene}_1lx_24").mkdir(parents=True)
        Path(f"data/{scene}_1lx_24/sensor_1.npz").symlink_to("../../blobs/9f2c.npz")
    cli("run", "--input", "data/a_1lx_24", "--output", "data/trial")
    cli("pack-submission", "--input", "data/trial")
    assert list(read_zip_entries()) == ["a_1lx_24/sensor_1.npy"]
    assert "Skipped the results in data/trial" in cli("pack-submission", "--input", "data")
    assert list(read_zip_entries()) == ["a_1lx_24/sensor_1.npy", "b_1lx_24/sensor_1.npy"]


def test_other_zip_is_not_replaced(run_cli_expecting_error):
    write_sequence("data/sensor_1.npz")
    shutil.copy("data/sensor_1.npz", "arrays.zip")
    error = run_cli_expecting_error("pack-submission", "--input", "data", "--output", "arrays.zip")
    assert "arrays.zip: exists" in error
    assert Path("arrays.zip").read_bytes() == Path("data/sensor_1.npz").read_bytes()


def test_results_among_sequences_do_not_override_the_model(
    cli, run_cli_expecting_error, stub_denoiser
):
    write_static_sequence("data/a_1lx_24/sensor_1.npz", np.zeros((1024, 1024), np.float16))
    cli("run", "--input", "data", "--output", "data/restored")
    assert "1 entries" in cli("pack-submission", "--input", "data")
    error = run_cli_expecting_error("pack-submission", "--input", "data", "--model", OTHER_WEIGHTS)
    assert "was restored with fast, not --model=" in error
