"""`evaluate` on paired data, and its comparison of several methods."""

import csv
import json
import re
import shlex
import tracemalloc
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from footage import write_sequence
from paired_trees import (
    CLEAN_ROOT,
    CRVD_ARGUMENTS,
    CRVD_OPTIONS,
    LEVEL_ARGUMENTS,
    NOISY_ROOT,
    read_tiff,
    write_crvd_tree,
    write_tiff,
)
from scipy import stats
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from darkvrai_infer import evaluate, restore_clip
from darkvrai_infer.formats.frame_file import FrameFile
from darkvrai_infer.training.recipe import RECIPES, Recipe

DOCUMENT_PATH = Path(__file__).parents[2] / "docs" / "research.md"


def read_clip(root, clip, suffix):
    return np.stack([read_tiff(path) for path in sorted(Path(root, clip).glob(f"*{suffix}.tiff"))])


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_documented_commands_run_and_noisy_column_matches_scikit_image(cli, monkeypatch):
    monkeypatch.setitem(RECIPES, "fast", Recipe(batch=2, validation_scenes=2))
    write_crvd_tree(scenes=(1, 6, 7, 11), frame_count=2)
    document = DOCUMENT_PATH.read_text().replace("--minutes 30", "--steps 2").replace("\\\n", "")
    commands = re.findall(r"^darkvrai-infer (.*)", document, re.MULTILINE)
    _, table, results_table = (cli(*shlex.split(command)) for command in commands)
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", document, re.DOTALL)[1], namespace)

    data = namespace["models"][1].weights.description["data"]
    assert (data["training_scenes"], data["validation_scenes"]) == (["scene1"], ["scene6"])
    rows = read_csv("scores.csv")
    assert len(rows) == 16 and {row["scene"] for row in rows} == {"scene7", "scene11"}
    for row in rows:
        noisy = read_tiff(NOISY_ROOT / row["clip"] / row["frame"])
        name = row["frame"].replace("noisy0", "clean_and_slightly_denoised")
        clean = read_tiff(CLEAN_ROOT / row["clip"] / name)
        expected_psnr = peak_signal_noise_ratio(clean, noisy, data_range=1)
        expected_ssim = structural_similarity(clean, noisy, data_range=1)
        assert float(row["noisy_psnr"]) == pytest.approx(expected_psnr, abs=1e-5)
        assert float(row["noisy_ssim"]) == pytest.approx(expected_ssim, abs=1e-6)
        assert float(row["psnr"]) > expected_psnr + 2
    iso_psnr = np.mean([float(r["noisy_psnr"]) for r in rows if r["clip"].endswith("ISO12800")])
    for text in (table, results_table):
        assert re.search(rf"^ISO12800 +{iso_psnr:.2f} .* \+/- \d+\.\d\d$", text, re.MULTILINE)
    page = Path("report.html").read_text()
    captions = re.findall("<figcaption>([^,<]*)", page)
    assert captions == ["Noisy", "fast", "runs/crvd/model.safetensors", "Reference"] * 3


def test_two_models_share_decoding_and_match_restore_clip(model, monkeypatch):
    write_crvd_tree([7], [6400], frame_count=4)
    decoded_paths, decode_mosaic = [], FrameFile.decode_mosaic
    monkeypatch.setattr(
        FrameFile, "decode_mosaic", lambda f: decoded_paths.append(f.path) or decode_mosaic(f)
    )
    scores = evaluate([model, model], NOISY_ROOT, clean=CLEAN_ROOT, options=CRVD_OPTIONS)
    assert Counter(decoded_paths) == Counter(
        [*NOISY_ROOT.rglob("*noisy0.tiff"), *CLEAN_ROOT.rglob("*.tiff")]
    )
    noisy = read_clip(NOISY_ROOT, "scene7/ISO6400", "noisy0")
    clean = read_clip(CLEAN_ROOT, "scene7/ISO6400", "denoised")
    pairs = zip(clean, restore_clip(model, noisy, pattern="GBRG"), strict=True)
    expected = np.mean([peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs])
    assert [score.psnr for score in scores] == pytest.approx([expected] * 2, abs=0.01)
    assert [score.method for score in scores] == ["fast", "fast (2)"]


def test_peak_memory_is_independent_of_the_frame_count(model, monkeypatch):
    """NumPy's allocations are traced, which include every decoded frame."""
    monkeypatch.setattr(
        "darkvrai_infer.jobs.evaluation_samples.restore_clip",
        lambda model, frames, **_: (frame.copy() for frame in frames),
    )
    write_crvd_tree([1], [800], frame_count=4, shape=(128, 192), take_count=1)
    write_crvd_tree([2, 3], [800], frame_count=24, shape=(128, 192), take_count=1)
    peaks = []
    for scene in ("scene1", "scene[23]"):
        tracemalloc.start()
        evaluate([model] * 2, NOISY_ROOT, clean=CLEAN_ROOT, options=CRVD_OPTIONS, scenes=[scene])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 12 * 128 * 192 * 4


def render_as_documented(mosaic, reference):
    """Render a GBRG `mosaic` to 8-bit sRGB."""
    green = (reference[::2, ::2] + reference[1::2, 1::2]) / 2
    exposure = max(1, min(0.16 / green.mean(), 1.5 / np.percentile(green, 98)))
    gains = green.mean() / np.array(
        [reference[1::2, ::2].mean(), green.mean(), reference[::2, 1::2].mean()]
    )
    codes = np.rint(mosaic * 32768 + 8192).astype(np.uint16)
    rgb = (cv2.cvtColor(codes, cv2.COLOR_BayerGBRG2RGB) - 8192.0) / 32768
    linear = (rgb * gains * exposure).clip(0, 1)
    return np.rint(
        255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    )


