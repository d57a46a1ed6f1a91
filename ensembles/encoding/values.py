"""A column's values as numbers or category codes. The answers do not depend on how Arrow stores them."""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from silvics.ensembles.encoding.kinds import DTYPES, TEXT_TYPES, Kind, usable_kind  # stored models name `Kind` here
from silvics.ensembles.encoding.storage import bits_of, cells_of, expanded, filled, indexed, repeats

MISSING, UNSEEN = -1, -2

_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY_SECONDS = 86_400
_WHOLE_TYPES = (pa.int64(), pa.uint64(), pa.decimal128(38, 0))
_FEW_ROWS = 32  # up to here, a kept Python dict beats the hash table that Arrow builds for each call
_positions: dict[int, dict[Any, int]] = {}
_translations: dict[int, tuple[pa.Array, np.ndarray]] = {}


def plain(array: pa.Array) -> pa.Array:
    """The same values with no wrapper, and in a layout that Arrow's functions accept."""
    if isinstance(array, pa.DictionaryArray):
        return plain(array.dictionary).take(array.indices)
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if isinstance(array, pa.RunEndEncodedArray):
        return plain(pc.run_end_decode(array))
    if isinstance(array, pa.Decimal32Array | pa.Decimal64Array):
        return array.cast(pa.decimal128(array.type.precision, array.type.scale))
    if isinstance(array, pa.StringViewArray):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if isinstance(array, pa.BinaryViewArray) else array


def numbers(array: pa.Array) -> np.ndarray:
    """Ordered values as float64 (float32 if stored so), with NaN for null. The result may be a read-only view."""
    if (dtype := DTYPES.get(array.type.id)) is not None:
        values = cells_of(array, dtype)
        if dtype.char not in "fd":
            values = values.astype(np.float64)
        return filled(values, array, np.nan)
    if repeats(array):
        return expanded(numbers(array.dictionary), array, np.nan)
    if array.null_count == len(array):
        return np.full(len(array), np.nan)
    if (inner := plain(array)) is not array:
        return numbers(inner)
    if pa.types.is_boolean(array.type):
        return filled(bits_of(array, 1).astype(np.float64), array, np.nan)
    if pa.types.is_decimal(array.type):
        return _decimals(array)
    seconds, fraction = _seconds(array)
    return filled(seconds + fraction, array, np.nan)


def _decimals(array: pa.Array) -> np.ndarray:
    """The nearest float to each decimal. Arrow's own cast can be a bit off, so that 0.35 is not 0.35."""
    if array.type.bit_width == 128 and 0 <= array.type.scale <= 22:
        low, high = cells_of(array, np.dtype(np.int64), 2).reshape(-1, 2).T
        if (high == low >> 63).all() and low.min() >= -(2**53) and low.max() <= 2**53:
            return filled(low / float(10**array.type.scale), array, np.nan)
    return numbers(array.cast(pa.string()).cast(pa.float64()))


def _seconds(array: pa.Array) -> tuple[np.ndarray, np.ndarray | float]:
    """Whole seconds and the fraction beyond them, kept apart so that every unit rounds alike."""
    ticks = cells_of(array, np.dtype(f"i{array.type.byte_width}")).astype(np.int64, copy=False)
    if pa.types.is_date32(array.type):
        return ticks * _DAY_SECONDS, 0.0
    per_second = _TICKS_A_SECOND["ms" if pa.types.is_date64(array.type) else array.type.unit]
    seconds = ticks // per_second
    return seconds, (ticks - seconds * per_second) / per_second


def calendar_parts(kind: Kind) -> tuple[str, ...]:
    """The calendar features that a column gives beside its order."""
    return ("month", "day", "weekday", "hour", "day_of_year") if kind == Kind.TIMESTAMP else ()


def calendar(array: pa.Array, part: str) -> np.ndarray:
    """One calendar feature, or the year, in UTC. Months and days count from 1, and Monday is weekday 0."""
    array = plain(array)
    if array.null_count == len(array):
        return np.full(len(array), np.nan)
    seconds = filled(_seconds(array)[0], array, 0)
    days = seconds // _DAY_SECONDS
    dates = days.view("M8[D]")
    match part:
        case "year":
            values = dates.astype("M8[Y]").view(np.int64) + 1970
        case "month":
            values = dates.astype("M8[M]").view(np.int64) % 12 + 1
        case "day":
            values = (dates - dates.astype("M8[M]")).view(np.int64) + 1
        case "day_of_year":
            values = (dates - dates.astype("M8[Y]")).view(np.int64) + 1
        case "weekday":
            values = (days + 3) % 7
        case "hour":
            values = (seconds - days * _DAY_SECONDS) // 3600
        case _:
            raise ValueError(f"There is no calendar part {part!r}.")
    return filled(values.astype(np.float64), array, np.nan)


def _first_cast(array: pa.Array, types: Sequence[pa.DataType]) -> pa.Array | None:
    """The array in the first of these types that loses nothing."""
    for arrow_type in types:
        with suppress(pa.ArrowInvalid):
            return array.cast(arrow_type)
    return None


def canonical(array: pa.Array) -> pa.Array:
    """Exact values, with NaN as null, in a type that depends only on the values: 3.0 is the int64 3.

    Two batches of one column may thus come back in two types, which `distinct` and `codes` reconcile.
    """
    array = plain(array)
    match usable_kind(array.type):
        case Kind.CATEGORY:
            return _first_cast(array, (pa.string(), pa.binary()))
        case Kind.TIMESTAMP:
            return _first_cast(array, (pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("ms")))
        case Kind.TIME:
            return _first_cast(array, (pa.time64("us"), pa.time64("ns")))
        case Kind.DURATION:
            return _first_cast(array, (pa.duration("us"), pa.duration("ns"), pa.duration("ms")))
        case Kind.NUMBER if not pa.types.is_boolean(array.type):
            return _canonical_numbers(array)
    return array


