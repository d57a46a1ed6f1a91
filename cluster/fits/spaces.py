"""Room for a fit's arrays: in memory while that lasts, then in files on local disk."""

import math
import mmap
import os
import tempfile
import threading
import weakref

import numpy as np
from numpy.typing import DTypeLike

from silvics.cluster.fits.heap import make_room
from silvics.ensembles.errors import ClusterError

_ALIGNMENT = 64
_LEAST_MAPPING = 2**20

_spaces: "weakref.WeakSet[SpillingSpace]" = weakref.WeakSet()
"""Those of every fit in this process, so that fits that run at once share one allowance."""
_lock = threading.RLock()


def resident_bytes() -> int:
    """What spaces hold in this process's memory."""
    with _lock:
        return sum(space.granted for space in _spaces)


class SpillingSpace:
    """In memory while all spaces together take at most half of `memory`, and otherwise in `folder`.

    It is granted all of `size_bytes` or none, and asks again for any array beyond that.
    """

    def __init__(self, size_bytes: int, memory: int, folder: str | None) -> None:
        self.granted = self._used = 0
        self._allowance = memory // 2
        with _lock:
            _spaces.add(self)
            self._spilled = not self._grant(size_bytes)
        self._disk = _Disk(size_bytes if self._spilled else 0, folder)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        count = math.prod(map(int, np.atleast_1d(shape)))
        size = count * np.dtype(dtype).itemsize
        make_room(size)
        with _lock:
            if self._spilled or not self._grant(self._used + size - self.granted):
                return np.frombuffer(self._disk.take(size), dtype, count).reshape(shape)
            self._used += size
        array = np.empty(shape, dtype)
        weakref.finalize(array, self._free, size)  # which also keeps this space on the books while the array lives
        return array

    def rest(self) -> None:
        self._disk.rest()

    def _grant(self, more: int) -> bool:
        if more > 0 and resident_bytes() + more > self._allowance:
            return False
        self.granted += max(more, 0)
        return True

    def _free(self, size: int) -> None:
        self._used -= size


class _Disk:
    """Arrays laid end to end in mapped files. The files have no names, so they go even if the process is killed."""

    def __init__(self, size_bytes: int, folder: str | None) -> None:
        self._folder, self._expected = folder, size_bytes
        self._maps: list[mmap.mmap] = []
        self._used = 0

    def take(self, size: int) -> memoryview:
        if not self._maps or self._used + size > len(self._maps[-1]):
            self._maps.append(self._map(max(size, self._expected + _LEAST_MAPPING)))
            self._used = self._expected = 0
        start = self._used
        self._used += -(-size // _ALIGNMENT) * _ALIGNMENT
        return memoryview(self._maps[-1])[start : start + size]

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
