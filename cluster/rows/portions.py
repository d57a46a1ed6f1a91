"""Cutting a source into pieces that are each read once, from start to end."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from silvics.cluster.compute import Compute
from silvics.cluster.pieces import Span, split
from silvics.cluster.sources.base import Rows
from silvics.ensembles.data import Batch, Source
from silvics.ensembles.site import Piece

# To start inside a row group, a reader decodes all of it that comes before.
_MOST_PARTS, _FEWEST_PART_ROWS = 4, 2**18
_MOST_PIECE_ROWS, _FEWEST_SHARE_ROWS = 2**21, 2**13


def portions(source: Source, rows: int) -> list[Piece]:
    """Pieces of about this many rows, none of them empty, that start with a row group where they can."""
    if not (isinstance(source, Rows) and (cuts := source.cuts)):
        return split(source, rows)
    bounds = [0]
    for start, stop in pairwise([*cuts, source.rows]):
        if start > bounds[-1] and (stop - bounds[-1] > rows * 1.25):
            bounds.append(start)
    parts = (
        part
        for start, stop in pairwise([*bounds, source.rows])
        for part in Span(0, start, stop).cut(source.rows + 1, _parts(stop - start, rows))
    )
    return [part.piece([source]) for part in parts]


def _parts(rows: int, wanted: int) -> int:
    return min(rows // max(wanted, _FEWEST_PART_ROWS), _MOST_PARTS)


def pieces_of(source: Source, compute: Compute) -> list[Piece]:
    """A piece for each thread, or more if they would be large."""
    return portions(source, min(source.rows // compute.slots + 1, _MOST_PIECE_ROWS))


def shares(source: Source, compute: Compute) -> list[Piece]:
    """A few pieces for each thread, and no more however many rows there are, since each sends back a result."""
    return portions(source, max(source.rows // (2 * compute.slots), _FEWEST_SHARE_ROWS))


def positioned(piece: Piece, columns: Iterable[str]) -> Iterator[tuple[int, Batch]]:
    """Each batch, with the position of its first row."""
    start = piece.start
    for batch in piece.source.batches(list(dict.fromkeys(columns))):
        yield start, batch
        start += len(batch)


def threads_each(compute: Compute, pieces: Sequence[Piece]) -> int:
    """The threads that a piece may use, which is more than one only if this process would leave some idle."""
    return 1 if compute.client is not None else max(1, compute.slots // len(pieces))
