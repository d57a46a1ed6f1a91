"""Cutting rows into pieces, and dealing them to workers."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from silvics.ensembles.data import Source
from silvics.ensembles.site import Piece

W = TypeVar("W", bound=Hashable)

_SLACK = 1.1
"""A worker may keep this much more than its share rather than read rows again."""


class Span(NamedTuple):
    """Where a piece lies."""

    part: int
    start: int
    stop: int

    @classmethod
    def of(cls, piece: Piece) -> "Span":
        return cls(piece.part, piece.start, piece.start + piece.source.rows)

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def piece(self, sources: Sequence[Source]) -> Piece:
        source = sources[self.part]
        return Piece(self.part, self.start, source if self.rows == source.rows else source.slice(self.start, self.stop))

    def cut(self, most_rows: int, at_least: int = 1) -> list["Span"]:
        """Equal spans, none of them empty."""
        count = min(self.rows, max(at_least, -(-self.rows // most_rows)))
        bounds = [self.start + self.rows * k // max(count, 1) for k in range(count + 1)]
        return [Span(self.part, start, stop) for start, stop in pairwise(bounds)]


def split(source: Source, most_rows: int, at_least: int = 1) -> list[Piece]:
    """The source in equal pieces, none of them empty."""
    return [span.piece([source]) for span in Span(0, 0, source.rows).cut(most_rows, at_least)]


def by_origin(span: Span, source: Source) -> Iterator[Span]:
    """The span cut wherever a new file begins."""
    start = span.start
    while start < span.stop:
        origin, inside, beyond = source.origin(start), start, span.stop
        while beyond - inside > 1:
            middle = (inside + beyond) // 2
            inside, beyond = (middle, beyond) if source.origin(middle) == origin else (inside, middle)
        yield Span(span.part, start, beyond)
        start = beyond


def origins(source: Source) -> str:
    """The file that these rows come from, or the first and the last."""
    return " to ".join(dict.fromkeys([source.origin(0), source.origin(source.rows - 1)]))


def in_memory(source: Source) -> bool:
    """Such a source has no files to vouch for it, so its fingerprint costs a pass over its rows."""
    return source.rows > 0 and source.origin(0) == "the data"


def deal(
    rows: Sequence[int], weights: Mapping[W, int], held: Mapping[W, Sequence[Span]], most_rows: int
) -> dict[W, list[Span]]:
    """Share each part's rows among workers by weight. Each keeps as much of what it has `held` as its share allows."""
    hands: dict[W, list[Span]] = {worker: [] for worker in weights}
    for part, count in enumerate(rows):
        shares = _apportion(count, weights)
        kept = {
            worker: _keep([span for span in held.get(worker, ()) if span.part == part], share * _SLACK)
            for worker, share in shares.items()
        }
        free = _gaps(Span(part, 0, count), sorted(span for spans in kept.values() for span in spans))
        lacking = {worker: max(0, shares[worker] - sum(span.rows for span in kept[worker])) for worker in weights}
        for worker, wanted in _apportion(sum(gap.rows for gap in free), lacking).items():
            taken = [span for run in _take(free, wanted) for span in run.cut(most_rows)]
            hands[worker] += sorted(kept[worker] + taken)
    return hands


def _apportion(count: int, weights: Mapping[W, int]) -> dict[W, int]:
    """Whole shares that add up to `count`."""
    shares, left = {}, sum(weights.values())
    for worker, weight in weights.items():
        shares[worker] = count * weight // left if weight else 0
        count, left = count - shares[worker], left - weight
    return shares


def _keep(spans: Sequence[Span], room: float) -> list[Span]:
    kept = []
    for span in sorted(spans, key=lambda span: -span.rows):
        if span.rows <= room:
            kept.append(span)
            room -= span.rows
    return kept


def _gaps(whole: Span, taken: Sequence[Span]) -> list[Span]:
    starts, stops = [whole.start, *(span.stop for span in taken)], [*(span.start for span in taken), whole.stop]
    return [Span(whole.part, start, stop) for start, stop in zip(starts, stops) if start < stop]


def _take(free: list[Span], rows: int) -> Iterator[Span]:
    """Remove this many rows from the front of `free`."""
    while rows:
        gap = free.pop(0)
        if gap.rows > rows:
            free.insert(0, gap._replace(start=gap.start + rows))
            gap = gap._replace(stop=gap.start + rows)
        rows -= gap.rows
        yield gap
