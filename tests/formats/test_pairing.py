"""The pairing of a noisy tree with a clean tree, observed through the scores of `evaluate`."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from footage import write_dng_clip
from hypothesis import given
from hypothesis import strategies as st
from paired_trees import (
    CLEAN_ROOT,
    CRVD_ARGUMENTS,
    CRVD_OPTIONS,
    NOISY_ROOT,
    write_crvd_tree,
    write_tiff,
)

from darkvrai_infer import InputError, evaluate

NOISY_PSNR = 40


def make_frame(number, offset=0.0):
    """Frames differ by much more than `offset`, so a wrong pair has a low PSNR."""
    return np.full((24, 24), 0.1 + number % 13 / 20 + offset, np.float32)


def write_pairs(noisy_name, clean_name, numbers, take_count=1, root=Path()):
    for number in numbers:
        write_tiff(root / "clean" / clean_name.format(number), make_frame(number))
        for take in range(take_count):
            path = root / "noisy" / noisy_name.format(number, take)
            write_tiff(path, make_frame(number, 0.01 * (take + 1)))


def score_pairs(noisy="noisy", clean="clean", **keywords):
    """Return the names of each clip's scored frames, after checking that all pairs are right."""
    scores = evaluate([], noisy, clean=clean, results=clean, options=CRVD_OPTIONS, **keywords)
    for score in scores:
        psnrs = [metrics["noisy_psnr"] for metrics in score.frames.values()]
        assert psnrs == pytest.approx([NOISY_PSNR] * len(psnrs), abs=0.3) and score.psnr == 120
    return {score.name: list(score.frames) for score in scores}


LAYOUTS = [
    ("s1/ISO800/frame{}_noisy{}.tiff", "s1/ISO800/frame{}_clean_and_slightly_denoised.tiff"),
    ("bear/iso1600/wb_noisy_{}_{}.tiff", "bear/wb_clean_postprocessed_{}.tiff"),
    ("raw_noisy_s1/s1/frame{}_noisy{}.tiff", "raw_gt_s1/s1/frame{}_clean.tiff"),
    ("a/take{1}_{0:04}.tif", "a/gt_{}.tiff"),
    ("2024_{:03}_rep{}.tif", "1999_{:05}.tif"),
]


@given(st.sampled_from(LAYOUTS), st.integers(1, 120), st.integers(1, 4), st.integers(1, 3))
def test_frames_pair_by_number_in_order(layout, first_number, frame_count, take_count):
    numbers = range(first_number, first_number + frame_count)
    with tempfile.TemporaryDirectory(dir=".") as directory:
        write_pairs(*layout, numbers, take_count, Path(directory))
        (frame_names,) = score_pairs(Path(directory, "noisy"), Path(directory, "clean")).values()
    assert frame_names == [Path(layout[0].format(number, 0)).name for number in numbers]


def test_clips_share_the_references_of_their_scene_only(model):
    for iso in (800, 1600):
        write_pairs(f"bear/iso{iso}/wb_noisy_{{}}_{{}}.tiff", "bear/wb_{}.tiff", (1, 2), 4)
    scores = evaluate(model, "noisy", clean="clean", options=CRVD_OPTIONS)
    assert [(s.scene, round(s.noisy_psnr)) for s in scores] == [("bear", NOISY_PSNR)] * 2
    with pytest.raises(InputError, match=r"wb_1.tiff: is ambiguous: it matches bear/iso1600 and"):
        score_pairs()
    with pytest.raises(InputError, match=r"wb_noisy_1_0.tiff: has no reference"):
        score_pairs(clean="clean/bear")


