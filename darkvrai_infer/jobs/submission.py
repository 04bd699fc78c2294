"""Packs restored sequences into the zip that CodaBench scores."""

import io
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import numpy as np

from ..errors import InputError, format_names
from ..formats.challenge import ChallengeSequence
from ..formats.registry import open_frame
from ..options import Options
from ..report.overwrite_check import check_output_file
from ..restore.api import restore_window
from ..restore.model_loader import Model, load_model
from ..runtime.atomic import atomic_write, lock_output
from ..runtime.distributed import ProcessGroup, get_process_group
from ..runtime.prefetch import map_with_prefetch
from ..runtime.progress import create_progress_bar
from .manifest import Manifest
from .sources import PathArguments, find_all_sequences, parse_sources
from .submission_results import find_results, get_sequence_entry_name, index_by_entry_name

log = logging.getLogger(__name__)

CROP_SIZE = 1024
CROP_MARGIN = 128  # pixels of context around the crop, for content that moves into it
MAX_OVERSHOOT = 0.1  # tolerance for restored values outside [0, 1]
MAX_UPLOAD_BYTES = 10**9
ENTRY_SYSTEM, ENTRY_ATTRIBUTES = 3, 0o100644 << 16  # Unix, and a regular file

Entries = Iterator[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class Submission:
    """The zip's path, entry count and size in bytes."""

    path: Path
    count: int
    size: int


def get_crop_start(size: int) -> int:
    """Return the challenge's center crop offset, rounded up to even to keep the Bayer pattern."""
    start = (size - CROP_SIZE) // 2
    return start + start % 2


def pack_submission(
    source: PathArguments = "restored",
    output: str | Path = "submission/submission.zip",
    model: Model | Callable[[], Model] = load_model,
    *,
    allow_mixed: bool = False,
    progress_bar: bool = False,
) -> Submission:
    """Zip the results of every run under `source`, or else restore and zip its .npz sequences.

    The sequences are restored if there are no results, or if any sequence has none. Results of
    different weights or options are packed only with `allow_mixed`.
    """
    sources, output, process_group = parse_sources(source), Path(output), get_process_group()
    if output.suffix.lower() != ".zip":
        raise InputError(f"--output={output}: the file name must end in .zip")
    for path in sources:
        if not path.exists():
            raise InputError(f"{path}: does not exist; use `run` first, or set --input")
    process_group.run_on_main_process(lambda: _check_zip_replaceable(output))
    sequence_paths = find_all_sequences(sources)
    get_model = (lambda: model) if isinstance(model, Model) else model
    if results := find_results(sources, sequence_paths, allow_mixed):
        if sequence_paths:
            _check_results_match_model(results, get_model())
        return process_group.run_on_main_process(
            lambda: _write_zip(output, _read_results(results), len(results), progress_bar)
        )
    if not sequence_paths:
        raise InputError(
            f"{format_names(sources)}: contains neither output of `run` nor .npz sequences"
        )
    sequences = _open_sequences(sequence_paths)
    loaded_model = get_model()
    log.info(f"Restoring the center of each sequence with {loaded_model}")
    entries = _restore_center_crops(sequences, loaded_model, process_group)
    if process_group.world_size > 1:  # finish the collectives first: a failed write would deadlock
        entries = iter([entry for entry in entries if process_group.is_main_process])
    return process_group.run_on_main_process(
        lambda: _write_zip(output, entries, len(sequences), progress_bar)
    )


def _write_zip(output: Path, entries: Entries, entry_count: int, progress_bar: bool) -> Submission:
    with lock_output(output), atomic_write(output) as file, ZipFile(file, "w") as archive:
        for name, crop in create_progress_bar(progress_bar, "entry", entries, total=entry_count):
            data = io.BytesIO()
            np.save(data, crop.clip(0, 1)[None])
            entry = ZipInfo(name)  # default timestamp, so that the zip is reproducible
            entry.create_system, entry.external_attr = ENTRY_SYSTEM, ENTRY_ATTRIBUTES
            archive.writestr(entry, data.getvalue(), ZIP_DEFLATED, 1)
        _check_zip_replaceable(output)
    if (size := output.stat().st_size) > MAX_UPLOAD_BYTES:
        log.warning("Uploads of over about 1 GB have been reported to hang on CodaBench")
    return Submission(output, entry_count, size)


def _check_results_match_model(results: dict[str, tuple[Path, Manifest]], model: Model) -> None:
    """Refuse an input of both sequences and results if the choice between them changes the zip."""
    for path, manifest in results.values():
        if manifest.model_sha256 != model.weights.description["sha256"]:
            raise InputError(
                f"{path}: was restored with {manifest.model}, not --model={model.weights.name}; "
                "set --input to a directory of only results, or of only sequences"
            )


def _check_zip_replaceable(output: Path) -> None:
    check_output_file(output, "a zip of `pack-submission`", _is_submission)


def _is_submission(path: Path) -> bool:
    """Whether every entry of `path` has the suffix, timestamp and attributes of `_write_zip`."""
    try:
        with ZipFile(path) as archive:
            entries = archive.infolist()
    except (ValueError, NotImplementedError, BadZipFile):
        return False
    expected = (".npy", ZipInfo().date_time, ENTRY_SYSTEM, ENTRY_ATTRIBUTES)
    return {(e.filename[-4:], e.date_time, e.create_system, e.external_attr) for e in entries} == {
        expected
    }


def _read_results(results: dict[str, tuple[Path, Manifest]]) -> Entries:
    for name, (path, manifest) in results.items():
        if manifest.options["crop"]:
            raise InputError(f"{path}: was restored only within --crop={manifest.options['crop']}")
        black, white = manifest.levels or (None, None)
        layout = {key: manifest.options[key] for key in ("size", "stride", "packing")}
        options = Options(black=black, white=white, **layout)
        frame = open_frame(path, options, open_frame(path, options).frame_count - 1)
        crop = frame.decode_mosaic()[_get_center_slices(path, frame.shape)]
        if crop.min() < -MAX_OVERSHOOT or crop.max() > 1 + MAX_OVERSHOOT:
            raise InputError(
                f"{path}: values range from {crop.min():g} to {crop.max():g}, not within 0 to 1"
            )
        yield name, crop


def _open_sequences(paths: list[Path]) -> dict[str, ChallengeSequence]:
    paths_by_name = index_by_entry_name([(get_sequence_entry_name(path), path) for path in paths])
    sequences = {name: ChallengeSequence(path) for name, path in paths_by_name.items()}
    for sequence in sequences.values():
        _get_center_slices(sequence.path, sequence.shape)
    return sequences


def _restore_center_crops(
    sequences: dict[str, ChallengeSequence], model: Model, process_group: ProcessGroup
) -> Entries:
    """Yield the crops of all ranks in order. Sequences are assigned to ranks round-robin."""

    def read_crop(sequence: ChallengeSequence) -> list[np.ndarray]:
        return sequence.read_frames(_get_center_slices(sequence.path, sequence.shape, CROP_MARGIN))

    def restore_crop(name: str, frames: list[np.ndarray]) -> tuple[str, np.ndarray]:
        top, left = (min(CROP_MARGIN, get_crop_start(size)) for size in sequences[name].shape)
        restored = restore_window(model, frames, sequences[name].conditions)
        return name, restored[top : top + CROP_SIZE, left : left + CROP_SIZE]

    names = list(sequences)[process_group.rank :: process_group.world_size]
    local_entries = map(
        restore_crop, names, map_with_prefetch(read_crop, (sequences[name] for name in names))
    )
    for _ in range(0, len(sequences), process_group.world_size):
        yield from filter(None, process_group.run_on_all_ranks(lambda: next(local_entries, None)))


def _get_center_slices(path: Path, shape: tuple[int, int], margin: int = 0) -> tuple[slice, slice]:
    if min(shape) < CROP_SIZE:
        raise InputError(
            f"{path}: is {shape[1]}x{shape[0]}, smaller than the {CROP_SIZE}x{CROP_SIZE} crop"
        )
    rows, columns = (
        slice(max(0, start - margin), start + CROP_SIZE + margin)
        for start in map(get_crop_start, shape)
    )
    return rows, columns
