"""The `merge` command."""

from pathlib import Path
from typing import Any

import click

import darkvrai_infer as dv

from .process_setup import import_torch
from .shared_options import (
    EXISTING_PATH_TYPE,
    FILE_TYPE,
    layout_options,
    model_options,
    pop_file_options,
    restoration_options,
)


@click.command()
@click.option(
    "--input", "source", type=EXISTING_PATH_TYPE, required=True, help="The frames of one burst."
)
@click.option("--output", type=FILE_TYPE, required=True, help="A .dng, .tiff, .png, .pgm or .npy.")
@click.option("--reference", type=int, help="Zero-based frame index.  [default: the sharpest]")
@restoration_options
@click.option("--overwrite", is_flag=True, help="Replace --output if it exists.")
@layout_options
@model_options
def merge(
    source: Path, output: Path, reference: int | None, overwrite: bool, **parameters: Any
) -> None:
    """Merge a burst of any length into one still."""
    options = pop_file_options(parameters)
    import_torch()
    dv.merge_path(
        dv.load_model(**parameters),
        source,
        output,
        options=options,
        reference=reference,
        overwrite=overwrite,
        progress_bar=True,
    )
