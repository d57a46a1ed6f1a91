"""How the columns of new data differ from those that a model was trained on."""

from dataclasses import dataclass

import numpy as np

from silvics.ensembles.card import ColumnSummary
from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.values import MISSING, UNSEEN, codes, numbers
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.model import Model
from silvics.ensembles.records import record

SAMPLE_ROWS = 100_000
_GROUPS = 20
_NOTABLE_DRIFT, _NOTABLE_SHARE, _FEWEST_ROWS = 0.25, 0.05, 500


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
        more_nulls = self.null_share - (self.trained_null_share or 0) > _NOTABLE_SHARE and self.trained_null_share
        moved = self.rows - self.nulls >= _FEWEST_ROWS and (self.drift or 0) > _NOTABLE_DRIFT
        findings = [
            self.unseen and f"{self.unseen:,} of {self.rows:,} rows hold a category that training did not",
            self.new_nulls and f"{self.nulls:,} of {self.rows:,} rows are null, and none was in training",
            more_nulls
            and f"{self.null_share:.0%} of rows are null, and {self.trained_null_share:.0%} were in training",
            moved and f"its values have moved since training (drift {self.drift:.2f})",
        ]
        found = [finding for finding in findings if isinstance(finding, str)]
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
        sample, batch, out = (
            np.flatnonzero(draws * self.rows < SAMPLE_ROWS),
            self.encoder.extended(batch),
            self.nothing(),
        )
        for (column, summary), counts in zip(self.columns, np.split(out, self.bounds[1:-1])):
            array = batch.column(column.name)
            if column.vocabulary is None:
                values = numbers(array)
                counts[0], values = np.count_nonzero(np.isnan(values)), values[sample]
                if summary and summary.edges is not None:
                    counts[2:] = _counted(np.searchsorted(summary.edges, values[~np.isnan(values)]), summary)
            else:
                found = codes(array, column.vocabulary)
                counts[:2] = np.count_nonzero(found == MISSING), np.count_nonzero(found == UNSEEN)
                if summary and summary.categories is not None:
                    bins = codes(array.take(sample), summary.categories)
                    counts[2:] = _counted(np.where(bins == UNSEEN, len(counts), bins)[bins != MISSING], summary)
        return out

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


def _counted(bins: np.ndarray, summary: ColumnSummary) -> np.ndarray:
    return np.bincount(np.minimum(bins, len(summary.counts) - 1), minlength=len(summary.counts))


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
