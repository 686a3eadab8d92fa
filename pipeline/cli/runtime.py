"""How a worker or an API process sets itself up, before it loads NumPy, Polars and Arrow."""

import ctypes
import os
import platform

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD and M_ARENA_MAX. Threads hand each batch on, so they
# share one arena.
_MALLOC_OPTIONS = {-1: 256 << 20, -2: 64 << 20, -3: 32 << 20, -8: 1}


def use_one_core() -> None:
    """Both scale by processes. Threads in these libraries would only spin."""
    for variable in ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(variable, "1")


def reuse_freed_memory() -> None:
    """Or glibc hands each batch's arrays back, and the kernel has to clear new pages for the next."""
    if platform.libc_ver()[0] == "glibc":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")  # Huge pages are cleared whole, used or not.
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)
