"""Validation scores, and log.csv."""

import csv
import io
import statistics
from collections.abc import Sequence
from pathlib import Path

import torch

from ..imaging.bayer import unpack_bayer
from ..imaging.metrics import compute_psnr, compute_ssim
from ..runtime.atomic import write_bytes
from .examples import Example, extract_block_pairs, predict_batch
from .trainer import Trainer

LOG_COLUMNS = ("step", "seconds", "learning_rate", "loss", "validation_psnr", "validation_ssim")


@torch.no_grad()
def compute_validation_scores(trainer: Trainer, examples: Sequence[Example]) -> dict[str, float]:
    """Return the mean "validation_psnr", in dB, and "validation_ssim" of `examples`."""
    pairs = []
    with torch.compiler.set_stance("force_eager"):  # these shapes are not worth compiling
        for example in examples:
            batch = {name: tensor[None] for name, tensor in example.items()}
            if "variance" in batch:  # simulated; a recorded patch has its whole frame's estimate
                batch["noise"] = trainer.estimator(*extract_block_pairs(batch))
            restored = predict_batch(trainer.network, batch)[0]
            pairs.append((unpack_bayer(restored), unpack_bayer(example["target"])))
    return {
        "validation_psnr": round(statistics.fmean(compute_psnr(*pair) for pair in pairs), 4),
        "validation_ssim": round(statistics.fmean(compute_ssim(*pair) for pair in pairs), 6),
    }


def write_log(path: Path, rows: Sequence[dict[str, float]]) -> None:
    """Atomically write `rows` as CSV, with an empty cell for each missing value."""
    text = io.StringIO()
    writer = csv.DictWriter(text, LOG_COLUMNS)
    writer.writeheader()
    writer.writerows(rows)
    write_bytes(path, text.getvalue().encode())
