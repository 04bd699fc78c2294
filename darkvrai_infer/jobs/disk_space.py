"""Estimates everything that a run writes, and checks it against each file system's free space."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..runtime.atomic import find_existing_ancestor, require_disk_space
from .output_plan import OutputPlan
from .renderings import Renderings

# Sized for frames of pure noise, per pixel of the rendered noisy frame.
MAX_RENDERED_PIXELS = 1920 * 1920
REPORT_BYTES_PER_PIXEL, MAX_REPORT_SIZE = 32, 64_000_000
PREVIEW_BYTES_PER_PIXEL = 1.5
MOVIE_BYTES_PER_PIXEL = 1.5
CONTAINER_SIZE = 1 << 16  # bytes of a page or a video without images


def check_disk_space(
    plans: Sequence[OutputPlan], output_root: Path, renderings: Renderings
) -> None:
    """Raise `InputError` unless the frames, sidecars and renderings of `plans` fit."""
    sizes = [(output_root, sum(map(_estimate_plan_size, plans)))]
    pixel_counts = [min(math.prod(plan.job.shape), MAX_RENDERED_PIXELS) for plan in plans]
    if renderings.report:
        size = min(REPORT_BYTES_PER_PIXEL * sum(pixel_counts), MAX_REPORT_SIZE)
        sizes.append((renderings.report.parent, CONTAINER_SIZE + size))
    if renderings.preview:  # all clips have the size of the first
        frame_count = sum(len(plan.job.frame_range) for plan in plans)
        size = int(PREVIEW_BYTES_PER_PIXEL * pixel_counts[0] * frame_count)
        sizes.append((renderings.preview.parent, CONTAINER_SIZE + size))
    if renderings.movie:
        job = plans[0].job
        size = int(MOVIE_BYTES_PER_PIXEL * math.prod(job.shape) * len(job.frame_range))
        sizes.append((renderings.movie.parent, CONTAINER_SIZE + size))
    sizes_by_device: Counter[int] = Counter()
    for directory, size in sizes:
        device = find_existing_ancestor(directory).stat().st_dev
        sizes_by_device[device] += size
        require_disk_space(directory, sizes_by_device[device])


def _estimate_plan_size(plan: OutputPlan) -> int:
    """Return the net growth in bytes of the output directory, at its peak."""
    job, outdated_paths = plan.job, set(plan.outdated_paths)

    def is_written(path: Path) -> bool:
        return path in outdated_paths or not path.exists()

    size = -sum(map(_get_file_size, outdated_paths))
    if not job.container_path or is_written(job.container_path):
        size += sum(job.output_sizes[i] for i in job.frame_range if is_written(job.outputs[i]))
        if job.container_path:  # it is joined while its parts exist
            size += sum(job.output_sizes[index] for index in job.frame_range)
    for sidecar in job.clip.sidecars:
        target = job.outputs[0].parent / sidecar.relative_to(job.clip.files[0].parent)
        size += max(0, _get_file_size(sidecar) - _get_file_size(target))
    return size


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # a missing file, or a dangling link
        return 0
