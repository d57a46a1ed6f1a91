"""How the columns of new data differ from those that a model was trained on."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from silvics.ensembles.card import ColumnSummary
from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.values import MISSING, UNSEEN, codes, numbers, plain
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.model import Model
from silvics.ensembles.records import record

SAMPLE_ROWS = 100_000
_GROUPS = 20
_NOTABLE_DRIFT, _NOTABLE_NULLS, _NOTABLE_UNSEEN = 0.25, 0.05, 0.01
_FEWEST_ROWS = 500  # on fewer, drift is mostly noise


@record
@dataclass(frozen=True)
class ColumnDrift:
    """`nulls` and `unseen` categories count all rows, and the nulls are `new_nulls` if training had none.

    `drift` is the population stability index of the other values, in a sample: under 0.1 is slight, and over 0.25
    large. It is None where either side has no values, and `trained_null_share` is None for a model with no summary.
    """

    name: str
    rows: int
    nulls: int
    new_nulls: int
    unseen: int
    null_share: float
    trained_null_share: float | None
    drift: float | None

    @property
    def warning(self) -> str | None:
        """What a reader of the scores should know about this column, if anything."""
        found, trained = [], self.trained_null_share
        if self.unseen > _NOTABLE_UNSEEN * self.rows:
            found.append(f"{self.unseen:,} of {self.rows:,} rows hold a category that the model does not know")
        if self.new_nulls:
            found.append(f"{self.nulls:,} of {self.rows:,} rows are null, and none was in training")
        elif trained and self.null_share - trained > _NOTABLE_NULLS:
            found.append(f"{self.null_share:.0%} of rows are null, and {trained:.0%} were in training")
        if self.rows - self.nulls >= _FEWEST_ROWS and (self.drift or 0) > _NOTABLE_DRIFT:
            found.append(f"its values have moved since training (drift {self.drift:.2f})")
        return f"Column {self.name!r}: {'; '.join(found)}." if found else None


class Survey:
    """Counts what drift is measured by, in integers that add up across any batches of a source of `rows` rows.

    They are one array: each column's nulls and unseen categories, then its sampled rows in the bins of its summary.
    """

    def __init__(self, model: Model, rows: int) -> None:
        self.encoder, self.rows, self.data = model.encoder, rows, model.card.data
        summaries = {summary.name: summary for summary in self.data.columns} if self.data else {}
        self.columns = [(column, summaries.get(column.name)) for column in self.encoder.columns]
        self.bounds = np.cumsum([0, *(2 + (len(summary.counts) if summary else 0) for _, summary in self.columns)])

    def nothing(self) -> np.ndarray:
        return np.zeros(self.bounds[-1], np.int64)

    def counts(self, batch: Batch, start: int) -> np.ndarray:
        """Of a batch whose first row is at this position."""
        draws = uniforms(stream(0, "drift"), np.arange(start, start + len(batch)))
        sample, batch = np.flatnonzero(draws * self.rows < SAMPLE_ROWS), self.encoder.extended(batch)
        parts = [
            _of_numbers(batch.column(column.name), sample, summary)
            if column.vocabulary is None
            else _of_categories(batch.column(column.name), sample, summary, column.vocabulary)
            for column, summary in self.columns
        ]
        return np.array([count for part in parts for count in part], np.int64)

    def drifts(self, counts: np.ndarray) -> tuple[ColumnDrift, ...]:
        """From the sum of all batches' counts."""
        parts = np.split(counts, self.bounds[1:-1])
        return tuple(self._drift(column.name, summary, part) for (column, summary), part in zip(self.columns, parts))

    def _drift(self, name: str, summary: ColumnSummary | None, counts: np.ndarray) -> ColumnDrift:
        nulls, unseen = counts[:2].tolist()
        share = nulls / max(self.rows, 1)
        if summary is None or self.data is None:
            return ColumnDrift(name, self.rows, nulls, 0, unseen, share, None, None)
        new_nulls, trained_share = 0 if summary.nulls else nulls, summary.nulls / max(self.data.rows, 1)
        drift = stability_index(summary.counts, counts[2:])
        return ColumnDrift(name, self.rows, nulls, new_nulls, unseen, share, trained_share, drift)


def _of_numbers(array: pa.Array, sample: np.ndarray, summary: ColumnSummary | None) -> list[int]:
    values = numbers(array)
    counts = [int(np.count_nonzero(np.isnan(values))), 0]
    if summary is not None and summary.edges is not None:
        up_to = np.sort(values[sample]).searchsorted([*summary.edges, np.inf], "right").tolist()  # NaN sorts last
        counts += [after - before for before, after in pairwise([0, *up_to])]
    return counts


def _of_categories(array: pa.Array, sample: np.ndarray, summary: ColumnSummary | None, known: pa.Array) -> list[int]:
    found = codes(array, known)
    array = array if isinstance(array, pa.DictionaryArray) else plain(array)  # Arrow cannot take from views
    counts = [int(np.count_nonzero(found == code)) for code in (MISSING, UNSEEN)]
    if summary is not None and summary.categories is not None:
        bins, others = codes(array.take(sample), summary.categories), len(summary.categories)
        counts += np.bincount(np.where(bins == UNSEEN, others, bins)[bins != MISSING], minlength=others + 1).tolist()
    return counts


def stability_index(before: np.ndarray, after: np.ndarray) -> float | None:
    """The population stability index between counts in the same bins.

    Thin neighbouring bins are joined, since each adds noise, but the last stays apart: it holds all unseen categories.
    """
    if not before.any() or not after.any():
        return None
    groups = np.append(np.floor((np.cumsum(before) - before / 2) / before.sum() * _GROUPS)[:-1], _GROUPS + 1)
    old, new = (np.bincount(groups.astype(np.intp), counts) / counts.sum() for counts in (before, after))
    least = 0.5 / min(before.sum(), after.sum())  # an empty group stands for half a row
    old, new = np.maximum(old, least), np.maximum(new, least)
    return round(float(np.sum((new - old) * np.log(new / old))), 6)
