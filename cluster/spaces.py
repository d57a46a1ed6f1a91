"""Room for a fit's arrays: in memory while that lasts, then in files on local disk."""

import math
import mmap
import os
import tempfile
import threading
import weakref

import numpy as np
from numpy.typing import DTypeLike

from silvics.ensembles.errors import ClusterError
from silvics.ensembles.site import Space

_ALIGNMENT = 64
_LEAST_MAPPING = 2**20

_in_memory: "weakref.WeakSet[_InMemory]" = weakref.WeakSet()
"""Those of every fit in this process, so that fits that run at once share one allowance."""
_granting = threading.Lock()


def resident_bytes() -> int:
    """What spaces hold in this process's memory."""
    with _granting:
        return sum(space.size_bytes for space in _in_memory)


def make_space(size_bytes: int, memory: int, folder: str | None) -> Space:
    """A space in memory if all of those then take at most half of `memory`, and otherwise one in `folder`."""
    with _granting:
        if size_bytes + sum(space.size_bytes for space in _in_memory) > memory // 2:
            return _OnDisk(size_bytes, folder)
        space = _InMemory(size_bytes)
        _in_memory.add(space)
        return space


class _InMemory:
    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = size_bytes

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        array = np.empty(shape, dtype)
        weakref.finalize(array, self.rest)  # keeps this space on the books for as long as the array lives
        return array

    def rest(self) -> None:
        pass


class _OnDisk:
    """Arrays laid end to end in mapped files. The files have no names, so they go even if the process is killed."""

    def __init__(self, size_bytes: int, folder: str | None) -> None:
        self._folder, self._expected = folder, size_bytes
        self._maps: list[mmap.mmap] = []
        self._used = 0
        self._lock = threading.Lock()

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        count = math.prod(map(int, np.atleast_1d(shape)))
        size = -(-count * np.dtype(dtype).itemsize // _ALIGNMENT) * _ALIGNMENT
        with self._lock:
            if not self._maps or self._used + size > len(self._maps[-1]):
                self._maps.append(self._map(max(size, self._expected + _LEAST_MAPPING)))
                self._used = self._expected = 0
            self._used += size
            return np.frombuffer(self._maps[-1], dtype, count, self._used - size).reshape(shape)

    def rest(self) -> None:
        for mapping in self._maps:
            mapping.madvise(mmap.MADV_DONTNEED)

    def _map(self, size: int) -> mmap.mmap:
        try:
            with tempfile.TemporaryFile(prefix="silvics-", dir=self._folder) as file:
                file.truncate(size)
                if hasattr(os, "posix_fallocate"):  # else a full disk shows only as a crash, at the first write
                    os.posix_fallocate(file.fileno(), 0, size)
                return mmap.mmap(file.fileno(), size)
        except OSError as error:
            raise ClusterError(
                f"Rows that do not fit in memory could not be put in {self._folder or tempfile.gettempdir()}: "
                f"{error.strerror}. Make room there, point TMPDIR at a larger disk, or raise --memory-limit."
            ) from None
