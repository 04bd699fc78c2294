"""Generated trees in the layout of CRVD."""

from pathlib import Path

import numpy as np
import tifffile
from footage import add_noise, make_panning_clip

from darkvrai_infer import Options

BLACK, WHITE = 240, 4095
CRVD_OPTIONS = Options(black=BLACK, white=WHITE, pattern="GBRG")
LEVEL_ARGUMENTS = ("--black", BLACK, "--white", WHITE, "--pattern", "GBRG")
NOISY_ROOT, CLEAN_ROOT = Path("CRVD/indoor_raw_noisy"), Path("CRVD/indoor_raw_gt")
CRVD_ARGUMENTS = ("--input", NOISY_ROOT, "--clean", CLEAN_ROOT, *LEVEL_ARGUMENTS)


def write_tiff(path, mosaic):
    """Write a normalized `mosaic`, or a stack of them, in CRVD's codes."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    codes = np.rint(mosaic * (WHITE - BLACK) + BLACK).clip(0, WHITE).astype(np.uint16)
    tifffile.imwrite(path, codes, photometric="minisblack")


def read_tiff(path):
    return (tifffile.imread(path).astype(float) - BLACK) / (WHITE - BLACK)


def write_crvd_tree(scenes=(7, 8), isos=(1600, 12800), frame_count=3, shape=(32, 48), take_count=2):
    """Write both trees, and `other_method`, whose results have a quarter of the noise."""
    for scene in scenes:
        video = make_panning_clip(frame_count, shape, (1.3, 0.4), "GBRG", seed=scene)
        for iso in isos:
            for number, clean in enumerate(video, 1):
                stem = f"scene{scene}/ISO{iso}/frame{number}"
                write_tiff(CLEAN_ROOT / f"{stem}_clean_and_slightly_denoised.tiff", clean)
                write_tiff(NOISY_ROOT / f"{stem}_clean.tiff", clean)
                for take in range(take_count):
                    noisy = add_noise(clean, iso * 5e-7, seed=[scene, iso, number, take])
                    write_tiff(NOISY_ROOT / f"{stem}_noisy{take}.tiff", noisy)
                write_tiff(f"other_method/{stem}_denoised.tiff", clean + (noisy - clean) / 4)
