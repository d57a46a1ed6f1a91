"""One byte a cell: code 0 is a missing value, and codes 1 to 255 are ranges of values or categories."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import uint64

from silvics.ensembles.encoding.ragged import Ragged
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import count_below
from silvics.ensembles.records import record


@record
@dataclass(frozen=True, eq=False)
class Layout:
    """Feature f's edges are `edges[starts[f]:starts[f + 1]]`, and a value's code is 1 plus the edges below it.

    Category c has code c + 1. A `sparse` feature is mostly zero, and only its other cells are stored.
    """

    starts: np.ndarray  # (features + 1,) int64
    edges: np.ndarray  # float64
    categorical: np.ndarray  # (features,) bool
    sparse: np.ndarray  # (features,) bool

    def __len__(self) -> int:
        return len(self.categorical)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of codes of each feature, code 0 included."""
        return np.diff(self.starts) + 2

    @cached_property
    def zero_codes(self) -> np.ndarray:
        return self.codes(Ragged.of_dense(np.zeros((len(self), 1))))

    def thresholds(self, features: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """The raw threshold that sends left the values with codes from 1 to `codes`: infinite for the last code."""
        inside = codes < self.sizes[features] - 1
        return np.append(self.edges, np.inf)[np.where(inside, self.starts[features] + codes - 1, -1)]

    def codes(self, table: Ragged) -> np.ndarray:
        """The code of each stored value, as uint8."""
        out = np.empty(len(table.values), np.uint8)
        _search(table.starts, table.values, self.starts, self.edges, np.empty(16 + 256), out)
        return out


@kernel
def _search(
    starts: np.ndarray,
    values: np.ndarray,
    edge_starts: np.ndarray,
    edges: np.ndarray,
    ladder: np.ndarray,
    out: np.ndarray,
) -> None:
    for feature in range(starts.size - 1):
        count = edge_starts[feature + 1] - edge_starts[feature]
        for at in range(256):
            ladder[16 + at] = edges[edge_starts[feature] + at] if at < count else np.inf
        for at in range(16):
            ladder[at] = ladder[31 + 16 * at]
        for cell in range(uint64(starts[feature]), uint64(starts[feature + 1])):
            out[cell] = code_of(values[cell], ladder, np.int64(0), count >= 16)


@kernel(inline=True)
def code_of(value: float, ladders: np.ndarray, first: int, many: bool) -> int:
    """A ladder holds every 16th edge and then all 256, padded with infinity. Only `many` edges need both steps."""
    below = 16 * count_below(ladders, first, value) if many else 0
    return below + count_below(ladders, first + 16 + below, value) + (value == value)


@kernel(inner=True)
def _between(low: float, high: float) -> float:
    middle = low / 2 + high / 2
    return (middle if low <= middle < high else low) + 0.0


@kernel(inner=True)
def _runs(values: np.ndarray, zeros: int, distinct: np.ndarray, counts: np.ndarray) -> int:
    """Fold sorted values, and so many more zeros, into distinct values and counts. Returns how many."""
    size = at = 0
    while zeros or (at < values.size and values[at] == values[at]):
        if zeros and not (at < values.size and values[at] < 0):
            value, count, zeros = 0.0, zeros, 0
        else:
            value, count, at = values[at], 1, at + 1
        if size and distinct[size - 1] == value:
            counts[size - 1] += count
        else:
            distinct[size], counts[size], size = value, count, size + 1
    return size


@kernel
def _cut(values: np.ndarray, zeros: int, bins: int, distinct: np.ndarray, counts: np.ndarray, edges: np.ndarray) -> int:
    """Edges that share the rows evenly among at most `bins`, after each common value has a bin of its own."""
    size = _runs(values, zeros, distinct, counts)
    rows = 0
    for at in range(size):
        rows += counts[at]
    common, open_bins = rows / bins, bins
    for at in range(size):
        if counts[at] >= common:
            rows, open_bins = rows - counts[at], open_bins - 1
    made = held = 0
    for at in range(size - 1):
        alone = counts[at] >= common
        held += 0 if alone else counts[at]
        full = held * max(open_bins, 1) >= rows or size - at <= bins - made
        if (alone or full or counts[at + 1] >= common) and made < bins - 1:
            edges[made] = _between(distinct[at], distinct[at + 1])
            made, rows, open_bins, held = made + 1, rows - held, open_bins - (0 if alone else 1), 0
    return made


class Cutter:
    """Finds the edges of one feature after another, in reused room."""

    def __init__(self, most_values: int) -> None:
        self._room = np.empty(most_values + 1), np.empty(most_values + 1, np.int64), np.empty(255)

    def edges(self, ordered: np.ndarray, zeros: int, bins: int) -> np.ndarray:
        """For these sorted values and so many zeros. With no more distinct values than bins, each has its own."""
        return self._room[2][: _cut(ordered, zeros, bins, *self._room)].copy()
