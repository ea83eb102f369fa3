"""Process-wide settings of the CPU memory allocators. This module does not import torch."""

import atexit
import ctypes
import gc
import os
import platform
from functools import cache

# Parameter numbers of mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_FULL_COLLECTION_THRESHOLD = 200  # collections of the middle generation; the default is 10


def enable_huge_pages() -> None:
    """Make torch put large CPU tensors on transparent huge pages. torch reads this at its first allocation."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@cache
def reduce_full_collections() -> None:
    """Stop the garbage collector from repeatedly scanning the modules of torch and timm, at import and at exit."""
    gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_THRESHOLD)
    if "RANK" not in os.environ:  # a rank's process group must be finalized
        atexit.register(gc.freeze)


@cache
def retain_freed_memory() -> None:
    """Stop glibc from unmapping freed activations: the page faults on reuse cost more than the computation."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
