"""What a model predicts, and how labels, weights and offsets are read."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from silvics.ensembles.data import Batch, Source
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.encoder import require_column
from silvics.ensembles.encoding.kinds import Kind, check_kind, check_readable, kind_of
from silvics.ensembles.errors import InputError
from silvics.ensembles.records import record

LARGEST = 1e30
"""Targets, weights and offsets lie within this, so that their gradients fit a float32."""


class Truth(NamedTuple):
    """Class indices or values, as float64. A row with no target has weight 0 and y 0."""

    y: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Truth":
        return Truth(self.y[rows], self.weights[rows])


@record
@dataclass(frozen=True, eq=False)
class Target:
    """`classes` is sorted, or None for numbers. `loss_parameter` is a quantile, Huber's delta or Tweedie's power."""

    name: str = field(compare=False)
    classes: pa.Array | None = None
    positive: int = field(default=0, compare=False)
    weight: str | None = field(default=None, compare=False)
    offset: str | None = None
    loss: str = field(default="squared_error", compare=False)
    loss_parameter: float = field(default=0.0, compare=False)

    def __post_init__(self) -> None:
        if self.classes is not None and (self.classes.null_count or not 0 <= self.positive < len(self.classes)):
            raise ValueError("The classes hold a null or lack the positive one.")

    def check(self, schema: pa.Schema) -> None:
        """Refuse data whose labels cannot be read. Without the weight column, every row weighs 1."""
        found = require_column(schema, self.name, "Add the true values under that name.")
        if self.classes is not None:
            check_kind(self.name, found.type, Kind.CATEGORY, self.classes)
        else:
            require_numbers(found, "target")
        if self.weight is not None and self.weight in schema.names:
            require_numbers(schema.field(self.weight), "weight")

    def read(self, batch: Batch, source: Source, start: int, *, unseen: bool = False) -> Truth:
        """The batch begins at row `start` of the source. With `unseen`, an unknown label is -1 and no error."""
        array = batch.column(self.name)
        if self.classes is None:
            y = values.numbers(array).astype(np.float64)
            absent = np.isnan(y)
            refuse_rows(np.abs(y) > LARGEST, source, start, f"Target {self.name!r} is infinite or beyond {LARGEST}")
        else:
            codes = values.codes(array, self.classes)
            y, absent = np.maximum(codes, -1).astype(np.float64), codes == values.MISSING
            if not unseen:
                problem = f"Target {self.name!r} has a label that is not among the model's classes"
                refuse_rows(codes == values.UNSEEN, source, start, problem)
        weights = read_weights(self.weight, batch, source, start, absent)
        y[absent] = 0
        return Truth(y, weights)

    def offsets(self, batch: Batch) -> np.ndarray | None:
        """What is added to each row's margin."""
        if self.offset is None:
            return None
        offsets = values.numbers(batch.column(self.offset)).astype(np.float64)
        if not (np.abs(offsets) <= LARGEST).all():
            raise InputError(
                f"Offset {self.offset!r} is null or infinite in some rows. It is added to the margin, so give "
                "log(exposure), and leave out rows with no exposure."
            )
        return offsets


def read_weights(column: str | None, batch: Batch, source: Source, start: int, absent: np.ndarray) -> np.ndarray:
    """Each row's weight, and 0 where the target is `absent`."""
    if column is None or column not in batch.table.schema.names:
        return (~absent).astype(np.float64)
    weights = values.numbers(batch.column(column)).astype(np.float64)
    weights[absent] = 0
    wrong = ~((weights >= 0) & (weights <= LARGEST))
    refuse_rows(wrong, source, start, f"Weight {column!r} is negative, null or infinite")
    return weights


def refuse_rows(wrong: np.ndarray, source: Source, start: int, problem: str) -> None:
    if wrong.any():
        raise InputError(f"{problem} in {source.origin(start + int(wrong.argmax()))}. Correct or remove those rows.")


def require_numbers(found: pa.Field, role: str) -> None:
    check_readable(found)
    if kind_of(found.name, found.type) == Kind.CATEGORY:
        raise InputError(
            f"Column {found.name!r} holds text, but the {role} must be a number here. Convert it to numbers."
        )
