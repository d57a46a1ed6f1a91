"""CSV and TSV files, through DuckDB's reader. They are read whole, on the client, and travel to workers as Arrow."""

import logging
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unicodedata import normalize

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from silvics.cluster.sources.cells import Typing, decimal_mark
from silvics.cluster.sources.dates import dates_in_disguise
from silvics.cluster.sources.decoding import Allowance, decode
from silvics.cluster.sources.duck import connect
from silvics.cluster.sources.files import File
from silvics.cluster.sources.memory import TableRows
from silvics.cluster.sources.reading import Reading, Uses
from silvics.cluster.sources.schemas import repeated
from silvics.ensembles.errors import InputError
from silvics.ensembles.threads import cores, spread

_MOST_TITLE_LINES = 20
_CELL_BYTES = 14  # beside its text: its offset in the column of text, and its typed value
_TOTAL = re.compile(r" *((grand )?totals?|sum):? *", re.IGNORECASE)
_DIALECT = "header = false, all_varchar = true, comment = '', hive_partitioning = false"

_log = logging.getLogger("silvics")


@dataclass(frozen=True)
class _Text:
    """A file's cells, untyped, without its empty rows."""

    file: File
    separator: str
    rows: int
    columns: dict[str, pa.ChunkedArray]
    repeats: frozenset[str]


def open_delimited(files: Sequence[File], reading: Reading, uses: Uses) -> list[TableRows]:
    """A column is typed from the cells of all files together, so that the cut into files changes nothing."""
    allowance = Allowance(files)
    with TemporaryDirectory(prefix="silvics-") as folder, connect() as database:
        texts = [_read(file, Path(folder, "text.csv"), database, reading, allowance) for file in files]
    starts = list(accumulate((text.rows for text in texts), initial=0))
    columns = {
        name: pa.chunked_array([chunk for text in texts for chunk in _cells(text, name).chunks], pa.string())
        for name in dict.fromkeys(name for text in texts for name in text.columns)
    }

    def place(row: int) -> str:
        at = bisect_right(starts, row) - 1
        return f"data row {row - starts[at] + 1:,} of {texts[at].file.name}"

    separator = texts[0].separator
    typing = Typing(reading, uses, place, reading.decimal or decimal_mark(columns.values(), separator), separator)
    typed = dict(zip(columns, spread(lambda item: typing.column(*item), columns.items(), cores())))
    for name, (field, cells) in typed.items() if uses.like is None else ():
        numeric = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
        if numeric and not uses.names(name) and (doubt := dates_in_disguise(name, cells)):
            _log.warning("%s", doubt)
    parts = []
    for text, start in zip(texts, starts):
        fields = [repeated(name, text.file.name) if name in text.repeats else typed[name][0] for name in text.columns]
        arrays = [
            pa.nulls(text.rows) if name in text.repeats else typed[name][1].slice(start, text.rows)
            for name in text.columns
        ]
        parts.append(TableRows(pa.Table.from_arrays(arrays, schema=pa.schema(fields)), text.file.name))
    return parts


def _cells(text: _Text, name: str) -> pa.ChunkedArray:
    return text.columns[name] if name in text.columns else pa.chunked_array([pa.nulls(text.rows, pa.string())])


def _read(file: File, copy: Path, database: Any, reading: Reading, allowance: Allowance) -> _Text:
    lines = decode(file, copy, reading, allowance)
    try:
        separator, table = _parse(copy, lines, database, reading, allowance)
    except duckdb.InvalidInputException as error:
        raise InputError(_explained(file, str(error), reading.skip_rows or 0)) from None
    filled = _without_empty_rows(table)
    if skipped := len(table) - len(filled):
        _log.warning("Skipped %d row(s) of %s that have nothing in any cell.", skipped, file.name)
    table = _from_header(filled, reading)
    if not table.num_rows:
        raise InputError(f"{file.name} is empty. Give it a header and rows, or remove it.")
    if _ends_in_totals(table.column(0)):
        raise InputError(f"The last row of {file.name} holds totals, which would be read as one more row. Remove it.")
    columns = _named_columns(table)
    repeats = frozenset(name for name, count in Counter(name for name, _ in columns).items() if count > 1)
    return _Text(file, separator, table.num_rows - 1, dict(columns), repeats)


