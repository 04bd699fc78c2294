"""Checkpoints: both modules, their optimizers and the run's progress, in one safetensors file."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, error_context
from ..model.config import ModelConfig
from ..model.migrations import FORMAT_VERSION, get_first_version, migrate_config
from ..model.weights import (
    ESTIMATOR_PREFIX,
    NETWORK_PREFIX,
    pop_prefixed_tensors,
    read_description,
    read_tensors,
    write_tensors,
)
from .recipe import Recipe
from .trainer import Trainer

CHECKPOINT_NAME = "checkpoint.safetensors"
ESTIMATOR_OPTIMIZER_PREFIX = "estimator_optimizer."  # the network's optimizer has no prefix
# Before format version 5, the shipped weights differed, and recordings had no digest.
LEGACY_UNCHECKED_SETTINGS = ("started_from", "teachers", "sequences_sha256")


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    log: list[dict[str, float]] = field(default_factory=list)  # the rows of log.csv


@dataclass
class TrainingState:
    trainer: Trainer
    data_description: dict[str, Any]
    progress: Progress = field(default_factory=Progress)
    pool_noise: Tensor = field(default_factory=lambda: torch.zeros(0, 3))  # by pool slot
    first_version: int = FORMAT_VERSION  # the file format version at the start of the run

    @property
    def settings(self) -> dict[str, Any]:
        """The config, recipe and data set, which determine the result."""
        return {
            **self.trainer.network.config.model_dump(mode="json"),
            **self.trainer.recipe.model_dump(),
            "data set": self.data_description,
        }

    def save_checkpoint(self, path: Path) -> None:
        """Write the checkpoint to `path` atomically."""
        trainer = self.trainer
        estimator_state = trainer.estimator_learner.get_optimizer_tensors()
        tensors = {
            **trainer.network.state_dict(prefix=NETWORK_PREFIX),
            **trainer.estimator.state_dict(prefix=ESTIMATOR_PREFIX),
            **trainer.network_learner.get_optimizer_tensors(),
            **{ESTIMATOR_OPTIMIZER_PREFIX + name: x for name, x in estimator_state.items()},
            "pool_noise": self.pool_noise,
        }
        description = {
            "kind": "checkpoint",
            "first_version": self.first_version,
            "settings": self.settings,
            "progress": asdict(self.progress),
        }
        write_tensors(path, tensors, description)

    def load_checkpoint(self, path: Path) -> None:
        """Restore the checkpoint at `path`, whose settings must match `self.settings`."""
        tensors, description = read_tensors(path, "checkpoint")
        self.first_version = get_first_version(description)
        with error_context(path):
            self._check_settings(description["settings"])
        self.data_description |= description["settings"]["data set"]
        self.progress = Progress(**description["progress"])
        self.pool_noise, trainer = tensors.pop("pool_noise", self.pool_noise), self.trainer
        with error_context(path, "its tensors do not match the network to train"):
            trainer.network.load_state_dict(pop_prefixed_tensors(tensors, NETWORK_PREFIX))
            if estimator_tensors := pop_prefixed_tensors(tensors, ESTIMATOR_PREFIX):
                trainer.estimator.load_state_dict(estimator_tensors)
            trainer.estimator_learner.load_optimizer_tensors(
                pop_prefixed_tensors(tensors, ESTIMATOR_OPTIMIZER_PREFIX)
            )
            trainer.network_learner.load_optimizer_tensors(tensors)

    def _check_settings(self, stored_settings: dict[str, Any]) -> None:
        stored, requested = (
            {name: value for name, value in (x | x["data set"]).items() if name != "data set"}
            for x in (self.settings | stored_settings, self.settings)
        )
        if self.first_version < FORMAT_VERSION:
            for name in LEGACY_UNCHECKED_SETTINGS:
                stored[name] = requested[name] = None
        for name in ("steps", "minutes"):  # a run may be extended
            if stored[name] and requested[name]:
                stored[name] = max(stored[name], requested[name])
        if names := [
            name for name in stored | requested if stored.get(name) != requested.get(name)
        ]:
            stored_text, requested_text = (
                ", ".join(f"{name}={settings.get(name)}" for name in names)
                for settings in (stored, requested)
            )
            raise InputError(
                f"cannot resume: the checkpoint has {stored_text}, but this run has "
                f"{requested_text}; pass the stored options and data, "
                "or set --output to another directory"
            )


def read_legacy_settings(output: Path) -> tuple[ModelConfig, Recipe] | None:
    """Return the config and recipe of a run in `output` that began under an earlier format version.

    The presets have changed since, so such a run resumes with its stored values instead.
    """
    path = output / CHECKPOINT_NAME
    description = read_description(path, "checkpoint") if path.exists() else None
    if description is None or get_first_version(description) == FORMAT_VERSION:
        return None
    with error_context(path, "has invalid settings"):
        recipe = Recipe.model_validate(description["settings"], extra="ignore")
        return migrate_config(description), recipe
