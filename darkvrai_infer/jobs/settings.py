"""Records the weights and options that determine an output, and compares them by value."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..formats.registry import FORMATS_BY_SUFFIX
from ..options import DEFAULT_OPTIONS, MONOCHROME
from ..restore.model_loader import Model
from .manifest import Manifest, OutputRecord
from .planning import Job
from .sources import make_absolute


def build_manifest(
    job: Job, model: Model, run_input: Path, fingerprints: Mapping[str, str]
) -> Manifest:
    """Describe `job`. `fingerprints` maps each output name to its input's fingerprint."""
    options = asdict(job.options) | {"dark": job.dark.digest if job.dark else None}
    if not job.container_path:
        del options["frames"]  # a frame's output does not depend on the range
    options |= {n: getattr(model, n) for n in ("tile", "half", "keep_hot_pixels", "ensemble")}
    # DNG stores its levels; other formats have those of the options unless they are converted.
    is_dng = _get_output_format_name(job) == "DNG"
    has_both_levels = None not in (job.options.black, job.options.white)
    levels = job.levels or (job.options.get_levels() if has_both_levels and not is_dng else None)
    return Manifest(
        run_input=str(make_absolute(run_input)),
        source=str(make_absolute(job.clip.source)),
        is_sequence=job.clip.is_sequence,
        last_output=(job.container_path or job.outputs[-1]).name,
        levels=list(levels) if levels else None,
        pattern=job.pattern,
        conditions=asdict(job.conditions),
        model=model.weights.name,
        model_sha256=model.weights.description["sha256"],
        options=options,
        outputs={name: OutputRecord(fingerprint) for name, fingerprint in fingerprints.items()},
    )


def list_differences(job: Job, current: Manifest, previous: Manifest) -> list[str]:
    """Describe each setting of `previous` that has another effect on `job` than `current`'s."""
    old, new = (_resolve_settings(job, manifest) for manifest in (previous, current))
    names = [name for name in sorted(old.keys() | new) if old.get(name) != new.get(name)]
    if previous.options.get("pattern") == current.options["pattern"] and not previous.pattern:
        names = [name for name in names if name != "pattern"]  # version 1 does not record it
    differences = describe_differences(current, previous, names)
    old_levels, new_levels = (manifest.levels or [0, 1] for manifest in (previous, current))
    if not differences and old_levels != new_levels:
        return ["other black and white levels"]
    return differences


def describe_differences(current: Manifest, previous: Manifest, names: Iterable[str]) -> list[str]:
    """Describe a difference in the weights, and those among the options or conditions `names`."""
    old, new = get_settings(previous), get_settings(current)
    differences = [
        f"{n}={old.get(n)} (not {new.get(n)})" for n in names if old.get(n) != new.get(n)
    ]
    if current.model_sha256 != previous.model_sha256:
        old_weights, new_weights = (f"{m.model} {m.model_sha256[:8]}" for m in (previous, current))
        differences.insert(0, f"other weights ({old_weights}, not {new_weights})")
    return differences


def get_settings(manifest: Manifest) -> dict[str, Any]:
    """Return the conditions and options as JSON values. Options added later have their defaults."""
    defaults = asdict(DEFAULT_OPTIONS) | {"ensemble": False}
    return json.loads(json.dumps(defaults | manifest.conditions | manifest.options))


def covers_selection(job: Job, current: Manifest, previous: Manifest) -> bool:
    """Whether the crop and container range of `current` contain those of `previous`."""
    old, new = (_resolve_settings(job, manifest) for manifest in (previous, current))
    return all(
        outer.start <= inner.start and inner.stop <= outer.stop
        for outer, inner in zip(
            (new["frames"], *new["crop"]), (old["frames"], *old["crop"]), strict=True
        )
    )


def _get_output_format_name(job: Job) -> str:
    return FORMATS_BY_SUFFIX[(job.container_path or job.outputs[0]).suffix.lower()].name


def _resolve_settings(job: Job, manifest: Manifest) -> dict[str, Any]:
    """Replace each default and open-ended option by the value that it has for `job`."""
    settings = get_settings(manifest)
    left, top, width, height = settings["crop"] or (0, 0, *job.shape[::-1])
    settings["crop"] = (
        range(job.shape[0])[top // 2 * 2 : top + height],
        range(job.shape[1])[left // 2 * 2 : left + width],
    )
    settings["frames"] = range(len(job.inputs))[slice(*settings["frames"])]
    settings["pattern"] = manifest.pattern or settings["pattern"]
    if settings["chroma_strength"] == settings["strength"] or settings["pattern"] == MONOCHROME:
        settings["chroma_strength"] = None
    format_name = _get_output_format_name(job)
    if format_name != "npy":  # `--format npy` also selects the dtype
        settings["format"] = format_name
    return settings
