"""Process-wide setup that only the CLI performs."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("darkvrai_infer")


def import_torch() -> None:
    """Import `torch` with the garbage collector disabled, then call `gc.freeze()`.

    This saves about 0.5 s of collection time.
    """
    if "torch" not in sys.modules:
        gc.disable()
        import torch  # noqa: F401

        gc.freeze()
        gc.enable()


@contextmanager
def init_distributed() -> Iterator[bool]:
    """Initialize the process group and yield `is_main_process`. Other ranks log only errors."""
    from ..runtime.distributed import init_process_group

    with init_process_group() as process_group:
        log.setLevel(logging.INFO if process_group.is_main_process else logging.ERROR)
        yield process_group.is_main_process
