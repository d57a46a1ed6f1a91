"""Counts of a column's values that merge to the same result however the rows were cut."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import uint64

from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.ragged import Ragged
from silvics.ensembles.intrinsics import float_bits
from silvics.ensembles.kernels import kernel

MANY = 256
"""A numeric column's distinct values are listed until there are this many."""
_SLOTS = 4096


class Counts(NamedTuple):
    """Sorted distinct values with their counts, or None in place of both once they have passed a limit."""

    labels: pa.Array | None
    counts: np.ndarray | None
    nulls: int

    @staticmethod
    def of(array: pa.Array, limit: int) -> "Counts":
        labels = values.distinct([array])
        counts = (
            np.bincount(values.codes(array, labels) + 1, minlength=len(labels) + 1) if len(labels) else [len(array)]
        )
        return Counts(labels, np.asarray(counts)[1:], int(counts[0]))._within(limit)

    @staticmethod
    def merged(parts: Sequence["Counts"], limit: int) -> "Counts":
        nulls = sum(part.nulls for part in parts)
        if len(parts) == 1:
            return parts[0]
        if any(part.labels is None for part in parts):
            return Counts(None, None, nulls)
        labels = values.distinct([part.labels for part in parts])
        counts = np.zeros(len(labels), np.int64)
        for part in parts:
            assert part.counts is not None
            np.add.at(counts, values.codes(part.labels, labels), part.counts)
        return Counts(labels, counts, nulls)._within(limit)

    def _within(self, limit: int) -> "Counts":
        return self if self.labels is None or len(self.labels) <= limit else Counts(None, None, self.nulls)


class Counter:
    """Counts a column batch by batch, merging only when that halves what is held."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.parts: list[Counts] = []

    def add(self, array: pa.Array) -> None:
        if self.parts and self.parts[0].labels is None:
            self.parts[0] = Counts(None, None, self.parts[0].nulls + values.canonical(array).null_count)
            return
        self.parts.append(Counts.of(array, self.limit))
        sizes = [self.limit if part.labels is None else len(part.labels) for part in self.parts]
        if sum(sizes) >= min(self.limit, 2 * sizes[0] + 10_000) + sizes[0] or self.parts[-1].labels is None:
            self.parts = [Counts.merged(self.parts, self.limit)]


class Few(NamedTuple):
    """For each numeric column, its nulls, and its distinct values in no order unless there are MANY."""

    distinct: Ragged
    nulls: np.ndarray

    @staticmethod
    def none(columns: int) -> "Few":
        return Few(Ragged(0, np.zeros(columns + 1, np.int64), np.empty(0)), np.zeros(columns, np.int64))

    def plus(self, table: Ragged) -> "Few":
        known, columns = self.distinct, len(self.nulls)
        room = np.empty(min(len(known.values) + len(table.values) + columns, MANY * columns))
        starts, nulls = np.zeros(columns + 1, np.int64), self.nulls.copy()
        _unite(
            known.starts, known.values, table.starts, table.values, table.length, starts, room, nulls, np.empty(_SLOTS)
        )
        return Few(Ragged(0, starts, room[: starts[-1]]), nulls)

    def merged(self, other: "Few") -> "Few":
        return Few(self.plus(other.distinct).distinct, self.nulls + other.nulls)

    def of_column(self, column: int) -> np.ndarray:
        return self.distinct.values[self.distinct.starts[column] : self.distinct.starts[column + 1]]


@kernel(inner=True)
def _insert(candidates: np.ndarray, slots: np.ndarray, out: np.ndarray, size: int, stop: int) -> int:
    """Append to `out` the candidates that the hash table `slots` lacks. Empty slots hold NaN."""
    for candidate in candidates:
        if size == stop:
            break
        value = candidate + 0.0
        slot = (uint64(float_bits(value)) * uint64(0x9E3779B97F4A7C15)) >> uint64(52)
        while slots[slot] != value and value == value:
            if slots[slot] != slots[slot]:
                slots[slot], out[size], size = value, value, size + 1
            else:
                slot = (slot + uint64(1)) % uint64(_SLOTS)
    return size


@kernel
def _unite(
    known_starts: np.ndarray,
    known: np.ndarray,
    starts: np.ndarray,
    fresh: np.ndarray,
    length: int,
    out_starts: np.ndarray,
    out: np.ndarray,
    nulls: np.ndarray,
    slots: np.ndarray,
) -> None:
    for column in range(nulls.size):
        for slot in range(_SLOTS):
            slots[slot] = np.nan
        cells, first = fresh[starts[column] : starts[column + 1]], out_starts[column]
        size = _insert(known[known_starts[column] : known_starts[column + 1]], slots, out, first, first + MANY)
        size = _insert(cells, slots, out, size, first + MANY)
        if cells.size < length and size < first + MANY:  # a sparse column holds zeros that are not stored
            out[size] = 0.0
            size = _insert(out[size : size + 1], slots, out, size, first + MANY)
        missing = 0
        for at in range(uint64(cells.size)):
            missing += cells[at] != cells[at]
        out_starts[column + 1] = size
        nulls[column] += missing
