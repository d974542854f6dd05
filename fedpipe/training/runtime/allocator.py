"""Keeping the memory of one step's tensors for the next step, on a CPU."""

import numpy as np

_LARGE_BLOCK_BYTES = 31 << 20  # glibc learns from blocks of up to 32 MiB


def keep_freed_memory() -> None:
    """Let glibc keep about 60 MB of freed memory for each thread.

    Otherwise, depending on the heap's layout, each step's gradients are unmapped and faulted in
    again, which can take a quarter of a run. Freeing one large block raises both of glibc's
    thresholds (see M_MMAP_THRESHOLD in mallopt(3)). Unlike a call of `mallopt`, this respects the
    thresholds that a user has set, and is harmless under any other allocator.
    """
    np.empty(_LARGE_BLOCK_BYTES, np.uint8)
