"""Target means by category. A training row only sees the means of other folds, so its own target cannot leak."""

from collections.abc import Sequence
from dataclasses import dataclass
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
        local = over_training_rows(site, len(columns), lambda pieces: self._sums(site, pieces, plan, columns))
        return [self._smoothed(all_sum(site.group, sum(parts[1:], parts[0]))) for parts in zip(*local)]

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

    def _sums(self, site: Site, pieces: Sequence[Piece], plan: Plan, columns: Sequence[Column]) -> list[np.ndarray]:
        """For each column, (1 + statistics, folds, categories + 1): row counts, then sums."""
        depth = len(self._terms(np.empty(0)))
        sums = [np.zeros((depth, len(self.folds), len(column.vocabulary or ()) + 1), np.int64) for column in columns]
        target, rule = self.target, self.folds.rule
        reads = plan.reads_for(*(column.name for column in columns), target.name, target.weight, rule.key, rule.time)
        for piece in pieces:
            for first, raw in batches(site, piece, reads, "statistics"):
                batch = plan.extended(raw)
                y, weights = target.read(batch, piece.source, first, unseen=True)
                folds = self.folds.of_rows(batch, np.arange(len(batch)) + (piece.start + first))
                terms = np.stack(self._terms(np.where(weights > 0, y, self.profile.lowest))) * (weights > 0)
                for column, table in zip(columns, sums):
                    _add_terms(terms, folds, values.entries(batch.column(column.name), column.vocabulary), table)
        return sums

    def _smoothed(self, sums: np.ndarray) -> list[Means]:
        """A category with few rows stays near the overall mean."""
        views = np.vstack([np.ones(len(self.folds), bool), self.folds.informs()])
        counts, *totals = np.stack([sums[:, view].sum(axis=1) for view in views], axis=1)
        tables = [
            (total + _SMOOTHING_ROWS * (total[0].sum() / counts[0].sum())) / (counts + _SMOOTHING_ROWS)
            for total in totals
        ]
        if self.target.classes is None:
            table = tables[0] * self._step() + self.profile.lowest
            return [Means(f"mean {self.target.name}", table[0], table[1:])]
        labels = [f"share of {self.target.classes[index].as_py()}" for index in self._classes()]
        return [Means(label, table[0], table[1:]) for label, table in zip(labels, tables)]


@kernel
def _add_terms(terms: np.ndarray, folds: np.ndarray, entries: np.ndarray, sums: np.ndarray) -> None:
    for plane in range(len(terms)):
        for row in range(uint64(entries.size)):
            sums[plane, folds[row], uint64(entries[row])] += terms[plane, row]
