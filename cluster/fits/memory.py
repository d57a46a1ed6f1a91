"""How much memory and disk a participant can give a fit, and whether that is enough."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from silvics.cluster.fits.spaces import resident_bytes
from silvics.ensembles.errors import InputError

_USABLE = 0.8
"""The share of a limit that is planned for. Dask pauses a worker's tasks there, and ends the worker at 0.95."""
_LIBRARIES = 280_000_000
"""What a process holds once it has loaded its readers and kernels, which it may not have done when measured."""
_FEWEST_PIECE_ROWS = 1024
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Needs:
    """The most rows in a piece, the bytes held for each row, and the bytes needed whatever spills."""

    piece_rows: int = 2**20
    bytes_per_row: int = 0
    least_memory: int = 0

    def rows_a_piece(self, memory: int) -> int:
        """A spilled piece is all in memory while it is worked on, so it takes at most a quarter."""
        return min(self.piece_rows, max(memory // (4 * self.bytes_per_row or 1), _FEWEST_PIECE_ROWS))


@dataclass(frozen=True)
class Room:
    """Of a process's `limit`, a fit may use `memory` bytes. It may spill `disk` bytes into `folder`."""

    limit: int
    memory: int
    folder: str
    disk: int

    @classmethod
    def measure(cls, limit: int | None, folder: str | None = None) -> "Room":
        held = psutil.Process().memory_info().rss
        limit = limit or min(held + psutil.virtual_memory().available, *_container_limits())
        folder = folder or tempfile.gettempdir()
        memory = int(limit * _USABLE) - max(held - resident_bytes(), _LIBRARIES)
        return cls(limit, memory, folder, shutil.disk_usage(folder).free)

    def check(self, needs: Needs, rows: int, who: str) -> None:
        """Refuse a share of the rows that cannot be trained on here."""
        if needs.least_memory > self.memory:
            enough = self.limit + (needs.least_memory - self.memory) / _USABLE
            raise InputError(
                f"This fit needs about {_size(needs.least_memory)} of working memory, and {who} has "
                f"{_size(max(0, self.memory))} to spare of its {_size(self.limit)}. Give it {_size(enough * 1.1)} or "
                "more (--memory-limit), or train on fewer columns or with smaller trees."
            )
        if (spilled := rows * needs.bytes_per_row - self.memory // 2) > self.disk:
            raise InputError(
                f"This fit would spill about {_size(spilled)} to {self.folder}, where {who} has {_size(self.disk)} "
                "free. Add workers, raise --memory-limit, or point TMPDIR (a worker's --local-directory) at a "
                "larger disk."
            )


def _container_limits() -> list[int]:
    limits = [2**62]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # absent outside a container, and "max" where there is no limit
            limits.append(int(Path(path).read_text()))
    return limits


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
