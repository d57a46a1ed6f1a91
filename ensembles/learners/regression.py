"""scikit-learn's ridge or logistic regression on encoded features, which it standardises and spreads into columns."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array

from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.encoding.target import Target, Truth

LARGEST = 1e100  # a value beyond it counts as infinite, so that no square or sum overflows
_NEVER = -30.0  # the margin of a class that has no weight
_ITERATIONS = 1000


class Solution(NamedTuple):
    """The arrays of a `LinearModel`, and whether the solver converged."""

    coefficients: np.ndarray
    intercepts: np.ndarray
    ranges: np.ndarray
    converged: bool


def first_rows(encoder: Encoder) -> np.ndarray:
    """(features + 1,): each feature's first row of coefficients."""
    sizes = (len(encoder.columns[f.column].vocabulary or ()) + 1 if f.categorical else 2 for f in encoder.features)
    return np.cumsum([0, *sizes])


class _Columns(NamedTuple):
    """The entries that a feature gives the regression's matrix. A number is `(value - centre) / scale` there."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    centre: float = 0.0
    scale: float = 1.0
    mean: float = 0.0
    range: tuple[float, float] = (0.0, 0.0)


def _one_hot(rows: np.ndarray, values: np.ndarray, count: int, levels: int) -> _Columns:
    codes = np.zeros(count, np.int64)
    codes[rows] = np.nan_to_num(values, nan=levels)
    return _Columns(np.arange(count), codes, np.ones(count))


def _standardised(rows: np.ndarray, values: np.ndarray, weights: np.ndarray, weight: float) -> _Columns:
    """A missing value becomes the mean, and a 1 in a second column. Mostly-zero numbers stay sparse, uncentred."""
    rows, values, count = rows[values != 0], values[values != 0], len(weights)
    finite = np.append(values[np.abs(values) <= LARGEST], [0.0] * (len(rows) < count))
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    missing, values = rows[np.isnan(values)], np.clip(values, low, high)
    known = np.where(np.isnan(values), 0, weights[rows])
    zeros = max(weight - weights[rows].sum(), 0) if len(rows) < count else 0
    present = known.sum() + zeros or 1
    mean = np.nansum(values * known) / present
    values[np.isnan(values)] = mean
    spread = math.sqrt(((np.square(values - mean) * known).sum() + zeros * mean**2) / present)
    scale, centre = spread if low < high and spread else math.inf, mean if 2 * len(rows) > count else 0.0
    if centre:
        rows, values = np.arange(count), np.bincount(rows, values, count)
    columns = np.repeat([0, 1], [len(rows), len(missing)])
    entries = np.append((values - centre) / scale, np.ones(len(missing)))
    return _Columns(np.append(rows, missing), columns, entries, centre, scale, mean, (low, high))


def solve(sample: csc_array, truth: Truth, encoder: Encoder, target: Target, penalty: float) -> Solution:
    """`sample` is (rows, features), with NaN stored. The coefficients come back in the features' own units."""
    y, weights = truth
    places, weight, parts = first_rows(encoder), float(weights.sum()), []
    for index, feature in enumerate(encoder.features):
        cells = slice(*sample.indptr[index : index + 2])
        rows, values, levels = sample.indices[cells], sample.data[cells], places[index + 1] - places[index] - 1
        parts.append(
            _one_hot(rows, values, len(y), levels)
            if feature.categorical
            else _standardised(rows, values, weights, weight)
        )
    rows = np.concatenate([part.rows for part in parts], dtype=np.int32)
    columns = np.concatenate([part.columns + place for part, place in zip(parts, places)], dtype=np.int32)
    matrix = csr_array((np.concatenate([part.values for part in parts]), (rows, columns)), (len(y), places[-1]))
    coefficients, intercepts, converged = _regress(matrix, y, weights, target, penalty)
    for feature, part, place in zip(encoder.features, parts, places):
        if not feature.categorical:
            coefficients[place] /= part.scale
            coefficients[place + 1] += coefficients[place] * part.mean
            intercepts -= coefficients[place] * part.centre
    return Solution(coefficients, intercepts, np.array([part.range for part in parts]), converged)


def _regress(
    matrix: Any, y: np.ndarray, weights: np.ndarray, target: Target, penalty: float
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Coefficients shaped (columns, outputs), intercepts, and whether the solver converged."""
    from sklearn.linear_model import LogisticRegression, Ridge

    if target.classes is None:
        ridge = Ridge(penalty, solver="lsqr", tol=1e-10, max_iter=_ITERATIONS).fit(matrix, y, weights)
        return ridge.coef_[:, None].copy(), np.array([ridge.intercept_]), ridge.n_iter_[0] < _ITERATIONS
    seen, converged = np.unique(y).astype(np.intp), True
    coefficients, intercepts = np.zeros((matrix.shape[1], len(target.classes))), np.full(len(target.classes), _NEVER)
    intercepts[seen[0]] = 0
    if len(seen) > 1:
        # Lighter rows are a heavier penalty, whose own parameter has different names across scikit-learn's versions.
        logistic = LogisticRegression(solver="newton-cg", max_iter=_ITERATIONS).fit(matrix, y, weights / penalty)
        fitted = seen[-len(logistic.coef_) :]  # of two classes, it fits the second against the first
        coefficients[:, fitted], intercepts[fitted] = logistic.coef_.T, logistic.intercept_
        converged = logistic.n_iter_[0] < _ITERATIONS
    if len(target.classes) == 2:
        return np.diff(coefficients), np.diff(intercepts), converged
    return coefficients, intercepts, converged
