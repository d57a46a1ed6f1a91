"""Dates and times from text. DuckDB parses each distinct spelling; this module only refuses to guess."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from silvics.cluster.sources.duck import connect
from silvics.cluster.sources.schemas import first_cast
from silvics.ensembles.errors import InputError

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}\.?"
_DAY = r"\d{1,2}(st|nd|rd|th|\.)?"
_YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
_YEAR_LAST = r"\d{1,2}[-/.] ?\d{1,2}[-/.] ?\d{4}"
_WORDED = rf"([A-Za-z]{{3,9}},? )?({_DAY}[-/ ]?{_MONTH}|{_MONTH}[-/ ]{_DAY}),?[-/ ]?"
_SHORT_YEAR = r"\d{1,2}[-/]\d{1,2}[-/]\d\d|\d\d\.\d\d\.\d\d"
_THEN = r"($|[T ,])"
DATE_LIKE = rf"^({_YEAR_FIRST}|{_YEAR_LAST}|{_SHORT_YEAR}|{_WORDED}(\d\d|\d{{4}})){_THEN}"
TIME = r"^(([01]?\d|2[0-3]):[0-5]\d)(:[0-5]\d(\.\d+)?)?( ?[AaPp][Mm])?$"

_WHOLE_YEAR = rf"^({_YEAR_FIRST}|{_YEAR_LAST}|{_WORDED}\d{{4}}){_THEN}"
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_ENDINGS = ("", *(f" {clock}" for clock in _CLOCKS))
_ZONED = r"^(?P<local>.*:\d\d(?:\.\d+)?) ?(?P<sign>[+-])(?P<hours>[01]\d):?(?P<minutes>[0-5]\d|)$"
_CLEAR_DAYS = ("%Y/%m/%d", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y")
_ISO_TYPES = (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_ORDERS = {"day-first": "%d/%m/%Y", "month-first": "%m/%d/%Y"}
_SPACED_MERIDIEM = (r"(:\d\d(\.\d+)?) ?([AaPp][Mm])", r"\1 \3")
_TIDYING = (  # so that a few patterns cover the usual punctuation
    (r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (r"^(\w+)[-/., ]+(\w+)[-/., ]+(\d+)", r"\1/\2/\3"),
    (r"^(\w+/\w+/\d+)[T, ]+", r"\1 "),
    (r"(:\d\d\.\d{6})\d+", r"\1"),
    (r" ?(Z|UTC|GMT)$", ""),
    _SPACED_MERIDIEM,
)
_DATE_NAME = re.compile(
    r"(?i:date(time)?s?$|^(day|week|month|period|when)$|[\W_](at|on)$"
    r"|(^|[\W_])(date|datum|fecha|dt|dob|born|birthday|timestamp|created|updated)([\W_]|$))|^[dD]ate[A-Z]"
)
_AS_NUMBERS = (  # the dates from 1920 to 2099: the least, the greatest, and how to have them read as dates
    (7306, 73_051, "a spreadsheet's date serials", "write it as dates, such as 2024-01-31"),
    (1920_01_01, 2099_12_31, "dates such as 20240131", "pass --dates %Y%m%d, which is `dates` in a job or a Reading"),
)


@dataclass
class Unclear(Exception):
    """A column cannot be read for certain. `rows` marks the cells at fault."""

    rows: pa.ChunkedArray
    fault: str
    remedy: str


def _parsed(spellings: pa.Array, patterns: list[str]) -> pa.Array:
    """Each spelling as a moment in UTC, or null if no pattern fits."""
    import duckdb

    query = "SELECT epoch_us(try_strptime(spelling, ?::VARCHAR[])) FROM spellings"
    with connect() as database:
        database.register("spellings", pa.table({"spelling": spellings}))
        try:
            ticks = database.sql(query, params=[patterns]).to_arrow_table().column(0)
        except duckdb.Error:
            raise InputError(f"{patterns[0]!r} is not a date pattern. Give --dates one such as %d/%m/%y.") from None
    return ticks.combine_chunks().cast(pa.timestamp("us"))


def _without_zones(spellings: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Local times and their offsets from UTC. Given a zone in its pattern, DuckDB takes 30 February for 1 March."""
    local, sign, *parts = pc.extract_regex(spellings, _ZONED).flatten()
    hours, minutes = (pc.utf8_lpad(part, 2, "0").cast(pa.int64()) for part in parts)
    seconds = pc.multiply(pc.add(pc.multiply(hours, 60), minutes), pc.if_else(pc.equal(sign, "-"), -60, 60))
    return pc.coalesce(local, spellings), seconds.fill_null(0).cast(pa.duration("s"))


