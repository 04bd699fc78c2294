"""Clip discovery and frame order."""

import os
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import pytest
from footage import take_file_snapshot, write_dng_clip, write_npy_clip, write_sequence
from hypothesis import given, settings
from hypothesis import strategies as st

from darkvrai_infer import Options
from darkvrai_infer.formats.clips import find_clips
from darkvrai_infer.formats.frame_order import split_into_series

VIDEO = np.random.default_rng(0).normal(0.1, 0.01, (3, 32, 32)).astype(np.float32)
RUN_COMMAND = ("run", "--strength", 0, "--output", "out", "--input")

# Each scheme formats a capture time, a frame number and the frame's index within its second.
NAMING_SCHEMES = [
    lambda time, number, _: f"{number}",
    lambda time, number, _: f"A001_C002_{number:06}",
    lambda time, number, _: f"IMG_{(number + 9990) % 9999 + 1:04}",
    lambda time, number, _: f"frame.{(number + 65530) % 65536}",
    lambda time, number, _: f"f{number * 5:07}_iso{800 + number * 37 % 11}",
    lambda time, number, _: f"{number:05}_{number * 2654435761 % 2**32:08x}",
    lambda time, number, _: f"{number // 100:03}_{number % 100:02}",
    lambda time, number, _: f"{time:%Y_%m_%d_%H_%M_%S}_{number}",
    lambda time, number, _: f"{time:%H%M%S}_{number:04}",
    lambda time, number, _: f"IMG_{time:%Y%m%d_%H%M%S}_{time.microsecond // 1000:03}",
    lambda time, number, _: f"{time:%Y-%m-%dT%H.%M.%S.%f}",
    lambda time, number, _: f"{time:%Y%m%d%H%M%S%f}",
    lambda time, _, index: f"reel3_{time:%H-%M-%S}-{index:02}",
    lambda time, _, index: f"{time:%H%M%S}{index:02}",
    lambda time, _, index: f"{time:%Hh%Mm%Ss}_f{index}",
    lambda time, number, _: f"{(time - datetime(1970, 1, 1)).total_seconds():.3f}",
]


def order_names(names):
    """Return the (names, gaps) of each series, from the names in alphabetical order."""
    series = split_into_series([Path(f"{name}.dng") for name in sorted(names)])
    return [([file.stem for file in one.files], one.gaps) for one in series]


@settings(max_examples=400)
@given(
    scheme=st.sampled_from(NAMING_SCHEMES),
    start=st.sampled_from(["2024-03-09 21:15:58", "2023-12-31 23:59:58", "2025-07-01 09:59:59"]),
    fps=st.sampled_from([4, 24, 25, 60]),
    first_number=st.integers(0, 130),
    steps=st.lists(st.sampled_from([1] * 8 + [2, 3]), min_size=3, max_size=80),
)
def test_naming_schemes_keep_capture_order(scheme, start, fps, first_number, steps):
    numbers = np.cumsum([first_number, *steps]).tolist()
    start_time = datetime.fromisoformat(start)
    names = [scheme(start_time + timedelta(seconds=n / fps), n, n % fps) for n in numbers]
    ((ordered_names, gaps),) = order_names(names)
    assert ordered_names == names
    assert max(gaps.values(), default=0) < 10 or set(steps) != {1}


@pytest.mark.parametrize(
    ("names", "expected_gaps"),
    [
        ("out.0001 out.0002 out.0003 out.0005 out.0006", {3: 1}),
        ("1 2 3 9", {3: 5}),
        ("f_0001 f_0002 f_9000 f_9001", {2: 8997}),
        ("IMG_9998 IMG_9999 IMG_0001 IMG_0002", {}),
        ("20240309_211558 20240309_211559 20240309_211600 20240309_211700", {3: 59}),
        ("235950 235955 000000 000005", {}),
        ("01_00_58_22 01_00_58_23 01_00_59_00 01_00_59_01", {}),
        ("211558_0 211558_1 211559_0 211559_1 211659_0 211659_1", {4: 118}),
        ("exp900_f1 exp700_f2 exp800_f3 exp650_f4", {}),
        ("t12.0 t12.25 t12.5 t12.75 t13.0", {}),
        ("v1.9 v1.10 v1.11", {}),
        ("x_0008 x_0009 x_000a x_000b x_000c x_000d x_000e x_000f x_0010", {}),
        ("aa ab ac", {}),
    ],
)
def test_order_and_gaps_follow_names(names, expected_gaps):
    assert order_names(names.split()) == [(names.split(), expected_gaps)]


@pytest.mark.parametrize(
    "takes",
    [
        ("A001_C001_0000 A001_C001_0001", "A001_C002_0000 A001_C002_0001"),
        ("day_1 day_2 day_3", "night_1 night_2"),
        ("0001_cam1 0002_cam1 0003_cam1", "0001_cam2 0002_cam2 0003_cam2"),
        ("dark", "f1 f2 f3"),
    ],
)
def test_takes_in_one_directory_are_separate_series(takes):
    expected = [(take.split(), {}) for take in takes]
    assert order_names(" ".join(takes).split()) == expected


