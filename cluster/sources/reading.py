"""What the user states about data, and what its columns are wanted for."""

import codecs
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from silvics.ensembles.encoding.kinds import Kind, trained_kind, usable_kind
from silvics.ensembles.errors import InputError


@dataclass(frozen=True)
class Reading:
    """What cannot be guessed about files. All but `absent_as_null` are for CSV.

    `missing` replaces the usual spellings of a missing value. `dates` is 'day-first', 'month-first' or a strptime
    pattern. With `absent_as_null`, a column that only some files have is null in the others.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skip_rows: int | None = None
    missing: tuple[str, ...] | None = None
    dates: str | None = None
    absent_as_null: bool = False

    def __post_init__(self) -> None:
        if self.separator in ("\\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        if self.missing is not None:
            object.__setattr__(self, "missing", (self.missing,) if isinstance(self.missing, str) else (*self.missing,))
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n\0'):
            raise InputError(f"The separator cannot be {self.separator!r}. Give one character, such as ';' or 'tab'.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark cannot be {self.decimal!r}. Give '.' or ','.")
        if self.skip_rows is not None and not 0 <= self.skip_rows < 2**31:
            raise InputError(f"Cannot skip {self.skip_rows} rows. Give the number of lines above the header.")
        if self.dates not in (None, "day-first", "month-first") and "%" not in self.dates:
            raise InputError(f"Dates cannot be {self.dates!r}. Give day-first, month-first or a pattern like %d/%m/%y.")
        try:
            codecs.encode("", self.encoding).decode(self.encoding)
        except (LookupError, TypeError, AttributeError, ValueError):
            raise InputError(f"There is no encoding {self.encoding!r}. Give one such as cp1252 or utf-16.") from None


class Expected(NamedTuple):
    """A raw column as it was in training."""

    kind: Kind
    vocabulary: pa.Array | None = None


@dataclass(frozen=True)
class Uses:
    """How columns will be used, which settles how untyped cells are read. See `open_source`."""

    like: Any = None
    typed_as: pa.Schema | None = None
    categorical: Collection[str] = ()
    verbatim: Collection[str] = ()
    columns: Collection[str] | None = None

    @property
    def encoder(self) -> Any:
        return getattr(self.like, "encoder", self.like)

    @property
    def missing(self) -> tuple[str, ...]:
        """The spellings of no value that were stated in training."""
        return self.like.card.missing if hasattr(self.like, "card") else ()

    @cached_property
    def expected(self) -> dict[str, Expected]:
        if self.like is None:
            return {field.name: Expected(kind) for field in self.typed_as or () if (kind := usable_kind(field.type))}
        trained = [(column.name, column.kind, column.vocabulary) for column in self.encoder.columns]
        if (target := getattr(self.like, "target", None)) is not None:
            trained.append((target.name, Kind.NUMBER if target.classes is None else Kind.CATEGORY, target.classes))
        return {name: Expected(raw, known) for name, kind, known in trained if (raw := trained_kind(kind, known))}

    def names(self, column: str) -> bool:
        """Whether a column is asked for by name."""
        return column in self.verbatim or column in self.categorical or column in self.expected

    def surprises(self, name: str, arrow_type: pa.DataType) -> bool:
        """Whether a column's type is of another kind than in training, which is harmless if it holds no values."""
        return name in self.expected and usable_kind(arrow_type) not in (None, self.expected[name].kind)
