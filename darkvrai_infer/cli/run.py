"""The `run` command."""

from pathlib import Path
from typing import Any

import click

import darkvrai_infer as dv

from ..options import OUTPUT_FORMATS
from .process_setup import import_torch, init_distributed
from .shared_options import (
    DIRECTORY_TYPE,
    EXISTING_PATH_TYPE,
    FILE_TYPE,
    layout_options,
    model_options,
    pop_file_options,
    restoration_options,
)


@click.command()
@click.option(
    "--input",
    "sources",
    type=EXISTING_PATH_TYPE,
    required=True,
    multiple=True,
    help="Frames, a file, or a tree. May be repeated.",
)
@click.option("--output", type=DIRECTORY_TYPE, help="[default: restored/<input name>]")
@click.option("--sensor", help="s01 to s14, for the challenge's sensors.")
@click.option("--lux", type=float, help="The scene's illuminance.")
@click.option(
    "--fps", type=float, help="The frame rate, also written to DNG.  [default: from the files]"
)
@click.option("--strength", type=float, help="From 0, the input, to 1.  [default: 1]")
@click.option("--chroma-strength", type=float, help="For color noise.  [default: --strength]")
@restoration_options
@click.option("--format", type=click.Choice(OUTPUT_FORMATS), help="[default: the input's]")
@click.option(
    "--report",
    is_flag=False,
    flag_value="",
    metavar="[FILE]",
    help="Write an HTML page of the result.  [FILE: report.html in --output]",
)
@click.option(
    "--overwrite", is_flag=True, help="Replace results of other weights, options or inputs."
)
@click.option("--preview", type=FILE_TYPE, help="Write a side-by-side .mp4 video.")
@click.option("--movie", type=FILE_TYPE, help="Write a finished .mov (ProRes) or .mp4 (H.264).")
@click.option(
    "--exposure", type=float, help="Of the movie, preview and report, in stops.  [default: auto]"
)
@layout_options
@model_options
def run(
    sources: tuple[Path, ...],
    output: Path | None,
    sensor: str | None,
    lux: float | None,
    fps: float | None,
    report: str | None,
    preview: Path | None,
    movie: Path | None,
    exposure: float | None,
    overwrite: bool,
    **parameters: Any,
) -> None:
    """Restore DNG, camera RAW, TIFF, PNG, PGM, .npy, dumps, or the challenge's .npz."""
    conditions, options = dv.Conditions(sensor, lux, fps), pop_file_options(parameters)
    import_torch()
    with init_distributed():
        dv.restore_path(
            dv.load_model(**parameters),
            sources,
            output,
            conditions,
            options,
            report=report or report is not None,
            preview=preview,
            movie=movie,
            exposure=exposure,
            overwrite=overwrite,
            progress_bar=True,
        )
