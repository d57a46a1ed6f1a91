"""From a user's columns to the numbers that trees split on."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding import expressions, values
from silvics.ensembles.encoding.blocks import transposed
from silvics.ensembles.encoding.kinds import Kind, check_kind, check_readable
from silvics.ensembles.encoding.ragged import Ragged
from silvics.ensembles.errors import InputError, suggestion
from silvics.ensembles.records import record

MOST_CODES = 255
_NAMED_COLUMNS = 4
_LOOKED_UP = ("mean", "count", "set")
_MATRIX_NAME = re.compile(r"x(0|[1-9][0-9]*)")


@record
@dataclass(frozen=True, eq=False)
class Column:
    """A column that the model reads, raw or derived. A vocabulary is sorted and canonical."""

    name: str
    kind: Kind
    vocabulary: pa.Array | None = None


@record
@dataclass(frozen=True, eq=False)
class Feature:
    """One view of column number `column`. `role` is `value`, `category`, `mean`, `count`, `set` or a calendar part.

    A mean, count or set is looked up in `table`, by category, with a last entry for nulls and unseen categories.
    """

    name: str
    column: int
    role: str = "value"
    table: np.ndarray | None = None

    @property
    def categorical(self) -> bool:
        return self.role == "category"


@record
@dataclass(frozen=True, eq=False)
class Encoder:
    """`derived` holds expressions in the order of their making. `order` is the training data's order of columns."""

    columns: tuple[Column, ...]
    features: tuple[Feature, ...]
    derived: dict[str, str] = field(default_factory=dict)
    order: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        for feature in self.features:
            if not 0 <= feature.column < len(self.columns) or not _suits(feature, self.columns[feature.column]):
                raise ValueError(f"Feature {feature.name!r} does not suit its column.")
        for expression in self.derived.values():
            expressions.columns_of(expression)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The raw columns that encoding reads."""
        sources = [name for expression in self.derived.values() for name in expressions.columns_of(expression)]
        names = dict.fromkeys([*(column.name for column in self.columns), *sources])
        return tuple(name for name in names if name not in self.derived)

    @cached_property
    def matrix_columns(self) -> np.ndarray | None:
        """Each feature's position in an unnamed array, if all features are such columns as they stand."""
        names = [self.columns[feature.column].name for feature in self.features]
        if self.derived or any(f.role != "value" for f in self.features) or not all(map(_MATRIX_NAME.fullmatch, names)):
            return None
        return np.array([int(name[1:]) for name in names], np.int64)

    @cached_property
    def value_columns(self) -> list[str | None]:
        """The name of each feature's column, if the feature is that column's value."""
        return [self.columns[feature.column].name if feature.role == "value" else None for feature in self.features]

    @cached_property
    def tables(self) -> dict[int, np.ndarray]:
        """The table of each feature that is looked up by category. That of the category itself holds its code."""
        return {
            index: _own_codes(len(vocabulary)) if feature.table is None else feature.table
            for index, feature in enumerate(self.features)
            if (vocabulary := self.columns[feature.column].vocabulary) is not None
        }

    def check(self, schema: pa.Schema) -> None:
        """Refuse data that lacks a column or holds another kind of value in one."""
        if absent := [name for name in self.inputs if schema.get_field_index(name) < 0]:
            require_column(schema, absent[0], _needed_with(absent[1:]))
        for name in self.inputs:
            check_readable(schema.field(name))
        for column in self.columns:
            if column.name not in self.derived:
                check_kind(column.name, schema.field(column.name).type, column.kind, column.vocabulary)

    def extended(self, batch: Batch) -> Batch:
        return expressions.extended(batch, self.derived)

    def encode(self, batch: Batch) -> np.ndarray:
        """(features, rows) float64, with NaN for missing values and unseen categories, and categories as codes."""
        return self.ragged(batch).dense()

    def ragged(
        self, batch: Batch, crossed: Mapping[int, np.ndarray] | None = None, folds: np.ndarray | None = None
    ) -> Ragged:
        """Like `encode`, but a sparse matrix stays sparse.

        `crossed` gives some features a table for each fold, shaped (folds, entries), and `folds` each row's fold.
        """
        if (positions := self.positions(batch)) is None:
            return Ragged.of_dense(self._by_column(batch, crossed or {}, folds))
        if isinstance(batch.matrix, np.ndarray):
            return Ragged.of_dense(transposed(batch.matrix, positions))
        return Ragged.of_sparse(batch.matrix, positions)

    def positions(self, batch: Batch) -> np.ndarray | None:
        """Each feature's column in the batch's matrix, if they all lie there as they are."""
        positions = None if batch.matrix is None else self.matrix_columns
        if batch.matrix is None or positions is None or positions.max(initial=-1) >= batch.matrix.shape[1]:
            return None
        return positions

    def each_feature(
        self, batch: Batch, features: Iterable[int], tables: Mapping[int, np.ndarray], folds: np.ndarray | None
    ) -> Iterator[np.ndarray]:
        """These features' values in an extended batch. `tables` take the place of their own, and may be by fold."""
        current = -1
        for index in features:
            feature = self.features[index]
            if feature.column != current:
                current, column = feature.column, self.columns[feature.column]
                array = batch.column(column.name)
                if column.vocabulary is not None:
                    entries, crossed = values.entries(array, column.vocabulary), None
            if column.vocabulary is None:
                yield values.numbers(array) if feature.role == "value" else values.calendar(array, feature.role)
            elif (table := tables.get(index, self.tables[index])).ndim == 1:
                yield table.take(entries, mode="clip")
            else:
                assert folds is not None
                crossed = folds * np.intp(table.shape[1]) + entries if crossed is None else crossed
                yield table.take(crossed, mode="clip")

    def _by_column(self, batch: Batch, crossed: Mapping[int, np.ndarray], folds: np.ndarray | None) -> np.ndarray:
        batch, out = self.extended(batch), np.empty((len(self.features), len(batch)))
        for index, numbers in enumerate(self.each_feature(batch, range(len(out)), crossed, folds)):
            out[index] = numbers
        return out


