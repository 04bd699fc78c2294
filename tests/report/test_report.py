"""The HTML report and the preview video, including their rendering in a browser."""

import base64
import re
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from footage import (
    add_noise,
    make_panning_clip,
    take_file_snapshot,
    write_dng_clip,
    write_npy_clip,
    write_sequence,
)
from playwright.sync_api import sync_playwright

HTML_INJECTION_NAME = "<img src=x onerror=document.title='run'> & é"
CHROMIUM_ARGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_ARGS
        )


def open_page(browser, path, width=1280):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto(Path(path).absolute().as_uri())
    return page


def read_embedded_images(path):
    encoded = re.findall(r"base64,([^\"]+)", Path(path).read_text())
    decoded = (np.frombuffer(base64.b64decode(text), np.uint8) for text in encoded)
    return [cv2.imdecode(data, cv2.IMREAD_COLOR_RGB).astype(float) for data in decoded]


def read_video_frames(path):
    with av.open(path) as video:
        return [frame.to_ndarray(format="rgb24").astype(float) for frame in video.decode(video=0)]


def compute_mean_gradient(image):
    return np.abs(np.diff(image, axis=0)).mean()


def test_report_renders_at_desktop_and_mobile_widths(cli, browser):
    write_dng_clip(
        HTML_INJECTION_NAME,
        add_noise(np.concatenate([make_panning_clip(4, seed=1), make_panning_clip(3, seed=2)])),
    )
    cli(
        "run",
        "--input",
        HTML_INJECTION_NAME,
        "--output",
        "out",
        "--report",
        "--preview",
        "clip.mp4",
    )
    Path("out/report.html").rename("alone.html")
    for width in (1280, 360):
        page = open_page(browser, "alone.html", width)
        assert page.inner_text("h1") == HTML_INJECTION_NAME and page.title().startswith(
            HTML_INJECTION_NAME
        )
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 7
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(
            "[...document.querySelectorAll('.pair img')].every(i => i.width == i.naturalWidth)"
        )
        slider, screenshots = page.locator(".slider"), []
        for fraction in (0.03, 0.97):
            slider.click(position={"x": fraction * slider.bounding_box()["width"], "y": 60})
            screenshots.append(cv2.imdecode(np.frombuffer(slider.screenshot(), np.uint8), 0))
        assert compute_mean_gradient(screenshots[1].astype(float)) > 1.3 * compute_mean_gradient(
            screenshots[0].astype(float)
        )
    assert page.locator("#clips td").all_inner_texts()[1:] == ["128×96", "7", "4"]  # noqa: RUF001
    assert len(page.locator("#stages tr").all()) == 6
    shot_noise = re.search(r"variance = (\S+)", page.inner_text("body"))[1]
    assert float(shot_noise) == pytest.approx(2e-3, rel=0.3)

    Path("player.html").write_text('<video src="clip.mp4" muted autoplay></video>')
    player = open_page(browser, "player.html")
    player.wait_for_function("document.querySelector('video').ended", timeout=20_000)
    assert player.evaluate("document.querySelector('video').videoWidth") == 256


def test_evaluation_report_groups_scores_and_lists_worst_sequences(cli, browser):
    write_sequence("data/a_1lx_24/sensor_2.npz")
    write_sequence("data/b_5lx_60/sensor_7.npz", gt=np.zeros((64, 96), np.float32))
    table = cli("evaluate", "--input", "data", "--report")
    page = open_page(browser, "report.html", 360)
    assert page.locator("h2").all_inner_texts()[:6] == [
        "Mean", "By sensor", "By condition", "Worst sequences",
        "b_5lx_60/sensor_7.npz", "a_1lx_24/sensor_2.npz",
    ]  # fmt: skip
    for label in ("s02", "5 lx, 60 fps"):
        cells = page.locator("tr", has_text=label).locator("td").all_inner_texts()
        assert cells[1].strip() in re.search(f"^{label} .*", table, re.MULTILINE)[0]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("pattern", ["RGGB", "GBRG"])
