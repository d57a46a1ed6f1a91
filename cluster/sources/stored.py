"""Files as one source: finding them, their partition columns, and their rows."""

import os
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from silvics.cluster.sources.base import Rows, digest_of
from silvics.cluster.sources.cells import Typing
from silvics.cluster.sources.chain import Link, chained
from silvics.cluster.sources.listing import Found, find_files
from silvics.cluster.sources.parquet import open_parquet
from silvics.cluster.sources.reading import Reading, Uses
from silvics.ensembles.encoding.kinds import unreadable

Prune = Callable[[pa.Table], Sequence[bool] | np.ndarray]


def open_files(urls: Sequence[str | os.PathLike[str]], reading: Reading, uses: Uses, prune: Prune | None) -> Rows:
    locations, found = find_files(urls)
    partitions = _partition_values(found, reading, uses)
    wanted = [True] * len(found) if prune is None or not partitions.num_columns else list(prune(partitions))
    values = partitions.to_pylist() if partitions.num_columns else [{}] * len(found)
    chosen = list(compress(zip(found, values), wanted))
    opened = chosen or [(found[0], values[0])]  # with every file pruned, one still gives the schema
    files = [each.file for each, _ in opened]
    parts: Sequence[Rows]
    if found[0].is_parquet:
        parts = open_parquet(files, uses)
    else:
        from silvics.cluster.sources.delimited import open_delimited

        parts = open_delimited(files, reading, uses)
    links = [Link(part if chosen else part.slice(0, 0), constants) for part, (_, constants) in zip(parts, opened)]
    marks = [(each.file.name, each.file.size, each.file.mark, each.stamp) for each, _ in chosen]
    source = chained(links, partitions.schema, uses, digest_of(reading, marks), reading.absent_as_null)
    source.name, source.locations, source.files = locations[0], locations, tuple(each.file for each, _ in chosen)
    source.missing = reading.missing or ()
    return source


def _partition_values(found: Sequence[Found], reading: Reading, uses: Uses) -> pa.Table:
    """The typed values of the folders named key=value, with a row for each file."""
    typing = Typing(Reading(missing=("NULL",)), uses, lambda row: f"the path of {found[row].file.name}")
    fields, columns = [], []
    for name in dict.fromkeys(name for each in found for name in each.partition):
        cells = pa.chunked_array([[each.partition.get(name) for each in found]], pa.string())
        if not uses.names(name) and pc.all(pc.match_substring_regex(cells, r"^\d\d?$")).as_py():
            cells = pc.replace_substring_regex(cells, r"^0(\d)$", r"\1")  # month=01 is padded to sort, and is no code
        field, typed = typing.column(name, cells)
        lacking = next((each.file.name for each in found if name not in each.partition), None)
        if lacking and not reading.absent_as_null:
            remedy = f"Move it, pass --absent-as-null to read it as missing there, or pass --drop {name}."
            field = unreadable(name, f"{lacking} lies in no folder {name}=..., as other files do. {remedy}")
            typed = pa.nulls(len(found))
        fields.append(field)
        columns.append(typed)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))
