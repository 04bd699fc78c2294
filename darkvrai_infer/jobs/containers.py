"""Joins the per-frame part files of a multi-frame output, which exist so that a run can resume."""

import shutil
from pathlib import Path

import numpy as np

from .manifest import write_output
from .planning import Job


def join_container_parts(job: Job, log_path: Path) -> None:
    """Write `job.container_path` unless it exists, and delete the parts.

    An invalid frame is written as black, so that all others keep their indices.
    """
    assert job.container_path
    if not job.container_path.exists():
        valid_index = next(index for index in job.frame_range if index not in job.frame_errors)
        with write_output(job.container_path, log_path) as file:
            file.write(job.open_input_frame(valid_index).make_header(len(job.frame_range)))
            for index in job.frame_range:
                if index in job.frame_errors:
                    valid_frame = job.open_input_frame(valid_index)
                    valid_frame.write_mosaic(np.zeros_like(valid_frame.decode_mosaic()), file)
                else:
                    with job.outputs[index].open("rb") as part:
                        shutil.copyfileobj(part, file)
    for part_path in job.outputs:
        part_path.unlink(missing_ok=True)