def test_several_clips_in_one_directory_pair_by_name():
    for name in ("clean_room", "street"):
        write_pairs(f"{name}_noisy_{{}}.tif", f"{name}_gt_{{}}.tif", (1, 2))
    assert list(score_pairs()) == ["clean_room_noisy", "street_noisy"]
    for scene in (1, 2):
        names = f"scene{scene}_frame{{}}_noisy{{}}.tif", f"scene{scene}_frame{{}}.tif"
        write_pairs(*names, (0, 1, 2), 2, Path("numbered"))
    assert [len(n) for n in score_pairs("numbered/noisy", "numbered/clean").values()] == [3, 3]


def test_formats_may_differ_between_the_trees():
    clean = np.stack([make_frame(number) for number in range(3)])
    for name in ("a", "b", "c"):
        write_tiff(f"noisy/{name}_noisy.tif", clean + 0.01)
    write_tiff("clean/a_gt.tif", clean)
    np.save("clean/b.npy", clean)  # normalized, although the options have levels
    for number, frame in enumerate(clean, 9):
        write_tiff(f"clean/c/{number}.tif", frame)
    assert [len(names) for names in score_pairs().values()] == [3, 3, 3]

    write_dng_clip("tree/s/noisy", clean + 0.01)
    write_dng_clip("tree/s/gt", clean, "image_{}.dng")
    (score,) = evaluate([], "tree", clean="tree", results="tree")
    assert (score.scene, round(score.noisy_psnr), round(score.conditions.fps)) == ("s", 40, 24)


def test_frames_without_a_reference_are_context_if_references_are_sparse(model):
    write_pairs("a/frame{}.tif", "a/frame{}_gt.tif", range(1, 7))
    for number in (1, 2, 4, 6):
        Path(f"clean/a/frame{number}_gt.tif").unlink()
    assert score_pairs() == {"a": ["frame3.tif", "frame5.tif"]}
    (score,) = evaluate(model, "noisy", clean="clean", options=CRVD_OPTIONS)
    assert score.psnr == pytest.approx(NOISY_PSNR, abs=1) and score.flicker is None


def test_numbers_with_equal_ranges_are_ambiguous():
    write_pairs("a/x_{}_{}.tif", "a/{}.tif", range(3), take_count=3)
    with pytest.raises(InputError, match=r"x_0_0.tif: is ambiguous"):
        score_pairs()


CLIP = "scene7/ISO1600"
REFERENCE = "frame2_clean_and_slightly_denoised.tiff"


@pytest.mark.parametrize(
    ("removed_path", "added_path", "expected_message"),
    [
        (CLEAN_ROOT / CLIP / REFERENCE, None, "frame2_noisy0.tiff: .* has no reference"),
        (NOISY_ROOT / CLIP / "frame2_noisy0.tiff", None, f"{REFERENCE}: .* has no frame"),
        (None, NOISY_ROOT / "scene9/frame1_noisy0.tiff", "scene9/frame1_noisy0.tiff: has no ref"),
        (None, CLEAN_ROOT / "scene9/frame1.tiff", "scene9/frame1.tiff: no clip"),
        (None, CLEAN_ROOT / CLIP / "frame2_clean.tiff", "ambiguous .*frame2_clean.tiff"),
        (None, NOISY_ROOT / CLIP / "frame2_noisy0 copy.tiff", "ambiguous .*noisy0 copy.tiff"),
        (None, NOISY_ROOT / CLIP / "frame02_noisy0.tiff", "ambiguous: .*frame02_noisy0.tiff"),
        (None, CLEAN_ROOT / CLIP / REFERENCE, f"{REFERENCE}: is 24x24, but"),
        (Path("other_method", CLIP, "frame2_denoised.tiff"), None, "other_method.* has no frame"),
    ],
)
def test_invalid_file_is_named(run_cli_expecting_error, removed_path, added_path, expected_message):
    write_crvd_tree([7], [1600], take_count=1)
    if removed_path:
        removed_path.unlink()
    else:
        write_tiff(added_path, make_frame(0))
    error = run_cli_expecting_error("evaluate", *CRVD_ARGUMENTS, "--results", "other_method")
    assert re.search(expected_message, error)