def _ends_in_totals(labels: pa.ChunkedArray) -> bool:
    """Whether the last label is one such as Total, which no other row has."""
    last = labels[-1].as_py() or ""
    return len(labels) > 2 and bool(_TOTAL.fullmatch(last)) and pc.index(labels, last).as_py() == len(labels) - 1


def _named_columns(table: pa.Table) -> list[tuple[str, pa.ChunkedArray]]:
    """Each column's cells, by the name in its first row. A nameless one is left out if it is empty, or the index."""
    names = [normalize("NFC", column[0].as_py() or "").strip() for column in table.columns]
    return [
        (name or f"column{at + 1}", column[1:])
        for at, (name, column) in enumerate(zip(names, table.columns))
        if name or (at and column.null_count < len(column))
    ]


def _parse(path: Path, lines: int, database: Any, reading: Reading, allowance: Allowance) -> tuple[str, pa.Table]:
    """Sniff leniently, then read strictly. Left to itself, DuckDB drops all rows above one that has extra cells."""
    with path.open(encoding="utf-8") as text:
        head = list(islice(text, _MOST_TITLE_LINES + 1))
    if not "".join(head).strip():
        return ",", pa.table({})
    separator, escape, width = _sniff(path, database, reading.separator, len(head))
    allowance.take(lines * width * _CELL_BYTES)
    query = f"""FROM read_csv($path, {_DIALECT}, auto_detect = false, delim = $separator, quote = '"',
        escape = $escape, skip = $titles, columns = $columns)"""
    given = {
        "path": str(path),
        "separator": separator,
        "escape": escape if escape == "\\" else '"',
        "titles": _title_lines(head, separator, width) if reading.skip_rows is None else 0,
        "columns": {f"c{at}": "VARCHAR" for at in range(width)},
    }
    return separator, database.sql(query, params=given).to_arrow_table()


def _sniff(path: Path, database: Any, separator: str | None, lines: int) -> tuple[str, str, int]:
    """The separator, escape and width that DuckDB finds. It takes a file with any odd line for a single column."""
    attempts = [f"quote = '\"', skip = {skip}" for skip in range(max(1, min(lines - 1, 8)))]
    attempts += ["quote = '\"', ignore_errors = true", "quote = '', ignore_errors = true"]
    dialect, given = _DIALECT, {"path": str(path)}
    if separator is not None:
        dialect, given = f"{dialect}, delim = $separator", given | {"separator": separator}
    for options in attempts:
        with suppress(duckdb.InvalidInputException):
            query = f"SELECT Delimiter, Escape, len(Columns) FROM sniff_csv($path, {dialect}, {options})"
            (found,) = database.sql(query, params=given).fetchall()
            if found[2] > 1:
                return found
    return separator or ",", '"', 1


def _title_lines(head: list[str], separator: str, width: int) -> int:
    """Lines above the header, which are too narrow to be rows."""
    wide = (
        at for at, line in enumerate(head) if 2 * (line.count(separator) + 1) > width and not line.startswith("sep=")
    )
    return next(wide, 0)


def _without_empty_rows(table: pa.Table) -> pa.Table:
    filled = None
    for column in table.columns:
        here = pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False)
        filled = here if filled is None else pc.or_(filled, here)
        if pc.all(filled).as_py():
            return table
    return table if filled is None else table.filter(filled)


def _from_header(table: pa.Table, reading: Reading) -> pa.Table:
    """A spreadsheet pads a title with separators, which makes it a row with only a first cell."""
    if reading.skip_rows is not None or table.num_columns < 2:
        return table
    rows = table.slice(0, _MOST_TITLE_LINES + 1).to_pylist()
    return table.slice(next((at for at, row in enumerate(rows) if any(list(row.values())[1:])), 0))


def _explained(file: File, error: str, skipped: int) -> str:
    """DuckDB's complaint without the line that it quotes."""
    line = re.search(r"Error on Line: (\d+)", error)
    place = f"Line {int(line[1]) + skipped:,} of {file.name}" if line else file.name
    if (counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", error)) and counts[1] != "1":
        wanted, found = map(int, counts.groups())
        fault = f"has {'more' if found > wanted else 'fewer'} cells than the {wanted} of other lines"
    else:
        fault = "has a quote that is not closed" if "unterminated quote" in error else "cannot be read as a table"
    return f"{place} {fault}. Correct it, or state the layout with --separator, --skip-rows or --encoding."
