"""Simulates a low-light DNG clip, restores it, and renders a comparison image."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch

from ..errors import InputError
from ..formats.dng import DngFile
from ..formats.dng_tags import XYZ_TO_SRGB
from ..formats.dng_writer import DngMetadata, write_new_dng
from ..imaging.metrics import compute_psnr
from ..options import Options
from ..report.rendering import RenderSettings
from ..restore.model_loader import Model
from ..runtime.atomic import atomic_write, write_bytes
from ..simulator.noise_model import Exposure, sample_noise
from ..simulator.scenes import render_scene
from .run import DEFAULT_REPORT, restore_path

SEED, SHAPE, FRAME_COUNT, FPS = 4, (480, 640), 12, 30
BLACK, WHITE = 256, 4095
EXPOSURE = Exposure(level=0.02, shot=2.5e-3, read=2e-5)
MARKER_FILENAME = ".darkvrai-demo"


@dataclass(frozen=True)
class DemoResult:
    """The middle frame's PSNR in dB before and after restoration, and the comparison image."""

    noisy_psnr: float
    psnr: float
    image_path: Path


def run_demo(model: Model, output_directory: Path) -> DemoResult:
    """Write the noisy clip, restored clip, comparison PNG and report to `output_directory`."""
    noisy_directory, restored_directory, image_path = (
        output_directory / name for name in ("noisy", "restored", "before_after.png")
    )
    if not (output_directory / MARKER_FILENAME).exists():
        for existing_path in filter(Path.exists, (noisy_directory, restored_directory, image_path)):
            raise InputError(
                f"{existing_path}: exists and was not created by the demo; "
                "set --output to another directory"
            )
    write_bytes(output_directory / MARKER_FILENAME, b"")

    rng = np.random.default_rng(SEED)
    clean = render_scene(rng, SHAPE, FRAME_COUNT, fps=FPS)
    clean = (clean * (EXPOSURE.level / clean.mean())).clip(0, 1)
    red, green, blue = (float(clean[:, y::2, x::2].mean()) for y, x in ((0, 0), (0, 1), (1, 1)))
    neutral = np.array([red / green, 1, blue / green])
    camera = DngMetadata(BLACK, WHITE, "RGGB", neutral[:, None] * XYZ_TO_SRGB, neutral, FPS)
    for index, signal in enumerate(clean + sample_noise(rng, clean, EXPOSURE)):
        with atomic_write(noisy_directory / f"frame_{index:04}.dng") as file:
            write_new_dng(file, signal.clip(None, 1), camera)

    result_paths = restore_path(
        model,
        noisy_directory,
        restored_directory,
        report=output_directory / DEFAULT_REPORT,
        overwrite=True,
        progress_bar=True,
    )
    middle_path = result_paths[FRAME_COUNT // 2]
    mosaics = [
        DngFile(path, Options()).decode_mosaic()
        for path in (noisy_directory / middle_path.name, middle_path)
    ]
    render_settings = RenderSettings.from_mosaic(
        mosaics[1], camera.pattern, DngFile(middle_path, Options())
    )
    bgr_images = [render_settings.render_srgb(mosaic)[..., ::-1] for mosaic in mosaics]
    write_bytes(image_path, cv2.imencode(".png", np.hstack(bgr_images))[1].tobytes())
    noisy_psnr, restored_psnr = (
        compute_psnr(torch.from_numpy(mosaic), torch.from_numpy(clean[FRAME_COUNT // 2]))
        for mosaic in mosaics
    )
    return DemoResult(noisy_psnr, restored_psnr, image_path)
