"""Rows that this process holds, and columns that are put beside other rows."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from silvics.cluster.sources.base import Rows, batch_rows, digest_of, readable_fields, record_batch
from silvics.cluster.sources.schemas import conformed
from silvics.ensembles.data import Batch, matrix_names
from silvics.ensembles.encoding.kinds import number_columns
from silvics.ensembles.encoding.values import plain
from silvics.ensembles.errors import InputError

_NO_COLUMNS = pa.record_batch({})


class TableRows(Rows):
    def __init__(self, table: pa.Table | pa.RecordBatch, name: str = Rows.name) -> None:
        self._table, self.name = table, name

    @property
    def schema(self) -> pa.Schema:
        return self._table.schema

    @property
    def rows(self) -> int:
        return self._table.num_rows

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for start in range(0, self.rows or 1, step := batch_rows(len(self.schema))):
            digest.update(_packed(self._table.slice(start, step)))
        return digest.hexdigest()

    def slice(self, start: int, stop: int) -> "TableRows":
        return TableRows(self._table.slice(start, stop - start), self.name)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        table, numbers = self._table, number_columns(self.schema)
        readable_fields(self.schema, [name for name in columns if name not in numbers])
        step = batch_rows(len(columns))
        # Each batch costs Python for each column, so a wide table stays whole up to four times the usual size.
        if isinstance(table, pa.RecordBatch) and 0 < table.num_rows <= batch_rows(len(columns) // 4):
            yield Batch(table)
            return
        table = table.select(list(dict.fromkeys(columns)))
        for start in range(0, self.rows, step):
            part = table.slice(start, rows := min(step, self.rows - start))
            if isinstance(part, pa.Table):
                part = record_batch([_joined(column) for column in part.columns], table.schema.names, rows)
            yield Batch(part)

    def __reduce__(self) -> tuple[Any, ...]:
        """Arrow would pickle all the memory that a slice is cut from."""
        return _unpacked, (_packed(self._table), self.name)

    def __sizeof__(self) -> int:
        return self._table.nbytes


def _joined(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays([plain(chunk) for chunk in column.chunks])


def _packed(table: pa.Table | pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue()


def _unpacked(packed: pa.Buffer, name: str) -> TableRows:
    return TableRows(pa.ipc.open_stream(packed).read_all(), name)


@lru_cache(16)
def _matrix_schema(width: int, dtype: np.dtype) -> pa.Schema:
    return pa.schema(dict.fromkeys(matrix_names(width), pa.from_numpy_dtype(dtype)))


class MatrixRows(Rows):
    """A dense or CSR matrix of numbers, handed on as it is."""

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix
        self.stored_a_row = None if isinstance(matrix, np.ndarray) else 1 + matrix.nnz // max(matrix.shape[0], 1)

    @property
    def schema(self) -> pa.Schema:
        return _matrix_schema(self._matrix.shape[1], self._matrix.dtype)

    @property
    def rows(self) -> int:
        return self._matrix.shape[0]

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self._matrix.shape, self._matrix.dtype)).encode())
        for batch in self.batches(()):
            for array in _arrays(batch.matrix):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @property
    def whole(self) -> Batch:
        return Batch(_NO_COLUMNS, self._matrix)

    def slice(self, start: int, stop: int) -> "MatrixRows":
        return MatrixRows(self._matrix[start:stop])

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        step = batch_rows(self._matrix.shape[1])
        for start in range(0, self.rows, step):
            yield self.whole if self.rows <= step else Batch(_NO_COLUMNS, self._matrix[start : start + step])

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in _arrays(self._matrix))


def _arrays(matrix: Any) -> list[np.ndarray]:
    return [matrix] if isinstance(matrix, np.ndarray) else [matrix.indptr, matrix.indices, matrix.data]


class Beside(Rows):
    """A source with one more column, such as a target, matched by position however either is partitioned."""

    def __init__(self, base: Rows, column: Rows) -> None:
        (name,) = column.schema.names
        if base.rows != column.rows:
            raise InputError(
                f"The data has {base.rows:,} rows but {name!r} has {column.rows:,}, which are inconsistent numbers "
                "of samples. Give one value a row."
            )
        if base.schema.get_field_index(name) >= 0:
            raise InputError(f"The data already has a column {name!r}. Rename it.")
        self._base, self._column = base, column
        self.inherit(base)

    @property
    def schema(self) -> pa.Schema:
        return self._base.schema.append(self._column.schema.field(0))

    @property
    def rows(self) -> int:
        return self._base.rows

    @property
    def fingerprint(self) -> str:
        return digest_of(self._base.fingerprint, self._column.fingerprint)

    @property
    def cuts(self) -> Sequence[int]:
        return self._base.cuts

    def origin(self, row: int) -> str:
        return self._base.origin(row)

    def slice(self, start: int, stop: int) -> "Beside":
        return Beside(self._base.slice(start, stop), self._column.slice(start, stop))

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        field = self._column.schema.field(0)
        batches = self._base.batches([name for name in columns if name != field.name])
        if field.name not in columns:
            yield from batches
            return
        parts = (conformed(plain(batch.column(field.name)), field.type) for batch in self._column.batches([field.name]))
        ahead = pa.chunked_array([], field.type)
        for batch in batches:
            while len(ahead) < len(batch):
                ahead = pa.chunked_array([*filter(len, ahead.chunks), next(parts)])
            column, ahead = _joined(ahead[: len(batch)]), ahead[len(batch) :]
            if batch.table.num_columns:
                yield Batch(batch.table.append_column(field.name, column), batch.matrix)
            else:
                yield Batch(pa.record_batch([column], [field.name]), batch.matrix)
