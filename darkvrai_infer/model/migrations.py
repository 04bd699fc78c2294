"""Migrations for weights and checkpoints of earlier format versions."""

from typing import Any

from .config import ModelConfig

FORMAT_VERSION = 5


def migrate_config(description: dict[str, Any]) -> ModelConfig:
    """The config in the metadata of weights or a checkpoint. Versions 1 and 2 lack `realign`."""
    if description["kind"] == "checkpoint":
        fields = {"realign": False, **description["settings"]}
        return ModelConfig.model_validate(fields, extra="ignore")
    return ModelConfig.model_validate({"realign": False, **description["config"]})


def has_noise_estimator(description: dict[str, Any]) -> bool:
    """True if the file with this metadata stores its own noise estimator."""
    return description["format_version"] >= (4 if description["kind"] == "weights" else 5)


def get_first_version(description: dict[str, Any]) -> int:
    """The format version under which the run of the checkpoint with this metadata began."""
    return description.get("first_version", description["format_version"])