def _canonical_numbers(array: pa.Array) -> pa.Array:
    if not pa.types.is_floating(array.type) and (whole := _first_cast(array, _WHOLE_TYPES)) is not None:
        return whole
    values = numbers(array).astype(np.float64) + 0.0
    missing = np.isnan(values)
    values[missing] = 0
    if (values == np.floor(values)).all() and (np.abs(values) < 2.0**63).all():
        return pa.array(values.astype(np.int64), mask=missing)
    return pa.array(values, mask=missing)


def distinct(arrays: Sequence[pa.Array]) -> pa.Array:
    """The sorted, canonical, non-null values in some parts of a column, which may differ in type."""
    parts = [part.drop_null() if part.null_count else part for part in map(_unique, arrays)]
    parts = [part for part in parts if len(part)]
    if not parts:
        return pa.nulls(0)
    types = {part.type for part in parts}
    if len(types) > 1:
        widest = (pa.binary(), pa.float64(), pa.timestamp("ns"), pa.time64("ns"), pa.duration("ns"))
        common = next((option for option in widest if option in types), _WHOLE_TYPES[-1])
        parts = [part.cast(common, safe=False) for part in parts]
    return (parts[0] if len(parts) == 1 else canonical(pc.unique(pa.concat_arrays(parts)))).sort()


def _unique(array: pa.Array) -> pa.Array:
    """Canonical values, each once, of which one may be null."""
    if isinstance(array, pa.DictionaryArray):
        array = plain(array.dictionary).take(pc.unique(array.indices))
    return pc.unique(canonical(array))


def tally(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values that occur, with the rows that hold each. A dictionary may repeat one, and nulls may be left out."""
    if not repeats(array := indexed(array if isinstance(array, pa.DictionaryArray) else canonical(array))):
        counted = pc.value_counts(canonical(array))
        return counted.field("values"), counted.field("counts").to_numpy()
    size = len(array.dictionary)
    indices = cells_of(array.indices, DTYPES[array.indices.type.id]).astype(np.intp, copy=False)
    rows = np.bincount(filled(indices, array.indices, size), minlength=size)[:size]
    if rows.all():
        return plain(array.dictionary), rows
    return plain(array.dictionary).take(np.flatnonzero(rows)), rows[rows > 0]


def entries(array: pa.Array, vocabulary: pa.Array) -> np.ndarray:
    """Each value's entry in a table by category that has one more, for nulls and unseen values."""
    if len(array) > _FEW_ROWS and repeats(array):
        return expanded(_translated(array.dictionary, vocabulary), array, len(vocabulary))
    return np.minimum(codes(array, vocabulary).view(np.uint32), len(vocabulary), dtype=np.intp)


def _translated(dictionary: pa.Array, vocabulary: pa.Array) -> np.ndarray:
    """A dictionary's `entries`. Those of a vocabulary's last one are kept, since batches mostly share theirs."""
    last = _translations.get(id(vocabulary))
    if last is not None and last[0].equals(dictionary):
        return last[1]
    found = entries(dictionary, vocabulary)
    if dictionary.type in TEXT_TYPES and dictionary is not vocabulary:  # numbers may lie in an array that changes
        _translations[id(vocabulary)] = dictionary, found
        if last is None:
            weakref.finalize(vocabulary, _translations.pop, id(vocabulary), None)
    return found


def codes(array: pa.Array, vocabulary: pa.Array) -> np.ndarray:
    """The position of each value in a canonical vocabulary, as int32, or MISSING or UNSEEN."""
    if len(array) <= _FEW_ROWS and array.type in TEXT_TYPES and pa.types.is_string(vocabulary.type):
        return _looked_up(array, vocabulary)
    if repeats(array):
        return expanded(codes(array.dictionary, vocabulary), array, MISSING)
    if repeats(values := indexed(canonical(array))):
        return codes(values, vocabulary)
    if values.null_count == len(values):
        return np.full(len(values), MISSING, np.int32)
    if pa.binary() in (values.type, vocabulary.type):
        values, vocabulary = values.cast(pa.binary()), vocabulary.cast(pa.binary())
    if len(values) <= _FEW_ROWS:
        return _looked_up(values, vocabulary)
    if values.type != vocabulary.type:
        encoded = values.dictionary_encode()
        return expanded(_looked_up(encoded.dictionary, vocabulary), encoded, MISSING)
    found = pc.index_in(values, value_set=vocabulary)
    return filled(filled(cells_of(found, np.dtype(np.int32)), found, UNSEEN), values, MISSING)


def _looked_up(values: pa.Array, vocabulary: pa.Array) -> np.ndarray:
    """`codes` by Python's equality, which is exact across integers, floats, decimals and booleans."""
    positions = _positions.get(id(vocabulary))
    if positions is None:
        positions = {value: at for at, value in enumerate(vocabulary.to_pylist())} | {None: MISSING}
        _positions[id(vocabulary)] = positions
        weakref.finalize(vocabulary, _positions.pop, id(vocabulary), None)
    return np.array([positions.get(value, UNSEEN) for value in values.to_pylist()], np.int32)
