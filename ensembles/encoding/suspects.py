"""Columns that look useful in training and are not: row ids, and copies of the target."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import issparse

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.encoded import Encoded
from silvics.ensembles.encoding.encoder import Column, Encoder
from silvics.ensembles.encoding.kinds import Kind

_CHECKED_ROWS, _GLANCED_ROWS, _FEWEST_ID_ROWS = 2000, 32, 50
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|key|idx|row|serial|no|(row|order|invoice|serial)[\W_]?(num|number|nr|index))$"
    r"|^(id[\W_].*|index|rowid|unique|unnamed: 0)$)|[a-z]I[dD]$"
)


def row_ids(candidates: Sequence[Column], sample: Batch) -> list[str]:
    """Whole numbers that never repeat and are named like an id. Values alone cannot tell one from a step in time."""
    ids = []
    for column in candidates if len(sample) >= _FEWEST_ID_ROWS else ():
        if column.kind == Kind.NUMBER and _ID_NAME.search(column.name):
            array = sample.column(column.name)
            numbers = values.numbers(array)
            if (numbers == np.floor(numbers)).all() and len(values.distinct([array])) == len(sample):
                ids.append(column.name)
    return ids


def target_copies(encoder: Encoder, sample: Batch, y: np.ndarray) -> list[str]:
    """The columns that give away the target wherever they are not null. `y` is class indices or float values."""
    if issparse(sample.matrix) or len(y) < 8:
        return []
    rows = np.arange(0, len(y), max(1, len(y) // _CHECKED_ROWS))
    rows = rows[np.argsort(y[rows], kind="stable")]
    columns = _worth_checking(encoder, sample, rows, y)
    if not columns:
        return []
    sample = encoder.extended(sample)
    with np.errstate(all="ignore"):
        copied = _follow(np.array([_plain_values(sample, column, rows) for column in columns], np.float64), y[rows])
    return [column.name for column, is_copy in zip(columns, copied) if is_copy]


def _worth_checking(encoder: Encoder, sample: Batch, rows: np.ndarray, y: np.ndarray) -> list[Column]:
    """Most columns are cleared by a glance at a few neighbours among the `rows`, which are in order of `y`."""
    changes = np.diff(y[rows]) != 0
    kinds = np.flatnonzero(changes), np.flatnonzero(~changes)
    pairs = np.concatenate([found[:: len(found) // _GLANCED_ROWS + 1] for found in kinds])
    glanced = rows[np.concatenate([pairs, pairs + 1, [0, -1]])]
    features = np.flatnonzero([feature.role in ("value", "category") for feature in encoder.features])
    table = np.empty((len(encoder.features), len(glanced)))
    for block in Encoded(encoder, sample.take(glanced)).blocks(features):
        table[block.features] = block.gathered(block.values.dtype).reshape(-1, len(glanced))
    table = table[features]
    with np.errstate(all="ignore"):
        steps = table[:, len(pairs) : -2] - table[:, : len(pairs)]
        possible = (((steps != 0) == changes[pairs]) | np.isnan(steps)).all(axis=1)
        if y.dtype.kind == "f":
            possible &= ~((steps > 0).any(axis=1) & (steps < 0).any(axis=1))
            possible |= _correlated(table, y[glanced], 0.99)
    cleared = {encoder.features[at].column for at in features[~possible].tolist()}
    return [column for at, column in enumerate(encoder.columns) if at not in cleared]


def _plain_values(sample: Batch, column: Column, rows: np.ndarray) -> np.ndarray:
    array = sample.column(column.name).take(rows)
    if column.vocabulary is None:
        return values.numbers(array)
    codes = values.codes(array, column.vocabulary)
    return np.where(codes < 0, np.nan, codes)


def _follow(table: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which rows of a table change exactly where the sorted `y` does: for amounts, always in one direction."""
    steps, changes = np.diff(table, axis=1), np.diff(y) != 0
    unknown = np.isnan(steps)
    alike = ((steps != 0) == changes) | unknown
    enough = (unknown.mean(axis=1) < 0.75) & (np.fmax.reduce(table, axis=1) > np.fmin.reduce(table, axis=1))
    if y.dtype.kind != "f":
        return alike.all(axis=1) & enough & (changes.mean() <= 0.5)
    in_step = alike.all(axis=1) & enough & ~((steps > 0).any(axis=1) & (steps < 0).any(axis=1))
    return in_step | _correlated(table, y, 0.99999)


def _correlated(table: np.ndarray, y: np.ndarray, least: float) -> np.ndarray:
    """Which rows of a table explain more than this share of the variance of `y`."""
    table, y = table - table.mean(axis=1, keepdims=True), y - y.mean()
    return np.einsum("fr,r->f", table, y) ** 2 > least * np.einsum("fr,fr->f", table, table) * (y * y).sum()
