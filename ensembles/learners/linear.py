"""The baseline: a regression on a bounded sample of the rows, kept as plain coefficients."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array, vstack

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.design import Encoding
from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.encoding.rereading import features_of
from silvics.ensembles.encoding.table import Table
from silvics.ensembles.encoding.target import Target, Truth
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.kernels import kernel
from silvics.ensembles.learners.learner import Learnt
from silvics.ensembles.learners.regression import LARGEST, first_rows, solve
from silvics.ensembles.records import record
from silvics.ensembles.settings import Linear
from silvics.ensembles.site import Site
from silvics.ensembles.trees.links import linked
from silvics.ensembles.trees.nodes import is_array

MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 200_000, 2**22, 5000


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
        places = first_rows(encoder)
        _add(table.starts, table.values, rows, categorical, places, self.ranges, self.coefficients, margins)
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


def _link(target: Target) -> tuple[str, int]:
    """The link, and the number of margins."""
    if target.classes is None:
        return "identity", 1
    return ("logistic", 1) if len(target.classes) == 2 else ("softmax", len(target.classes))


class _Sample(NamedTuple):
    positions: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    table: csr_array  # (rows, features), with NaN stored


def bytes_per_row(settings: Linear, features: int) -> int:
    return 0


def train(site: Site, table: Table, settings: Linear) -> None:
    if "linear" in site.journal:
        return
    mine = list(_drawn(site, table, settings))
    received = site.group.swap([mine if rank == 0 else [] for rank in range(site.group.size)])
    if site.group.rank == 0:
        positions, y, weights, tables = zip(*(part for parts in received for part in parts))
        order = np.argsort(np.concatenate(positions))
        rows = vstack(tables, format="csr")[order].tocsc()
        site.announce("linear", 0, 1)
        truth = Truth(np.concatenate(y), np.concatenate(weights)).take(order)
        site.record("linear", _fitted(rows, truth, table, settings))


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
    """The weights of the drawn rows stand for those not drawn."""
    chances, key = _chances(table), stream(settings.random_state, "linear")
    for piece, shard in zip(site.pieces, table.shards):
        chance = chances[shard.y.astype(np.intp)] if len(chances) > 1 else np.full(len(shard), chances[0])
        drawn = np.flatnonzero((uniforms(key, np.arange(len(shard)) + piece.start) < chance) & (shard.weights > 0))
        for rows, matrix in features_of(site, piece, shard, table.encoding, drawn):
            yield _Sample(rows + piece.start, shard.y[rows], shard.weights[rows] / chance[rows], csr_array(matrix))
        shard.space.rest()


def _fitted(sample: csc_array, truth: Truth, table: Table, settings: Linear) -> tuple[LinearModel, tuple[str, ...]]:
    """The model, and the notes for its card."""
    encoding, drawn, rows = table.encoding, len(truth.y), table.summary.rows
    found = solve(sample, truth, encoding.encoder, encoding.target, settings.l2_regularization)
    notes = [f"Fitted on a sample of {drawn:,} of the {rows:,} rows."] * (drawn < rows)
    notes += ["The solver did not converge. Raise l2_regularization."] * (not found.converged)
    return LinearModel(found.coefficients, found.intercepts, found.ranges, _link(encoding.target)[0]), tuple(notes)
