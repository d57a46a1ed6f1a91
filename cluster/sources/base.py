"""What every source shares."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.kinds import check_readable
from silvics.ensembles.errors import InputError, suggestion

if TYPE_CHECKING:
    from silvics.cluster.sources.files import File

BATCH_ROWS = 65_536
_BATCH_CELLS = 2**22


class Rows:
    """A `Source`, with what jobs want to know beyond the rows.

    `locations` are the paths or URLs that were opened, `files` the files found there, and `cuts` the positions where
    reading can start at no extra cost. A slice has neither locations nor files.
    """

    name = "the data"
    locations: tuple[str, ...] = ()
    files: tuple["File", ...] = ()
    missing: tuple[str, ...] = ()  # the spellings of no value that were stated for its files
    stored_a_row: int | None = None  # the mean cells in a row of a sparse matrix

    def inherit(self, base: "Rows") -> None:
        """Come from where `base` does."""
        self.locations, self.files = base.locations, base.files
        self.missing, self.stored_a_row = base.missing, base.stored_a_row

    @property
    def schema(self) -> pa.Schema:
        raise NotImplementedError

    @property
    def rows(self) -> int:
        raise NotImplementedError

    @property
    def fingerprint(self) -> str:
        raise NotImplementedError

    @property
    def cuts(self) -> Sequence[int]:
        return ()

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        raise NotImplementedError

    def slice(self, start: int, stop: int) -> "Rows":
        raise NotImplementedError

    def origin(self, row: int) -> str:
        return self.name


def batch_rows(width: int) -> int:
    return max(64, min(BATCH_ROWS, _BATCH_CELLS // max(width, 1)))


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def readable_fields(schema: pa.Schema, columns: Iterable[str]) -> list[pa.Field]:
    """The fields of these columns, once each. Refuses a column that is absent or cannot be read."""
    fields = []
    for name in dict.fromkeys(columns):
        if (index := schema.get_field_index(name)) < 0:
            raise InputError(f"The data has no column {name!r}.{suggestion(name, schema.names) or ' Check its name.'}")
        fields.append(schema.field(index))
        check_readable(fields[-1])
    return fields


def record_batch(arrays: Sequence[pa.Array], names: Sequence[str], rows: int) -> pa.RecordBatch:
    """A batch that knows its length even if it has no columns."""
    return pa.RecordBatch.from_arrays(arrays, names) if arrays else pa.record_batch([pa.nulls(rows)], [""]).select([])
