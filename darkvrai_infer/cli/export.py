"""The `export` command."""

import logging
from pathlib import Path

import click

import darkvrai_infer as dv

from ..options import PATTERNS
from .process_setup import import_torch
from .shared_options import FILE_TYPE, SIZE_TYPE, weights_option


@click.command()
@click.option("--size", type=SIZE_TYPE, required=True, help="Frame size.")
@click.option(
    "--pattern",
    type=click.Choice(PATTERNS, case_sensitive=False),
    default="RGGB",
    show_default=True,
)
@click.option("--output", type=FILE_TYPE, default="model.onnx", show_default=True)
@weights_option
def export(size: tuple[int, int], pattern: str, output: Path, model: str) -> None:
    """Write the denoiser as one ONNX file, from ten frames to the restored last one."""
    import_torch()
    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    click.echo(dv.export_onnx(dv.load_model(model, "cpu"), output, size, pattern))
