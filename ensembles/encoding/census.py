"""Counts of a column's values that merge to the same result however the rows were cut."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import float64, uint64

from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.blocks import STRIP_FEATURES, Block, ask_ahead, strip_rows
from silvics.ensembles.intrinsics import float_bits
from silvics.ensembles.kernels import kernel

MANY = 256
"""A numeric column's distinct values are listed while there are fewer than this."""
_SLOT_BITS = 11


class Counts(NamedTuple):
    """Values with their counts, or None in place of both once they have passed a limit.

    Until they are `settled`, the values are in no order, and may repeat or be null.
    """

    labels: pa.Array | None
    counts: np.ndarray | None
    nulls: int

    @staticmethod
    def of(array: pa.Array) -> "Counts":
        labels, counts = values.tally(array)
        return Counts(labels, counts, len(array) - int(counts.sum()))

    @staticmethod
    def merged(parts: Sequence["Counts"]) -> "Counts":
        if len(parts) == 1:
            return parts[0]
        if any(part.labels is None for part in parts):
            return Counts(None, None, sum(part.settled(0).nulls for part in parts))
        arrays: list[pa.Array] = [part.labels for part in parts]
        if len({array.type for array in arrays}) != 1:
            return _united(parts)
        counts = np.concatenate([part.counts for part in parts if part.counts is not None])
        return Counts(pa.concat_arrays(arrays), counts, sum(part.nulls for part in parts))

    def settled(self, limit: int) -> "Counts":
        """With sorted, distinct and canonical values."""
        if self.labels is None:
            return self
        found = _united([self])
        return found if len(found.labels or ()) <= limit else Counts(None, None, found.nulls)


def _united(parts: Sequence[Counts]) -> Counts:
    labels = values.distinct([part.labels for part in parts])
    counts = np.zeros(len(labels) + 1, np.int64)
    for part in parts:
        assert part.counts is not None
        np.add.at(counts, values.entries(part.labels, labels), part.counts)
    return Counts(labels, counts[:-1], int(counts[-1]) + sum(part.nulls for part in parts))


class Counter:
    """Counts a column batch by batch, settling only when that may halve what is held."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.parts: list[Counts] = []

    def add(self, array: pa.Array) -> None:
        if pa.types.is_floating(array.type) and len(array) > 2 * self.limit and not self.parts:
            self.add(array[: 2 * self.limit])  # amounts pass the limit in their first rows
            array = array[2 * self.limit :]
        if self.parts and self.parts[0].labels is None:
            self.parts[0] = Counts(None, None, self.parts[0].nulls + values.canonical(array).null_count)
            return
        self.parts.append(Counts.of(array))
        sizes = [len(part.labels or ()) for part in self.parts]
        if sizes[-1] > self.limit or sum(sizes) >= min(self.limit, 2 * sizes[0] + 10_000) + sizes[0]:
            self.parts = [Counts.merged(self.parts).settled(self.limit)]


class Few(NamedTuple):
    """For each numeric column, its nulls, whether it has MANY distinct values, and if not, those in no order."""

    distinct: Block
    many: np.ndarray
    nulls: np.ndarray

    @staticmethod
    def none(columns: int) -> "Few":
        return Few(Block.empty(columns), np.zeros(columns, bool), np.zeros(columns, np.int64))

    def plus(self, blocks: Iterable[Block]) -> "Few":
        """Between them, the blocks hold each column once."""
        known, many, nulls = self.distinct, self.many.copy(), self.nulls.copy()
        starts, sizes, parts, filled = np.zeros(len(many), np.int64), np.zeros(len(many), np.int64), [np.empty(0)], 0
        for block in blocks:
            columns, width = block.features, min(len(block.features), STRIP_FEATURES)
            out = np.empty(np.minimum(known.sizes[columns] + block.sizes + 1, MANY).sum())
            room = np.empty((width, 1 << _SLOT_BITS)), np.empty((width, MANY))
            by_row = block.stride > 1 and len(block.values) <= 4 * block.sizes.sum()  # and not a thin view of more
            whole = by_row and not np.isnan(block.values.min())  # far quicker than a column at a time
            parts.append(out[: _unite(block, whole, known, *room, starts, sizes, many, nulls, out)])
            starts[columns] += filled
            filled += len(parts[-1])
        return Few(Block.packed(known.features, sizes, np.concatenate(parts))._replace(starts=starts), many, nulls)

    def merged(self, other: "Few") -> "Few":
        both = Few(self.distinct, self.many | other.many, self.nulls + other.nulls)
        return both._replace(distinct=Block.empty(len(both.many))) if both.many.all() else both.plus([other.distinct])

    def counts(self) -> np.ndarray:
        """Each column's number of distinct values, or MANY."""
        return np.where(self.many, MANY, self.distinct.sizes)


@kernel(inline=True)
def _insert(candidate: float, slots: np.ndarray, listed: np.ndarray, size: int) -> int:
    """Append a value to the `size` that are listed, unless the hash table `slots` has it. Empty slots hold NaN."""
    value = candidate + 0.0
    slot = (uint64(float_bits(value)) * uint64(0x9E3779B97F4A7C15)) >> uint64(64 - _SLOT_BITS)
    while slots[slot] != value and value == value:
        if slots[slot] != slots[slot]:
            slots[slot], listed[size], size = value, value, size + 1
        else:
            slot = (slot + uint64(1)) % uint64(1 << _SLOT_BITS)
    return size


@kernel
def _unite(
    block: Block,
    whole: bool,
    known: Block,
    slots: np.ndarray,
    listed: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    many: np.ndarray,
    nulls: np.ndarray,
    out: np.ndarray,
) -> int:
    """Put in `out` each column's known and new values, and return how many there are. A `whole` block has no NaN."""
    values, stride, step, total = block.values, block.stride, strip_rows(block.stride), 0
    for first in range(0, block.sizes.size, STRIP_FEATURES):
        last = min(first + STRIP_FEATURES, block.sizes.size)
        for row in range(0, max(block.length, 1), step):
            for entry in range(first, last):
                column, start, stop = block.features[entry], block.starts[entry], min(row + step, block.sizes[entry])
                missing = 0
                if not (whole and many[column]):
                    ask_ahead(block, first, entry, row)
                for at in range(row, row if whole else stop):
                    missing += values[uint64(start + at * stride)] != values[uint64(start + at * stride)]
                nulls[column] += missing
                if many[column]:
                    continue
                own, own_list, size = slots[entry - first], listed[entry - first], sizes[column]
                if not row:
                    for slot in range(1 << _SLOT_BITS):
                        own[slot] = np.nan
                    for at in range(known.sizes[column]):
                        size = _insert(known.values[known.starts[column] + at], own, own_list, size)
                    if block.sizes[entry] < block.length:
                        size = _insert(0.0, own, own_list, size)
                for at in range(row, stop):
                    if size == MANY:
                        break
                    size = _insert(float64(values[uint64(start + at * stride)]), own, own_list, size)
                sizes[column], many[column] = size, size == MANY
        for entry in range(first, last):
            column = block.features[entry]
            starts[column], sizes[column] = total, 0 if many[column] else sizes[column]
            for at in range(sizes[column]):
                out[total + at] = listed[entry - first, at]
            total += sizes[column]
    return total
