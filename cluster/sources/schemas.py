"""One type a column, across parts that were written at different times or by different tools."""

import json
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa

from silvics.cluster.sources.reading import Uses
from silvics.ensembles.encoding.kinds import Kind, unreadable, usable_kind, value_type
from silvics.ensembles.encoding.values import numbers, plain

_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_PROBE_ROWS = 1000
_UNITS = ("s", "ms", "us", "ns")


def visible(schema: pa.Schema, name: str, uses: Uses) -> pa.Schema:
    """The columns of a file or table: a pandas index only if it is asked for, and a repeated name as a refusal."""
    counts = Counter(schema.names)
    index = [column for column in _index_columns(schema) if isinstance(column, str) and not uses.names(column)]
    if not index and len(counts) == len(schema):
        return schema.remove_metadata()
    fields = {field.name: field if counts[field.name] == 1 else repeated(field.name, name) for field in schema}
    return pa.schema([field for column, field in fields.items() if column not in index])


def repeated(column: str, name: str) -> pa.Field:
    return unreadable(column, f"There are several columns {column!r} in {name}. Rename them, or pass --drop {column}.")


def _index_columns(schema: pa.Schema) -> list[object]:
    try:
        return list(json.loads((schema.metadata or {})[b"pandas"])["index_columns"])
    except (KeyError, TypeError, ValueError):
        return [name for name in schema.names if name.startswith("__index_level_")]


def common_type(types: Collection[pa.DataType]) -> pa.DataType | None:
    """The type that holds the values of all of these, or None if they are of different kinds."""
    if len(types) == 1:
        (only,) = types
        if pa.types.is_dictionary(only):  # narrow indices would overflow once several parts' dictionaries are joined
            return pa.dictionary(pa.int32(), unviewed(only.value_type))
        return unviewed(only)
    inner = {unviewed(value_type(each)) for each in types} - {pa.null()}
    if len(inner) < 2:
        return inner.pop() if inner else pa.null()
    kinds = {usable_kind(each) for each in inner}
    if len(kinds) > 1:
        return None
    unit = max((getattr(each, "unit", "ms") for each in inner), key=_UNITS.index)
    match kinds.pop():
        case Kind.CATEGORY:
            return pa.large_string() if inner <= {pa.string(), pa.large_string()} else pa.large_binary()
        case Kind.TIMESTAMP:
            return pa.timestamp(unit, "UTC" if any(getattr(each, "tz", None) for each in inner) else None)
        case Kind.TIME:
            return pa.time64("ns" if unit == "ns" else "us")
        case Kind.DURATION:
            return pa.duration(unit)
        case Kind.NUMBER:
            return _common_number({pa.uint8() if each == pa.bool_() else each for each in inner})
    return _promoted(inner)


def has_views(arrow_type: pa.DataType) -> bool:
    """Whether it holds string or binary views at any depth. Arrow cannot filter those, so no source hands them on."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return has_views(arrow_type.storage_type)
    return arrow_type in _VIEWS or any(has_views(arrow_type.field(at).type) for at in range(arrow_type.num_fields))


def unviewed(arrow_type: pa.DataType) -> pa.DataType:
    """The type with plain text in place of any views."""
    if not has_views(arrow_type):
        return arrow_type
    match inner := value_type(arrow_type):
        case pa.StructType():
            return pa.struct([field.with_type(unviewed(field.type)) for field in inner])
        case pa.MapType():
            return pa.map_(unviewed(inner.key_type), unviewed(inner.item_type))
        case pa.ListType() | pa.LargeListType() | pa.FixedSizeListType():
            return pa.large_list(unviewed(inner.value_type))
    return _VIEWS.get(inner, inner)


def _promoted(types: Collection[pa.DataType]) -> pa.DataType | None:
    try:
        return pa.unify_schemas([pa.schema({"x": each}) for each in types], promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _common_number(types: set[pa.DataType]) -> pa.DataType:
    if any(map(pa.types.is_floating, types)):
        return pa.float64()
    if all(map(pa.types.is_unsigned_integer, types)) and pa.uint64() in types:
        return pa.uint64()
    if all(map(pa.types.is_integer, types)) and pa.uint64() not in types:
        return pa.int64()
    scale = max(getattr(each, "scale", 0) for each in types)
    digits = scale + max(getattr(each, "precision", 20) - getattr(each, "scale", 0) for each in types)
    return pa.decimal128(digits, scale) if digits <= 38 else pa.decimal256(min(digits, 76), scale)


def conformed(array: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """A part's column in the common type, or ArrowInvalid if a value would change. Text may stay a dictionary."""
    if array.type == arrow_type:
        return array
    if pa.types.is_dictionary(arrow_type):
        return conformed(array, arrow_type.value_type).dictionary_encode().cast(arrow_type)
    if pa.types.is_dictionary(array.type) and usable_kind(arrow_type) is Kind.CATEGORY and _is_compact(array):
        return pa.DictionaryArray.from_arrays(
            array.indices.cast(pa.int32()), conformed(array.dictionary, arrow_type), safe=False
        )
    array = plain(array)
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.int8())
    if pa.types.is_decimal(array.type) and pa.types.is_floating(arrow_type):
        return pa.array(numbers(array), from_pandas=True)
    return array.cast(arrow_type)


def as_type(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    """A batch may hold a column as a dictionary, or as nulls, where the schema has its plain type."""
    return array if array.type == wanted else plain(array).cast(wanted)


def first_cast(cells: pa.ChunkedArray, *types: pa.DataType) -> pa.ChunkedArray | None:
    """The cells in the first of these types that takes them all."""
    for arrow_type in types:
        with suppress(pa.ArrowInvalid):
            cells[:_PROBE_ROWS].cast(arrow_type)  # a cast that fails is slow over many rows
            return cells.cast(arrow_type)
    return None


def _is_compact(array: pa.DictionaryArray) -> bool:
    return usable_kind(array.type) is Kind.CATEGORY and not array.dictionary.null_count


def is_blank(array: pa.Array) -> bool:
    """Whether every value is null or NaN."""
    if array.null_count == len(array):
        return True
    return pa.types.is_floating(array.type) and bool(np.isnan(numbers(array)).all())
