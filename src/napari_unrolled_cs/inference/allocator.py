"""Keeping glibc from returning each freed tensor to the system, only to fault it in again.

That more than doubles the time of a network. See M_MMAP_THRESHOLD in mallopt(3).
"""

import ctypes
import functools
import os
import platform

import torch

BLOCK_BYTES = 30 * 2**20
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


@functools.cache
def configure_allocator() -> None:
    """Raise both thresholds as far as glibc does by itself once it has freed a large block."""
    if "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        torch.empty(BLOCK_BYTES, dtype=torch.uint8)  # freed at once, and never touched
    elif platform.libc_ver()[0] == "glibc":
        # Dask sets that variable for its workers, which disables glibc's adaptation of both.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, BLOCK_BYTES)
        if int(os.environ["MALLOC_TRIM_THRESHOLD_"] or 0) < 2 * BLOCK_BYTES:
            mallopt(M_TRIM_THRESHOLD, 2 * BLOCK_BYTES)
