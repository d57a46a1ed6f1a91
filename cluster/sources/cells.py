"""Giving a type to a column of text, from a CSV file or from partition folders. Nothing ambiguous is guessed."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from silvics.cluster.sources.dates import DATE_LIKE, TIME, Unclear, fits_pattern, read_dates, read_times
from silvics.cluster.sources.reading import Expected, Reading, Uses
from silvics.cluster.sources.schemas import first_cast
from silvics.ensembles.encoding.kinds import Kind, unreadable

MISSING = ("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NULL", "null", "Null", "NaN", "nan", "NAN", "NaT", "\\N")
MISSING_IF_ORDERED = ("None", "none", "NONE", "na", "n.a.", "N.A.", "nil", "missing", "--", *"?-.\u2013\u2014")

_SPACES = " '\u2019\u00a0\u202f"
_PLAIN = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
_SIGN = "[-+\u2212]?"
_DIGITS = rf"(\d+([.,{_SPACES}]\d{{3}})*([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?"
_NUMBER_LIKE = rf"^\(?{_SIGN}[$€£¥]? ?-?{_DIGITS}[{_SPACES}]?[%$€£)-]?$"
_PADDED = r"^0\d+$"
_OTHER_MARK = {".": ",", ",": "."}
_STATE_DECIMAL = "Write all numbers alike, and pass --decimal ',' or --decimal '.'."
_PROBE_ROWS = 1000


def _number_pattern(decimal: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER_MARK[decimal]}{_SPACES}]\d{{3}})+)"
    return rf"^{_SIGN}(({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"


def _matches(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, pattern)


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return all(pc.all(_matches(part, pattern), min_count=0).as_py() for part in (cells[:_PROBE_ROWS], cells))


def _share(cells: pa.ChunkedArray, pattern: str) -> float:
    return pc.mean(_matches(cells, pattern)).as_py() or 0.0


def _without(cells: pa.ChunkedArray, markers: Iterable[str]) -> pa.ChunkedArray:
    marked = pc.is_in(cells, pa.array(list(markers), pa.string()))
    return pc.if_else(marked, None, cells) if pc.any(marked).as_py() else cells


def _composed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text in which an accented letter has one spelling, whichever system wrote it."""
    if pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        return cells
    spellings = pc.unique(cells).drop_null()
    composed = pa.array([normalize("NFC", spelling) for spelling in spellings.to_pylist()])
    return composed.take(pc.index_in(cells, spellings))


def _warn_of_twins(name: str, text: pa.ChunkedArray) -> None:
    spellings = pc.unique(text).drop_null()[: 10 * _PROBE_ROWS].to_pylist()
    folded = {normalize("NFKC", spelling).casefold().rstrip(".") for spelling in spellings}
    if len(folded) < len(spellings) and max(map(len, spellings)) > 1:
        logging.getLogger("silvics").warning(
            "Column %r has values that differ only in case, width or a final full stop. They count as different.", name
        )


def decimal_mark(columns: Iterable[pa.ChunkedArray], separator: str) -> str | None:
    """The mark that a file's numbers prove, as 1,5 does and 1,500 does not. Between commas only a point is taken."""
    proved: set[str] = set()
    for cells in columns:
        first = _without(pc.utf8_trim_whitespace(cells[: 2 * _PROBE_ROWS]), ("", *MISSING, *MISSING_IF_ORDERED))
        fitting = [mark for mark in ".," if _all_match(first, _number_pattern(mark))]
        proved.update(fitting if len(fitting) == 1 else ())
    return proved.pop() if len(proved) == 1 and (separator != "," or proved == {"."}) else None


