"""What the engine asks of data, wherever it is stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, issparse

SHARED_POOL = pa.system_memory_pool()
"""Arrow's memory for large arrays. NumPy shares it, so either reuses what the other frees."""


def matrix_names(width: int) -> list[str]:
    """The names that the columns of an unnamed array go by."""
    return [f"x{position}" for position in range(width)]


@dataclass(frozen=True)
class Batch:
    """Consecutive rows in memory.

    An unnamed numeric array stays in `matrix`, shaped (rows, columns), so that it is never copied into Arrow.
    Every other column, a target or weight beside a matrix included, is in `table`.
    """

    table: pa.RecordBatch
    matrix: np.ndarray | csr_array | None = None

    def __len__(self) -> int:
        return self.table.num_rows if self.matrix is None else self.matrix.shape[0]

    def column(self, name: str) -> pa.Array:
        if self.matrix is None or self.table.schema.get_field_index(name) >= 0:
            return self.table.column(name)
        values: Any = self.matrix[:, [int(name[1:])]]
        return pa.array((values.toarray() if issparse(values) else values).ravel())

    def take(self, rows: np.ndarray) -> "Batch":
        """The rows at these indices."""
        table = pc.take(self.table, rows, memory_pool=SHARED_POOL) if self.table.num_columns else self.table
        if isinstance(self.matrix, np.ndarray) and self.matrix.flags.c_contiguous:
            return Batch(table, self.matrix.take(rows, axis=0))  # twice as quick as an index
        return Batch(table, None if self.matrix is None else self.matrix[rows])


class Source(Protocol):
    """A frozen, ordered run of rows. A row's identity is its position in it. Sources travel to workers."""

    @property
    def schema(self) -> pa.Schema:
        """Every column, those of a matrix first, in one type for all rows."""

    @property
    def rows(self) -> int: ...

    @property
    def fingerprint(self) -> str:
        """Changes whenever the rows may have changed."""

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """All rows in order, in non-empty batches of bounded size that hold at least these columns."""

    def slice(self, start: int, stop: int) -> "Source":
        """These rows alone, carrying no more than is needed to read them."""

    def origin(self, row: int) -> str:
        """Where a row came from, for messages: a file's name, or 'the data'."""
