"""Progress bars and count formatting."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from .distributed import get_process_group


def create_progress_bar(
    enabled: bool, unit: str, items: Iterable[Any] | None = None, **options: Any
) -> tqdm:
    """Return a tqdm bar that is displayed only if `enabled`, on rank 0, and on a terminal."""
    disable = None if enabled and get_process_group().is_main_process else True
    return tqdm(items, unit=unit, disable=disable, **options)


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, pluralized unless `count` is 1."""
    return f"{count} {noun}{'s' * (count != 1)}"
