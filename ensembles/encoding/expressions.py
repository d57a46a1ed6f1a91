"""Derived features: a small language of arithmetic on columns, read by its own parser so that no code can run."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.values import Kind, calendar, kind_of, numbers, plain
from silvics.ensembles.errors import InputError, suggestion
from silvics.ensembles.exact import exps, logs

MAX_LENGTH = 4000
MAX_DEPTH = 50

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|(?P<name>not\s+in\b|[^\W\d]\w*)
    |(?P<column>`(?:[^`]|``)*`)|(?P<text>'[^']*'|"[^"]*")|(?P<sign>\*\*|//|[<>=!]=|\S))""",
    re.VERBOSE,
)
_COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_NOT, _COMPARE, _NEGATE = 3, 4, 7
_BINDING = {"or": 1, "and": 2, "+": 5, "-": 5, "*": 6, "/": 6, "//": 6, "%": 6, "**": 8}
_BINDING |= dict.fromkeys([*_COMPARISONS, "in", "not in"], _COMPARE)
_ADVICE = {
    "^": "Write a power as **.",
    "=": "Compare with ==.",
    "&": "Join conditions with `and`.",
    "|": "Join conditions with `or`.",
}
_BACKTICKS = "Put a column's name in backticks if it is not one word, as in `body mass`."


class _Refusal(Exception):
    """What is wrong with an expression, less its text."""


@dataclass(frozen=True)
class _Column:
    name: str
    array: pa.Array

    @property
    def kind(self) -> Kind | None:
        return kind_of(self.name, self.array.type)


_Value = np.ndarray | _Column | str
"""Numbers, a column as it is stored, or a quoted text."""


class _Operation(NamedTuple):
    """`arity` values are replaced by one. In the table of functions, -2 stands for two or more."""

    function: Callable[..., _Value]
    arity: int


def _numeric(value: _Value) -> np.ndarray:
    if isinstance(value, str):
        raise _Refusal(f"quoted text can only be compared with a column. {_BACKTICKS}")
    if not isinstance(value, _Column):
        return value
    if value.kind is Kind.CATEGORY:
        raise _Refusal(f"column {value.name!r} holds text. Compare it with text instead, as in {value.name} == 'a'.")
    return numbers(value.array).astype(np.float64, copy=False)


def _on_numbers(function: Callable[..., np.ndarray], arity: int) -> _Operation:
    return _Operation(lambda *values: function(*map(_numeric, values)), arity)


def _dividing(function: np.ufunc) -> _Operation:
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


def _is_missing(value: _Value) -> np.ndarray:
    if isinstance(value, _Column) and value.kind is Kind.CATEGORY:
        return numbers(plain(value.array).is_null())
    return np.isnan(_numeric(value)).astype(np.float64)


def _calendar(part: str, value: _Value) -> np.ndarray:
    if not isinstance(value, _Column) or value.kind not in (Kind.TIMESTAMP, None):
        raise _Refusal(f"{part}() takes a column of dates. Give it the name of one.")
    return calendar(value.array, part)


def _compare(comparison: str, left: _Value, right: _Value) -> np.ndarray:
    columns = [side for side in (left, right) if isinstance(side, _Column)]
    kinds = {column.kind for column in columns}
    if None in kinds:
        return np.full(len(columns[0].array), np.nan)
    if kinds == {Kind.CATEGORY} and all(isinstance(side, _Column | str) for side in (left, right)):
        return numbers(pc.call_function(comparison, [_as_bytes(left), _as_bytes(right)]))
    if kinds == {Kind.TIMESTAMP}:
        left, right = (_moment(side) if isinstance(side, str) else side for side in (left, right))
    first, second = _numeric(left), _numeric(right)
    return np.where(np.isnan(first) | np.isnan(second), np.nan, getattr(np, comparison)(first, second))


def _is_among(wanted: bool, value: _Value, *options: _Value) -> np.ndarray:
    absent = reduce(_both, (_compare("not_equal", value, option) for option in options))
    return 1 - absent if wanted else absent


def _as_bytes(value: _Value) -> pa.Array | pa.Scalar:
    if isinstance(value, _Column):
        return plain(value.array).cast(pa.large_binary())
    return pa.scalar(str(value).encode(errors="replace"), pa.large_binary())


def _moment(text: str) -> np.ndarray:
    try:
        return numbers(pa.array([datetime.fromisoformat(text)]))
    except (ValueError, OverflowError):
        raise _Refusal(f"{text!r} is compared with dates, but is not one. Write it as '2024-01-31'.") from None


_OPERATORS = {
    "+": _on_numbers(np.add, 2),
    "-": _on_numbers(np.subtract, 2),
    "*": _on_numbers(np.multiply, 2),
    "/": _dividing(np.divide),
    "//": _dividing(np.floor_divide),
    "%": _dividing(np.mod),
    "**": _on_numbers(_power, 2),
    "and": _on_numbers(_both, 2),
    "or": _on_numbers(lambda left, right: 1 - _both(1 - _truth(left), 1 - _truth(right)), 2),
    **{sign: _Operation(partial(_compare, name), 2) for sign, name in _COMPARISONS.items()},
}
_PREFIXES = {
    "-": (_NEGATE, _on_numbers(np.negative, 1)),
    "+": (_NEGATE, _on_numbers(np.positive, 1)),
    "not": (_NOT, _on_numbers(lambda x: 1 - _truth(x), 1)),
}
_FUNCTIONS = {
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
    "is_missing": _Operation(_is_missing, 1),
    **{part: _Operation(partial(_calendar, part), 1) for part in ("year", "month", "day", "weekday", "hour")},
}

