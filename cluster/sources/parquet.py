"""Parquet files: footers on the client, and rows in bounded batches wherever they are wanted."""

import threading
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetReader

from silvics.cluster.sources.base import BATCH_ROWS, Rows, batch_rows, record_batch
from silvics.cluster.sources.duck import connect
from silvics.cluster.sources.files import File, reaching
from silvics.cluster.sources.reading import Uses
from silvics.cluster.sources.schemas import visible
from silvics.ensembles.data import SHARED_POOL, Batch
from silvics.ensembles.errors import InputError
from silvics.ensembles.threads import cores, spread

_REMOTE_THREADS = 32
_LOCAL_BUFFER_BYTES, _REMOTE_BUFFER_BYTES = 2**16, 2**21  # for each column
_PREFETCH_BYTES = 2**26  # a remote row group up to this size is fetched in a few large requests
_MOST_BATCH_ROWS, _MODEST_ROWS, _MODEST_CELLS = 2**15, 2**18, 2**23
_FEW_ROWS = 1000  # too few to gain from being read as a dictionary
_PARKED_SECONDS = 5.0

# Spark wraps an INT96 moment's day and nanoseconds below zero, and Arrow reads both as unsigned.
_JULIAN_ZERO_US = -2_440_588 * 86_400 * 10**6
_INT96_WRAP_US = (2**32 * 86_400 * 10**6 + 2**64 // 1000) % 2**64


@dataclass(frozen=True)
class _Layout:
    """What files with the same schema share. `dictionaries` are the text columns that are faster read as such."""

    schema: pa.Schema
    dictionaries: tuple[str, ...]
    int96: tuple[str, ...]


@contextmanager
def _decoding(file: File) -> Iterator[None]:
    """Arrow's own errors mean damage, unless the file has changed. Those of the storage pass through it."""
    with reaching(file.name):
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            file.check_unchanged()
            of_storage = isinstance(error, OSError) and (error.errno or type(error) is not OSError)
            if of_storage or isinstance(error, MemoryError):
                raise
            cause = "".join(filter(str.isprintable, str(error).partition("\n")[0]))[:160].rstrip(". ")
            if "Map keys" in cause and file.is_local:
                raise InputError(_unlawful_maps(file)) from None
            raise InputError(
                f"{file.name} is truncated, damaged or not valid Parquet ({cause}). Write it again, or remove it."
            ) from None


def _unlawful_maps(file: File) -> str:
    """Presto writes maps whose keys may be null. Arrow will not open such a file, but DuckDB can name them."""
    with connect() as database:
        columns = database.sql("DESCRIBE FROM read_parquet(?)", params=[file.path]).fetchall()
    names = ", ".join(repr(name) for name, described, *_ in columns if "MAP(" in described)
    return (
        f"Column {names} holds nested values (map) in a form that keeps all of {file.name} from being read. "
        "Write the file again without it."
    )


def _opened(file: File, dictionaries: Sequence[str] = (), **options: Any) -> tuple[Any, ParquetReader]:
    """INT96 is read as microseconds, since nanoseconds cannot hold dates such as 9999-12-31."""
    handle = pa.OSFile(file.path) if file.is_local else file.filesystem.open(file.path, "rb", cache_type="none")
    reader = ParquetReader(SHARED_POOL)
    try:
        reader.open(
            handle,
            read_dictionary=list(dictionaries) or None,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            **options,
        )
    except BaseException:
        handle.close()
        raise
    return handle, reader


def open_parquet(files: Sequence[File], uses: Uses) -> list["ParquetRows"]:
    """Read every footer."""
    layouts: dict[tuple[bytes, bool], _Layout] = {}

    def scan(file: File) -> ParquetRows:
        with _decoding(file):
            handle, reader = _opened(file)
            with handle:
                footer, schema = reader.metadata, reader.schema_arrow
            groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
            starts = tuple(accumulate((group.num_rows for group in groups), initial=0))
            schema = visible(schema, file.name, uses)
            if (key := (schema.serialize().to_pybytes(), starts[-1] > _FEW_ROWS)) not in layouts:
                layouts.setdefault(key, _layout(schema, footer))
        group_bytes = max((group.total_byte_size for group in groups), default=0)
        return ParquetRows(file, layouts[key], group_bytes, 0, starts, 0, starts[-1])

    return spread(scan, files, min(cores(), 4) if files[0].is_local else _REMOTE_THREADS)


def _layout(schema: pa.Schema, footer: Any) -> _Layout:
    texts = {each.name for each in schema if each.type in (pa.string(), pa.large_string(), pa.binary())}
    group = footer.row_group(0) if footer.num_row_groups else None
    chunks = [group.column(at) for at in range(footer.num_columns)] if group is not None else []
    dictionaries = tuple(
        chunk.path_in_schema
        for chunk in chunks
        if chunk.path_in_schema in texts
        and chunk.num_values > _FEW_ROWS
        and chunk.total_uncompressed_size < 4 * chunk.num_values  # plain text takes at least four bytes a value
    )
    int96 = tuple(chunk.path_in_schema for chunk in chunks if chunk.physical_type == "INT96")
    return _Layout(schema, dictionaries, int96)


@dataclass(frozen=True, eq=False)
class ParquetRows(Rows):
    """Rows `start` to `stop` of a file. `bounds` are those of the row groups that hold them, from `first_group`."""

    file: File
    layout: _Layout
    group_bytes: int
    first_group: int
    bounds: tuple[int, ...]
    start: int
    stop: int

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.file.name

    @property
    def schema(self) -> pa.Schema:
        return self.layout.schema

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def cuts(self) -> Sequence[int]:
        return sorted({max(bound - self.start, 0) for bound in self.bounds if bound < self.stop})

    def slice(self, start: int, stop: int) -> "ParquetRows":
        start, stop = self.start + start, self.start + stop
        first, last = bisect_right(self.bounds, start) - 1, bisect_left(self.bounds, stop)
        bounds = self.bounds[first : last + 1]
        return replace(self, first_group=self.first_group + first, bounds=bounds, start=start, stop=stop)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        if not columns:
            for start in range(0, self.rows, BATCH_ROWS):
                yield Batch(record_batch([], [], min(BATCH_ROWS, self.rows - start)))
            return
        with _decoding(self.file):
            cursor = _take_parked(self, columns) or _Cursor(self, columns)
        try:
            for group, (first, end) in enumerate(pairwise(self.bounds), self.first_group):
                if not first < cursor.position < end:
                    by_column = end <= self.stop and self._is_modest(end - first, len(columns))
                    cursor.enter(group, first, by_column=by_column)
                while cursor.position < min(end, self.stop):
                    with _decoding(self.file):
                        batch = cursor.advance(self.start if cursor.position < self.start else self.stop)
                        if cursor.position == self.stop:
                            self.file.check_unchanged()
                    if cursor.position > self.start:
                        yield Batch(_unwrapped(batch, self.layout.int96))
        except BaseException:
            cursor.close()
            raise
        if self.rows and self.bounds[-2] + BATCH_ROWS <= self.stop < self.bounds[-1]:
            _park(cursor)
        else:
            cursor.close()

    def _is_modest(self, rows: int, columns: int) -> bool:
        """Whether a row group of several batches takes less memory decoded than its columns' readers would together."""
        is_small = rows * columns <= _MODEST_CELLS and self.group_bytes <= _PREFETCH_BYTES
        return is_small and self.file.is_local and 2 * _MOST_BATCH_ROWS < rows <= _MODEST_ROWS


def _unwrapped(batch: pa.RecordBatch, int96: tuple[str, ...]) -> pa.RecordBatch:
    for at in [at for name in int96 for at in batch.schema.get_all_field_indices(name)]:
        ticks = batch.column(at).cast(pa.int64())
        ticks = pc.if_else(pc.less(ticks, _JULIAN_ZERO_US), pc.subtract(ticks, np.int64(_INT96_WRAP_US)), ticks)
        batch = batch.set_column(at, batch.schema.field(at), ticks.cast(batch.schema.field(at).type))
    return batch


class _Cursor:
    """An open file, decoded up to `position`. It holds a page or two for each column, however large the row group."""

    def __init__(self, rows: ParquetRows, columns: Sequence[str]) -> None:
        self.file, self.columns, self.position = rows.file, frozenset(columns), -1
        self._handle, self._reader = _opened(
            self.file,
            [name for name in rows.layout.dictionaries if name in self.columns],
            buffer_size=_LOCAL_BUFFER_BYTES if self.file.is_local else _REMOTE_BUFFER_BYTES,
            pre_buffer=not self.file.is_local and rows.group_bytes <= _PREFETCH_BYTES,
        )
        self._leaves = [at for at, path in enumerate(self._reader.column_paths) if path[0] in self.columns]
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._ahead: pa.RecordBatch | None = None

    def enter(self, group: int, position: int, *, by_column: bool) -> None:
        self._batches = self._by_column(group) if by_column else self._decoded(group, self._leaves)
        self.position, self._ahead = position, None

    def _decoded(self, group: int, leaves: Sequence[int]) -> Iterator[pa.RecordBatch]:
        rows = min(batch_rows(len(self._leaves)), _MOST_BATCH_ROWS)
        return self._reader.iter_batches(rows, [group], leaves, use_threads=False)

    def _by_column(self, group: int) -> Iterator[pa.RecordBatch]:
        """All of one column and then the next, so that only one column's pages and dictionary are held at a time."""
        paths = self._reader.column_paths
        leaves = groupby(self._leaves, lambda leaf: paths[leaf][0])
        columns = [deque(self._decoded(group, list(of_one))) for _, of_one in leaves]
        while all(columns):
            parts = [column.popleft() for column in columns]
            fields = [field for part in parts for field in part.schema]
            yield pa.record_batch([array for part in parts for array in part.columns], schema=pa.schema(fields))

    def advance(self, limit: int) -> pa.RecordBatch:
        """The row group's next rows, which end at or before `limit`."""
        batch = self._ahead if self._ahead is not None else next(self._batches, None)
        if batch is None:
            raise pa.ArrowInvalid("it holds fewer rows than its footer says")
        count = limit - self.position
        batch, self._ahead = (batch, None) if batch.num_rows <= count else (batch[:count], batch[count:])
        self.position += batch.num_rows
        return batch

    def close(self) -> None:
        self._batches, self._ahead = iter(()), None
        self._handle.close()


# Arrow can only decode a row group from its start. So a slice that ends inside one leaves its cursor here for a few
# seconds, for the next slice to go on from: otherwise the work would grow with the square of the row group.
_parked: dict[_Cursor, threading.Timer] = {}
_parked_lock = threading.RLock()


def _park(cursor: _Cursor) -> None:
    timer = threading.Timer(_PARKED_SECONDS, _discard, [cursor])
    timer.daemon = True
    with _parked_lock:
        _parked[cursor] = timer
        if len(_parked) > cores():
            _discard(next(iter(_parked)))
    timer.start()


def _discard(cursor: _Cursor) -> None:
    with _parked_lock:
        if (timer := _parked.pop(cursor, None)) is not None:
            timer.cancel()
            cursor.close()


def _take_parked(rows: ParquetRows, columns: Sequence[str]) -> _Cursor | None:
    """The cursor nearest before these rows. With none, a new pass has begun, and the file's others are of no use."""
    with _parked_lock:
        of_file = [cursor for cursor in _parked if cursor.file == rows.file]
        usable = [c for c in of_file if c.columns == set(columns) and rows.bounds[0] < c.position <= rows.start]
        if not usable:
            for cursor in of_file:
                _discard(cursor)
            return None
        nearest = max(usable, key=lambda cursor: cursor.position)
        _parked.pop(nearest).cancel()
        return nearest
