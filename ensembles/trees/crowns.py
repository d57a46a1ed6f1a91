"""The top of each tree as bit operations.

A tree's crown is the 255 splits that most rows pass, which is all of a small tree. The nodes just below it are its
exits, numbered from right to left. Let `beyond[i]` be the rows, a bit each, whose exit is at least i. A split over
exits `low` to `high`, whose left child starts at `middle`, then settles one more of those sets for a whole tile of rows
in one step:

    beyond[middle] = beyond[high] | beyond[low] & (rows whose code lies in a range)

That range is `a | b & c` of three others, so that a few comparisons serve all the thresholds of a column.
"""

from typing import NamedTuple

import numpy as np

from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.trees import Trees

CROWN_SPLITS = 255
SET_WORDS = 8
_MANY_RANGES = 64  # in one column: blending them from at most 48 is then quicker than comparing for each


class Crowns(NamedTuple):
    ranges: np.ndarray  # (ranges, 4) int32: a column, the bits of its code that count, a first code, how many more
    steps: np.ndarray  # (steps, 3) uint64, in halves: middle, high, low, and a range as three, each times SET_WORDS
    step_starts: np.ndarray  # (trees + 1,) int64
    exit_starts: np.ndarray  # (trees + 1,) int64


def _busiest(covers: np.ndarray, split_starts: np.ndarray) -> np.ndarray:
    """The splits of all crowns. Ties for last place are left out, so none comes without its parent."""
    chosen = np.ones(len(covers), bool)
    for tree in np.flatnonzero(np.diff(split_starts) > CROWN_SPLITS):
        own = slice(*split_starts[tree : tree + 2])
        chosen[own] = covers[own] > np.partition(covers[own], ~CROWN_SPLITS)[~CROWN_SPLITS]
    return np.flatnonzero(chosen)


@kernel
def _fill_spans(children: np.ndarray, spans: np.ndarray) -> None:
    """(middle, high, low) for each split of a crown, given its right and left child among them, or -1 for an exit."""
    for split in range(len(spans) - 1, -1, -1):  # as if each span began at 0
        below = 0
        for side in range(2):
            below += 1 if children[split, side] < 0 else spans[children[split, side], 1]
            spans[split, side] = below
    for split in range(len(spans)):
        start = low = spans[split, 2]
        for side in range(2):
            if children[split, side] >= 0:
                spans[children[split, side], 2] = start
            start = spans[split, side] = spans[split, side] + low


def _blended(names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ranges to compare, and the three that make each of these distinct (column, first code, last code).

    A range from the start holds the whole sixteens below its last code, and of the next those low enough in it.
    """
    columns = names >> 16
    chosen = (np.bincount(columns)[columns] > _MANY_RANGES) & (names & 0xFE00 == 0) & (names & 0xF0 > 0)
    parts = [(names & ~15) - 1, names | 15, ~(names & ~0xFFF0)]  # complemented, to mark those on the low four bits
    compared, places = np.unique(np.where(chosen, parts, names).ravel(), return_inverse=True)
    bits, compared = np.where(compared < 0, 15, 255), np.maximum(compared, ~compared)
    firsts = compared >> 8 & 255
    ranges = np.stack([compared >> 16, bits, firsts, (compared & 255) - firsts], axis=1).astype(np.int32)
    return ranges, places.reshape(3, -1).T


def _steps(
    trees: Trees, splits: np.ndarray, cuts: np.ndarray, spans: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ranges and steps of these splits, and each step's split.

    A categorical split has a step for missing values, and then one that adds each run of its categories.
    """
    columns, missing_left = cuts >> 8 << 16, trees.missing_left[splits]
    ranges = columns | np.where(missing_left, 0, 256) | cuts & 255
    among = np.flatnonzero(np.isnan(trees.thresholds[splits]))
    sets = trees.category_sets[np.searchsorted(np.flatnonzero(np.isnan(trees.thresholds)), splits[among])]
    members = np.unpackbits(sets, axis=1, bitorder="little")
    rows, turns = np.nonzero(np.diff(members[:, :255], axis=1, prepend=np.uint8(0), append=np.uint8(0)))
    owners = among[rows[::2]]
    runs = spans[owners]
    runs[:, 1] = runs[:, 0]
    ranges[among] = columns[among]
    spans[among, 2] = np.where(missing_left[among], spans[among, 2], spans[among, 1])
    ranges = np.insert(ranges, owners + 1, columns[owners] | (turns[::2] + 1) << 8 | turns[1::2])
    names, which = np.unique(ranges, return_inverse=True)
    ranges, parts = _blended(names)
    steps = SET_WORDS * np.hstack([np.insert(spans, owners + 1, runs, axis=0), parts[which]])
    return ranges, steps.astype(np.uint32, order="C").view(np.uint64), np.insert(splits, owners + 1, splits[owners])


def crowns_of(trees: Trees, places: np.ndarray, cuts: np.ndarray, covers: np.ndarray) -> tuple[Crowns, np.ndarray]:
    """The crowns, and the node at each exit, from each split's node, cut and cover."""
    numbers = np.arange(len(trees) + 1)
    split_starts = (trees.starts - numbers) // 2
    splits = _busiest(covers, split_starts)
    firsts = np.searchsorted(splits, split_starts)
    owners, exit_starts = np.repeat(numbers[:-1], np.diff(firsts)), firsts + numbers
    below, own = (2 * splits + owners)[:, None] + [2, 1], np.append(places[splits], len(trees.features))
    children, spans = np.searchsorted(own, below), np.zeros((len(splits), 3), np.int64)
    is_exit = own[children] != below
    _fill_spans(np.where(is_exit, -1, children), spans)
    exits = np.repeat(trees.starts[:-1], np.diff(exit_starts))
    exits[(exit_starts[owners, None] + spans[:, [2, 0]])[is_exit]] = below[is_exit]
    ranges, steps, stepped = _steps(trees, splits, cuts[splits], spans)
    return Crowns(ranges, steps, np.searchsorted(stepped, split_starts), exit_starts), exits