class Precoded(Encoder):
    """Stands in for an encoder where its work is done: it takes a matrix with a column for each feature."""

    @staticmethod
    def of(encoder: Encoder) -> "Precoded":
        return Precoded(encoder.columns, encoder.features)

    @staticmethod
    def batch(matrix: Any) -> Batch:
        return Batch(pa.record_batch({}), matrix)

    @cached_property
    def matrix_columns(self) -> np.ndarray:
        return np.arange(len(self.features))


@cache
def _own_codes(categories: int) -> np.ndarray:
    return np.append(np.arange(categories), np.nan)


def _needed_with(others: list[str]) -> str:
    """The remedy for an absent column, given the others that are absent too."""
    if not others:
        return "The model needs it, so add it to the data."
    more = f" and {len(others) - _NAMED_COLUMNS:,} more" * (len(others) > _NAMED_COLUMNS)
    return f"The model needs it, and also {', '.join(map(repr, others[:_NAMED_COLUMNS]))}{more}. Add them to the data."


def _suits(feature: Feature, column: Column) -> bool:
    table, vocabulary = feature.table, column.vocabulary
    if vocabulary is None:
        roles = () if column.kind == Kind.CATEGORY else ("value", *values.calendar_parts(column.kind))
        return table is None and feature.role in roles
    if column.kind != Kind.CATEGORY or vocabulary.null_count:
        return False
    if table is None:
        return feature.categorical and len(vocabulary) <= MOST_CODES
    return feature.role in _LOOKED_UP and table.dtype == np.float64 and table.shape == (len(vocabulary) + 1,)


def require_column(schema: pa.Schema, name: str, remedy: str) -> pa.Field:
    """The column's field, or an error that offers the nearest name."""
    index = schema.get_field_index(name)
    if index < 0:
        raise InputError(f"The data has no column {name!r}.{suggestion(name, schema.names)} {remedy}")
    check_readable(found := schema.field(index))
    return found
