"""One byte a cell: code 0 is a missing value, and codes 1 to 255 are ranges of values or categories."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import uint64

from silvics.ensembles.encoding.blocks import STRIP_FEATURES, Block, ask_ahead, strip_rows
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import aligned, count_below
from silvics.ensembles.records import record

_LADDER = 16 + 256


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
        return (1 + np.diff(np.append(0, np.cumsum(self.edges < 0))[self.starts])).astype(np.uint8)

    def thresholds(self, features: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """The raw threshold that sends left the values with codes from 1 to `codes`: infinite for the last code."""
        inside = codes < self.sizes[features] - 1
        return np.append(self.edges, np.inf)[np.where(inside, self.starts[features] + codes - 1, -1)]

    @cached_property
    def _narrow_edges(self) -> np.ndarray:
        return narrowed(self.edges)

    def write_codes(self, block: Block, out: np.ndarray, places: np.ndarray) -> None:
        """The codes of feature f go to `out[places[f]:]`, as uint8."""
        edges = self._narrow_edges if block.values.dtype == np.float32 else self.edges
        ladders = aligned(STRIP_FEATURES * _LADDER, edges.dtype)
        _search(block, self.starts, edges, ladders, out, places)

    def coded(self, tables: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        """Some features' tables of values as tables of codes, so that looking a row up also bins it."""
        if not tables:
            return {}
        block = Block.of_tables(tables)
        out, places = np.empty(len(block.values), np.uint8), np.zeros(len(self), np.int64)
        places[block.features] = block.starts
        self.write_codes(block, out, places)
        return {at: out[places[at] :][: table.size].reshape(table.shape) for at, table in tables.items()}


def narrowed(edges: np.ndarray) -> np.ndarray:
    """As float32. Rounded down, an edge has the same float32 values above it."""
    with np.errstate(over="ignore"):
        nearest = edges.astype(np.float32)
        return np.where(nearest > edges, np.nextafter(nearest, np.float32(-np.inf)), nearest)


@kernel
def _search(
    block: Block, edge_starts: np.ndarray, edges: np.ndarray, ladders: np.ndarray, out: np.ndarray, places: np.ndarray
) -> None:
    values, stride, step = block.values, block.stride, strip_rows(block.stride)
    for first in range(0, block.sizes.size, STRIP_FEATURES):
        for row in range(0, max(block.length, 1), step):
            for entry in range(first, min(first + STRIP_FEATURES, block.sizes.size)):
                feature, ladder = block.features[entry], (entry - first) * _LADDER
                count = edge_starts[feature + 1] - edge_starts[feature]
                if not row:
                    for at in range(256):
                        ladders[uint64(ladder + 16 + at)] = edges[edge_starts[feature] + at] if at < count else np.inf
                    for at in range(16):
                        ladders[ladder + at] = ladders[ladder + 31 + 16 * at]
                start, place = block.starts[entry], places[feature]
                ask_ahead(block, first, entry, row)
                for at in range(row, min(row + step, block.sizes[entry])):
                    out[uint64(place + at)] = code_of(values[uint64(start + at * stride)], ladders, ladder, count >= 16)


@kernel(inline=True)
def code_of(value: float, ladders: np.ndarray, first: int, many: bool) -> int:
    """A ladder holds every 16th edge and then all 256, padded with infinity. Only `many` edges need both steps."""
    below = 16 * count_below(ladders, first, value) if many else 0
    return below + count_below(ladders, first + 16 + below, value) + (value == value)
