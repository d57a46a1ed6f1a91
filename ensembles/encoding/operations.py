"""What the operators and functions of an expression compute. A missing value is NaN, and true is 1."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from silvics.ensembles.encoding.kinds import Kind, kind_of
from silvics.ensembles.encoding.values import calendar, numbers, plain
from silvics.ensembles.exact import exps, logs

COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
BACKTICKS = "Put a column's name in backticks if it is not one word, as in `body mass`."


class Refusal(Exception):
    """What is wrong with an expression, less its text."""


@dataclass(frozen=True)
class Stored:
    name: str
    array: pa.Array

    @property
    def kind(self) -> Kind | None:
        return kind_of(self.name, self.array.type)


Value = np.ndarray | Stored | str
"""Numbers, a column as it is stored, or a quoted text."""


class Operation(NamedTuple):
    """`arity` values are replaced by one. In the table of functions, -2 stands for two or more."""

    function: Callable[..., Value]
    arity: int


def numeric(value: Value) -> np.ndarray:
    if isinstance(value, str):
        raise Refusal(f"quoted text can only be compared with a column. {BACKTICKS}")
    if not isinstance(value, Stored):
        return value
    if value.kind is Kind.CATEGORY:
        raise Refusal(f"column {value.name!r} holds text. Compare it with text instead, as in {value.name} == 'a'.")
    return numbers(value.array).astype(np.float64, copy=False)


def _on_numbers(function: Callable[..., np.ndarray], arity: int) -> Operation:
    return Operation(lambda *values: function(*map(numeric, values)), arity)


def _dividing(function: np.ufunc) -> Operation:
    return _on_numbers(lambda left, right: np.where(right == 0, np.nan, function(left, right)), 2)


def _exp(x: np.ndarray) -> np.ndarray:
    inner = np.clip(x, -700, 700)  # the range of `exps`
    return np.where(np.isnan(x), np.nan, exps(inner) * exps(x - inner))


def _log(x: np.ndarray) -> np.ndarray:
    lift = np.where(x < 1e-300, 1e100, 1.0)  # into the range of `logs`
    return np.where(x > 0, np.where(np.isinf(x), x, logs(x * lift) - logs(lift)), np.nan)


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """Small whole powers are plain products, so that 3 ** 2 is exactly 9."""
    whole = (exponent == np.floor(exponent)) & (np.abs(exponent) < 1024)
    steps, square, product = np.where(whole, np.abs(exponent), 0).astype(np.int64), base, np.ones(1)
    while steps.any():
        steps, square, product = steps >> 1, square * square, np.where(steps & 1, product * square, product)
    result = np.where(exponent < 0, 1 / product, product)
    if not whole.all():
        sign = np.select([base >= 0, exponent % 2 == 0, exponent % 2 == 1], [1.0, 1.0, -1.0], np.nan)
        general = np.where(base == 0, 0.0, sign * _exp(exponent * _log(np.abs(base))))
        result = np.where(whole, result, np.where(exponent == 0.5, np.sqrt(base), general))
    return np.where(np.isnan(base) | np.isnan(exponent) | ((base == 0) & (exponent < 0)), np.nan, result)


def _truth(x: np.ndarray) -> np.ndarray:
    return np.abs(np.sign(x))


def _both(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """As in SQL, false and missing is false."""
    return np.where((left == 0) | (right == 0), 0.0, _truth(left) * _truth(right))


def _where(condition: np.ndarray, then: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, then, otherwise))


def _is_missing(value: Value) -> np.ndarray:
    if isinstance(value, Stored) and value.kind is Kind.CATEGORY:
        return numbers(plain(value.array).is_null())
    return np.isnan(numeric(value)).astype(np.float64)


def _calendar(part: str, value: Value) -> np.ndarray:
    if not isinstance(value, Stored) or value.kind not in (Kind.TIMESTAMP, None):
        raise Refusal(f"{part}() takes a column of dates. Give it the name of one.")
    return calendar(value.array, part)


def _compare(comparison: str, left: Value, right: Value) -> np.ndarray:
    columns = [side for side in (left, right) if isinstance(side, Stored)]
    kinds = {column.kind for column in columns}
    if None in kinds:
        return np.full(len(columns[0].array), np.nan)
    if kinds == {Kind.CATEGORY} and all(isinstance(side, Stored | str) for side in (left, right)):
        return numbers(pc.call_function(comparison, [_as_bytes(left), _as_bytes(right)]))
    if kinds == {Kind.TIMESTAMP}:
        left, right = (_moment(side) if isinstance(side, str) else side for side in (left, right))
    first, second = numeric(left), numeric(right)
    return np.where(np.isnan(first) | np.isnan(second), np.nan, getattr(np, comparison)(first, second))


def is_among(wanted: bool, value: Value, *options: Value) -> np.ndarray:
    absent = reduce(_both, (_compare("not_equal", value, option) for option in options))
    return 1 - absent if wanted else absent


def _as_bytes(value: Value) -> pa.Array | pa.Scalar:
    if isinstance(value, Stored):
        return plain(value.array).cast(pa.large_binary())
    return pa.scalar(str(value).encode(errors="replace"), pa.large_binary())


def _moment(text: str) -> np.ndarray:
    try:
        return numbers(pa.array([datetime.fromisoformat(text)]))
    except (ValueError, OverflowError):
        raise Refusal(f"{text!r} is compared with dates, but is not one. Write it as '2024-01-31'.") from None


OPERATORS = {
    "+": _on_numbers(np.add, 2),
    "-": _on_numbers(np.subtract, 2),
    "*": _on_numbers(np.multiply, 2),
    "/": _dividing(np.divide),
    "//": _dividing(np.floor_divide),
    "%": _dividing(np.mod),
    "**": _on_numbers(_power, 2),
    "and": _on_numbers(_both, 2),
    "or": _on_numbers(lambda left, right: 1 - _both(1 - _truth(left), 1 - _truth(right)), 2),
    **{sign: Operation(partial(_compare, name), 2) for sign, name in COMPARISONS.items()},
}
PREFIXES = {
    "-": _on_numbers(np.negative, 1),
    "+": _on_numbers(np.positive, 1),
    "not": _on_numbers(lambda x: 1 - _truth(x), 1),
}
FUNCTIONS = {
    "abs": _on_numbers(np.abs, 1),
    "ceil": _on_numbers(np.ceil, 1),
    "floor": _on_numbers(np.floor, 1),
    "round": _on_numbers(np.rint, 1),
    "sqrt": _on_numbers(np.sqrt, 1),
    "exp": _on_numbers(_exp, 1),
    "log": _on_numbers(_log, 1),
    "log1p": _on_numbers(lambda x: _log(1 + x), 1),
    "min": _on_numbers(lambda *values: reduce(np.minimum, values), -2),
    "max": _on_numbers(lambda *values: reduce(np.maximum, values), -2),
    "coalesce": _on_numbers(lambda *values: reduce(lambda x, y: np.where(np.isnan(x), y, x), values), -2),
    "where": _on_numbers(_where, 3),
    "is_missing": Operation(_is_missing, 1),
    **{part: Operation(partial(_calendar, part), 1) for part in ("year", "month", "day", "weekday", "hour")},
}
