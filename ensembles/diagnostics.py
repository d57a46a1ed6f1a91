"""The bounded data behind an evaluation's plots."""

from dataclasses import astuple, dataclass

import numpy as np

from silvics.ensembles.encoding.target import Truth
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.ranking import Ranking
from silvics.ensembles.records import record

_CURVE_POINTS, _CALIBRATION_BINS, _RESIDUALS = 200, 10, 2000
_GRID_CELLS, _GRID_TAIL = 36, 0.005


@record
@dataclass(frozen=True, eq=False)
class ClassCurves:
    """One class, by its index, against the rest.

    The first four arrays hold points of the ROC and precision-recall curves, from the highest threshold down. The
    last three hold bins of about equal weight, from the lowest score up.
    """

    label: int
    thresholds: np.ndarray
    false_positive_rates: np.ndarray
    recalls: np.ndarray
    precisions: np.ndarray
    mean_probabilities: np.ndarray
    observed_rates: np.ndarray
    bin_shares: np.ndarray

    @staticmethod
    def of(label: int, ranking: Ranking) -> "ClassCurves":
        hits, misses, thresholds = ranking.positives, ranking.negatives, ranking.thresholds()
        recalls, false_rates = (running / running[-1] for running in (np.cumsum(hits), np.cumsum(misses)))
        points = np.unique(np.searchsorted(recalls + false_rates, np.linspace(0, 2, _CURVE_POINTS)))
        weights = (hits + misses) / (hits + misses).sum()
        bins = np.unique(np.floor((weights / 2 - np.cumsum(weights)) * _CALIBRATION_BINS), return_inverse=True)[1]
        shares = np.bincount(bins, weights)
        means, rates = (np.bincount(bins, weights * values) / shares for values in (thresholds, hits / (hits + misses)))
        precisions = ranking.precisions()[points]
        return ClassCurves(
            label, thresholds[points], false_rates[points], recalls[points], precisions, means, rates, shares
        )


@record
@dataclass(frozen=True, eq=False)
class ClassPlots:
    """`confusion` is weight by true class, with unseen labels in a last row, and by predicted class."""

    curves: tuple[ClassCurves, ...]
    confusion: np.ndarray


@record
@dataclass(frozen=True, eq=False)
class ResidualPlots:
    """A sample of the rows, drawn by a hash of their position. Residuals are `actual - predicted`."""

    actual: np.ndarray
    predicted: np.ndarray
    weights: np.ndarray

    @staticmethod
    def of(truth: Truth, predictions: np.ndarray, start: int, rows: int) -> "ResidualPlots":
        """The share of the sample in a batch from position `start`, where `rows` have weight in all."""
        draws = uniforms(stream(0, "residuals"), np.arange(start, start + len(predictions)))
        drawn = (draws * rows < _RESIDUALS) & (truth.weights > 0)
        return ResidualPlots(truth.y[drawn], predictions[drawn], truth.weights[drawn])

    def __add__(self, other: "ResidualPlots") -> "ResidualPlots":
        return ResidualPlots(*(np.concatenate(pair) for pair in zip(astuple(self), astuple(other))))


@record
@dataclass(frozen=True, eq=False)
class ResidualGrid:
    """Shares of the weight by prediction and by residual, between these edges. Unlike a sample, it holds no row.

    The furthest half percent on each side is counted in the outermost cells.
    """

    predictions: np.ndarray
    residuals: np.ndarray
    shares: np.ndarray

    @staticmethod
    def of(rows: ResidualPlots) -> "ResidualGrid":
        pair = np.clip([rows.predicted, rows.actual - rows.predicted], -1e300, 1e300)
        low, high = np.quantile(pair, [_GRID_TAIL, 1 - _GRID_TAIL], axis=1, keepdims=True)
        room = np.maximum(np.maximum(np.abs(low), np.abs(high)) * 1e-9, 1e-30)  # so that equal values have a range
        edges = np.linspace(low - room, high + room, _GRID_CELLS + 1)[:, :, 0].T.copy()
        shares = np.histogramdd(np.clip(pair, low, high).T, list(edges), weights=rows.weights / rows.weights.sum())[0]
        return ResidualGrid(edges[0], edges[1], shares)
