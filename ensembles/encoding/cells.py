"""The cells of mostly-zero features, which a shard stores in place of their columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.encoding.blocks import starts_of
from silvics.ensembles.kernels import kernel
from silvics.ensembles.site import Space


class Cells(NamedTuple):
    """The cells of sparse features that are not zero, in order of feature and then row."""

    features: np.ndarray  # int32
    rows: np.ndarray  # int32
    codes: np.ndarray  # uint8

    @staticmethod
    def empty(size: int, space: Space | None = None) -> "Cells":
        return Cells._make((space or np).empty(size, dtype) for dtype in (np.int32, np.int32, np.uint8))

    @staticmethod
    def joined(parts: Sequence["Cells"], features: int, space: Space) -> "Cells":
        """Of parts that are in order of row."""
        cells = Cells.empty(sum(len(part.codes) for part in parts), space)
        if parts:
            every = np.arange(features + 1, dtype=np.int32)
            places = starts_of(np.diff(np.sum([part.features.searchsorted(every) for part in parts], axis=0)))
            for part in parts:
                _deal(part, places, cells)
        return cells


def sort_out(
    layout: Layout, codes: np.ndarray, starts: np.ndarray, rows: np.ndarray | None, dense: np.ndarray, within: slice
) -> Cells:
    """Put the dense features' codes in `dense[:, within]`, and return the other features' cells.

    Feature f's codes lie from `starts[f]`. They are for all the rows, or for `rows` with zeros in the rest.
    """
    if rows is not None:
        dense[:, within] = layout.zero_codes[~layout.sparse, None]
    cells, listed = Cells.empty(len(codes)), np.empty(0, np.int32) if rows is None else np.asarray(rows, np.int32)
    size = _sort_out(codes, starts, listed, layout.sparse, layout.zero_codes, within.start, dense, cells)
    return Cells._make(array[:size].copy() for array in cells)


@kernel
def _sort_out(
    codes: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    sparse: np.ndarray,
    zero_codes: np.ndarray,
    first_row: int,
    dense: np.ndarray,
    cells: Cells,
) -> int:
    size = column = 0
    for feature in range(sparse.size):
        start, is_sparse, zero = starts[feature], sparse[feature], zero_codes[feature]
        for at in range(start, starts[feature + 1]):
            row, code = first_row + (rows[uint64(at)] if rows.size else at - start), codes[uint64(at)]
            if not is_sparse:
                dense[column, uint64(row)] = code
            elif code != zero:
                cells.features[size], cells.rows[size], cells.codes[size] = feature, row, code
                size += 1
        column += not is_sparse
    return size


@kernel
def _deal(part: Cells, places: np.ndarray, cells: Cells) -> None:
    """`places` holds where each feature's next cell goes."""
    for at in range(uint64(part.codes.size)):
        feature = part.features[at]
        place = uint64(places[feature])
        cells.features[place], cells.rows[place], cells.codes[place] = feature, part.rows[at], part.codes[at]
        places[feature] += 1
