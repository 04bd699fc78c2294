"""The exception type for invalid input, and helpers for error messages."""

import errno
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

MAX_LISTED_NAMES = 20
# torch, oneDNN, OpenCV, CPython and the dynamic loader have no exception type for these failures.
OUT_OF_MEMORY_PATTERN = re.compile(
    r"DefaultCPUAllocator|bad_alloc|CUDA out of memory|CUDA error: out of memory"
    r"|could not create a primitive$|\(-4:Insufficient memory\)"
    r"|can't start new thread|failed to map segment|Cannot allocate memory"
)


class InputError(ValueError):
    """Invalid user input. The message names the input and the cause."""


@contextmanager
def error_context(subject: object, cause: str = "") -> Iterator[None]:
    """Prefix `subject` to the message of any `InputError` raised in the block.

    If `cause` is given, other exceptions except allocation failures become `InputError` too.
    """
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error
    except Exception as error:
        if not cause:
            raise
        if is_out_of_memory(error):
            error.add_note(f"while reading {subject}")
            raise
        detail = textwrap.shorten(str(error), 120, placeholder=" ...")
        raise InputError(f"{subject}: {cause} ({detail})") from error


def is_out_of_memory(error: Exception) -> bool:
    """Whether `error` is a failed allocation, in Python or in a native library."""
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or bool(OUT_OF_MEMORY_PATTERN.search(str(error)))


def format_names(names: Sequence[object]) -> str:
    """Join the first `MAX_LISTED_NAMES` of `names` with commas, and append the count of others."""
    omitted_count = len(names) - MAX_LISTED_NAMES
    text = ", ".join(map(str, names[:MAX_LISTED_NAMES]))
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
