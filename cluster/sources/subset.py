"""Some of a source's rows, as a source."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from silvics.cluster.sources.base import Rows
from silvics.ensembles.data import Batch, Source

_BLOCK = 2**16


class Subset(Rows):
    """The rows of `base` where `mask` is true. The mask takes one bit a row, and has no nulls."""

    def __init__(self, base: Source, mask: pa.BooleanArray) -> None:
        self.base, self.mask = base, mask
        if isinstance(base, Rows):
            self.inherit(base)

    @property
    def schema(self) -> pa.Schema:
        return self.base.schema

    @property
    def rows(self) -> int:
        return int(self._before[-1])

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.base.fingerprint.encode())
        for start in range(0, len(self.mask), _BLOCK):
            digest.update(np.packbits(self._bits(start, _BLOCK)).tobytes())
        return digest.hexdigest()

    @cached_property
    def cuts(self) -> Sequence[int]:
        ranks = {self._rank(cut) for cut in self.base.cuts} if isinstance(self.base, Rows) else set()
        return sorted(ranks - {self.rows})

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        if not self.rows:
            return
        trimmed, start = self.slice(0, self.rows), 0
        for batch in trimmed.base.batches(columns):
            kept = trimmed.mask.slice(start, len(batch))
            start += len(batch)
            if kept.true_count == len(batch):
                yield batch
            elif kept.true_count and batch.matrix is None:
                yield Batch(batch.table.filter(kept))
            elif kept.true_count:
                yield batch.take(np.flatnonzero(kept.to_numpy(zero_copy_only=False)))

    def slice(self, start: int, stop: int) -> "Subset":
        first, last = (self._position(start), self._position(stop - 1) + 1) if start < stop else (0, 0)
        own_bits = pa.concat_arrays([self.mask.slice(first, last - first)])  # a view would travel with the whole mask
        return Subset(self.base.slice(first, last), own_bits)

    def origin(self, row: int) -> str:
        return self.base.origin(self._position(row))

    @cached_property
    def _before(self) -> np.ndarray:
        """How many rows are chosen before each block of the mask, and then in all."""
        return np.cumsum([0, *(self.mask.slice(at, _BLOCK).true_count for at in range(0, len(self.mask), _BLOCK))])

    def _bits(self, start: int, count: int) -> np.ndarray:
        return self.mask.slice(start, count).to_numpy(zero_copy_only=False)

    def _rank(self, position: int) -> int:
        """How many rows are chosen before a position in the base."""
        block, rest = divmod(position, _BLOCK)
        return int(self._before[block]) + self.mask.slice(block * _BLOCK, rest).true_count

    def _position(self, row: int) -> int:
        """Where a row of the subset lies in the base."""
        block = int(np.searchsorted(self._before, row, side="right")) - 1
        return block * _BLOCK + int(np.flatnonzero(self._bits(block * _BLOCK, _BLOCK))[row - self._before[block]])


def subset(source: Source, mask: pa.BooleanArray) -> Source:
    """The rows where the mask is true. A subset of a subset reads straight from their base."""
    if mask.true_count == source.rows:
        return source
    if isinstance(source, Subset):
        return Subset(source.base, pc.replace_with_mask(source.mask, source.mask, mask))
    return Subset(source, mask)


def rows_at(source: Source, positions: np.ndarray) -> Source:
    """The rows at these positions, in the source's own order."""
    mask = np.zeros(source.rows, bool)
    mask[positions] = True
    return subset(source, pa.array(mask))
