"""The baseline: scikit-learn's ridge or logistic regression on a bounded sample, kept as plain coefficients."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.design import Encoding
from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.encoding.passes import batches
from silvics.ensembles.encoding.table import Table
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.kernels import kernel
from silvics.ensembles.learners.learner import Learnt
from silvics.ensembles.records import record
from silvics.ensembles.settings import Linear
from silvics.ensembles.site import Site
from silvics.ensembles.trees.links import linked
from silvics.ensembles.trees.nodes import is_array

if TYPE_CHECKING:
    from scipy.sparse import csc_array

MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 200_000, 2**22, 5000
LARGEST = 1e100  # a value beyond it counts as infinite, so that no square or sum overflows
_NEVER = -30.0  # the margin of a class that has no weight
_ITERATIONS = 1000


@record
@dataclass(frozen=True, eq=False)
class LinearModel:
    """A row's margins are `intercepts`, plus one row of `coefficients` for each feature, in the feature's own units.

    A number has two rows there: its slope, and what a missing value adds. A category has a row for each level, then
    one for missing and unseen values. An infinite number counts as the least or the greatest seen, in `ranges`.
    """

    coefficients: np.ndarray  # (rows, outputs) float64
    intercepts: np.ndarray  # (outputs,) float64
    ranges: np.ndarray  # (features, 2) float64
    link: str

    def check(self, encoder: Encoder, target: Target) -> None:
        link, outputs = _link(target)
        shapes = [(first_rows(encoder)[-1], outputs), (outputs,), (len(encoder.features), 2)]
        for array, shape in zip((self.coefficients, self.intercepts, self.ranges), shapes):
            if not (is_array(array, np.float64, len(shape)) and array.shape == shape and np.isfinite(array).all()):
                raise ValueError("The coefficients do not suit the features.")
        if self.link != link:
            raise ValueError("The link does not suit the target.")

    def predict(self, encoder: Encoder, batch: Batch, offset: np.ndarray | None, threads: int) -> np.ndarray:
        table, margins = encoder.ragged(batch), np.tile(self.intercepts, (len(batch), 1))
        rows = np.empty(0, np.int64) if table.rows is None else table.rows.astype(np.int64)
        categorical = np.array([feature.categorical for feature in encoder.features])
        _add(
            table.starts, table.values, rows, categorical, first_rows(encoder), self.ranges, self.coefficients, margins
        )
        return linked(self.link, margins)


@kernel
def _add(
    starts: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    categorical: np.ndarray,
    places: np.ndarray,
    ranges: np.ndarray,
    coefficients: np.ndarray,
    margins: np.ndarray,
) -> None:
    """The first three arrays are a `Ragged`'s, with no `rows` if it is dense."""
    for feature in range(categorical.size):
        for at in range(starts[feature], starts[feature + 1]):
            row, value, place = rows[at] if rows.size else at - starts[feature], values[at], places[feature]
            if math.isnan(value):
                value, place = 1.0, places[feature + 1] - 1
            elif categorical[feature]:
                value, place = 1.0, place + int(value)
            elif abs(value) > LARGEST:
                value = ranges[feature, int(value > 0)]
            for output in range(margins.shape[1]):
                margins[row, output] += value * coefficients[place, output]


def first_rows(encoder: Encoder) -> np.ndarray:
    """(features + 1,): each feature's first row of coefficients."""
    sizes = (len(encoder.columns[f.column].vocabulary or ()) + 1 if f.categorical else 2 for f in encoder.features)
    return np.cumsum([0, *sizes])


def _link(target: Target) -> tuple[str, int]:
    """The link, and the number of margins."""
    if target.classes is None:
        return "identity", 1
    return ("logistic", 1) if len(target.classes) == 2 else ("softmax", len(target.classes))


class _Sample(NamedTuple):
    positions: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    table: "csc_array"  # (rows, features), with NaN stored


def bytes_per_row(settings: Linear, features: int) -> int:
    return 0


def train(site: Site, table: Table, settings: Linear) -> None:
    from scipy.sparse import vstack

    if "linear" in site.journal:
        return
    mine = list(_drawn(site, table, settings))
    received = site.group.swap([mine if rank == 0 else [] for rank in range(site.group.size)])
    if site.group.rank == 0:
        positions, y, weights, tables = zip(*(part for parts in received for part in parts))
        order = np.argsort(np.concatenate(positions))
        rows = vstack(tables, format="csr")[order].tocsc()
        site.announce("linear", 0, 1)
        site.record("linear", _fitted(rows, np.concatenate(y)[order], np.concatenate(weights)[order], table, settings))


def assemble(journal: Mapping[str, Any], encoding: Encoding, settings: Linear) -> Learnt:
    predictor, notes = journal["linear"]
    return Learnt(predictor, notes=notes)


def _chances(table: Table) -> np.ndarray:
    """The chance that a row of each class is drawn. Rare classes are kept whole, and the others share what is left."""
    room = min(max(_MOST_CELLS // len(table.encoding.layout), _FEWEST_ROWS), MOST_ROWS)
    counts = (
        np.array([table.summary.rows]) if table.encoding.target.classes is None else table.summary.target.counts[:-1]
    )
    ordered = np.sort(counts)
    most = ((room - np.cumsum(ordered) + ordered) / np.arange(len(counts), 0, -1)).max()
    return np.minimum(most / np.maximum(counts, 1), 1)


def _drawn(site: Site, table: Table, settings: Linear) -> Iterator[_Sample]:
    """The shards hold only bins, so the drawn rows are read again. Their weights stand for those not drawn."""
    from scipy.sparse import csc_array

    encoding, chances, key = table.encoding, _chances(table), stream(settings.random_state, "linear")
    for piece, shard in zip(site.pieces, table.shards):
        for first, batch in batches(site, piece, encoding.encoder.inputs, "sample"):
            rows = np.arange(first, first + len(batch))
            chance = chances[shard.y[rows].astype(np.intp) if len(chances) > 1 else np.zeros_like(rows)]
            drawn = np.flatnonzero((uniforms(key, rows + piece.start) < chance) & (shard.weights[rows] > 0))
            if len(rows := rows[drawn]):
                found = encoding.encoder.ragged(batch.take(drawn), encoding.crossed, shard.folds[rows])
                shape = (len(rows), len(encoding.layout))
                cells = found.dense().T if found.rows is None else (found.values, found.rows, found.starts)
                weights = shard.weights[rows] / chance[drawn]
                yield _Sample(rows + piece.start, shard.y[rows], weights, csc_array(cells, shape))
        shard.space.rest()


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


def _fitted(
    sample: "csc_array", y: np.ndarray, weights: np.ndarray, table: Table, settings: Linear
) -> tuple[LinearModel, tuple[str, ...]]:
    from scipy.sparse import csr_array

    encoder, target = table.encoding.encoder, table.encoding.target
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
    coefficients, intercepts, converged = _regress(matrix, y, weights, target, settings.l2_regularization)
    for feature, part, place in zip(encoder.features, parts, places):
        if not feature.categorical:
            coefficients[place] /= part.scale
            coefficients[place + 1] += coefficients[place] * part.mean
            intercepts -= coefficients[place] * part.centre
    notes = [f"Fitted on a sample of {len(y):,} of the {table.summary.rows:,} rows."] * (len(y) < table.summary.rows)
    notes += ["The solver did not converge. Raise l2_regularization."] * (not converged)
    ranges = np.array([part.range for part in parts])
    return LinearModel(coefficients, intercepts, ranges, _link(target)[0]), tuple(notes)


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
