"""Adding a run of rows to a panel's histogram, eight columns at a time, so that their tally stays in the nearest cache.

The first pass finds the rows in the panel, and lines up their other codes for the later ones.
"""

from typing import NamedTuple

import numpy as np
from numba import boolean, int64, uint64

from silvics.ensembles.intrinsics import add_cell, cell_of, keep_apart, prefetch, widened
from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import load, repeated, store
from silvics.ensembles.trees.synced.cells import list_in_use
from silvics.ensembles.trees.synced.state import CELLS_A_COLUMN, PANEL_COLUMNS, Record, Records
from silvics.ensembles.trees.synced.vectors import LANES, load_cells, signed_shift, store_cells

PACKED_GRADIENT_BITS, PACKED_HESSIAN_BITS, _RUN_BITS = 15, 12, 12
"""With no more bits than these, a run's sums fit one word: from the top, gradients, hessians and the count."""
RUN_ROWS = (1 << _RUN_BITS) - 1
RUN_ROOM = RUN_ROWS + 73  # rows are fetched from past the end, and the staged lines must not share cache sets
EIGHTS, TALLY_WORDS = PANEL_COLUMNS // 8, 2 * 9 * CELLS_A_COLUMN
_GRADIENT_SHIFT = PACKED_HESSIAN_BITS + 2 * _RUN_BITS
_AHEAD = 32  # rows fetched before they are needed


class Run(NamedTuple):
    order: np.ndarray  # uint32: its rows
    panel: np.ndarray  # (rows, 1, 2 or EIGHTS) int64: eight codes each
    pairs: np.ndarray  # (rows,) int64: a gradient below a hessian
    planes: np.ndarray  # as in `Rows`
    staged: np.ndarray  # (EIGHTS, RUN_ROOM) int64: each row's amount, and then each eight of its codes but the first


@kernel(inline=True)
def _stage(run: Run, at: int, eights: int, packed: bool) -> tuple[int, int]:
    """Returns a row's amount, which is its pair or that `packed`, and its first eight codes."""
    row, ahead = uint64(run.order[at]), uint64(run.order[at + uint64(_AHEAD)])
    prefetch(run.panel, ahead * uint64(eights))
    prefetch(run.pairs, ahead)
    pair, codes, first = run.pairs[row], run.panel.flat, row * uint64(eights)
    amount = run.staged[0, at] = (pair << _GRADIENT_SHIFT) + (pair >> 32 << _RUN_BITS) + 1 if packed else pair
    for eight in range(1, EIGHTS):
        if eight < eights:
            run.staged[eight, at] = codes[first + uint64(eight)]
    return amount, codes[first]


@kernel(inline=True)
def _add_row(
    tally: np.ndarray, run: Run, at: int, amount: int, codes: int, columns: int, rules: tuple[bool, int]
) -> None:
    """Columns go two at a time, so a panel's padding may add to its code 0."""
    packed, count_bits = rules
    cell = widened(amount, count_bits)
    plane = tally[uint64(run.planes[run.order[at]]) if run.planes.size and not packed else uint64(0)]
    for column in range(8):
        if column & ~1 < columns:
            code = column * CELLS_A_COLUMN + (codes >> 8 * column & 255)
            if packed:
                plane[uint64(code)] += amount
            else:
                add_cell(plane, 0, code, cell)


@kernel(inline=True)
def _pass(tally: np.ndarray, run: Run, eight: int, eights: int, columns: int, rules: tuple[bool, int]) -> None:
    for at in range(uint64(0 if eight else run.order.size)):
        amount, codes = _stage(run, at, eights, rules[0])
        _add_row(tally, run, at, amount, codes, columns, rules)
    for at in range(uint64(run.order.size if eight else 0)):
        _add_row(tally, run, at, run.staged[0, at], run.staged[uint64(eight), at], columns, rules)


@kernel(inner=True)
def _add_eight(tally: np.ndarray, run: Run, eight: int, columns: int, rules: Record) -> None:
    """The commonest case gets loops of its own, with constants."""
    keep_apart()
    eights, packed = run.panel.shape[1], (boolean(True), int64(0))
    if not rules.packed:
        _pass(tally, run, eight, eights, columns, (boolean(False), rules.count_bits))
    elif columns > 6 and (eight or eights == EIGHTS):
        _pass(tally, run, eight, int64(EIGHTS), int64(8), packed)
    else:
        _pass(tally, run, eight, eights, columns, packed)


@kernel(inline=True)
def _hessians(word: int, count_bits: int) -> int:
    """The second half of the cell that a packed word, or each of a vector of them, stands for."""
    return ((word & ((1 << _GRADIENT_SHIFT) - 1)) >> _RUN_BITS << count_bits) + (word & (RUN_ROWS if count_bits else 0))


@kernel(inner=True)
def _spread(sums: np.ndarray, column: Record, meanings: np.ndarray, rules: Record, cells: np.ndarray) -> None:
    """Move each sum of a shared column to the cells that its code means. The tally ends in room to list codes."""
    packed, bits, features = rules.packed != 0, rules.count_bits, uint64(column.features)
    wide, codes = uint64(not packed), sums[-CELLS_A_COLUMN:]
    for at in range(uint64(list_in_use(sums, column.size, packed, codes))):
        code = uint64(codes[at])
        gradients, hessians = sums[code << wide], sums[(code << wide) + wide]
        sums[code << wide] = sums[(code << wide) + wide] = 0
        if packed:
            gradients, hessians = gradients >> _GRADIENT_SHIFT, _hessians(hessians, bits)
        first, cell = uint64(column.first_meaning) + code * features, cell_of(gradients, hessians)
        for meaning in range(first, first + features):
            add_cell(cells, 0, meanings[meaning], cell)


@kernel(inner=True)
def _unload(
    tally: np.ndarray, columns: Records, meanings: np.ndarray, rules: Record, cells: np.ndarray, kept: int
) -> None:
    """Move some columns' sums to their features' cells, on top of what they hold if `kept`, and leave zeros."""
    words, bits = 2 - rules.packed, rules.count_bits
    for index in range(len(columns)):
        column, sums = columns[index], tally[index * CELLS_A_COLUMN * words :]
        if column.features > 1:
            _spread(sums, column, meanings, rules, cells)
            continue
        out, size = cells[column.first_cell :], column.size
        for code in range(0, size, LANES):
            if words == 1:
                word = load(sums, code)
                gradients, hessians = signed_shift(word, _GRADIENT_SHIFT), _hessians(word, bits)
            else:
                gradients, hessians = load_cells(sums, code, 256)
                store(sums, 2 * code + LANES, repeated(int64(0)))
            store(sums, words * code, repeated(int64(0)))
            if kept:
                held = load_cells(out, code, size)
                gradients, hessians = gradients + held[0], hessians + held[1]
            store_cells(out, code, size, gradients, hessians)
    padding = len(columns) * CELLS_A_COLUMN * words
    tally[padding] = tally[padding + words - 1] = 0


@kernel(inline=True)
def add_run(
    tallies: np.ndarray,
    run: Run,
    columns: Records,
    meanings: np.ndarray,
    rules: Record,
    cells: np.ndarray,
    kept: int,
    is_last: bool,
) -> None:
    """Packed sums go on to `cells` after every run, and others wait in their eight's tally for the last."""
    for eight in range((len(columns) + 7) // 8):
        some, tally = columns[8 * eight : 8 * eight + 8], tallies[0 if rules.packed else eight]
        _add_eight(tally, run, eight, len(some), rules)
        for plane in range(len(cells) if rules.packed or is_last else 0):
            _unload(tally[plane], some, meanings, rules, cells[plane], kept)
