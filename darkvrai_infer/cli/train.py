"""The `train` command."""

import shlex
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from .process_setup import init_distributed
from .shared_options import (
    DIRECTORY_TYPE,
    EXISTING_PATH_TYPE,
    POSITIVE_FLOAT_TYPE,
    FiniteFloatRange,
    device_option,
    layout_options,
    pop_file_options,
)

# Duplicated from `model.config`, which is slow to import. A test checks that they match.
PRESET_NAMES = ("fast", "full", "paper")
SWITCHES = (
    "c3", "boss", "measured-noise", "motion", "learned-merge", "realign", "local-norms",
    "bend-conditions", "two-sided", "keep-saturated",
)  # fmt: skip
PRESET_DEFAULT_HELP = "[default: the preset's]"


@click.command()
@click.option("--preset", type=click.Choice(PRESET_NAMES), default="fast", show_default=True)
@click.option(
    "--photos", type=EXISTING_PATH_TYPE, help="A directory of photographs to build scenes from."
)
@click.option(
    "--videos", type=EXISTING_PATH_TYPE, help="A directory of ordinary videos to build scenes from."
)
@click.option(
    "--data", type=EXISTING_PATH_TYPE, help="Noisy clips, or sequences in the challenge's layout."
)
@click.option(
    "--clean",
    type=EXISTING_PATH_TYPE,
    help="The references of --data. Alone, clean RAW video to add simulated noise to.",
)
@click.option(
    "--scene",
    "scenes",
    metavar="NAME",
    multiple=True,
    help="Use only the scenes that match this name or glob pattern. May be repeated.",
)
@click.option(
    "--hold-out",
    metavar="NAME",
    multiple=True,
    help="Validation scenes, as for --scene.  [default: the last by name]",
)
@click.option(
    "--simulated-share",
    type=FiniteFloatRange(0, 1),
    help="Fraction of simulated scenes with --data or --clean.",
)
@click.option(
    "--cache", type=DIRECTORY_TYPE, help="Patch cache for --data.  [default: in --output]"
)
@click.option("--init", metavar="MODEL", help="Fine-tune fast, full, weights or a checkpoint.")
@click.option("--steps", type=click.IntRange(1), help=PRESET_DEFAULT_HELP)
@click.option(
    "--minutes", type=POSITIVE_FLOAT_TYPE, help="Train for this long, instead of --steps."
)
@click.option("--batch", type=click.IntRange(1), help="Global batch size.  [default: 4]")
@click.option(
    "--patch", type=click.Choice(range(32, 257, 32)), help=f"Patch size.  {PRESET_DEFAULT_HELP}"
)
@click.option(
    "--steps-per-scene",
    type=click.IntRange(1),
    help=f"Steps between new scenes.  {PRESET_DEFAULT_HELP}",
)
@click.option(
    "--pool-scenes", type=click.IntRange(1), help=f"Scenes held in memory.  {PRESET_DEFAULT_HELP}"
)
@click.option(
    "--validate-every", type=click.IntRange(1), help="In steps.  [default: a quarter of the run]"
)
@click.option("--validation-scenes", type=click.IntRange(1), help="[default: 48]")
@click.option("--learning-rate", type=POSITIVE_FLOAT_TYPE, help=PRESET_DEFAULT_HELP)
@click.option(
    "--recompute/--no-recompute",
    default=None,
    help=f"Use activation checkpointing.  {PRESET_DEFAULT_HELP}",
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="[default: 0]")
@click.option("--without", type=click.Choice(SWITCHES), multiple=True, help="Disable a component.")
@click.option("--output", type=DIRECTORY_TYPE, help="[default: runs/<preset>]")
@click.option("--compile", "compile_network", is_flag=True, help="Use torch.compile.")
@click.option("--float16", is_flag=True, help="Store the weights as float16.")
@click.option("--workers", type=click.IntRange(0), help="Simulator processes.  [default: auto]")
@device_option
@layout_options
def train(preset: str, init: str | None, **parameters: Any) -> None:
    """Train on simulated or real footage. Repeat the command to resume an interrupted run."""
    options = pop_file_options(parameters)
    from ..training import api

    with init_distributed() as is_main_process:
        result = api.train(
            preset=preset,
            init=init,
            options=options,
            command=_format_command(),
            progress_bar=True,
            **parameters,
        )
    if not is_main_process:
        return
    click.echo(f"Validation: {result.noisy_psnr:.2f} dB noisy, {result.psnr:.2f} dB restored")
    if init and result.final_psnr < result.initial_psnr:
        click.echo(
            f"The run ended at {result.final_psnr:.2f} dB, below the {result.initial_psnr:.2f} dB "
            f"of --init={init}; try a lower --learning-rate or more --steps"
        )
    if not init or result.psnr > result.initial_psnr:
        print_usage_hint(result.path)


def _format_command() -> str:
    """Return this command for the weights' metadata, with a placeholder for each path."""
    context, words = click.get_current_context(), ["darkvrai-infer", "train"]
    for option in context.command.params:
        name = str(option.name)
        if name == "output" or context.get_parameter_source(name) != ParameterSource.COMMANDLINE:
            continue
        for value in context.params[name] if option.multiple else [context.params[name]]:
            if isinstance(value, bool):
                words += option.opts if value else option.secondary_opts
            else:
                is_path = isinstance(value, Path) or (name == "init" and value not in PRESET_NAMES)
                text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value)
                words += [option.opts[0], name.upper() if is_path else shlex.quote(text)]
    return " ".join(words)


def print_usage_hint(weights_path: Path) -> None:
    """Print the `run` command that uses `weights_path`."""
    click.echo(f"Use it: darkvrai-infer run --model {shlex.quote(str(weights_path))} --input CLIP")