def test_srgb_metrics_and_flicker_follow_their_definitions():
    write_crvd_tree([7], [6400])
    (score,) = evaluate(
        [], NOISY_ROOT, clean=CLEAN_ROOT, results="other_method", options=CRVD_OPTIONS
    )
    clean = read_clip(CLEAN_ROOT, "scene7/ISO6400", "denoised")
    references, images = (
        np.stack([render_as_documented(frame, clean[1]) for frame in video])
        for video in (clean, read_clip("other_method", "scene7/ISO6400", "denoised"))
    )
    pairs = list(zip(references, images, strict=True))
    psnrs = [peak_signal_noise_ratio(*pair, data_range=255) for pair in pairs]
    ssims = [structural_similarity(*pair, data_range=255, channel_axis=2) for pair in pairs]
    assert score.srgb_psnr == pytest.approx(np.mean(psnrs), abs=0.02)
    assert score.srgb_ssim == pytest.approx(np.mean(ssims), abs=5e-4)
    assert score.flicker == pytest.approx(
        abs(np.diff(images - references, axis=0)).mean(), rel=0.01
    )


@pytest.mark.parametrize("scene_count", [2, 5])
def test_confidence_interval_matches_paired_t_test_on_scenes(cli, scene_count):
    write_crvd_tree(range(scene_count), frame_count=1)
    cli(
        "evaluate",
        *CRVD_ARGUMENTS,
        "--results",
        NOISY_ROOT,
        "--results",
        "other_method",
        "--json",
        "scores.json",
    )
    report = json.loads(Path("scores.json").read_text())
    psnrs = np.reshape([score["psnr"] for score in report["sequences"]], (scene_count, 2, 2))
    expected = stats.ttest_rel(*psnrs.mean(1).T[::-1]).confidence_interval()
    mean, margin = report["summary"]["differences"]["other_method"]["psnr"].values()
    assert (mean - margin, mean + margin) == pytest.approx(expected, abs=1e-4)
    assert list(report["groups"]["iso"]) == ["ISO1600", "ISO12800"]


def test_all_takes_are_scored_separately(cli, run_cli_expecting_error):
    write_crvd_tree([7], [1600], frame_count=2)
    arguments = ("evaluate", *CRVD_ARGUMENTS, "--all-takes", "--results")
    cli(*arguments, NOISY_ROOT, "--csv", "scores.csv")
    rows = read_csv("scores.csv")
    assert [row["frame"] for row in rows] == [f"frame{n}_noisy{t}.tiff" for t in "01" for n in "12"]
    assert all(row["psnr"] == row["noisy_psnr"] for row in rows)
    assert "frame1_denoised.tiff: its frame has only 1" in run_cli_expecting_error(
        *arguments, "other_method"
    )


@pytest.mark.parametrize("output_format", ["dng", "png", "npy"])
def test_results_of_run_are_read_with_their_own_levels(cli, output_format):
    mosaic = np.random.default_rng(0).uniform(0.1, 0.2, (32, 32))
    write_tiff("noisy/a/1.tif", mosaic)
    write_tiff("clean/a/1.tif", mosaic + 0.01)
    cli("run", "--input", "noisy", "--format", output_format, "--strength", 0, *LEVEL_ARGUMENTS)
    (score,) = evaluate([], "noisy", clean="clean", results="restored/noisy", options=CRVD_OPTIONS)
    assert score.psnr == pytest.approx(score.noisy_psnr, abs=1e-3)


def test_results_may_have_other_levels_and_groups_may_be_directory_levels(cli):
    for root, level in (("noisy", 0.2), ("clean", 0.3)):
        write_tiff(f"{root}/a/low/1.tif", np.full((24, 24), level))
    Path("results/a/low").mkdir(parents=True)
    cv2.imwrite("results/a/low/1.png", np.full((24, 24), round(0.29 * 65535), np.uint16))
    arguments = ("--input", "noisy", "--clean", "clean", "--results", "results", *LEVEL_ARGUMENTS)
    table = cli("evaluate", *arguments, "--results-levels", "0,65535", "--group-by", 2)
    label, *psnrs = table.splitlines()[1].split()[:3]
    assert label == "low" and list(map(float, psnrs)) == pytest.approx([20, 40], abs=0.2)


def test_challenge_results_are_compared_with_a_model(cli, model):
    write_sequence("data/a_1lx_24/sensor_1.npz", (32, 32))
    cli("run", "--input", "data")
    scores = evaluate(model, "data", results="restored/data")
    assert scores[1].get_metrics() == pytest.approx(scores[0].get_metrics())


def test_csv_names_stay_text_and_other_files_are_not_replaced(cli, run_cli_expecting_error):
    names = ["=1+1", "@x", "-a", "007", "MAR-1", "True", 'é,"', "market"]
    for name in names:
        write_tiff(f"noisy/{name}/frame1.tif", np.full((24, 24), 0.2))
        write_tiff(f"clean/{name}/frame1.tif", np.full((24, 24), 0.3))
    arguments = ("evaluate", "--input", "noisy", "--clean", "clean", "--results", "noisy")
    for _ in range(2):
        cli(*arguments, *LEVEL_ARGUMENTS, "--csv", "scores.csv")
    expected_names = {"'" + name for name in names[:6]} | set(names[6:])
    assert {row["clip"] for row in read_csv("scores.csv")} == expected_names
    Path("scores.csv").write_text("iso,gain\n")
    assert "scores.csv: exists" in run_cli_expecting_error(*arguments, "--csv", "scores.csv")
    assert "must differ" in run_cli_expecting_error(*arguments, "--csv", "x", "--json", "x")