@dataclass(frozen=True)
class Typing:
    """`decimal` is the mark if it is stated or proved. `place` names a row in a message."""

    reading: Reading
    uses: Uses
    place: Callable[[int], str]
    decimal: str | None = None
    separator: str = ","

    def column(self, name: str, cells: pa.ChunkedArray) -> tuple[pa.Field, pa.ChunkedArray]:
        try:
            typed = self._typed(name, cells)
        except Unclear as unclear:
            row = pc.index(unclear.rows, True).as_py()
            way_out = "" if name in self.uses.expected else f" To read it as text, pass --categorical {name}."
            message = f"Column {name!r} {unclear.fault} in {self.place(max(row, 0))}. {unclear.remedy}{way_out}"
            return unreadable(name, message), pa.chunked_array([pa.nulls(len(cells))])
        if typed.null_count == len(typed):
            typed = pa.chunked_array([pa.nulls(len(cells))])
        return pa.field(name, typed.type), typed

    @property
    def _missing(self) -> tuple[str, ...]:
        return (*MISSING, *self.uses.missing) if self.reading.missing is None else self.reading.missing

    def _typed(self, name: str, raw: pa.ChunkedArray) -> pa.ChunkedArray:
        expected = self.uses.expected.get(name)
        if (clean := self._clean_numbers(name, raw)) is not None:
            return clean
        text = _without(_composed(pc.utf8_trim_whitespace(raw)), ("", *self._missing))
        if expected is not None and expected.kind is Kind.CATEGORY:
            return _as_trained(raw, text, expected)
        cells = _without(text, MISSING_IF_ORDERED) if self.reading.missing is None else text
        if expected is not None:
            return self._ordered(cells, expected.kind)
        if name in self.uses.categorical or name in self.uses.verbatim:
            exact = _lossless(text)
            return exact if exact is not None else text if name in self.uses.categorical else raw
        kind = self._apparent_kind(cells)
        if kind is not Kind.CATEGORY:
            return self._ordered(cells, kind)
        if self.uses.like is None:
            _warn_of_twins(name, text)
        return text

    def _clean_numbers(self, name: str, raw: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """A short cut for most columns: plain numbers that nothing could make into codes, dates or thousands."""
        expected = self.uses.expected.get(name)
        open_to_doubt = expected.kind is not Kind.NUMBER if expected else self.uses.names(name) or self.reading.dates
        if open_to_doubt or not _all_match(raw[:_PROBE_ROWS], _PLAIN + "|^NA$"):
            return None
        cells = _without(raw, self._missing)
        pointed = self.decimal == "." or (self.decimal is None and self.separator != ";")
        typed = first_cast(cells, pa.int64(), *[pa.float64()] * pointed)
        if typed is None or (pc.max(pc.abs(typed)).as_py() or 0) >= 2**53:
            return None
        return typed if _all_match(cells.filter(pc.starts_with(cells, "0")), r"^0($|\.)") else None

    def _apparent_kind(self, cells: pa.ChunkedArray) -> Kind:
        """What at least half of the cells look like, so that a stray one is an error and not a change of kind."""
        present = cells.drop_null()
        if not len(present):
            return Kind.CATEGORY
        probe = present.take(np.arange(0, len(present), max(1, len(present) // (2 * _PROBE_ROWS))))
        if _share(probe, DATE_LIKE) >= 0.5 or fits_pattern(probe, self.reading.dates):
            return Kind.TIMESTAMP
        if _all_match(present, TIME):
            return Kind.TIME
        if max(_share(probe, pattern) for pattern in (_NUMBER_LIKE, _PLAIN, "^(?i:true|false)$")) < 0.5:
            return Kind.CATEGORY
        return Kind.CATEGORY if _are_codes(cells, present) else Kind.NUMBER

    def _ordered(self, cells: pa.ChunkedArray, kind: Kind) -> pa.ChunkedArray:
        if cells.null_count == len(cells):
            return cells
        if kind is Kind.TIMESTAMP:
            return read_dates(cells, self.reading.dates)
        if kind is Kind.TIME:
            return read_times(cells)
        if kind is Kind.DURATION:
            raise Unclear(cells.is_valid(), "held durations in training, but is text", "Give this data as Parquet.")
        return self._numbers(cells)

    def _numbers(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        if _all_match(cells, "^(?i:true|false)$"):
            return pc.equal(pc.utf8_lower(cells), "true")
        unsure = self.decimal is None and self.separator == ";" and _all_match(cells, _number_pattern(","))
        if unsure and pc.any(pointed := pc.match_substring(cells, ".")).as_py():
            raise Unclear(pointed, "has a point that may mark decimals or thousands", _STATE_DECIMAL)
        if self.decimal == "," or not _all_match(cells, _PLAIN):
            cells = self._respelled(cells)
        if not _all_match(cells, r"^[+-]?\d+$"):
            return cells.cast(pa.float64())
        whole = first_cast(pc.utf8_ltrim(cells, "+"), pa.int64(), pa.uint64(), pa.decimal128(38, 0))
        return cells.cast(pa.float64()) if whole is None else whole

    def _respelled(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Numbers with a decimal point, and with nothing between thousands."""
        mark = self.decimal or "."
        unfit = pc.invert(_matches(cells, _number_pattern(mark)))
        if self.decimal is None:
            unfit = pc.or_(unfit, pc.match_substring(cells, ","))
        if not pc.any(unfit).as_py():
            bare = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[mark]}{_SPACES}]", "")
            return pc.replace_substring(pc.replace_substring(bare, ",", "."), "\u2212", "-")
        odd = cells.filter(unfit)
        if any(_all_match(odd, _number_pattern(option)) for option in ".,"):
            raise Unclear(unfit, "has a number whose decimal mark is unclear", _STATE_DECIMAL)
        if _all_match(odd, _NUMBER_LIKE):
            raise Unclear(unfit, "has a number with a symbol or odd grouping", "Write plain numbers, such as -1234.5.")
        remedy = "Correct that cell, or pass its text to --missing."
        raise Unclear(unfit, f"holds numbers, but {len(odd):,} cell(s) do not, the first", remedy)


def _are_codes(cells: pa.ChunkedArray, present: pa.ChunkedArray) -> bool:
    """Digits with leading zeros are codes, unless too few have them to tell."""
    padded = _share(present, _PADDED)
    if not padded or _share(present, r"^[+-]?\d*[.,]\d+$") >= 0.5:
        return False
    shortest, longest = pc.min_max(pc.binary_length(present)).values()
    if padded >= 0.05 or shortest == longest:
        return True
    remedy = "If it holds numbers, take the zero off."
    raise Unclear(_matches(cells, _PADDED), "may hold codes or numbers: it has a leading zero", remedy)


def _lossless(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The cells in a type from which the very same text comes back, if there is one."""
    for arrow_type in (pa.int64(), pa.float64(), pa.date32(), pa.bool_()):
        typed = first_cast(cells, arrow_type)
        spelt = pc.utf8_lower(cells) if arrow_type == pa.bool_() else cells
        if typed is not None and typed.cast(cells.type).equals(spelt):
            return typed
    return None


def _as_trained(raw: pa.ChunkedArray, text: pa.ChunkedArray, expected: Expected) -> pa.ChunkedArray:
    """A category that the model knows, such as NA for Namibia, is neither trimmed nor missing."""
    known = expected.vocabulary
    if known is None or not pa.types.is_string(known.type):
        return text
    return pc.if_else(pc.is_in(raw, known), raw, text)
