"""Decides, without writing, which existing files a job keeps or replaces, or that it is refused."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError, format_names
from ..formats.directory_scan import MANIFEST_SUFFIX
from ..runtime.atomic import hold_lock
from .manifest import Manifest, read_manifests
from .manifest_migration import migrate_manifest
from .planning import Job
from .settings import covers_selection, list_differences

RUN_LOCK_PATTERN = re.compile(r"\.darkvrai\.[0-9a-f]+\.lock")
OTHER_OUTPUT_HINT = "set --output to another directory"


@dataclass(frozen=True)
class OutputPlan:
    """The changes to an output directory that precede the restoration of `job`."""

    job: Job
    manifest_path: Path
    manifest: Manifest  # includes the states of the outputs that are kept
    predecessors: dict[Path, Manifest]  # the manifests that list any of the same outputs
    outdated_paths: list[Path]  # the outputs to delete
    renamed_from: Manifest | None  # covers the same inputs and settings under other names


class OutputDirectory:
    """The manifests of one directory, indexed by output name and by input content."""

    def __init__(self, path: Path) -> None:
        self.path, self.manifests = path, read_manifests(path)
        self._paths_by_output, self._by_inputs = defaultdict(list), defaultdict(list)
        for manifest_path, manifest in self.manifests.items():
            self._by_inputs[_get_input_fingerprints(manifest)].append(manifest)
            for name in manifest.outputs:
                self._paths_by_output[name].append(manifest_path)

    def plan_outputs(self, job: Job, manifest: Manifest, overwrite: bool) -> OutputPlan:
        """Validate the outputs of `job`, which `manifest` describes, against the existing files.

        Only recorded outputs may be replaced, and only if `overwrite` is set.
        """
        paths = {path for name in manifest.outputs for path in self._paths_by_output.get(name, ())}
        predecessors = {path: self.manifests[path] for path in sorted(paths)}
        fingerprints = {name: record.input_fingerprint for name, record in manifest.outputs.items()}
        predecessors = predecessors or migrate_manifest(job, fingerprints, self.manifests)
        existing_names = [name for name in manifest.outputs if os.path.lexists(self.path / name)]
        self._check_ownership(job, existing_names, predecessors)
        manifest, differences = manifest.model_copy(deep=False), []
        manifest.outputs, manifest.sidecars = dict(manifest.outputs), {}
        for previous in predecessors.values():
            manifest.sidecars |= previous.sidecars
            if names := [name for name in existing_names if name in previous.outputs]:
                differences += self._compare_outputs(job, manifest, previous, names)
        if differences:
            self._check_replacement(job, manifest, existing_names, predecessors)
            if not overwrite:
                raise InputError(
                    f"{self.path}: contains output produced with {', '.join(differences)}; "
                    f"pass --overwrite to replace it, or {OTHER_OUTPUT_HINT}"
                )
            outdated_names = existing_names
        else:
            outdated_names = [name for name in existing_names if _is_empty(self.path / name)]
            for previous in predecessors.values():
                manifest.frame_errors = previous.frame_errors
                for name in previous.outputs.keys() & existing_names:
                    state = previous.outputs[name].state
                    manifest.outputs[name] = replace(manifest.outputs[name], state=state)
        digest = hashlib.sha256(ascii(sorted(manifest.outputs)).encode()).hexdigest()
        return OutputPlan(
            job,
            self.path / f".{digest[:16]}{MANIFEST_SUFFIX}",
            manifest,
            predecessors,
            [self.path / name for name in outdated_names],
            None if predecessors else self._find_renamed_clip(job, manifest),
        )

    def _check_ownership(
        self, job: Job, existing_names: list[str], predecessors: Mapping[Path, Manifest]
    ) -> None:
        """Refuse outputs that a running process has locked, and files that no manifest lists."""
        for previous in predecessors.values():
            lock_path = self.path / (previous.lock or "")
            if RUN_LOCK_PATTERN.fullmatch(lock_path.name) and lock_path.exists():
                with hold_lock(lock_path, self.path):  # also removes the file of a killed process
                    pass
        input_ids = set(map(_get_file_id, job.clip.files)) - {None} if existing_names else set()
        for name in existing_names:
            if _get_file_id(self.path / name) in input_ids:
                raise InputError(
                    f"{self.path / name}: the output would overwrite this input; "
                    + OTHER_OUTPUT_HINT
                )
            if not any(name in previous.outputs for previous in predecessors.values()):
                raise self._make_foreign_file_error(job, name)

    def _compare_outputs(
        self, job: Job, manifest: Manifest, previous: Manifest, names: list[str]
    ) -> list[str]:
        """Describe how the settings and the inputs of the outputs `names` differ in `previous`."""
        differences = list_differences(job, manifest, previous)
        input_names = dict(zip((p.name for p in job.outputs), job.inputs, strict=True))
        changed_names = {
            input_names.get(name, job.inputs[0])[0].name: None
            for name in names
            if previous.outputs[name].input_fingerprint != manifest.outputs[name].input_fingerprint
        }
        if changed_names:
            differences.insert(0, f"other input files ({format_names(list(changed_names))})")
        return differences

    def _check_replacement(
        self,
        job: Job,
        manifest: Manifest,
        existing_names: list[str],
        predecessors: Mapping[Path, Manifest],
    ) -> None:
        """Refuse to replace the outputs of another clip, or of a larger selection."""
        selected_names = {path.name for path in job.result_paths}
        is_smaller = not job.container_path and not selected_names.issuperset(existing_names)
        for previous in predecessors.values():
            names = [name for name in existing_names if name in previous.outputs]
            source = Path(previous.source)
            is_other_clip = (
                source.exists()
                and _get_file_id(source) != _get_file_id(job.clip.source)
                and not has_common_input(manifest, previous)
            )
            for name in names:
                if is_other_clip or not previous.outputs[name].state:
                    raise self._make_foreign_file_error(job, name)
            is_smaller |= bool(names) and not covers_selection(job, manifest, previous)
        if is_smaller:
            raise InputError(
                f"{self.path}: --frames={job.options.format_frames()} and "
                f"--crop={job.options.format_crop()} select less than the existing output covers; "
                + OTHER_OUTPUT_HINT
            )

    def _find_renamed_clip(self, job: Job, manifest: Manifest) -> Manifest | None:
        suffix = Path(manifest.last_output or "").suffix
        for previous in self._by_inputs.get(_get_input_fingerprints(manifest), ()):
            has_same_format = previous.last_output and Path(previous.last_output).suffix == suffix
            if has_same_format and not list_differences(job, manifest, previous):
                return previous
        return None

    def _make_foreign_file_error(self, job: Job, name: str) -> InputError:
        return InputError(
            f"{self.path / name}: exists, and was not restored from {job.clip.source}; "
            f"move it, or {OTHER_OUTPUT_HINT}"
        )


def has_common_input(first: Manifest, second: Manifest) -> bool:
    """Whether an input of `first` has the same content as an input of `second`."""
    return not set(_get_input_fingerprints(first)).isdisjoint(_get_input_fingerprints(second))


def _get_input_fingerprints(manifest: Manifest) -> tuple[str, ...]:
    return tuple(record.input_fingerprint for record in manifest.outputs.values())


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def _get_file_id(path: Path) -> tuple[int, int] | Path | None:
    """Return the device and inode, or the resolved path on a file system without inodes."""
    try:
        stat_result = path.stat()
    except OSError:  # a dangling link
        return None
    return (stat_result.st_dev, stat_result.st_ino) if stat_result.st_ino else path.resolve()
