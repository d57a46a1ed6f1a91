"""Columns that look useful in training and are not: row ids, and copies of the target."""

import re
from collections.abc import Sequence

import numpy as np

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.encoder import Column, Encoder
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.encoding.ragged import Ragged

_CHECKED_ROWS, _FEWEST_ID_ROWS = 2000, 50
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


def target_copies(encoder: Encoder, sample: Batch, encoded: Ragged, y: np.ndarray) -> list[str]:
    """The columns that give away the target wherever they are not null. `y` is class indices or float values."""
    if encoded.rows is not None or len(y) < 8:
        return []
    rows = np.arange(0, len(y), max(1, len(y) // _CHECKED_ROWS))
    rows = rows[np.argsort(y[rows], kind="stable")]
    firsts = {feature.column: index for index, feature in reversed(list(enumerate(encoder.features)))}
    table = encoded.dense()[np.ix_(np.array([firsts[at] for at in range(len(encoder.columns))]), rows)]
    for at, column in enumerate(encoder.columns):
        if column.vocabulary is not None:
            codes = values.codes(sample.column(column.name).take(rows), column.vocabulary)
            table[at] = np.where(codes < 0, np.nan, codes)
    with np.errstate(all="ignore"):
        copied = _follow(table, y[rows])
    return [encoder.columns[at].name for at in np.flatnonzero(copied)]


def _follow(table: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which rows of a table change exactly where the sorted `y` does: for amounts, always in one direction."""
    steps, changes = np.diff(table, axis=1), np.diff(y) != 0
    unknown = np.isnan(steps)
    alike = ((steps != 0) == changes) | unknown
    enough = (unknown.mean(axis=1) < 0.75) & (np.fmax.reduce(table, axis=1) > np.fmin.reduce(table, axis=1))
    if y.dtype.kind != "f":
        return alike.all(axis=1) & enough & (changes.mean() <= 0.5)
    in_step = alike.all(axis=1) & enough & ~((steps > 0).any(axis=1) & (steps < 0).any(axis=1))
    table, y = table - table.mean(axis=1, keepdims=True), y - y.mean()
    rounded_copy = np.einsum("fr,r->f", table, y) ** 2 > 0.99999 * np.einsum("fr,fr->f", table, table) * (y * y).sum()
    return in_step | rounded_copy
