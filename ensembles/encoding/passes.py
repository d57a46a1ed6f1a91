"""A pass over a participant's rows, on all its threads."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from silvics.ensembles.data import SHARED_POOL, Batch
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.encoder import Column
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.site import Piece, Site
from silvics.ensembles.threads import spread

T = TypeVar("T")
_SPARSE_CELLS = 1 << 20
_LEAST_CELLS = 1 << 20  # in less work than this, threads mostly wait for each other's Python
_COLUMNS_APART = 32  # that are not plain numbers: the Python for so many takes as long as those cells do
_CELLS_A_ROW = 8  # what its target, weight and draws cost


def threads_for(rows: int, columns: Sequence[Column], threads: int) -> int:
    """How many of the threads repay their start on a pass over such a table."""
    apart = sum(column.kind != Kind.NUMBER for column in columns)
    least = _LEAST_CELLS * (1 + apart / _COLUMNS_APART)
    return max(1, min(threads, rows, int(rows * (len(columns) + _CELLS_A_ROW) / least)))


def stretches(piece: Piece, columns: Sequence[Column], threads: int) -> list[Piece]:
    """The piece cut into a run of rows for each thread."""
    rows = piece.source.rows
    count = threads_for(rows, columns, threads)
    cuts = [rows * at // count for at in range(count + 1)]
    return (
        [piece]
        if count == 1
        else [Piece(piece.part, piece.start + a, piece.source.slice(a, b)) for a, b in pairwise(cuts)]
    )


def joined(parts: Sequence[Batch]) -> Batch:
    try:
        table = pa.concat_batches([part.table for part in parts], SHARED_POOL)
    except pa.ArrowException:  # some parts hold a column as a dictionary and some not, or the dictionaries clash
        plain = [pa.table(list(map(values.plain, part.table.columns)), part.table.column_names) for part in parts]
        tables = pa.concat_tables(plain, promote_options="permissive")
        table = pa.record_batch({name: tables[name].combine_chunks() for name in tables.column_names})
    matrices = [part.matrix for part in parts if part.matrix is not None]
    if not matrices or isinstance(matrices[0], np.ndarray):
        return Batch(table, np.concatenate(matrices) if matrices else None)
    from scipy.sparse import vstack

    return Batch(table, vstack(matrices, format="csr"))


def _by_stored_cells(small: Iterator[Batch]) -> Iterator[Batch]:
    """A source cuts a sparse matrix into batches that could be made dense, but each costs a pass over the columns."""
    waiting, cells = [], 0
    for batch in small:
        waiting.append(batch)
        cells += getattr(batch.matrix, "nnz", _SPARSE_CELLS) + len(batch)
        if cells >= _SPARSE_CELLS:
            yield joined(waiting) if len(waiting) > 1 else batch
            waiting, cells = [], 0
    if waiting:
        yield joined(waiting)


def batches(
    site: Site, piece: Piece, columns: Sequence[str], stage: str, stays_sparse: bool = False
) -> Iterator[tuple[int, Batch]]:
    """Each batch with its first row in the piece."""
    first, read = 0, piece.source.batches(columns)
    for batch in _by_stored_cells(read) if stays_sparse else read:
        site.announce(stage, first, piece.source.rows)
        yield first, batch
        first += len(batch)


def over_training_rows(site: Site, columns: Sequence[Column], function: Callable[[list[Piece]], T]) -> list[T]:
    """Deal the training rows to the threads, and call `function` with each thread's share. It runs at least once."""
    parts = [part for piece in site.pieces if piece.part == 0 for part in stretches(piece, columns, site.threads)]
    threads = max(1, min(site.threads, len(parts)))
    return spread(function, [parts[thread::threads] for thread in range(threads)], threads)
