"""A quick look at labelled rows: their nulls, and how the target falls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from silvics.cluster.compute import Compute
from silvics.cluster.rows.portions import pieces_of, positioned
from silvics.cluster.rows.selection import require
from silvics.ensembles.data import Source
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.encoding.values import MISSING, UNSEEN, codes, numbers
from silvics.ensembles.site import Piece


@dataclass(frozen=True, eq=False)
class Feed:
    """`labels` counts each of `classes` and then all others. With no classes it holds the values' sum and squares."""

    labelled: int
    nulls: dict[str, int]
    classes: pa.Array | None
    labels: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.labels[0]) / self.labelled

    @property
    def deviation(self) -> float:
        return math.sqrt(max(self.labels[1] / self.labelled - self.mean**2, 0))

    def counts_of(self, labels: pa.Array) -> np.ndarray:
        """The rows of each of these classes, and then of all others."""
        counts = self.labels[codes(labels, self.classes)]
        return np.append(counts, self.labelled - counts.sum())


def survey(source: Source, columns: Sequence[str], label: str, target: Target | None, compute: Compute) -> Feed:
    """Count the nulls in some columns and in `label`, and given a model's `target`, what that column holds."""
    names = [*columns, label]
    require(source, names, "The job")
    if target:
        target.check(source.schema)
    parts = compute.map_pieces(_surveyed, pieces_of(source, compute), (names, target))
    nulls = {name: sum(int(counts[k]) for counts, _ in parts) for k, name in enumerate(names)}
    labels = np.sum([labels for _, labels in parts], axis=0)
    return Feed(source.rows - nulls[label], nulls, target.classes if target else None, labels)


def _surveyed(shared: tuple[list[str], Target | None], piece: Piece) -> tuple[np.ndarray, np.ndarray]:
    names, target = shared
    classes = target.classes if target else None
    nulls, labels = np.zeros(len(names), np.int64), np.zeros(2 if classes is None else len(classes) + 1)
    for _, batch in positioned(piece, names):
        nulls += [batch.column(name).is_null(nan_is_null=True).true_count for name in names]
        if classes is not None:
            found = codes(batch.column(names[-1]), classes)
            labels += np.bincount(np.where(found == UNSEEN, len(classes), found)[found != MISSING], None, len(labels))
        elif target:
            values = numbers(batch.column(names[-1])).astype(np.float64)
            values = values[np.isfinite(values)]
            labels += values.sum(), np.square(values).sum()
    return nulls, labels
