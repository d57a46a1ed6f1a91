"""Exact nearest neighbours among rows of byte codes.

Two codes are as far apart as their difference, or `far` if that passes the column's `tolerance`. A row's distance is
the sum over its columns, and must stay below 255, so that 64 rows are measured at once.
"""

import numpy as np
from numba import uint8, uint64

from silvics.ensembles.kernels import kernel
from silvics.ensembles.lanes import VECTOR_BYTES, aligned, lane, load, repeated, store, viewed, where

FARTHEST = 254


@kernel(inline=True)
def _insert(distances: np.ndarray, rows: np.ndarray, distance: int, row: int) -> None:
    """Into a sorted list, behind its equals and at the cost of its last entry."""
    at = len(rows) - 1
    while at and distances[at - 1] > distance:
        distances[at], rows[at] = distances[at - 1], rows[at - 1]
        at -= 1
    distances[at], rows[at] = distance, row


@kernel
def _search(
    blocks: np.ndarray,
    rows: int,
    queries: np.ndarray,
    tolerances: np.ndarray,
    far: int,
    room: np.ndarray,
    distances: np.ndarray,
    out: np.ndarray,
) -> None:
    """`blocks` is (blocks, columns, 64), `queries` (columns, queries) and `out` (queries, neighbours).

    `room` holds the query's code in each column, 64 times over, and then the distances of one block.
    """
    columns, last = len(queries), len(distances) - 1
    for query in range(len(out)):
        for column in range(columns):
            store(room, column * VECTOR_BYTES, repeated(queries[column, query]))
        for at in range(len(distances)):
            distances[at] = FARTHEST + 1
        for block in range(len(blocks)):
            total = repeated(uint8(0))
            for column in range(columns):
                ours, theirs = (
                    load(room, column * VECTOR_BYTES),
                    load(blocks, (block * columns + column) * VECTOR_BYTES),
                )
                gap = where(ours > theirs, ours, theirs) - where(ours < theirs, ours, theirs)
                total += where(gap > load(tolerances, column * VECTOR_BYTES), far, gap)
            store(room, columns * VECTOR_BYTES, total)
            nearer = viewed(where(total < distances[last], repeated(uint8(1)), 0), uint64)
            for octet in range(8):
                if lane(nearer, octet):
                    for at in range(octet * 8, min(octet * 8 + 8, rows - block * VECTOR_BYTES)):
                        if room[columns, at] < distances[last]:
                            _insert(distances, out[query], room[columns, at], block * VECTOR_BYTES + at)


class Index:
    """Of `codes` shaped (columns, rows), where `far` times the columns is at most `FARTHEST`."""

    def __init__(self, codes: np.ndarray, categorical: np.ndarray, far: int) -> None:
        (columns, self.rows), self.far = codes.shape, far
        blocks = -(-self.rows // VECTOR_BYTES)
        padded = np.pad(codes, ((0, 0), (0, blocks * VECTOR_BYTES - self.rows)))
        self.blocks = aligned((blocks, columns, VECTOR_BYTES), np.uint8)
        self.blocks[:] = padded.reshape(columns, blocks, VECTOR_BYTES).transpose(1, 0, 2)
        self.tolerances = aligned((columns, VECTOR_BYTES), np.uint8)
        self.tolerances[~categorical] = far

    def nearest(self, queries: np.ndarray, count: int) -> np.ndarray:
        """(queries, count) rows, nearest first. Of rows at one distance, the earlier comes first."""
        out, room = np.zeros((queries.shape[1], count), np.int32), aligned((len(queries) + 1, VECTOR_BYTES), np.uint8)
        queries, distances = np.ascontiguousarray(queries), np.empty(count, np.uint8)
        _search(self.blocks, self.rows, queries, self.tolerances, self.far, room, distances, out)
        return out
