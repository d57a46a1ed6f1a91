"""Which features share a byte of a row. A column numbers the combinations of its features' codes that a shard holds.

One addition then serves them all. Few-valued features fit together, and so do those that follow from each other, such
as a category, its count and its target mean. Histograms are still by feature, so no model depends on this.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.encoding.table import Shard
from silvics.ensembles.kernels import kernel
from silvics.ensembles.trees.synced.state import COLUMN, PANEL_COLUMNS, Records

_CODES, _UNSEEN = 256, -1
_TILE_ROWS = 256


class Columns(NamedTuple):
    """`described` and `meanings` are those of `Rows`."""

    described: Records
    meanings: np.ndarray
    places: np.ndarray  # (features, 3) int64: its column, its size, and its start in `numbers`, or -1 if it came first
    numbers: np.ndarray  # int16: the column's code once a feature has joined, by its code before and the feature's


@dataclass(eq=False)
class _Draft:
    number: int
    first_cell: int
    cells: np.ndarray  # (codes, features): the histogram cells that each code stands for


@kernel
def _number_pairs(first: np.ndarray, second: np.ndarray, numbers: np.ndarray, out: np.ndarray) -> bool:
    """Number the pairs of codes as they turn up, and say whether a byte holds them all."""
    count = 0
    for row in range(uint64(out.size)):
        number = numbers[first[row], second[row]]
        if number == _UNSEEN:
            if count == _CODES:
                return False
            numbers[first[row], second[row]] = number = count
            count += 1
        out[row] = number
    return True


def _join(
    draft: _Draft, held: np.ndarray, codes: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Add a feature to a column if it fits, and return the numbers of their pairs and each row's."""
    if min(len(draft.cells), len(cells)) > _CODES // 2:
        return None
    numbers, joint = np.full((len(draft.cells), len(cells)), _UNSEEN, np.int16), np.empty_like(codes)
    if not _number_pairs(held, codes, numbers, joint):
        return None
    seen = np.flatnonzero(numbers != _UNSEEN)
    earlier, own = np.divmod(seen[numbers.take(seen).argsort()], len(cells))
    draft.cells = np.column_stack([draft.cells[earlier], cells[own]])
    return numbers.reshape(-1), joint


def columns_of(shard: Shard, first_cells: np.ndarray) -> Columns:
    """A feature tries the column of the one before it, and then the emptiest other that its panel has kept open."""
    drafts, places, tables, taken = list[_Draft](), [], [np.empty(0, np.int16)], 0
    inviting: dict[_Draft, np.ndarray] = {}  # each row's code in the columns that are open
    growing = shard.codes if shard.part == 0 else shard.codes[:0]  # validation rows only go down finished trees
    for codes, first, last in zip(growing, first_cells.tolist(), first_cells[1:].tolist()):
        cells = np.arange(first, last)
        for draft in reversed(inviting):
            if joined := _join(draft, inviting[draft], codes, cells):
                places.append((draft.number, len(cells), taken))
                tables.append(joined[0])
                codes, taken = joined[1], taken + len(joined[0])
                break
        else:
            drafts.append(draft := _Draft(len(drafts), first, cells[:, None]))
            places.append((draft.number, len(cells), -1))
        panel = draft.number // PANEL_COLUMNS
        others = [other for other in inviting if other is not draft and other.number // PANEL_COLUMNS == panel]
        others.sort(key=lambda other: len(other.cells))
        inviting = {other: inviting[other] for other in others[:1]} | {draft: codes}
        shard.space.rest()
    described, meanings, taken = [], [np.empty(0, np.int64)], 0
    for draft in drafts:
        described.append((draft.first_cell, *draft.cells.shape, taken))
        if draft.cells.shape[1] > 1:
            meanings.append(draft.cells.reshape(-1))
            taken += draft.cells.size
    return Columns(
        np.array([*described, (first_cells[len(shard.codes)], 0, 0, taken)], COLUMN),
        np.concatenate(meanings).astype(np.uint32),
        np.array(places, np.int64).reshape(-1, 3),
        np.concatenate(tables),
    )


@kernel
def fill_panels(
    by_feature: np.ndarray, places: np.ndarray, numbers: np.ndarray, by_row: np.ndarray, start: int, stop: int
) -> None:
    width = by_row.shape[2]
    for tile in range(start, stop, _TILE_ROWS):
        first, last = uint64(tile), uint64(min(tile + _TILE_ROWS, stop))
        for row in range(first, last):
            for place in range(uint64(width)):
                by_row[-1, row, place] = 0
        for feature in range(len(places)):
            codes, column, size, table = by_feature[feature], places[feature, 0], places[feature, 1], places[feature, 2]
            panel, place = by_row[column // width], uint64(column % width)
            for row in range(first, last):
                code = codes[row]
                panel[row, place] = code if table < 0 else numbers[uint64(table + panel[row, place] * size + code)]
