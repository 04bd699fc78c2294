"""The metrics of each frame, and their means over a clip."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean

import cv2
import numpy as np

from ..conditions import Conditions
from ..imaging.metrics import compute_psnr, compute_ssim
from .evaluation_samples import Sample

# The label and the number of printed decimals of each metric.
METRICS = {
    "psnr": ("PSNR", 2),
    "ssim": ("SSIM", 4),
    "srgb_psnr": ("sRGB PSNR", 2),
    "srgb_ssim": ("sRGB SSIM", 4),
    "flicker": ("flicker", 2),
}
NOISY_PREFIX = "noisy_"
METRIC_FIELDS = tuple(prefix + name for name in METRICS for prefix in (NOISY_PREFIX, ""))


@dataclass(frozen=True)
class Score:
    """One method's metrics on one clip, and those of the noisy input: means over the scored frames.

    PSNR is in dB. Flicker is in 8-bit sRGB codes, and None without two consecutive references.
    """

    name: str
    conditions: Conditions
    noisy_psnr: float
    psnr: float
    noisy_ssim: float
    ssim: float
    noisy_srgb_psnr: float | None = None
    srgb_psnr: float | None = None
    noisy_srgb_ssim: float | None = None
    srgb_ssim: float | None = None
    noisy_flicker: float | None = None
    flicker: float | None = None
    method: str = ""  # the name of the weights, or the results directory
    scene: str = ""
    # The metrics of each frame, by its name, under the names of the fields above.
    frames: dict[str, dict[str, float]] = field(default_factory=dict, compare=False, repr=False)

    def get_metrics(self) -> dict[str, float]:
        """Return the metrics that are not None, by field name."""
        return {n: value for n in METRIC_FIELDS if (value := getattr(self, n)) is not None}


class ClipScorer:
    """Measures the samples of one clip, in order."""

    def __init__(self) -> None:
        self._previous_errors: dict[int, np.ndarray] = {}  # int16 sRGB, by image index

    def measure_sample(self, sample: Sample) -> list[dict[str, float]]:
        """Return the metrics of each of `sample.outputs`, with those of the noisy frame."""
        reference_codes = sample.render_settings.render_srgb(sample.reference)
        reference_srgb = np.divide(reference_codes, 255, dtype=np.float32)
        rows = []
        for index, mosaic in enumerate([sample.noisy, *sample.outputs]):
            codes = sample.render_settings.render_srgb(mosaic)
            srgb = np.divide(codes, 255, dtype=np.float32)
            row = {
                "psnr": compute_psnr(mosaic, sample.reference),
                "ssim": compute_ssim(mosaic, sample.reference),
                "srgb_psnr": compute_psnr(srgb, reference_srgb),
                "srgb_ssim": compute_ssim(srgb, reference_srgb),
            }
            error = np.subtract(codes, reference_codes, dtype=np.int16)
            if sample.follows_previous:
                change = cv2.norm(error, self._previous_errors[index], cv2.NORM_L1)
                row["flicker"] = change / error.size
            self._previous_errors[index] = error
            rows.append(row)
        noisy_row = {NOISY_PREFIX + name: value for name, value in rows[0].items()}
        return [noisy_row | row for row in rows[1:]]


def compute_means(rows: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Return the mean of each metric over the `rows` that have it."""
    row_list = list(rows)
    return {
        name: fmean(values)
        for name in METRIC_FIELDS
        if (values := [row[name] for row in row_list if name in row])
    }
