"""Standard errors from each row's influence on a metric. For AUC this is DeLong's method."""

import math
from dataclasses import dataclass

import numpy as np

from silvics.ensembles.encoding.target import Target, Truth
from silvics.ensembles.exact import exact_sum, rounded
from silvics.ensembles.metrics import RANKED, TERMS, Tally, higher_is_better
from silvics.ensembles.ranking import Ranking, share_above

_BUCKETS = 2**14  # independent groups may share a bucket, so that any number of them takes bounded room


def _auc_slopes(ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
    """How fast the metric moves with the weight of a positive, and of a negative, in each cell."""
    hits, misses, auc = ranking.positives, ranking.negatives, ranking.auc()
    return (1 - share_above(misses) - auc) / hits.sum(), (share_above(hits) - auc) / misses.sum()


def _precision_slopes(ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
    hits, precisions = ranking.positives, ranking.precisions()
    reach = hits / np.cumsum(hits + ranking.negatives)
    raised, lowered = (np.cumsum((reach * share)[::-1])[::-1] for share in (1 - precisions, precisions))
    return (precisions + raised - ranking.average_precision()) / hits.sum(), -lowered / hits.sum()


class Influence:
    """How far a row moves each metric: its weight times the metric's slope in that weight. `tally` is of all rows."""

    def __init__(self, target: Target, tally: Tally) -> None:
        self.target, self.tally, self.metrics = target, tally, tally.metrics()
        self.slopes = {
            name: {label: slopes(ranking) for label, ranking in tally.rankings.items()}
            for name, slopes in zip(RANKED, (_auc_slopes, _precision_slopes))
            if name in self.metrics
        }

    def of(self, truth: Truth, predictions: np.ndarray) -> dict[str, np.ndarray]:
        with np.errstate(all="ignore"):
            slopes = self._ranked(truth.y, predictions)
            slopes |= {name: self._slope(name, truth.y, predictions) for name in self.metrics if name not in RANKED}
            return {name: np.where(truth.weights > 0, slope * truth.weights, 0) for name, slope in slopes.items()}

    def _ranked(self, y: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        sums = {name: np.zeros(len(y)) for name in self.slopes}
        for label, ranking in self.tally.rankings.items() if self.slopes else ():
            cells = ranking.cells(probabilities[:, label])
            for name, by_label in self.slopes.items():
                of_hit, of_miss = by_label[label]
                sums[name] += np.where(y == label, of_hit[cells], of_miss[cells]) / len(by_label)
        return sums

    def _slope(self, name: str, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        tally = self.tally
        if name == "f1":
            return self._f1(y, predictions.argmax(axis=1))
        terms, mean = TERMS[name](y, predictions, self.target), tally.mean(name)
        if name == "r2":
            return (np.square(y - tally.mean("y")) * (mean / tally.variance) - terms) / tally.variance / tally.weight
        return (terms - mean) / tally.weight / (2 * math.sqrt(mean) if name == "rmse" and mean else 1)

    def _f1(self, y: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        gain, cost = np.zeros((2, self.tally.classes + 1))  # the last place is for labels that the model never saw
        for label, both in self.tally.involved.items():
            gain[label], cost[label] = 2 / both, 2 * self.tally.confusion[label, label] / both**2
        true = np.maximum(y, -1).astype(np.intp)
        return (gain[true] * (true == chosen) - cost[true] - cost[chosen]) / len(self.tally.involved)


@dataclass(frozen=True, eq=False)
class Scatter:
    """Mergeable sums of influences: of their squares by row, or if `grouped`, of themselves by bucket of groups."""

    grouped: bool
    rows: np.ndarray
    sums: dict[str, np.ndarray]

    @staticmethod
    def of(influences: dict[str, np.ndarray], counted: np.ndarray, groups: np.ndarray | None) -> "Scatter":
        """`counted` marks the rows that have weight. `groups` holds a hash of each row's key."""
        if groups is None:
            squares = {name: exact_sum(np.square(values)) for name, values in influences.items()}
            return Scatter(False, np.array(np.count_nonzero(counted)), squares)
        buckets = groups % _BUCKETS
        sums = {name: np.bincount(buckets, values, _BUCKETS) for name, values in influences.items()}
        return Scatter(True, np.bincount(buckets[counted], minlength=_BUCKETS), sums)

    def __add__(self, other: "Scatter") -> "Scatter":
        sums = {name: values + other.sums[name] for name, values in self.sums.items()}
        return Scatter(self.grouped, self.rows + other.rows, sums)

    @property
    def units(self) -> int:
        """How many independent rows or groups there are."""
        return int(np.count_nonzero(self.rows) if self.grouped else self.rows)

    def errors(self) -> dict[str, float]:
        """Each metric's standard error. A single row or group gives none."""
        if self.units < 2:
            return {}
        squares = {name: exact_sum(np.square(sums)) if self.grouped else sums for name, sums in self.sums.items()}
        errors = {name: math.sqrt(rounded(cells) * self.units / (self.units - 1)) for name, cells in squares.items()}
        return {name: error for name, error in errors.items() if math.isfinite(error)}

    def reach(self, confidence: float = 0.95) -> float:
        """The standard errors on each side of an interval (Student's t)."""
        from scipy.special import stdtrit

        return float(stdtrit(self.units - 1, (1 + confidence) / 2))

    def intervals(self, metrics: dict[str, float]) -> dict[str, tuple[float, float]]:
        """The 95% interval of each metric, within the values that it can take."""
        return {name: self._interval(name, metrics[name], error) for name, error in self.errors().items()}

    def _interval(self, name: str, value: float, error: float) -> tuple[float, float]:
        low, high = value - self.reach() * error, value + self.reach() * error
        if name == "r2":
            return low, min(high, 1.0)
        if not higher_is_better(name):
            return max(low, 0.0), high
        # Wilson's interval for a share with this error, so that 30 right out of 30 is no certainty.
        variance = value * (1 - value)
        pull = self.reach() ** 2 * (error**2 / variance if variance > 1e-12 else 1 / self.units)
        middle, half = value + pull / 2, math.sqrt(pull * max(variance, 0) + pull**2 / 4)
        return max(min((middle - half) / (1 + pull), value), 0.0), min(max((middle + half) / (1 + pull), value), 1.0)
