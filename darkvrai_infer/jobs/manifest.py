"""The manifest that `run` writes next to each clip's output.

It records the weights and options, and the input and content of each output file. While a run is
in progress, each rank appends the files that it writes to a log beside the manifest.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import BaseModel

from ..errors import InputError, error_context
from ..formats.directory_scan import MANIFEST_SUFFIX
from ..runtime.atomic import atomic_write, write_bytes
from .fingerprints import FileState, compute_sha256, get_change_time

FORMAT_VERSION = 2
UNKNOWN_STATE = FileState("")  # of an output that a version 1 manifest covers


@dataclass(frozen=True)
class OutputRecord:
    """The fingerprint of an output's input file, and the output's state once it is written."""

    input_fingerprint: str
    state: FileState | None = None


class Manifest(BaseModel):
    """The source, weights, options and files of one clip's output."""

    format_version: int = FORMAT_VERSION
    run_input: str  # the run's --input path: absolute, with links unresolved
    source: str  # the clip's directory or file, likewise
    source_digest: str | None = None  # version 1: of the input names, sizes and modification times
    is_sequence: bool
    last_output: str | None  # None if a later manifest has taken over the clip
    levels: list[float] | None  # output black and white levels, if the format stores none
    pattern: str | None = None  # the Bayer pattern used: from the options, the tags or the image
    conditions: dict[str, Any]
    model: str
    model_sha256: str
    options: dict[str, Any]
    outputs: dict[str, OutputRecord] = {}  # by file name, in frame order
    sidecars: dict[str, str] = {}  # the fingerprint of each copy, by relative path
    frame_errors: dict[int, str] = {}  # by index, of the black frames of a multi-frame output
    lock: str | None = None  # the relative path of the lock file of the run in progress
    log_count: int = 0  # the number of ranks of that run

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        """Load and validate the JSON manifest at `path`, and apply its logs."""
        with error_context(path, "is not a readable manifest"):
            fields = json.loads(path.read_bytes())
            if fields["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"has format_version={fields['format_version']}, which is newer than "
                    f"the supported version {FORMAT_VERSION}; upgrade darkvrai-infer"
                )
            manifest = cls.model_validate(fields)
        for log_path in find_log_paths(path, manifest):
            for line in log_path.read_bytes().splitlines():
                with suppress(ValueError, KeyError, TypeError):  # truncated by a power loss
                    name, *state = json.loads(line)
                    fingerprint = manifest.outputs[name].input_fingerprint
                    manifest.outputs[name] = OutputRecord(fingerprint, FileState(*state))
        return manifest

    def write(self, path: Path) -> None:
        """Write the manifest to `path` atomically."""
        write_bytes(path, json.dumps(self.model_dump(), indent=1).encode())


def read_manifests(directory: Path) -> dict[Path, Manifest]:
    """Load the manifests in `directory`, which need not exist, by path."""
    return {path: Manifest.read(path) for path in sorted(directory.glob(f".*{MANIFEST_SUFFIX}"))}


def get_log_path(manifest_path: Path, rank: int) -> Path:
    """Return the path of the log of `rank`. Appends from several machines would not be atomic."""
    return manifest_path.with_suffix(f".{rank}.log")


def find_log_paths(manifest_path: Path, manifest: Manifest) -> list[Path]:
    """Return the existing logs of the `manifest` at `manifest_path`."""
    log_paths = (get_log_path(manifest_path, rank) for rank in range(manifest.log_count))
    return list(filter(Path.exists, log_paths))


@contextmanager
def write_output(path: Path, log_path: Path) -> Iterator[BinaryIO]:
    """Write `path` as `atomic_write` does, and append its state to the log at `log_path`."""

    def append_state(*state: str | int) -> None:
        with log_path.open("a") as log_file:
            log_file.write(json.dumps([path.name, *state]) + "\n")

    with atomic_write(path) as file:
        yield file
        file.flush()
        sha256 = compute_sha256(Path(file.name))
        append_state(sha256)  # before the rename, so that a kill leaves no unrecorded output
    append_state(sha256, get_change_time(path))
