"""The `demo` command."""

from pathlib import Path
from typing import Any

import click

import darkvrai_infer as dv

from .shared_options import DIRECTORY_TYPE, model_options


@click.command()
@click.option("--output", type=DIRECTORY_TYPE, default="demo", show_default=True)
@model_options
def demo(output: Path, **parameters: Any) -> None:
    """Simulate a small low-light DNG clip, restore it, and write a comparison image."""
    from ..jobs.demo import run_demo

    result = run_demo(dv.load_model(**parameters), output)
    gain = result.psnr - result.noisy_psnr
    click.echo(f"{result.noisy_psnr:.1f} dB noisy, {result.psnr:.1f} dB restored: +{gain:.1f} dB")
    click.echo(f"Before and after: {result.image_path}")