def test_sidecars_are_copied_and_skipped_files_are_named(cli):
    write_dng_clip("card/clip", VIDEO)
    sidecars = ["audio/take.wav", "thumbnails/1.png", "thumbnails/2.png", "notes.txt"]
    skipped = ["M04.MLV", "night.mcraw", "clip/A.braw", "clip/proxy/A.mp4", "firmware.bin"]
    for name in [f"clip/{name}" for name in sidecars] + skipped:
        Path("card", name).parent.mkdir(exist_ok=True)
        Path("card", name).write_text(name)
    for index in range(5):
        cv2.imwrite(f"card/clip/{index}.png", np.zeros((32, 32, 3), np.uint8))
    np.savez("card/clip/calibration.npz", gain=1)
    Path("card/clip/gone.wav").symlink_to("missing")
    Path("card/clip/loop").symlink_to("..")
    os.mkfifo("card/clip/pipe.dng")
    text = cli(*RUN_COMMAND, "card")
    assert all(name in text for name in [*skipped, "gone.wav", "pipe.dng", "loop", "clip/4.png"])
    assert "MLV App" in text and "second format" in text
    expected = {*sidecars, "calibration.npz", *(f"{index}.png" for index in range(5))}
    copies = {
        name: data
        for name, data in take_file_snapshot("out/clip").items()
        if not name.endswith((".dng", ".json"))
    }
    assert copies == {name: Path("card/clip", name).read_bytes() for name in expected}
    assert len(list(Path("out").rglob("*.dng"))) == 3


def test_unreadable_directory_is_named(cli, monkeypatch):
    def scan_directory(path, scandir=os.scandir):
        if str(path).endswith("private"):  # permissions do not restrict root
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    write_npy_clip("card/clip", VIDEO)
    Path("card/private").mkdir()
    monkeypatch.setattr(os, "scandir", scan_directory)
    text = cli(*RUN_COMMAND, "card")
    assert "Skipped card/private: Permission denied" in text and "3 frames in out" in text


def test_stacks_and_frames_share_a_directory():
    write_npy_clip("card", VIDEO)
    np.save("card/take.npy", VIDEO)
    clips = find_clips(Path("card"), Options())
    assert [[file.stem for file in clip.files] for clip in clips] == [["take"], ["1", "2", "3"]]


def test_results_hide_no_inputs_and_are_not_inputs(cli):
    write_sequence("data/a_1lx_24/sensor_1.npz", (32, 32))
    write_dng_clip("data/clip", VIDEO)
    expected = find_clips(Path("data"), Options())
    cli("run", "--input", "data/a_1lx_24", "--output", "data/a_1lx_24")
    cli("run", "--input", "data/clip", "--output", "data/clip", "--format", "npy")
    cli("run", "--input", "data/clip", "--output", "data/clip/restored")
    assert find_clips(Path("data"), Options()) == expected
    assert "a_1lx_24/sensor_1.npz" in cli("evaluate", "--input", "data")
    assert len(find_clips(Path("data/clip/restored"), Options())[0].files) == 3


def test_non_utf8_path_is_restored_resumed_and_described(cli):
    directory = os.fsdecode(b"n\xe4cht")
    write_npy_clip(directory, VIDEO)
    Path(directory, f"{directory}.wav").write_text("sound")
    cli("run", "--input", directory, "--report")
    assert "Keeping 3 frames" in cli("run", "--input", directory)
    assert r"n\udce4cht" in cli("info", directory)
    assert Path("restored", directory, f"{directory}.wav").read_text() == "sound"


@pytest.mark.parametrize(
    ("sources", "expected_directories"),
    [(["x/a", "y/b", "x/a/"], {"a", "b"}), (["x/a", "y/a"], {"x/a", "y/a"}), (["link"], {"."})],
)
def test_outputs_are_named_after_the_given_paths(cli, sources, expected_directories):
    for directory in ("x/a", "y/a", "y/b"):
        write_npy_clip(directory, VIDEO[:1])
    Path("link").symlink_to("x/a")
    cli("run", "--report", *(part for source in sources for part in ("--input", source)))
    root = Path("restored", "" if sources[1:] else "link")
    directories = {path.parent.relative_to(root).as_posix() for path in root.rglob("1.npy")}
    assert directories == expected_directories and (root / "report.html").exists()


def test_takes_after_a_frame_number_are_separate_series():
    takes = [[Path(f"frame{n}_noisy{take}.tiff") for n in range(1, 4)] for take in range(5)]
    assert [series.files for series in split_into_series(sorted(chain(*takes)))] == takes
