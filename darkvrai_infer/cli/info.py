"""The `info` command."""

import json
from typing import Any

import click

from .shared_options import layout_options, pop_file_options


@click.command()
@click.argument("path")
@click.option("--noise", is_flag=True, help="Print the noise model, in the sensor's codes.")
@click.option("--json", "as_json", is_flag=True, help="Print it as one JSON line for each clip.")
@layout_options
def info(path: str, noise: bool, as_json: bool, **parameters: Any) -> None:
    """Describe a clip, a tree of clips, a weights file, `fast` or `full`."""
    if as_json and not noise:
        raise click.UsageError("--json requires --noise.")
    from ..jobs.info import describe_noise, describe_path, measure_noise

    options = pop_file_options(parameters)
    if as_json:
        lines = [json.dumps(record) for record in measure_noise(path, options)]
        click.echo("\n".join(lines))
        return
    for line in (describe_noise if noise else describe_path)(path, options):
        click.echo(line)
