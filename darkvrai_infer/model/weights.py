"""Weights files: safetensors with a JSON description in their metadata."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from ..errors import InputError, error_context
from ..runtime.atomic import write_bytes
from .config import PRESETS
from .migrations import FORMAT_VERSION, has_noise_estimator, migrate_config
from .network import DarkVRAI
from .noise_estimator import NoiseEstimator

ESTIMATOR_PREFIX = "noise_estimator."  # of tensor names
NETWORK_PREFIX = "network."  # in a checkpoint
METADATA_KEY = "darkvrai"
MAX_HEADER_SIZE = 100_000_000  # bytes, as in the safetensors format
# The weights are inside the package in a wheel, and next to it in a checkout.
SHIPPED_WEIGHTS_DIRECTORIES = (
    Path(__file__).parents[1] / "pretrained",
    Path(__file__).parents[2] / "weights",
)


@dataclass(frozen=True)
class Weights:
    """The contents of a weights file. `name` is its preset name or path."""

    name: str
    network: DarkVRAI
    noise_estimator: NoiseEstimator
    description: dict[str, Any]  # format_version, config, recipe, data, budget and validation


def write_tensors(path: Path, tensors: Mapping[str, Tensor], description: dict[str, Any]) -> None:
    """Atomically write `tensors` and `description`, adding the format version and checksum."""
    cpu_tensors = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    description = {
        **description,
        "format_version": FORMAT_VERSION,
        "sha256": _compute_sha256(cpu_tensors),
    }
    write_bytes(path, save(cpu_tensors, {METADATA_KEY: json.dumps(description)}))


def read_description(path: Path, *kinds: str) -> dict[str, Any]:
    """Read the metadata of a file from `write_tensors`. `kinds` are "weights" or "checkpoint"."""
    with error_context(path, f"is damaged, or not a safetensors {kinds[0]} file"):
        with path.open("rb") as raw_file:
            if raw_file.read(19) == b"version https://git":
                raise InputError("is a Git LFS pointer, not the file itself; run `git lfs pull`")
            # `safe_open` would need a UTF-8 path. The header is JSON after its 8-byte length.
            raw_file.seek(0)
            header = json.loads(
                raw_file.read(min(int.from_bytes(raw_file.read(8), "little"), MAX_HEADER_SIZE))
            )
        description = json.loads(header.get("__metadata__", {}).get(METADATA_KEY, "{}"))
        if description.get("kind") not in kinds:
            raise InputError(
                f"is not a darkvrai-infer {kinds[0]} file: "
                f"its metadata has kind={description.get('kind')!r}"
            )
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"has format_version={description['format_version']}, which is newer than "
                f"the supported version {FORMAT_VERSION}; upgrade darkvrai-infer"
            )
    return description


def read_tensors(path: Path, *kinds: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read and validate the tensors and the metadata of a file from `write_tensors`."""
    description = read_description(path, *kinds)
    with error_context(path, "is damaged"):
        tensors = load(path.read_bytes())
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError("is damaged: its tensors contain NaN or infinite values")
        if description["sha256"] != _compute_sha256(tensors):
            raise InputError("is damaged: its tensors do not match the sha256 checksum")
    return tensors, description


def pop_prefixed_tensors(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Remove the `tensors` whose names start with `prefix`, and return them without it."""
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors.pop(name) for name in names}


def save_weights(
    path: Path,
    network: DarkVRAI,
    noise_estimator: NoiseEstimator,
    provenance: dict[str, Any],
    float16: bool = False,
) -> None:
    """Write a weights file, with `provenance` merged into its description."""
    description = {**provenance, "kind": "weights", "config": network.config.model_dump()}
    tensors = network.state_dict() | noise_estimator.state_dict(prefix=ESTIMATOR_PREFIX)
    write_tensors(path, {n: t.half() if float16 else t for n, t in tensors.items()}, description)


def load_weights(model: str | Path) -> Weights:
    """Load on the CPU. `model` is a preset's name, or the path of weights or a checkpoint."""
    path = _resolve_weights_path(model)
    tensors, description = read_tensors(path, "weights", "checkpoint")
    estimator_tensors = pop_prefixed_tensors(tensors, ESTIMATOR_PREFIX)
    if not has_noise_estimator(description):
        estimator_tensors = load_shipped_estimator().state_dict()
    with error_context(path, "does not fit the network config in its metadata"):
        config = migrate_config(description)
        if description["kind"] == "checkpoint":
            tensors = pop_prefixed_tensors(tensors, NETWORK_PREFIX)
            description["progress"].pop("log", None)
        if config.min_parameter_count > (count := sum(x.numel() for x in tensors.values())):
            raise InputError(
                f"is damaged: its config has over {config.min_parameter_count:,} parameters, "
                f"but it stores {count:,}"
            )
        network, estimator = DarkVRAI(config), NoiseEstimator()
        network.load_state_dict(tensors)
        estimator.load_state_dict(estimator_tensors)
    return Weights(str(model), network, estimator, description)


def load_shipped_estimator() -> NoiseEstimator:
    """Load the noise estimator of the shipped `fast` weights."""
    return load_weights("fast").noise_estimator


def _resolve_weights_path(model: str | Path) -> Path:
    if isinstance(model, str) and model in PRESETS:
        for directory in SHIPPED_WEIGHTS_DIRECTORIES:
            if (path := directory / f"{model}.safetensors").exists():
                return path
        raise InputError(
            f"no weights are shipped for {model!r}; create them with `train --preset {model}`"
        )
    if not Path(model).is_file():
        raise InputError(
            f"{model}: no such weights file; specify fast, full or a .safetensors file"
        )
    return Path(model)


def _compute_sha256(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
