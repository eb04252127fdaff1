"""Spares a training process the cost of asking the kernel for the same memory at every step."""

import ctypes
import platform

#: From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """glibc returns large tensors to the kernel when they are freed, and each step then faults them in again.

    This holds for the whole process, so it is for a command to call.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
