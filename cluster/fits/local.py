"""The site of a fit that has one participant: this process."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from silvics.cluster.fits.journal import Entry, Journal
from silvics.cluster.fits.spaces import SpillingSpace
from silvics.cluster.pieces import Span
from silvics.ensembles.site import Alone, Piece, Space, Watcher


class LocalSite:
    group = Alone()

    def __init__(self, pieces: Sequence[Piece], threads: int, memory: int, journal: Journal, watcher: Watcher) -> None:
        self.pieces, self.threads, self.memory, self.journal = pieces, threads, memory, journal.replayed()
        self._add, self._watcher = journal.add, watcher
        self._held: dict[Span, dict[str, Any]] = defaultdict(dict)

    def held(self, piece: Piece) -> dict[str, Any]:
        return self._held[Span.of(piece)]

    def close(self) -> None:
        """The caches are emptied, since what is in one may refer back to it."""
        for cache in self._held.values():
            cache.clear()

    def space(self, piece: Piece, size_bytes: int) -> Space:
        return SpillingSpace(size_bytes, self.memory, None)

    def record(self, key: str, value: Any, *, replay: bool = True) -> None:
        self._add(Entry(key, value, replay))

    def announce(self, stage: str, done: int, total: int) -> None:
        self._watcher(stage, done, total)
