"""Telling from a model's summary alone whether data holds the rows that it trained on."""

from functools import reduce
from operator import add

import numpy as np

from silvics.cluster.compute import Compute
from silvics.cluster.rows.portions import positioned, shares
from silvics.ensembles.card import DataSummary
from silvics.ensembles.data import Source
from silvics.ensembles.drift import Survey
from silvics.ensembles.encoding.profile import sample_rows
from silvics.ensembles.encoding.values import numbers
from silvics.ensembles.model import Model
from silvics.ensembles.site import Piece

_MOST_COLUMNS, _DECILES = 32, 9
_FIRST_ROWS, _RARE = 50_000, 0.05


def holds_training_rows(model: Model, source: Source, compute: Compute) -> bool:
    """Whether they are all there, in any order and under any name. A part of them can go unnoticed.

    A summary's deciles are values of training rows, so each must occur. Other rows would not hit all nine of a column
    exactly once. Where values repeat too much for that, the rows must match in number and in every column's counts.
    """
    data = model.card.data
    if data is None or source.rows < data.rows:
        return False
    parts = compute.map_pieces(_occurrences, shares(source, compute), (model, _deciles(data)))
    found = [reduce(add, of_column) for of_column in zip(*parts)]
    if not all(counts.all() for counts in found):
        return False
    if any(len(counts) == _DECILES and counts.max() == 1 for counts in found):
        return True
    if source.rows != data.rows + data.rows_left_out:
        return False
    summarised_whole = not data.rows_left_out and data.rows <= sample_rows(len(data.columns) + len(data.left_out))
    return not summarised_whole or not _drifted(model, source)


def shares_values(model: Model, source: Source) -> bool:
    """Whether the first rows hold more of its deciles than chance explains, in columns whose values hardly repeat.

    Some of its training rows are then among them, or at least other rows about the same things.
    """
    if model.card.data is None:
        return False
    first = source.slice(0, min(source.rows, _FIRST_ROWS))
    batches = [model.encoder.extended(batch) for batch in first.batches([*model.inputs, model.target.name])]
    hits, expected = 0, 0.0
    for name, edges in _deciles(model.card.data).items():
        values = np.concatenate([numbers(batch.column(name)) for batch in batches])
        values = values[~np.isnan(values)]
        chance = 2 * (len(values) - len(np.unique(values)) + 2) / max(len(values), 1)  # of meeting one more value
        if chance < _RARE and (values != np.floor(values)).any():
            hits, expected = hits + int(np.isin(edges, values).sum()), expected + chance * len(edges)
    return hits > 2 + 4 * expected


def _deciles(data: DataSummary) -> dict[str, np.ndarray]:
    ordered = [(column.name, column.edges) for column in (data.target, *data.columns) if column.edges is not None]
    return dict(ordered[:_MOST_COLUMNS])


def _occurrences(shared: tuple[Model, dict[str, np.ndarray]], piece: Piece) -> list[np.ndarray]:
    model, deciles = shared
    counts = {name: np.zeros(len(edges), np.int64) for name, edges in deciles.items()}
    for _, batch in positioned(piece, [*model.inputs, model.target.name]):
        batch = model.encoder.extended(batch)
        for name, edges in deciles.items():
            counts[name] += np.count_nonzero(edges[:, None] == numbers(batch.column(name)), axis=1)
    return list(counts.values())


def _drifted(model: Model, source: Source) -> bool:
    survey = Survey(model, source.rows)
    counts = (survey.counts(batch, start) for start, batch in positioned(Piece(0, 0, source), model.inputs))
    return any(column.drift for column in survey.drifts(reduce(add, counts)))