_Step = _Operation | str
"""A step of a stack machine: an operation, or the name of a column to push."""


def _spaced(token: str) -> str:
    return "not in" if token.split() == ["not", "in"] else token


class _Parser:
    """Precedence climbing, with Python's precedences. It leaves the steps in the order they run."""

    def __init__(self, text: str) -> None:
        found = [(str(match.lastgroup), _spaced(match[0].lstrip())) for match in _TOKEN.finditer(text.strip())]
        self.tokens = [("end", ""), *reversed(found)]
        self.steps: list[_Step] = []
        self.expression(0, 0)
        self.expect("")

    @property
    def upcoming(self) -> str:
        return self.tokens[-1][1]

    def unexpected(self) -> _Refusal:
        if not self.upcoming:
            return _Refusal("it ends too soon. Complete it, and close every bracket.")
        return _Refusal(f"{self.upcoming[:40]!r} is out of place. {_ADVICE.get(self.upcoming, _BACKTICKS)}")

    def expect(self, token: str) -> None:
        if self.upcoming != token:
            raise self.unexpected()
        self.tokens.pop()

    def expression(self, above: int, depth: int) -> None:
        """Read for as long as operators bind tighter than `above`."""
        if depth > MAX_DEPTH:
            raise _Refusal(f"it nests more than {MAX_DEPTH} deep. Split it into several derived features.")
        self.operand(depth + 1)
        while (binding := _BINDING.get(self.upcoming, 0)) > above:
            sign = self.tokens.pop()[1]
            if sign in _OPERATORS:
                self.expression(binding - (sign == "**"), depth + 1)
                self.steps.append(_OPERATORS[sign])
            else:
                self.steps.append(_Operation(partial(_is_among, sign == "in"), 1 + self.listed(depth + 1)))
            if binding == _COMPARE and self.upcoming in _COMPARISONS:
                raise _Refusal("comparisons cannot be chained. Write a < b and b < c.")

    def operand(self, depth: int) -> None:
        if self.upcoming not in ("(", *_PREFIXES) and (
            self.tokens[-1][0] in ("sign", "end") or self.upcoming in _BINDING
        ):
            raise self.unexpected()
        category, token = self.tokens.pop()
        if token in _PREFIXES:
            binding, operation = _PREFIXES[token]
            self.expression(binding, depth)
            self.steps.append(operation)
        elif token == "(":
            self.expression(0, depth)
            self.expect(")")
        elif category == "number" or token in ("true", "false", "True", "False"):
            number = float(token if category == "number" else token.lower() == "true")
            self.steps.append(_Operation(lambda: np.array([number]), 0))
        elif category == "text":
            self.steps.append(_Operation(lambda: token[1:-1], 0))
        elif category == "column":
            self.steps.append(token[1:-1].replace("``", "`"))
        elif self.upcoming == "(":
            self.call(token, depth)
        else:
            self.steps.append(token)

    def listed(self, depth: int) -> int:
        """Read values in brackets, and count them."""
        count, closing = 0, {"(": ")", "[": "]"}.get(self.upcoming)
        if closing is None:
            raise self.unexpected()
        while not count or self.upcoming == ",":
            self.tokens.pop()
            self.expression(0, depth)
            count += 1
        self.expect(closing)
        return count

    def call(self, name: str, depth: int) -> None:
        if name not in _FUNCTIONS:
            known = suggestion(name, _FUNCTIONS) or f" Use one of {', '.join(_FUNCTIONS)}."
            raise _Refusal(f"there is no function {name[:40]!r}.{known}")
        count, (function, arity) = self.listed(depth), _FUNCTIONS[name]
        if count != arity and not 0 < -arity <= count:
            raise _Refusal(f"{name}() has {count} argument(s). Give it {abs(arity)}{' or more' * (arity < 0)}.")
        self.steps.append(_Operation(function, count))


@lru_cache(4096)
def _steps(text: str) -> tuple[_Step, ...]:
    if len(text) > MAX_LENGTH:
        raise _Refusal(f"it is longer than {MAX_LENGTH:,} characters. Split it into several derived features.")
    return tuple(_Parser(text).steps)


def _run(text: str, column: Callable[[str], pa.Array]) -> np.ndarray:
    stack: list[_Value] = []
    try:
        with np.errstate(all="ignore"):
            for step in _steps(text):
                if isinstance(step, str):
                    stack.append(_Column(step, column(step)))
                else:
                    first = len(stack) - step.arity
                    stack[first:] = [step.function(*stack[first:])]
        return _numeric(stack[0])
    except _Refusal as refusal:
        shown = text if len(text) <= 80 else text[:77] + "..."
        raise InputError(f"In the expression {shown!r}, {refusal}") from None


@lru_cache(4096)
def columns_of(text: str) -> tuple[str, ...]:
    """The columns that an expression reads, in order of first use. Refuses one that no columns could satisfy."""
    _run(text, lambda name: pa.nulls(0))
    return tuple(dict.fromkeys(step for step in _steps(text) if isinstance(step, str)))


def evaluate(text: str, batch: Batch) -> np.ndarray:
    """The value for each row as float64: NaN where an input is missing or the result undefined, 1 for true."""
    return _run(text, batch.column) + np.zeros(len(batch))
