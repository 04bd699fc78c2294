"""Divides the missing frames of a run among the ranks, and restores this rank's share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from ..errors import InputError
from ..formats.clips import Clip
from ..restore.journal import Journal
from ..restore.model_loader import Model
from ..runtime.distributed import ProcessGroup
from ..runtime.progress import create_progress_bar
from ..sensor.filter_layout import LayoutError
from .manifest import get_log_path
from .planning import Job
from .streaming import restore_challenge_sequence, restore_frame_range


@dataclass
class ShardResult:
    """One rank's outcome for one job."""

    frame_errors: dict[int, str]
    journal: Journal = field(default_factory=Journal)
    error: str | None = None  # stopped the job


def restore_shards(
    model: Model,
    jobs: Sequence[Job],
    missing_indices: Sequence[list[int]],
    manifest_paths: Mapping[Clip, Path],
    process_group: ProcessGroup,
    progress_bar: bool,
) -> list[ShardResult]:
    """Restore this rank's shard of the `missing_indices` of each job. Return a result per job."""
    shards = []
    for job_index, indices in enumerate(missing_indices):
        shard_index = (process_group.rank + job_index) % process_group.world_size
        start, stop = (
            len(indices) * boundary // process_group.world_size
            for boundary in (shard_index, shard_index + 1)
        )
        shards.append(indices[start:stop])
    results = [ShardResult(job.frame_errors) for job in jobs]
    with create_progress_bar(progress_bar, "frame", total=sum(map(len, shards))) as progress:
        for job, shard, result in zip(jobs, shards, results, strict=True):
            log_path = get_log_path(manifest_paths[job.clip], process_group.rank)
            try:
                for frame_range in _iter_consecutive_ranges(shard):
                    for _ in (
                        restore_challenge_sequence(model, job, result.journal, log_path)
                        if job.clip.is_sequence
                        else restore_frame_range(model, job, frame_range, result.journal, log_path)
                    ):
                        progress.update()
            except LayoutError as error:
                result.error = f"{job.clip.source}: {error}"
            except InputError as error:
                result.error = str(error)
    return results


def _iter_consecutive_ranges(indices: list[int]) -> Iterator[range]:
    # Within a range of consecutive frames, frame index minus list position is constant.
    for _, pairs in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]):
        consecutive_indices = [index for _, index in pairs]
        yield range(consecutive_indices[0], consecutive_indices[-1] + 1)
