"""Target means by category. A training row only sees the means of other folds, so its own target cannot leak."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.encoder import Column
from silvics.ensembles.encoding.folds import Folds
from silvics.ensembles.encoding.passes import batches, over_training_rows
from silvics.ensembles.encoding.plan import Plan
from silvics.ensembles.encoding.profile import Profile
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.kernels import kernel
from silvics.ensembles.site import Piece, Site, all_sum

_SMOOTHING_ROWS = 20
_MOST_CLASSES = 8
_STEPS = 2.0**30  # a numeric target is counted in this many steps from its least to its greatest value


class Means(NamedTuple):
    """One statistic of one column, by category and then for the rest: from all rows, and as each fold may see it."""

    label: str
    table: np.ndarray
    crossed: np.ndarray
    occurs: np.ndarray  # like `crossed`: whether any row is of that fold and category


@dataclass(frozen=True)
class Statistics:
    """The means of a number, or the shares of the last of two classes or of the commonest few of many."""

    target: Target
    profile: Profile
    folds: Folds

    def means(self, site: Site, plan: Plan, columns: Sequence[Column]) -> list[list[Means]]:
        """For each column. Sums are integers, so every participant gets the same bits."""
        if not columns:
            return []
        starts = [0, *accumulate(len(column.vocabulary or ()) + 1 for column in columns)]
        local = over_training_rows(site, columns, lambda pieces: self._sums(site, pieces, plan, columns, starts))
        sums = all_sum(site.group, sum(local[1:], local[0]))
        tables, occurs = self._smoothed(sums, starts[1]), sums[0] > 0
        return [
            [Means(label, table[0, own].copy(), table[1:, own].copy(), occurs[:, own]) for label, table in tables]
            for own in starmap(slice, pairwise(starts))
        ]

    def _classes(self) -> list[int]:
        counts = self.profile.labels.counts
        assert counts is not None
        return [1] if len(counts) == 2 else sorted(np.argsort(-counts, kind="stable")[:_MOST_CLASSES].tolist())

    def _step(self) -> float:
        return (self.profile.highest - self.profile.lowest) / _STEPS or 1.0

    def _terms(self, y: np.ndarray) -> list[np.ndarray]:
        if self.target.classes is None:
            return [np.ones(len(y), np.int64), np.rint((y - self.profile.lowest) / self._step()).astype(np.int64)]
        return [np.ones(len(y), np.int64), *((y == index).astype(np.int64) for index in self._classes())]

    def _sums(
        self, site: Site, pieces: Sequence[Piece], plan: Plan, columns: Sequence[Column], starts: list[int]
    ) -> np.ndarray:
        """(1 + statistics, folds, entries): row counts, then sums. Each column's entries lie from its start."""
        sums = np.zeros((len(self._terms(np.empty(0))), len(self.folds), starts[-1]), np.int64)
        target, rule = self.target, self.folds.rule
        reads = plan.reads_for(*(column.name for column in columns), target.name, target.weight, rule.key, rule.time)
        for piece in pieces:
            for first, raw in batches(site, piece, reads, "statistics"):
                batch = plan.extended(raw)
                y, weights = target.read(batch, piece.source, first, unseen=True)
                folds = self.folds.of_rows(batch, np.arange(len(batch)) + (piece.start + first))
                terms = np.stack(self._terms(np.where(weights > 0, y, self.profile.lowest))) * (weights > 0)
                for column, start in zip(columns, starts):
                    _add_terms(terms, folds, values.entries(batch.column(column.name), column.vocabulary), start, sums)
        return sums

    def _smoothed(self, sums: np.ndarray, first_entries: int) -> list[tuple[str, np.ndarray]]:
        """Each statistic's label and (1 + folds, entries) means. A rare category stays near the overall mean."""
        views = np.vstack([np.ones(len(self.folds), bool), self.folds.informs()]).astype(np.int64)
        counts, (rows, *totals) = views @ sums[0], sums[:, :, :first_entries].sum(axis=(1, 2))
        tables = [
            (views @ plane + _SMOOTHING_ROWS * (total / rows)) / (counts + _SMOOTHING_ROWS)
            for plane, total in zip(sums[1:], totals)
        ]
        if self.target.classes is None:
            return [(f"mean {self.target.name}", tables[0] * self._step() + self.profile.lowest)]
        return list(zip((f"share of {self.target.classes[index].as_py()}" for index in self._classes()), tables))


@kernel
def _add_terms(terms: np.ndarray, folds: np.ndarray, entries: np.ndarray, start: int, sums: np.ndarray) -> None:
    for plane in range(len(terms)):
        for row in range(uint64(entries.size)):
            sums[plane, folds[row], uint64(start + entries[row])] += terms[plane, row]
