"""How each feature falls in a sample: where to cut it into bins, and its deciles and mean."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from silvics.ensembles.encoding.blocks import Block
from silvics.ensembles.kernels import kernel

_LARGEST = 1e300  # a mean leaves out larger values, whose sum might overflow


class Distributions(NamedTuple):
    """Of the values that are not NaN, with an entry for each of `features`."""

    features: np.ndarray  # (entries,) int64
    edge_counts: np.ndarray  # (entries,) int64
    decile_counts: np.ndarray  # (entries,) int64: how many of the nine differ
    deciles: np.ndarray  # (entries, 9) float64
    rows: np.ndarray  # (entries, 10) int64: those up to each decile and above the one before, and then the rest
    means: np.ndarray  # (entries,) float64
    zeros: np.ndarray  # (entries,) int64
    edges: np.ndarray  # float64: each entry's in turn

    @staticmethod
    def of(block: Block, bins: int) -> "Distributions":
        """With no more distinct values than `bins`, each has its own."""
        entries, ordered = len(block.features), block.ordered().astype(np.float64, copy=False)
        found = Distributions(
            block.features,
            edge_counts=np.empty(entries, np.int64),
            decile_counts=np.empty(entries, np.int64),
            deciles=np.zeros((entries, 9)),
            rows=np.zeros((entries, 10), np.int64),
            means=np.empty(entries),
            zeros=np.empty(entries, np.int64),
            edges=np.empty(min(len(ordered), entries * bins)),
        )
        room = np.empty(block.sizes.max(initial=block.length)), np.empty(bins + 1, int), np.empty(bins + 1, int)
        made = _describe(ordered, block.sizes, block.length, bins, *room, *found[1:])
        return found._replace(edges=found.edges[:made])

    @staticmethod
    def joined(parts: Sequence["Distributions"]) -> "Distributions":
        return Distributions._make(map(np.concatenate, zip(*parts or [Distributions.of(Block.empty(0), 1)])))


@kernel
def _describe(
    ordered: np.ndarray,
    sizes: np.ndarray,
    length: int,
    bins: int,
    room: np.ndarray,
    commons: np.ndarray,
    tails: np.ndarray,
    edge_counts: np.ndarray,
    decile_counts: np.ndarray,
    deciles: np.ndarray,
    rows: np.ndarray,
    means: np.ndarray,
    zeros: np.ndarray,
    edges: np.ndarray,
) -> int:
    """`ordered` holds each entry's sorted values in turn, and its other rows are zero. Returns the edges made."""
    start = made = 0
    for entry in range(sizes.size):
        unstored = max(length - sizes[entry], 0)
        total, present, negative, positive, summed = 0.0, unstored, 0, 0, unstored
        for at in range(sizes[entry]):
            value = ordered[uint64(start + at)] + 0.0
            room[uint64(at + unstored * (not value < 0))] = value
            total += value if abs(value) < _LARGEST else 0.0
            present, summed = present + (value == value), summed + (abs(value) < _LARGEST)
            negative, positive = negative + (value < 0), positive + (value > 0)
        for at in range(unstored):
            room[uint64(negative + at)] = 0.0
        column = room[:present]
        means[entry], zeros[entry] = total / max(summed, 1), present - negative - positive
        decile_counts[entry] = _find_deciles(column, deciles[entry], rows[entry])
        edge_counts[entry] = _cut(column, bins, commons, tails, edges[made:])
        start, made = start + sizes[entry], made + edge_counts[entry]
    return made


@kernel(inner=True)
def _last_alike(column: np.ndarray, rank: int, way: int) -> int:
    """The furthest rank that holds the same value, upwards for a `way` of 1 and downwards for -1."""
    leap = 1
    while leap:
        other = rank + way * leap
        if 0 <= other < column.size and column[uint64(other)] == column[uint64(rank)]:
            rank, leap = other, leap << 1
        else:
            leap >>= 1
    return rank


@kernel(inner=True)
def _cut(column: np.ndarray, bins: int, commons: np.ndarray, tails: np.ndarray, edges: np.ndarray) -> int:
    """Share the rows evenly among at most `bins`, after each common value has a bin of its own.

    `commons` gets the rank at which each common value starts, and `tails[k]` that at which the last k values do.
    """
    size, up, down = column.size, int64(1), int64(-1)
    least, rows, open_bins, found = max((size + bins - 1) // bins, 1), size, bins, 0
    rank = least - 1
    while rank < size:
        first, last = _last_alike(column, rank, down), _last_alike(column, rank, up)
        if last + 1 - first >= least:
            commons[found] = first
            rows, open_bins, found = rows - (last + 1 - first), open_bins - 1, found + 1
        rank = last + least
    commons[found] = tails[0] = size
    for k in range(bins):
        tails[k + 1] = _last_alike(column, tails[k] - 1, down) if tails[k] else 0
    start = passed = 0
    for made in range(bins - 1 if size else 0):
        if start == commons[passed]:
            stop, passed = _last_alike(column, start, up) + 1, passed + 1
        else:
            even = start + (rows - 1) // max(open_bins, 1)
            stop = _last_alike(column, min(even, commons[passed] - 1, max(start, tails[bins - made])), up) + 1
            rows, open_bins = rows - (stop - start), open_bins - 1
        if stop == size:
            return made
        low, high, start = column[stop - 1], column[stop], stop
        middle = low / 2 + high / 2
        edges[made] = middle + 0.0 if low <= middle < high else low
    return bins - 1 if size else 0


@kernel(inner=True)
def _find_deciles(column: np.ndarray, deciles: np.ndarray, rows: np.ndarray) -> int:
    made = passed = 0
    for tenths in range(1, 10):
        rank = column.size * tenths // 10
        if passed <= rank < column.size:
            stop = _last_alike(column, rank, int64(1)) + 1
            deciles[made], rows[made], made, passed = column[rank], stop - passed, made + 1, stop
    rows[made] = column.size - passed
    return made
