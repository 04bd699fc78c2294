"""The `adapt` command."""

from pathlib import Path
from typing import Any

import click

import darkvrai_infer as dv

from .shared_options import (
    EXISTING_PATH_TYPE,
    FILE_TYPE,
    POSITIVE_FLOAT_TYPE,
    device_option,
    layout_options,
    pop_file_options,
)
from .train import print_usage_hint


@click.command()
@click.option(
    "--input",
    "sources",
    type=EXISTING_PATH_TYPE,
    required=True,
    multiple=True,
    help="Noisy footage. May be repeated.",
)
@click.option("--output", type=FILE_TYPE, required=True, help="The weights file to write.")
@click.option("--minutes", type=POSITIVE_FLOAT_TYPE, default=3.0, show_default=True)
@click.option("--model", default="fast", show_default=True, help="The initial weights.")
@layout_options
@device_option
def adapt(sources: tuple[Path, ...], output: Path, minutes: float, **parameters: Any) -> None:
    """Learn a camera's noise from its own noisy footage."""
    options = pop_file_options(parameters)
    result = dv.adapt(
        dv.load_model(**parameters), sources, output, minutes, options, progress_bar=True
    )
    click.echo(f"Estimated on held-out frames: {result.gain:+.2f} dB after {result.steps} steps")
    if not result.improved:
        click.echo("The gain is not significant, so the file contains the initial weights")
    print_usage_hint(output)
