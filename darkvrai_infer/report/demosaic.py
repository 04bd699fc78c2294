"""Demosaics with LibRaw's DHT, which is slower than OpenCV and leaves fewer color fringes."""

import io

import numpy as np

from ..formats.dng_writer import DngMetadata, write_new_dng

MAX_CODE = 65535


def demosaic_codes(codes: np.ndarray, pattern: str) -> np.ndarray:
    """Interpolate white-balanced uint16 [H, W] `codes` to [H, W, 3] RGB in the same units."""
    import rawpy  # lazy import: only the movie needs it

    file = io.BytesIO()  # rawpy accepts only files
    write_new_dng(file, codes / np.float32(MAX_CODE), DngMetadata(0, MAX_CODE, pattern))
    file.seek(0)
    with rawpy.imread(file) as raw:
        return raw.postprocess(
            demosaic_algorithm=rawpy.DemosaicAlgorithm.DHT,
            output_color=rawpy.ColorSpace.raw,
            output_bps=16,
            gamma=(1, 1),
            no_auto_scale=True,
            no_auto_bright=True,
        )
