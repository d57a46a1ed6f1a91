"""Scoring a batch: bin it once by the trees' own thresholds, pass their crowns, and walk whatever lies below."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.lanes import aligned
from silvics.ensembles.threads import Crew
from silvics.ensembles.trees import tiles, walk
from silvics.ensembles.trees.coder import Coder
from silvics.ensembles.trees.plan import TILE, leaf_of, plan_for
from silvics.ensembles.trees.trees import Trees

_FEW_ROWS = 24  # these are quicker walked one by one than padded to a tile
_WORK_A_THREAD = 1 << 20  # rows times (trees + columns)
_READ_ROWS, _READ_CELLS = 1 << 15, 1 << 22
_SHALLOW_EXITS, _DEEP_EXITS = 1 << 21, 1 << 23  # bytes in a part: with small ones, threads queue for the interpreter
_CODES_A_NODE = 48  # a deep tree must serve many rows while it is in the cache, but their codes must stay there too
_WALKED_LEAVES = 1 << 19


class Part(NamedTuple):
    """Some rows of a batch, with their codes and, unless they are few, their exits."""

    rows: slice
    codes: np.ndarray
    exits: np.ndarray | None

    @property
    def size(self) -> int:
        return self.rows.stop - self.rows.start

    @property
    def padded(self) -> int:
        return _rounded_up(self.size, tiles.ADDED_ROWS)


class Scorer:
    """Holds nothing of a batch, so threads may share one."""

    def __init__(self, trees: Trees) -> None:
        self.plan, self.values, self.outputs = plan_for(trees), np.ascontiguousarray(trees.values), trees.outputs
        self._coder = Coder(self.plan)

    def each_part(self, use: Callable[[Part], None], encoder: Encoder, batch: Batch, threads: int) -> None:
        """Call `use` from these threads, on parts that are valid until it returns."""
        rows, columns = len(batch), len(self.plan.features)
        if rows <= _FEW_ROWS:
            if rows:
                codes = np.empty((1, columns, TILE), np.uint8)
                self._coder.writer(encoder, batch, 0, rows)(0, rows, codes)
                use(Part(slice(0, rows), codes, None))
            return
        threads = max(1, min(threads, rows * (len(self.outputs) + columns) // _WORK_A_THREAD, rows // TILE))
        width = len(encoder.features) if encoder.positions(batch) is None else columns
        share = _even_share(-(-rows // threads), min(_READ_ROWS, _READ_CELLS // (width + 1)))
        starts = iter(range(0, rows, share))  # each thread takes the next when it is free

        def run(_: int) -> None:
            for part in self._parts(encoder, batch, starts, share):
                use(part)

        with Crew(threads) as crew:
            crew.run(run, threads)

    def leaves(self, part: Part) -> np.ndarray:
        """(trees, rows)."""
        return self._walk(part, 0, len(self.outputs))[:, : part.size]

    def sums(self, part: Part, start: np.ndarray) -> np.ndarray:
        """(rows, outputs): `start`, which may stand for all rows, plus the values of each tree in turn."""
        if self.values.shape[1] > 1:
            margins = np.empty((part.size, self.values.shape[1]))
            margins[:] = start
            for _, leaves in self._walks(part):
                tiles.add_vectors(leaves, self.values, self._certain, margins)
            return margins
        sums = aligned((start.shape[-1], part.padded), np.float64)
        margins = sums[:, : part.size].T
        margins[:] = start
        if part.exits is None or self.plan.deep:
            for first, leaves in self._walks(part):
                tiles.add_values(leaves, np.zeros(len(leaves), int), self.values.ravel(), self.outputs[first:], sums)
        else:
            tiles.add_values(part.exits, self.plan.crowns.exit_starts, self._exit_values, self.outputs, sums)
        return margins

    def _parts(self, encoder: Encoder, batch: Batch, starts: Iterable[int], share: int) -> Iterator[Part]:
        plan, trees, columns = self.plan, len(self.outputs), len(self.plan.features)
        most = _SHALLOW_EXITS // (trees + 1)
        if plan.deep:
            most = min(_DEEP_EXITS, _CODES_A_NODE * len(plan.paths.nodes) // columns) // trees
        step = _even_share(share, most)
        codes = aligned((step // TILE, columns, TILE), np.uint8)
        exits, room = aligned((trees, step), np.uint8), tiles.new_room(plan.crowns)
        for first in starts:
            size = min(share, len(batch) - first)
            write = self._coder.writer(encoder, batch, first, first + size)
            for start in range(0, size, step):
                rows = min(step, size - start)
                write(start, rows, codes)
                tiles.find_exits(plan.crowns, codes[: -(-rows // TILE)], *room, exits)
                yield Part(slice(first + start, first + start + rows), codes, exits)

    def _walks(self, part: Part) -> Iterator[tuple[int, np.ndarray]]:
        """The leaves of a few trees at a time, and the number of the first."""
        step = max(1, _WALKED_LEAVES // part.padded)
        for first in range(0, len(self.outputs), step):
            yield first, self._walk(part, first, min(step, len(self.outputs) - first))

    def _walk(self, part: Part, first: int, trees: int) -> np.ndarray:
        if part.exits is None:
            leaves = np.zeros((trees, part.padded), np.int32)
            walk.from_roots(self.plan.paths, part.codes, part.size, first, leaves)
        else:
            leaves = np.empty((trees, part.padded), np.int32)
            exit_starts = self.plan.crowns.exit_starts
            walk.from_exits(
                self.plan.paths, part.codes, exit_starts, self.plan.exits, part.exits, first, walk.new_room(), leaves
            )
        return leaves

    @cached_property
    def _exit_values(self) -> np.ndarray:
        return self.values[leaf_of.py_func(self.plan.exits), 0]

    @cached_property
    def _certain(self) -> np.ndarray:
        """For each leaf that is all one class, that class, and else -1. Most of a forest's are."""
        values = self.values
        classes = values.argmax(axis=1)
        pure = (np.count_nonzero(values, axis=1) == 1) & (values[np.arange(len(values)), classes] == 1)
        return np.where(pure, classes, -1).astype(np.int32)


def _rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _even_share(rows: int, most: int) -> int:
    """The size, in rows that fill whole tiles, of near-equal shares that are at most about `most`."""
    shares = -(-rows // max(TILE, most))
    return _rounded_up(-(-rows // shares), TILE)
