"""Files or partitions, one after another, as one source with one schema."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa

from silvics.cluster.sources.base import Rows, batch_rows, digest_of, readable_fields, record_batch
from silvics.cluster.sources.reading import Uses
from silvics.cluster.sources.schemas import common_type, conformed, is_blank
from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.kinds import is_unreadable, unreadable, usable_kind, value_type
from silvics.ensembles.errors import InputError


@dataclass(frozen=True)
class Link:
    """A part, with the columns whose one value it does not store: partition values, and None for blank columns."""

    part: Rows
    constants: Mapping[str, Any] = field(default_factory=dict)


class Chain(Rows):
    def __init__(self, schema: pa.Schema, links: Iterable[Link], identity: str | None) -> None:
        """Without an `identity`, the fingerprint comes from those of the parts."""
        self._schema, self._identity = schema, identity
        self._links = [link for link in links if link.part.rows]
        self._starts = list(accumulate((link.part.rows for link in self._links), initial=0))

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    @property
    def rows(self) -> int:
        return self._starts[-1]

    @property
    def fingerprint(self) -> str:
        return self._identity or digest_of(*(link.part.fingerprint for link in self._links))

    @property
    def cuts(self) -> Sequence[int]:
        return [start + cut for start, link in zip(self._starts, self._links) for cut in link.part.cuts or (0,)]

    def origin(self, row: int) -> str:
        if not self._links:
            return self.name
        return self._links[min(bisect_right(self._starts, row), len(self._links)) - 1].part.name

    def slice(self, start: int, stop: int) -> "Chain":
        first, last = bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)
        links = [
            replace(link, part=link.part.slice(max(start - offset, 0), min(stop - offset, link.part.rows)))
            for link, offset in zip(self._links[first:last], self._starts[first:last])
        ]
        return Chain(self._schema, links, self._identity and digest_of(self._identity, start, stop))

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        fields = readable_fields(self._schema, columns)
        return _coalesced((batch for link in self._links for batch in _read(link, fields)), batch_rows(len(fields)))


def _read(link: Link, fields: list[pa.Field]) -> Iterator[Batch]:
    names, types = [each.name for each in fields], [each.type for each in fields]
    constants = {
        name: pa.scalar(link.constants[name], value_type(arrow_type))
        for name, arrow_type in zip(names, types)
        if name in link.constants
    }
    for batch in link.part.batches([name for name in names if name not in constants]):
        if batch.matrix is not None or (batch.table.schema.names == names and batch.table.schema.types == types):
            yield batch
            continue
        arrays = []
        for name, arrow_type in zip(names, types):
            array = pa.repeat(constants[name], len(batch)) if name in constants else batch.column(name)
            try:
                arrays.append(conformed(array, arrow_type))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise InputError(
                    f"Column {name!r} is {array.type} in {link.part.name}, with values that {arrow_type}, its type "
                    f"elsewhere, cannot hold exactly. Rewrite it in one type, or pass --drop {name}."
                ) from None
        yield Batch(record_batch(arrays, names, len(batch)))


def _coalesced(batches: Iterable[Batch], most_rows: int) -> Iterator[Batch]:
    """Join the small batches of small files, since every later step pays by the batch."""
    held: list[pa.RecordBatch] = []
    held_rows = 0
    for batch in batches:
        alone = batch.matrix is not None or len(batch) > most_rows // 4 or not batch.table.num_columns
        if held and (alone or held_rows + len(batch) > most_rows or held[0].schema != batch.table.schema):
            yield Batch(pa.concat_batches(held))
            held, held_rows = [], 0
        if alone:
            yield batch
        else:
            held.append(batch.table)
            held_rows += len(batch)
    if held:
        yield Batch(pa.concat_batches(held))


class _Alike(NamedTuple):
    """Parts that share a schema, by their places in the chain."""

    columns: dict[str, pa.Field]
    places: list[int]


def chained(links: Sequence[Link], extra: pa.Schema, uses: Uses, identity: str | None, absent_as_null: bool) -> Chain:
    """The parts under one schema, which ends with the `extra` columns that only constants fill."""
    links = [link for link in links if link.part.rows] or links[:1]
    parts = [link.part for link in links]
    groups, fields = _grouped(parts), {}
    blanks: list[dict[str, None]] = [{} for _ in parts]
    for name in dict.fromkeys(name for group in groups for name in group.columns):
        having = [group for group in groups if name in group.columns]
        lacking = [place for group in groups if name not in group.columns for place in group.places]
        if lacking and not absent_as_null:
            fields[name] = _absent(name, parts[having[0].places[0]], parts[lacking[0]])
            continue
        fields[name] = _unified(name, [(parts[group.places[0]], group.columns[name]) for group in having])
        if is_unreadable(fields[name]) or uses.surprises(name, fields[name].type):
            stored = {place: group.columns[name] for group in having for place in group.places}
            empty = {place for place, column in stored.items() if _holds_nothing(parts[place], column)}
            fields[name] = _unified(name, [(parts[place], stored[place]) for place in stored if place not in empty])
            lacking += empty
        for place in lacking:
            blanks[place][name] = None
    added = [each for each in extra if each.name not in fields]
    links = [
        Link(link.part, {each.name: link.constants[each.name] for each in added} | blank)
        for link, blank in zip(links, blanks)
    ]
    return Chain(pa.schema([*fields.values(), *added]), links, identity)


def _grouped(parts: Sequence[Rows]) -> list[_Alike]:
    """Parquet files that are alike share one schema object, which spares comparing thousands of wide schemas."""
    schemas = [part.schema for part in parts]  # all held at once, or a later one could take a freed one's id
    groups: dict[int, _Alike] = {}
    for place, schema in enumerate(schemas):
        if id(schema) not in groups:
            groups[id(schema)] = _Alike({column.name: column for column in schema}, [])
        groups[id(schema)].places.append(place)
    return list(groups.values())


def _holds_nothing(part: Rows, column: pa.Field) -> bool:
    """A writer gives an all-null column whatever type it likes, so that type says nothing."""
    if usable_kind(column.type) is None:
        return False
    return all(is_blank(batch.column(column.name)) for batch in part.batches([column.name]))


def _absent(name: str, having: Rows, lacking: Rows) -> pa.Field:
    return unreadable(
        name,
        f"Column {name!r} is in {having.name} but not in {lacking.name}. "
        f"Pass --absent-as-null to read it as missing there, or pass --drop {name}.",
    )


def _unified(name: str, having: Sequence[tuple[Rows, pa.Field]]) -> pa.Field:
    typed = []
    for part, column in having:
        if is_unreadable(column):
            return column
        if not pa.types.is_null(value_type(column.type)):
            typed.append((part, column.type))
    if (common := common_type({arrow_type for _, arrow_type in typed})) is not None:
        return pa.field(name, common)
    first = typed[0]
    other = next((each for each in typed if common_type({first[1], each[1]}) is None), typed[-1])
    here, there = (
        f"{kind.plural if (kind := usable_kind(arrow_type)) else arrow_type} in {part.name}"
        for part, arrow_type in (other, first)
    )
    return unreadable(name, f"Column {name!r} holds {here} but {there}. Rewrite one of them, or pass --drop {name}.")
