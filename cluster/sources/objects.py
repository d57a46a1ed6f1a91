"""Frames, tables and arrays as sources. No library is imported unless the caller's object comes from it."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import lru_cache
from itertools import compress
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from silvics.cluster.sources.base import Rows, record_batch
from silvics.cluster.sources.memory import MatrixRows, TableRows
from silvics.cluster.sources.reading import Uses
from silvics.cluster.sources.schemas import has_views, is_blank, repeated, unviewed, visible
from silvics.ensembles.data import matrix_names
from silvics.ensembles.encoding.kinds import unreadable
from silvics.ensembles.encoding.values import plain
from silvics.ensembles.errors import InputError

_Column: TypeAlias = pa.Array | pa.ChunkedArray
_ARROW_TYPES = {np.dtype(code): pa.from_numpy_dtype(np.dtype(code)) for code in "bhilqBHILQefd"}
_NUMPY_BACKED = ("SparseArray", "NumpyExtensionArray")
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def comes_from(data: object, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(data, tuple(getattr(library, name) for name in classes))


def open_object(data: Any, uses: Uses) -> Rows:
    if type(data) is np.ndarray and not data.dtype.names:
        return _open_array(data, uses)
    if comes_from(data, "pandas", "DataFrame"):
        return _open_frame(data, uses)
    if comes_from(data, "scipy.sparse", "sparray", "spmatrix"):
        return _open_array(_compressed_rows(data), uses)
    if comes_from(data, "polars", "LazyFrame"):
        data = data.collect()
    if comes_from(data, "pyarrow.dataset", "Dataset"):
        data = data.to_table()
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _open_table(data, uses)
    if comes_from(data, "polars", "DataFrame"):
        return _open_columns(data.columns, data.get_columns(), uses, data.height)
    if hasattr(data, "__arrow_c_stream__") and len(getattr(data, "shape", (0, 0))) == 2:
        with suppress(pa.ArrowInvalid):
            return _open_table(pa.table(data), uses)
    return _open_python(data, uses)


def open_column(name: str, values: Any, uses: Uses) -> Rows:
    """One value a row, from any kind of sequence."""
    shape: tuple[int, ...] = getattr(values, "shape", ())
    if len(shape) == 2 and shape[1] == 1:
        values = values.iloc[:, 0] if hasattr(values, "iloc") else np.asarray(values)[:, 0]
    elif len(shape) > 1:
        raise InputError(f"{name!r} has the shape {shape}, but should be a 1d array. Give one value a row.")
    return _open_columns([name], [values], uses)


def _open_python(data: Any, uses: Uses) -> Rows:
    if isinstance(data, Sequence) and data and len(getattr(data[0], "shape", ())) > 1:
        raise InputError(
            f"The data is a {type(data).__name__} of tables, such as (X, y). Give one table with all the columns."
        )
    if comes_from(data, "pandas", "Series") and len(data) and all(isinstance(name, str) for name in data.index):
        data = data.to_dict()  # one row of a frame
    if isinstance(data, Sequence) and data and isinstance(data[0], Mapping):
        data = {name: [row.get(name) for row in data] for name in dict.fromkeys(key for row in data for key in row)}
    if isinstance(data, Mapping):
        columns = [
            [value] if value is None or not np.iterable(value) or np.isscalar(value) else value
            for value in data.values()
        ]
        return _open_columns([str(name) for name in data], columns, uses)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _open_columns(data.dtype.names, [data[name] for name in data.dtype.names], uses)
    if isinstance(data, np.ma.MaskedArray):
        return _open_array(np.where(np.ma.getmaskarray(data), np.array(None), data.data), uses)
    if not isinstance(data, Sequence) and not hasattr(data, "__array__"):
        raise InputError(
            f"Cannot read data of type {type(data).__name__}. "
            "Give a path, or a pandas, Arrow, Polars, NumPy, SciPy or Dask object."
        )
    with suppress(ValueError):
        if (array := np.asarray(data)).dtype.kind not in "US":  # NumPy would turn the numbers beside text into text
            return _open_array(array, uses)
    return _open_array(np.asarray(data, dtype=object), uses)


def _compressed_rows(matrix: Any) -> Any:
    from scipy.sparse import csr_array

    matrix = csr_array(matrix)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _open_array(array: Any, uses: Uses) -> Rows:
    if array.ndim != 2:
        raise InputError(
            f"The data has {array.ndim} dimension(s), not rows and columns. Reshape your data into rows of equal "
            "length: reshape(1, -1) makes one row, and reshape(-1, 1) one column."
        )
    names = _names_by_position(array.shape[1], uses)
    if names is None and (array.dtype in _ARROW_TYPES or array.dtype == bool):
        return MatrixRows(array)
    columns = array.T if isinstance(array, np.ndarray) else array.T.toarray()
    return _open_columns(names or matrix_names(array.shape[1]), list(columns), uses, array.shape[0])


def _names_by_position(width: int, uses: Uses) -> Sequence[str] | None:
    """What a model calls the columns of an unnamed array, or None if they keep their own names."""
    if uses.like is None or (order := uses.encoder.order) == _own_names(width):
        return None
    if width == len(order):
        return order
    summary = getattr(getattr(uses.like, "card", None), "data", None)
    if summary and set(order) <= set(_own_names(width)) <= {*order, *summary.left_out, summary.target.name}:
        return None  # as in training, with the target or dropped columns among them
    raise InputError(
        f"The array has {width} columns, but the model was trained on {len(order)}. "
        "Give them in the order of training, or give a frame with named columns."
    )


@lru_cache(16)
def _own_names(width: int) -> tuple[str, ...]:
    return tuple(matrix_names(width))


def _open_frame(frame: Any, uses: Uses) -> Rows:
    labels = frame.columns.tolist()
    names: Sequence[str] = [str(label) for label in labels]
    if uses.like is not None and labels == list(range(len(labels))) and not uses.expected.keys() & set(names):
        names = _names_by_position(len(labels), uses) or matrix_names(len(labels))
    columns = list(frame._iter_column_arrays())  # a Series for each column would cost more than scoring a row
    for level in frame.index.names:
        if isinstance(level, str) and level not in names and uses.names(level):
            names, columns = [*names, level], [*columns, frame.index.get_level_values(level)]
    if uses.columns is not None and len(uses.columns) < len(names) and (wanted := set(uses.columns)) <= set(names):
        columns = [column for name, column in zip(names, columns) if name in wanted]
        names = [name for name in names if name in wanted]
    return _open_columns(names, columns, uses, len(frame))


def _open_table(table: pa.Table | pa.RecordBatch, uses: Uses) -> Rows:
    hidden = set(table.schema.names).difference(visible(table.schema, Rows.name, uses).names)
    kept = [(name, column) for name, column in zip(table.schema.names, table.columns) if name not in hidden]
    return _open_columns([name for name, _ in kept], [column for _, column in kept], uses, table.num_rows)


def _open_columns(names: Sequence[str], columns: Sequence[Any], uses: Uses, rows: int | None = None) -> Rows:
    arrays: dict[str, _Column] = {}
    refused: dict[str, pa.Field] = {}
    rows = len(columns[0]) if rows is None and columns else rows or 0
    for name, values in zip(names, columns):
        if len(values) != rows:
            raise InputError(f"Column {name!r} has {len(values):,} values, not {rows:,}. Give one value a row.")
        array = _converted(values, name in uses.categorical or name in uses.verbatim)
        if array is None or name in arrays:
            refused[name] = _mixed(name, values) if array is None else repeated(name, Rows.name)
            array = pa.nulls(rows)
        elif _may_be_blank(array) and uses.surprises(name, array.type) and all(map(is_blank, _chunks(array))):
            array = pa.nulls(rows)
        arrays[name] = array
    chunked = pa.ChunkedArray in map(type, arrays.values())
    if refused:
        schema = pa.schema([refused.get(name, (name, array.type)) for name, array in arrays.items()])
        return TableRows(pa.Table.from_arrays(list(arrays.values()), schema=schema))
    return TableRows(pa.table(arrays) if chunked else record_batch(list(arrays.values()), list(arrays), rows))


def _chunks(array: _Column) -> list[pa.Array]:
    return array.chunks if isinstance(array, pa.ChunkedArray) else [array]


def _may_be_blank(array: _Column) -> bool:
    """A look at the first value alone, so that ordinary columns cost nothing more."""
    first = array[0].as_py() if len(array) and pa.types.is_floating(array.type) else None
    return first != first or array.null_count == len(array) or (first is None and array.null_count > 0)


def _mixed(name: str, values: Any) -> pa.Field:
    found = " and ".join(sorted({type(value).__name__ for value in values} - {"NoneType", "NAType"})[:4])
    return unreadable(
        name,
        f"Column {name!r} holds values of type {found}, which are neither all numbers nor all text. Convert it, "
        f"as with pandas.to_numeric or astype(str), or pass --drop {name}.",
    )


def _converted(values: Any, as_labels: bool) -> _Column | None:
    """A column in Arrow, sharing its memory where it can, or None if its values have no one type."""
    is_vector = type(values) is np.ndarray and values.size == len(values)
    if is_vector and (arrow_type := _ARROW_TYPES.get(values.dtype)) is not None:
        return pa.Array.from_buffers(arrow_type, len(values), [None, pa.py_buffer(np.ascontiguousarray(values))])
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    try:
        array = _from_library(values)
    except _CONVERSION_ERRORS:
        return _from_cells(list(values), as_labels)
    if has_views(array.type) or isinstance(array.type, pa.RunEndEncodedType):  # neither can be filtered
        array = plain(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)
        return array.cast(unviewed(array.type))
    return array.chunk(0) if isinstance(array, pa.ChunkedArray) and array.num_chunks == 1 else array


def _from_library(values: Any) -> _Column:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if comes_from(values, "polars", "Series"):
        if str(values.dtype) not in ("Object", "Int128", "UInt128"):  # Arrow has no such types
            return values.to_arrow()
        values = values.to_list()
    if comes_from(values, "pandas", "Series", "Index"):
        values = values.array
    if comes_from(values, "pandas", "Categorical"):
        return _from_categorical(values)
    if comes_from(values, "pandas.arrays", *_NUMPY_BACKED) and not values.dtype.name.startswith("str"):
        values = np.asarray(values)
    array = pa.array(values, from_pandas=True)
    untyped = not hasattr(values, "dtype") or values.dtype.name == "object"
    if untyped and pa.types.is_temporal(array.type) and _has_several_types(values, array):
        raise TypeError("Arrow would force every cell into the type of the first")
    return array


def _has_several_types(cells: Any, array: _Column) -> bool:
    return len(set(map(type, compress(cells, array.is_valid().to_pylist())))) > 1


def _from_categorical(values: Any) -> pa.DictionaryArray:
    """Arrow's own conversion makes a Series and checks every code, which takes several times as long."""
    categories, codes = values.categories, np.ascontiguousarray(values.codes)
    is_range = categories.dtype.name.startswith(("interval", "period"))
    labels = _from_library([str(category) for category in categories] if is_range else categories)
    labels = labels.combine_chunks() if isinstance(labels, pa.ChunkedArray) else labels
    present = pa.py_buffer(np.packbits(codes >= 0, bitorder="little")) if codes.min(initial=0) < 0 else None
    kind = pa.dictionary(_ARROW_TYPES[codes.dtype], labels.type, values.ordered)
    return pa.DictionaryArray.from_buffers(kind, len(codes), [present, pa.py_buffer(codes)], labels)


def _from_cells(cells: list[Any], as_labels: bool) -> pa.Array | None:
    """Python objects of several types: numbers of any sort go together, and labels can be spelled out."""
    from pandas import isna, to_datetime

    cells = [None if isna(cell) is True else cell for cell in cells]
    present = [cell for cell in cells if cell is not None]
    with suppress(*_CONVERSION_ERRORS):
        if all(isinstance(cell, Integral | np.bool_) for cell in present):
            return pa.array([cell if cell is None else int(cell) for cell in cells], pa.decimal128(38, 0))
        if all(isinstance(cell, Real | Decimal | np.bool_) for cell in present):
            return pa.array([cell if cell is None else float(cell) for cell in cells], pa.float64())
        if all(isinstance(cell, date) for cell in present):
            return pa.array(to_datetime(cells, utc=True), from_pandas=True)
        if as_labels:
            return pa.array([cell if cell is None else str(cell) for cell in cells], pa.large_string())
    return None
