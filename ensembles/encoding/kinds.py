"""What kind of values a column holds, as its Arrow type tells, and the errors for one that cannot be used."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import numpy as np
import pyarrow as pa

from silvics.ensembles.errors import InputError

TEXT_TYPES = frozenset({pa.string(), pa.large_string(), pa.string_view()})
_BYTE_TYPES = frozenset({pa.binary(), pa.large_binary(), pa.binary_view()})
DTYPES = {  # the types that NumPy can view as they lie, by Arrow's id
    pa.from_numpy_dtype(dtype).id: np.dtype(dtype)
    for dtype in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
}
_NUMBER_TYPES = DTYPES.keys() - {pa.float16().id}
_REFUSAL = b"silvics.refusal"


class Kind(StrEnum):
    """All but categories are ordered, and temporal values count seconds. A date is its midnight, in UTC."""

    NUMBER = "number"
    CATEGORY = "category"
    TIMESTAMP = "timestamp"
    TIME = "time"
    DURATION = "duration"

    @property
    def plural(self) -> str:
        """Such values in a message's words."""
        return {"category": "text", "timestamp": "dates", "time": "times of day"}.get(self, f"{self}s")


def value_type(arrow_type: pa.DataType) -> pa.DataType:
    """The type of the values themselves, beneath any dictionary, run-length or extension wrapper."""
    if isinstance(arrow_type, pa.DictionaryType | pa.RunEndEncodedType):
        return value_type(arrow_type.value_type)
    return value_type(arrow_type.storage_type) if isinstance(arrow_type, pa.BaseExtensionType) else arrow_type


@lru_cache(1024)
def _known_kind(arrow_type: pa.DataType) -> Kind | None:
    types = pa.types
    if arrow_type.id in DTYPES or types.is_boolean(arrow_type) or types.is_decimal(arrow_type):
        return Kind.NUMBER
    if arrow_type in TEXT_TYPES or arrow_type in _BYTE_TYPES or types.is_fixed_size_binary(arrow_type):
        return Kind.CATEGORY
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type):
        return Kind.TIMESTAMP
    if types.is_time(arrow_type):
        return Kind.TIME
    return Kind.DURATION if types.is_duration(arrow_type) else None


def usable_kind(arrow_type: pa.DataType) -> Kind | None:
    """The kind of a type's values, or None if it is all null or nested."""
    return Kind.NUMBER if arrow_type.id in DTYPES else _known_kind(value_type(arrow_type))


def kind_of(name: str, arrow_type: pa.DataType) -> Kind | None:
    """The kind of a column, or None if its type holds only nulls. Nested columns are refused."""
    kind = usable_kind(arrow_type)
    if kind is None and not pa.types.is_null(inner := value_type(arrow_type)):
        found = str(inner).partition("<")[0].rpartition("_")[2]
        raise InputError(
            f"Column {name!r} holds nested values ({found}), which Silvics cannot learn from. "
            f"Flatten it into plain columns, or pass --drop {name}."
        )
    return kind


@dataclass(frozen=True)
class _Keyed:
    """Arrow compares two schemas quickly, but hashes one field by field."""

    schema: pa.Schema

    def __hash__(self) -> int:
        return len(self.schema)


@lru_cache(8)
def _number_columns(key: _Keyed) -> dict[str | None, int]:
    return {name: kind.id for name, kind in zip(key.schema.names, key.schema.types) if kind.id in _NUMBER_TYPES}


def number_columns(schema: pa.Schema) -> Mapping[str | None, int]:
    """The columns of plain numbers, each with the id of its type. They need none of the checks that others do."""
    return _number_columns(_Keyed(schema))


def unreadable(name: str, reason: str) -> pa.Field:
    """A column that is an error only if it is used, so that dropping it is a way out."""
    return pa.field(name, pa.null(), metadata={_REFUSAL: reason.encode(errors="replace")})


def is_unreadable(field: pa.Field) -> bool:
    return _REFUSAL in (field.metadata or ())


def check_readable(field: pa.Field) -> None:
    if is_unreadable(field):
        raise InputError(field.metadata[_REFUSAL].decode())


def check_kind(name: str, arrow_type: pa.DataType, kind: Kind, vocabulary: pa.Array | None = None) -> None:
    """Refuse a column whose values are of another kind than in training."""
    found = usable_kind(arrow_type)
    trained = trained_kind(kind, vocabulary)
    if found is trained or trained is None or pa.types.is_null(value_type(arrow_type)):
        return
    raise InputError(
        f"Column {name!r} holds {found.plural if found else 'nested values'}, but it held {trained.plural} "
        f"in training. Convert it to {trained.plural}."
    )


def trained_kind(kind: Kind, vocabulary: pa.Array | None) -> Kind | None:
    """The kind of a model's raw column: one that was declared categorical may hold numbers or dates."""
    return usable_kind(vocabulary.type) if kind == Kind.CATEGORY and vocabulary is not None else Kind(kind)