def fits_pattern(cells: pa.ChunkedArray, dates: str | None) -> bool:
    """Whether the cells are all in a stated pattern, which may be one such as %Y%m%d that looks like a number."""
    if dates is None or dates in _ORDERS or pc.min(pc.binary_length(cells)).as_py() < 6:
        return False
    return not _parsed(pc.unique(cells), [dates]).null_count


def dates_in_disguise(name: str, numbers: pa.ChunkedArray) -> str | None:
    """A warning for numbers whose name and range are those of dates. Neither is proof, so they stay numbers."""
    if not _DATE_NAME.search(name) or numbers.null_count == len(numbers):
        return None
    least, greatest = pc.min_max(numbers).as_py().values()
    for first, last, form, remedy in _AS_NUMBERS:
        if first <= least and greatest <= last:
            return f"Column {name!r} may hold {form}, and is read as numbers. For calendar features, {remedy}."
    return None


def read_dates(cells: pa.ChunkedArray, dates: str | None) -> pa.ChunkedArray:
    """`dates` is the user's day-first, month-first or pattern."""
    stated = dates is not None and dates not in _ORDERS
    if not stated and (typed := first_cast(cells, *_ISO_TYPES)) is not None:
        return typed
    spellings = pc.unique(cells).drop_null()
    positions = pc.index_in(cells, spellings)
    tidy = pc.if_else(pc.match_substring_regex(spellings, _WHOLE_YEAR), spellings, None)
    for pattern, replacement in _TIDYING:
        tidy = pc.replace_substring_regex(tidy, pattern, replacement)
    tidy, offsets = _without_zones(tidy)
    orders = [_ORDERS[dates]] if dates in _ORDERS else list(_ORDERS.values())
    readings = [
        _parsed(tidy, [day + ending for ending in _ENDINGS for day in (*_CLEAR_DAYS, order)]) for order in orders
    ]
    readings = [pc.subtract(reading, offsets) for reading in readings]
    if dates is not None and stated:
        own = _parsed(spellings, [dates])
        readings = [pc.coalesce(own, reading) for reading in readings]
    best = min(readings, key=lambda reading: reading.null_count)
    if best.null_count:
        remedy = "Correct that cell, pass its text to --missing, or give the pattern, as in --dates %d/%m/%y."
        raise Unclear(
            best.is_null().take(positions), "holds dates, but has one that cannot be read for certain", remedy
        )
    if not any(reading.null_count for reading in readings) and not readings[0].equals(readings[-1]):
        rows = pc.not_equal(readings[0], readings[-1]).take(positions)
        raise Unclear(
            rows, "has a date whose day and month could be swapped", "Pass --dates day-first or --dates month-first."
        )
    return best.take(positions)


def read_times(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    spellings = pc.unique(cells).drop_null()
    moments = _parsed(pc.replace_substring_regex(spellings, *_SPACED_MERIDIEM), list(_CLOCKS))
    positions = pc.index_in(cells, spellings)
    if moments.null_count:
        remedy = "Correct that cell, or pass its text to --missing."
        raise Unclear(moments.is_null().take(positions), "holds times of day, but has one that cannot be read", remedy)
    return moments.cast(pa.time64("us")).take(positions)
