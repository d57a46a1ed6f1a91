"""Finding the file that keeps killing workers, so that a fit ends instead of going round for ever."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from silvics.cluster.compute import Compute
from silvics.cluster.pieces import Span, by_origin, origins
from silvics.ensembles.data import Source
from silvics.ensembles.errors import ClusterError
from silvics.ensembles.site import Piece

_INQUIRY_AT = 3
_MOST_DEATHS = 6
_MOST_NAMED = 3


class Blame:
    """Counts the deaths of the workers that held each row, since the fit last made progress."""

    def __init__(self, sources: Sequence[Source], compute: Compute) -> None:
        self._sources, self._compute = sources, compute
        self._lost: list[Span] = []

    def forget(self) -> None:
        self._lost.clear()

    def add(self, spans: Sequence[Span]) -> str:
        """Note the pieces of workers just lost. Raise if it is hopeless, and otherwise say which files are suspect."""
        self._lost += spans
        deaths, suspects = self._worst()
        if deaths < 2:
            return ""
        names = list(dict.fromkeys(origins(span.piece(self._sources).source) for span in suspects))
        where = ", ".join(names[:_MOST_NAMED]) + (" and others" if len(names) > _MOST_NAMED else "")
        if deaths >= _MOST_DEATHS:
            raise ClusterError(
                f"Workers died {deaths} times without progress, each holding rows of {where}. Look in the workers' "
                "logs; if they ran out of memory, raise --memory-limit or add workers."
            )
        if spans and deaths == _INQUIRY_AT:
            files = [file for span in suspects for file in by_origin(span, self._sources[span.part])]
            self._compute.map_pieces(_read, [file.piece(self._sources) for file in files], None)
        return f" They held rows of {where}."

    def _worst(self) -> tuple[int, list[Span]]:
        """The most deaths that any row has seen, and the rows that have seen them."""
        steps: Counter[tuple[int, int]] = Counter()
        for part, start, stop in self._lost:
            steps[part, start] += 1
            steps[part, stop] -= 1
        bounds, deaths, runs = sorted(steps), 0, []
        for (part, start), (_, stop) in pairwise(bounds):
            deaths += steps[part, start]
            runs.append((deaths, Span(part, start, stop)))
        most = max((deaths for deaths, _ in runs), default=0)
        return most, [span for deaths, span in runs if deaths == most]


def _read(_: None, piece: Piece) -> None:
    """Only whether the worker survives matters: a column that cannot be read may be one that the fit does not use."""
    names = piece.source.schema.names
    for columns in [names, *([name] for name in names)]:
        with suppress(Exception):
            for _batch in piece.source.batches(columns):
                pass
            if columns is names:
                return
