"""The HTML report: a single file with embedded images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ..restore.journal import STAGES, Journal
from ..runtime.atomic import write_bytes
from .figures import Figures
from .overwrite_check import GENERATOR_SIGNATURE, check_replaceable

MAX_FIGURE_COUNT = 3  # clips with figures
MAX_FIGURE_PIXELS = 26_000_000  # total over those clips; limits write and load time


def count_clips_with_figures(shapes: Sequence[tuple[int, int]]) -> int:
    """Return how many leading frames, of (height, width) `shapes`, get figures."""
    cumulative_pixel_counts = (
        sum(height * width for height, width in shapes[: index + 1])
        for index in range(len(shapes[:MAX_FIGURE_COUNT]))
    )
    return min(
        len(shapes), max(1, sum(total <= MAX_FIGURE_PIXELS for total in cumulative_pixel_counts))
    )


def write_page(
    path: Path,
    source: Path,
    model: str,
    figures: Mapping[str, Figures],
    journals: Sequence[Journal],
    **tables: Any,
) -> None:
    """Write the report. `tables` sets `scores`, `side_by_side`, `clips` and `failures`."""
    seconds = {
        stage: sum(journal.seconds.get(stage, 0) for journal in journals) for stage in STAGES
    }
    template = Path(__file__).with_name("page.html").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        generator_signature=GENERATOR_SIGNATURE,
        title=source.absolute().name,
        model=model,
        figures=figures,
        seconds={stage: duration for stage, duration in seconds.items() if duration},
        timed_frame_count=sum(len(journal.noises) for journal in journals),
        **tables,
    )
    check_replaceable(path)
    write_bytes(path, page.encode(errors="replace"))  # a file name may not be valid UTF-8
