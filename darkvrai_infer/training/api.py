"""Starts a training run from a preset and the options of the `train` command."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError, error_context
from ..model.config import PRESETS, SWITCHES
from ..model.network import DarkVRAI
from ..model.weights import load_weights
from . import loop
from .checkpoint import read_legacy_settings
from .recipe import FINE_TUNING_RATE_FACTOR, RECIPES, Recipe

PATH_PARAMETERS = ("photos", "videos", "data", "clean", "cache")


def train(
    output: str | Path | None = None,
    *,
    preset: str = "fast",
    init: str | Path | None = None,
    patch: int | None = None,
    without: Sequence[str] = (),
    **parameters: Any,
) -> loop.TrainingResult:
    """Train or resume the run in the directory `output`, by default `runs/<preset>`.

    Keywords are the options of the command, such as `data`, `clean`, `hold_out` and `steps`.
    `scenes` is `--scene`, and `options` is an `Options` with the levels and layout of the files.
    """
    parameters = {name: value for name, value in parameters.items() if value is not None}
    parameters |= {name: Path(parameters[name]) for name in PATH_PARAMETERS if name in parameters}
    disabled_names = [name.replace("-", "_") for name in without]
    if preset not in PRESETS or not set(disabled_names) <= set(SWITCHES):
        raise InputError(f"unknown name in preset={preset!r} or without={without!r}")
    _check_combination(parameters)
    output_directory = Path(output) if output else Path("runs", preset)
    config, recipe, weights = PRESETS[preset], RECIPES[preset], load_weights(init) if init else None
    if weights:
        config, rate = weights.network.config, recipe.learning_rate * FINE_TUNING_RATE_FACTOR
        recipe = recipe.model_copy(update={"learning_rate": rate})
    if legacy_settings := read_legacy_settings(output_directory):
        config, recipe = legacy_settings
        if weights and weights.network.config != config:  # the checkpoint replaces its parameters
            weights = replace(weights, network=DarkVRAI(config))
    config = config.model_copy(update=dict.fromkeys(disabled_names, False))
    overrides = {name: parameters.pop(name) for name in Recipe.model_fields if name in parameters}
    if patch:
        overrides["crop"] = patch // 2
    with error_context("train", "has an invalid option"):
        recipe = Recipe.model_validate(recipe.model_dump() | overrides)
    return loop.train(config, recipe, output_directory, init=weights, **parameters)


def _check_combination(parameters: dict[str, Any]) -> None:
    if "steps" in parameters and "minutes" in parameters:
        raise InputError(
            f"set --steps={parameters['steps']} or --minutes={parameters['minutes']:g}, not both"
        )
    source = next((name for name in ("data", "clean") if name in parameters), None)
    for name in ("photos", "videos"):
        if source and name in parameters and not parameters.get("simulated_share"):
            raise InputError(
                f"--{name}={parameters[name]} is unused with --{source}={parameters[source]}; "
                "set --simulated-share above 0, for example to 0.5"
            )