def test_rendering_applies_white_balance_matrix_and_orientation(cli, pattern):
    """The camera color space is XYZ, and the top half of the frame is the sRGB red primary."""
    white, red = np.array([0.9505, 1, 1.089]), np.array([0.4124, 0.2126, 0.0193])
    y, x = np.indices((64, 96))
    color_indices = np.array(["RGB".index(color) for color in pattern])[2 * (y % 2) + x % 2]
    clean = 0.05 * np.where(y < 32, red[color_indices], white[color_indices])
    tags = [(50728, "2I", 3, (9505, 10000, 1, 1, 1089, 1000), True), (274, "H", 1, 6, True)]
    write_dng_clip("clip", add_noise(np.stack([clean] * 2), 1e-5, 1e-8), pattern=pattern, tags=tags)
    cli("run", "--input", "clip", "--report", "page.html", "--preview", "clip.mp4")
    for image in (
        *read_embedded_images("page.html")[:2],
        *np.hsplit(read_video_frames("clip.mp4")[0], 2),
    ):
        assert image.shape == (96, 64, 3)
        gray, (r, g, b) = image[:, 4:26].mean((0, 1)), image[:, 38:60].mean((0, 1))
        assert np.ptp(gray) < 4 and r == pytest.approx(gray[0], abs=5) and max(g, b) < 25


@pytest.mark.parametrize("options", [(), ("--format", "png"), ("--crop", "10,8,64,48")])
def test_preview_contains_noisy_and_restored_halves(cli, options):
    clean = make_panning_clip(6, (65, 97)) * np.linspace(0.5, 1, 6)[:, None, None]
    np.save("stack.npy", add_noise(clean))
    cli("run", "--input", "stack.npy", "--frames", "2:5", "--preview", "a.mp4", *options)
    halves = np.array([np.hsplit(frame, 2) for frame in read_video_frames("a.mp4")])
    assert len(halves) == 3
    assert all(
        compute_mean_gradient(left) > 1.2 * compute_mean_gradient(right) for left, right in halves
    )
    brightness = halves.mean((2, 3, 4))
    assert np.abs(np.diff(brightness)).max() < 2 < np.diff(brightness, axis=0).min()


def test_report_includes_existing_results_and_failures(cli, run_cli_expecting_error):
    write_npy_clip("card/a", add_noise(make_panning_clip(2, (48, 64))))
    write_npy_clip("card/black", np.zeros((1, 24, 24), np.float32))
    write_sequence("card/s_1lx_24/sensor_1.npz")
    cli("run", "--input", "card", "--report", "--preview", "all.mp4")
    Path("card/broken.npz").write_text("text")
    with pytest.raises(SystemExit):
        cli("run", "--input", "card", "--report", "--preview", "all.mp4")
    page = Path("restored/card/report.html").read_text()
    assert "Failed: card/broken.npz" in page and "2 kept from an earlier run" in page
    assert "nan" not in re.sub(r"base64,[^\"]+", "", page)
    assert len(read_video_frames("all.mp4")) == 2 + 1 + 12


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--report", "existing.html"), "existing.html: exists"),
        (("--preview", "clip/proxy.mp4"), "proxy.mp4: exists"),
        (("--report", "clip/1.npy"), "must end in .html"),
        (("--preview", "a.avi"), "must end in .mp4"),
        (("--report", "existing.html/a.html"), "not a directory"),
    ],
)
def test_report_and_preview_do_not_overwrite_other_files(
    run_cli_expecting_error, options, expected_message
):
    write_npy_clip("clip", add_noise(make_panning_clip(1)))
    for name in ("existing.html", "clip/proxy.mp4"):
        Path(name).write_text("user data")
    snapshot = take_file_snapshot(".")
    assert expected_message in run_cli_expecting_error("run", "--input", "clip", *options)
    assert take_file_snapshot(".") == snapshot


@pytest.mark.parametrize(("orientation", "expected_shape"), [(1, (32, 144)), (6, (144, 32))])
def test_preview_and_report_apply_default_scale(cli, orientation, expected_shape):
    tags = [(50718, "2I", 2, (3, 1, 1, 1), True), (274, "H", 1, orientation, True)]
    write_dng_clip("clip", add_noise(make_panning_clip(1, (32, 48))), tags=tags)
    cli("run", "--input", "clip", "--strength", 0, "--report", "a.html", "--preview", "a.mp4")
    assert np.hsplit(read_video_frames("a.mp4")[0], 2)[0].shape[:2] == expected_shape
    assert read_embedded_images("a.html")[0].shape[:2] == expected_shape
