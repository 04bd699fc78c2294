"""Tunes glibc's allocator for large temporary tensors."""

import ctypes
import platform

# From malloc.h.
M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = 1, -1, -3, -4, -8


def configure_allocator(disable_mmap: bool = False) -> None:
    """Make glibc retain freed memory, which avoids page faults on large temporaries.

    Allocations over 31 MiB (frames of 4K and larger) would fragment the heap, so they still use
    mmap unless `disable_mmap` is set.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(M_MMAP_THRESHOLD, 31 << 20)
        libc.mallopt(M_ARENA_MAX, 1)  # non-main arenas are unmapped when they become empty
        # `M_MXFAST=0` disables fastbins, whose chunks are not coalesced and fragment the heap.
        libc.mallopt(M_MXFAST, 0)
        if disable_mmap:
            libc.mallopt(M_MMAP_MAX, 0)
