"""What the allocators of this process do with freed memory."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGE, _LARGE_WHEN_WARM = 2**25, 2**22  # a warm heap keeps all that is freed
_LIBC = ctypes.CDLL(None)
_GLIBC = hasattr(_LIBC, "malloc_trim")

_users = 0
_lock = threading.Lock()


@contextmanager
def warm_heap() -> Iterator[None]:
    """Reuse freed memory inside the block, and hand it back to the system at the end.

    Dask's nanny tells glibc to unmap whatever is freed, so that every temporary array is faulted in afresh.
    """
    global _users
    with _lock:
        _users += 1
        _set_thresholds(2**25, 2**24)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _set_thresholds(None, 2**17)
        release_unused()


def release_unused() -> None:
    """Hand back what Arrow's allocator and the C library's have kept of freed memory."""
    pa.default_memory_pool().release_unused()
    if _GLIBC:
        _LIBC.malloc_trim(0)


def make_room(size_bytes: int) -> None:
    """Call before making a lasting array, or the last stage's buffers count towards this one's peak."""
    if size_bytes >= (_LARGE_WHEN_WARM if _users else _LARGE):
        release_unused()


def _set_thresholds(trim: int | None, mmap: int) -> None:
    nannys = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if _GLIBC and nannys.isdigit():
        _LIBC.mallopt(_TRIM_THRESHOLD, max(trim or 0, int(nannys)))
        _LIBC.mallopt(_MMAP_THRESHOLD, max(mmap, int(os.environ.get("MALLOC_MMAP_THRESHOLD_") or 0)))
