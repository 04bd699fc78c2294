"""The `pack-submission` command."""

from pathlib import Path
from typing import Any

import click

import darkvrai_infer as dv

from .process_setup import init_distributed
from .shared_options import FILE_TYPE, model_options


@click.command()
@click.option(
    "--input",
    "sources",
    type=click.Path(path_type=Path),
    default=["restored"],
    multiple=True,
    show_default=True,
    help="The results of `run`, or the challenge's .npz tree. May be repeated.",
)
@click.option("--output", type=FILE_TYPE, default="submission/submission.zip", show_default=True)
@click.option("--allow-mixed", is_flag=True, help="Accept results of different weights or options.")
@model_options
def pack_submission(
    sources: tuple[Path, ...], output: Path, allow_mixed: bool, **parameters: Any
) -> None:
    """Write the zip for CodaBench. The model's options apply when packing from .npz files."""
    with init_distributed() as is_main_process:
        submission = dv.pack_submission(
            sources,
            output,
            lambda: dv.load_model(**parameters),
            allow_mixed=allow_mixed,
            progress_bar=True,
        )
    if is_main_process:
        click.echo(f"{submission.path}: {submission.count} entries, {submission.size / 1e6:.1f} MB")
