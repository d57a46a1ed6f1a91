"""What is known about a model beyond what decides its predictions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from silvics.ensembles.records import record


@record
@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """How a column looked in training. `kind` is a `Kind`'s value, and `use` says in words how it was encoded.

    For ordered values, `counts[k]` is the sampled rows above `edges[k - 1]` and up to `edges[k]`. For categories, it
    is the rows that hold `categories[k]`, one of the commonest, with all others in a last entry. Nulls are in neither.
    """

    name: str
    kind: str
    use: str
    nulls: int
    counts: np.ndarray
    edges: np.ndarray | None = None
    categories: pa.Array | None = None
    mean: float | None = None


@record
@dataclass(frozen=True, eq=False)
class DataSummary:
    """`rows` were used, and `rows_left_out` had no target or no weight. `left_out` maps columns to reasons."""

    rows: int
    rows_left_out: int
    task: str
    target: ColumnSummary
    columns: tuple[ColumnSummary, ...]
    left_out: dict[str, str]
    warnings: tuple[str, ...]


@record
@dataclass(frozen=True, eq=False)
class Standing:
    """A model that was offered to an ensemble. `weight` is None if it varies by row, and `selection` is its metric."""

    name: str
    learner: str
    weight: float | None
    selection: float
    test: dict[str, float]


@record
@dataclass(frozen=True, eq=False)
class Lineup:
    """An ensemble's members. `gain` is its lead in `metric` over member number `best`, between its 95% bounds."""

    members: tuple[Standing, ...]
    metric: str
    selection_rows: int
    carries_rows: bool
    test_rows: int
    best: int
    gain: tuple[float, float, float] | None

    def __post_init__(self) -> None:
        if not 0 <= self.best < len(self.members):
            raise ValueError("The best member is not among the members.")


@record
@dataclass(frozen=True, eq=False)
class Card:
    """`params` are the settings as resolved. `metrics` is by split, and `curves` has what early stopping saw.

    `missing` has the spellings of no value that were stated for training's CSV files. They hold in later files too.
    """

    learner: str
    params: dict[str, Any]
    data: DataSummary | None = None
    data_fingerprint: str = ""
    seconds: float = 0.0
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    curves: dict[str, np.ndarray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    lineup: Lineup | None = None
    missing: tuple[str, ...] = ()
