"""The rows on which trials are measured: a bounded draw of those held back, and of those that train."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse, vstack

from silvics.ensembles.encoding.encoder import Precoded
from silvics.ensembles.encoding.folds import GAP, HELD_BACK, UNUSED
from silvics.ensembles.encoding.rereading import features_of
from silvics.ensembles.encoding.table import Shard, Table
from silvics.ensembles.encoding.target import Target, Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.metrics import Tally
from silvics.ensembles.model import Predictor
from silvics.ensembles.site import Group, Site, all_sum, gather
from silvics.ensembles.tuning.findings import Score, gap_error
from silvics.ensembles.uncertainty import Influence, Scatter

_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 100_000, 1 << 23, 10_000


class Side(NamedTuple):
    """Some measured rows, by rising position. `matrix` has their features, or no columns if margins are at hand."""

    positions: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    matrix: Any

    @property
    def truth(self) -> Truth:
        return Truth(self.y, self.weights)


def trains(shard: Shard) -> np.ndarray:
    return (shard.folds > GAP) & (shard.folds != UNUSED)


def joined(parts: Sequence[Side]) -> Side:
    """The rows of all parts, of which there may be none."""
    parts = [part for part in parts if len(part.y)]
    if not parts:
        return Side(np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty((0, 0)))
    *vectors, matrices = zip(*parts)
    matrix = vstack(matrices, format="csr") if issparse(matrices[0]) else np.concatenate(matrices)
    order = np.argsort(np.concatenate(vectors[0]))
    return Side._make([*(np.concatenate(vector)[order] for vector in vectors), matrix[order]])


@dataclass(frozen=True)
class Gauge:
    """One participant's measured rows. `trained_rows` counts all the rows that trials train on, wherever they are."""

    target: Target
    encoder: Precoded
    train: Side
    valid: Side
    trained_rows: int

    @staticmethod
    def of(site: Site, table: Table, seed: int, *, encoded: bool) -> "Gauge":
        encoding, counts = table.encoding, np.zeros(2, np.int64)
        for shard in table.shards:
            counts += np.count_nonzero(trains(shard)), np.count_nonzero(shard.folds == HELD_BACK)
        counts = all_sum(site.group, counts)
        if not counts.all():
            raise InputError(
                f"The {table.summary.rows:,} rows cannot be split for a search: they are too few, or share too few "
                "keys or times. Add data, or search with folds."
            )
        most = min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // len(encoding.layout)))
        parts, key = [], stream(seed, "measured rows")
        for piece, shard in zip(site.pieces, table.shards):
            chances = np.where(shard.folds == HELD_BACK, most / counts[1], trains(shard) * (most / counts[0]))
            rows = np.flatnonzero(uniforms(key, np.arange(len(shard)) + shard.start) < chances)
            found = features_of(site, piece, shard, encoding, rows) if encoded else [(rows, np.empty((len(rows), 0)))]
            parts += [_sides(shard, table, some, matrix) for some, matrix in found]
            shard.space.rest()
        train, valid = (joined([part[side] for part in parts]) for side in range(2))
        return Gauge(encoding.target, Precoded.of(encoding.encoder), train, valid, int(counts[0]))

    def predictions(self, predictor: Predictor, threads: int) -> list[np.ndarray | None]:
        return [
            predictor.predict(self.encoder, Precoded.batch(side.matrix), None, threads) if len(side.y) else None
            for side in (self.train, self.valid)
        ]

    def score(self, group: Group, metric: str, train: np.ndarray | None, valid: np.ndarray | None) -> Score:
        """From each participant's predictions of its own rows, or None where it has no such rows."""
        fitted, tally = self._tally(group, metric, self.train, train), self._tally(group, metric, self.valid, valid)
        scatters = []
        if valid is not None:
            influences = Influence(self.target, tally).of(self.valid.truth, valid)
            scatters.append(Scatter.of(influences, self.valid.weights > 0, None))
        error = reduce(add, _from_all(group, scatters)).errors().get(metric, 0.0)
        return Score(fitted.metrics()[metric], tally.metrics()[metric], gap_error(error, tally.rows, fitted.rows))

    def _tally(self, group: Group, metric: str, side: Side, predictions: np.ndarray | None) -> Tally:
        own = [] if predictions is None else [Tally.of(self.target, side.truth, predictions, [metric])]
        tally = Tally.merged(_from_all(group, own))
        if metric not in tally.metrics():
            raise InputError(
                f"The search cannot measure {metric} on {tally.rows:,} rows: they are too few, or too alike. "
                "Add data, search with folds, or choose another metric."
            )
        return tally


def _from_all(group: Group, items: list[Any]) -> list[Any]:
    return [item for parcel in gather(group, items) for item in parcel]


def _sides(shard: Shard, table: Table, rows: np.ndarray, matrix: Any) -> list[Side]:
    """The training side and the validation side. Class weights steer training, and are no part of a metric."""
    y, weights, by_class = shard.y[rows], shard.weights[rows], table.encoding.class_weights
    if by_class is not None:
        weights = weights / by_class.astype(np.float32)[y.astype(np.intp)]
    whole, held = Side(rows + shard.start, y, weights.astype(np.float64), matrix), shard.folds[rows] == HELD_BACK
    return [Side._make(part[np.flatnonzero(held == side)] for part in whole) for side in (False, True)]
