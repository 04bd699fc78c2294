"""Output DNGs, validated with exiftool and RawTherapee."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile
from footage import add_noise, make_panning_clip, write_dng_clip

from darkvrai_infer import Options, restore_path

CAMERA_FILE_DIRECTORY = Path(__file__).parents[3] / "shared" / "raw"
PIXEL_DATA_TAGS = {
    "BitsPerSample", "Compression", "StripOffsets", "StripByteCounts", "RowsPerStrip",
    "BlackLevel", "WhiteLevel", "RawDataUniqueID",
}  # fmt: skip
# RawTherapee's neutral profile, with the levels from the file's tags.
RAWTHERAPEE_PROFILE = "[RAW Bayer]\nMethod=fast\n[White Balance]\nSetting=Camera\n"

pytestmark = pytest.mark.skipif(
    not os.environ.get("CI") and not (shutil.which("exiftool") and shutil.which("rawtherapee-cli")),
    reason="needs exiftool and rawtherapee-cli",
)


def run_exiftool(path, *options):
    result = subprocess.run(
        ["exiftool", "-j", "-G1", *options, path], capture_output=True, check=True
    )
    return json.loads(result.stdout)[0]


def read_preserved_tags(path):
    tags = run_exiftool(path, "-a", "-u", "-n", "-b", "-EXIF:all", "-MakerNotes:all", "-XMP:all")
    return {
        name: value
        for name, value in tags.items()
        if name.split(":")[-1] not in {"SourceFile", *PIXEL_DATA_TAGS}
    }


def render_block_means(path):
    Path("neutral.pp3").write_text(RAWTHERAPEE_PROFILE)
    command = [
        "rawtherapee-cli",
        "-o",
        "render.tif",
        "-p",
        "neutral.pp3",
        "-t",
        "-b16",
        "-Y",
        "-c",
        path,
    ]
    subprocess.run(
        command, check=True, capture_output=True, env=os.environ | {"HOME": str(Path.cwd())}
    )
    image = tifffile.imread("render.tif") / 65535
    height, width = (size // 4 for size in image.shape[:2])
    return image[: 4 * height, : 4 * width].reshape(4, height, 4, width, 3).mean((1, 3))


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("generated", False),
        ("generated", True),
        ("canon_5d3_lossless_jpeg.dng", True),
        ("canon_packed14_margins.dng", False),
        ("pi_burst/image_0.dng", False),
    ],
)
def test_external_tools_read_same_tags_color_and_brightness(model, name, compress):
    source = CAMERA_FILE_DIRECTORY / name
    if name == "generated":
        (source,) = write_dng_clip(
            "clip", add_noise(make_panning_clip(1, (256, 320)), 1e-4, 1e-6), sub_ifd=True
        )
    elif not source.exists():
        pytest.skip("needs real camera files")
    (output,) = restore_path(model, source, options=Options(compress=compress))
    assert len(read_preserved_tags(source)) > 15 and read_preserved_tags(
        output
    ) == read_preserved_tags(source)
    source_messages, output_messages = (
        set(run_exiftool(path, "-validate", "-warning", "-error", "-a", "-G4").values())
        for path in (source, output)
    )
    assert not [
        message
        for message in output_messages - source_messages
        if "Warning" not in message and message not in ("OK", str(output))
    ]
    np.testing.assert_allclose(
        render_block_means(output), render_block_means(source), rtol=0.02, atol=0.004
    )
