"""A pass over a participant's rows, on all its threads."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

from silvics.ensembles.data import Batch
from silvics.ensembles.site import Piece, Site
from silvics.ensembles.threads import spread

T = TypeVar("T")
_LEAST_CELLS = 1 << 16  # less work than this does not repay a thread


def stretches(piece: Piece, columns: int, threads: int) -> list[Piece]:
    """The piece cut into a run of rows for each thread."""
    rows = piece.source.rows
    count = max(1, min(threads, rows, rows * columns // _LEAST_CELLS))
    cuts = [rows * at // count for at in range(count + 1)]
    return (
        [piece]
        if count == 1
        else [Piece(piece.part, piece.start + a, piece.source.slice(a, b)) for a, b in pairwise(cuts)]
    )


def batches(site: Site, piece: Piece, columns: Sequence[str], stage: str) -> Iterator[tuple[int, Batch]]:
    """Each batch with its first row in the piece."""
    first = 0
    for batch in piece.source.batches(columns):
        site.announce(stage, first, piece.source.rows)
        yield first, batch
        first += len(batch)


def over_training_rows(site: Site, columns: int, function: Callable[[list[Piece]], T]) -> list[T]:
    """Deal the training rows to the threads, and call `function` with each thread's share. It runs at least once."""
    parts = [part for piece in site.pieces if piece.part == 0 for part in stretches(piece, columns, site.threads)]
    threads = max(1, min(site.threads, len(parts)))
    return spread(function, [parts[thread::threads] for thread in range(threads)], threads)
