"""Derived features: a small language of arithmetic on columns, read by its own parser so that no code can run."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.operations import (
    BACKTICKS,
    COMPARISONS,
    FUNCTIONS,
    OPERATORS,
    PREFIXES,
    Operation,
    Refusal,
    Stored,
    Value,
    is_among,
    numeric,
)
from silvics.ensembles.errors import InputError, suggestion

MAX_LENGTH = 4000
MAX_DEPTH = 50

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|(?P<name>not\s+in\b|[^\W\d]\w*)
    |(?P<column>`(?:[^`]|``)*`)|(?P<text>'[^']*'|"[^"]*")|(?P<sign>\*\*|//|[<>=!]=|\S))""",
    re.VERBOSE,
)
_NOT, _COMPARE, _NEGATE = 3, 4, 7
_BINDING = {"or": 1, "and": 2, "+": 5, "-": 5, "*": 6, "/": 6, "//": 6, "%": 6, "**": 8}
_BINDING |= dict.fromkeys([*COMPARISONS, "in", "not in"], _COMPARE)
_ADVICE = {
    "^": "Write a power as **.",
    "=": "Compare with ==.",
    "&": "Join conditions with `and`.",
    "|": "Join conditions with `or`.",
}


_Step = Operation | str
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

    def unexpected(self) -> Refusal:
        if not self.upcoming:
            return Refusal("it ends too soon. Complete it, and close every bracket.")
        return Refusal(f"{self.upcoming[:40]!r} is out of place. {_ADVICE.get(self.upcoming, BACKTICKS)}")

    def expect(self, token: str) -> None:
        if self.upcoming != token:
            raise self.unexpected()
        self.tokens.pop()

    def expression(self, above: int, depth: int) -> None:
        """Read for as long as operators bind tighter than `above`."""
        if depth > MAX_DEPTH:
            raise Refusal(f"it nests more than {MAX_DEPTH} deep. Split it into several derived features.")
        self.operand(depth + 1)
        while (binding := _BINDING.get(self.upcoming, 0)) > above:
            sign = self.tokens.pop()[1]
            if sign in OPERATORS:
                self.expression(binding - (sign == "**"), depth + 1)
                self.steps.append(OPERATORS[sign])
            else:
                self.steps.append(Operation(partial(is_among, sign == "in"), 1 + self.listed(depth + 1)))
            if binding == _COMPARE and self.upcoming in COMPARISONS:
                raise Refusal("comparisons cannot be chained. Write a < b and b < c.")

    def operand(self, depth: int) -> None:
        category, token = self.tokens[-1]
        if token not in ("(", *PREFIXES) and (category in ("sign", "end") or token in _BINDING):
            raise self.unexpected()
        self.tokens.pop()
        if token in PREFIXES:
            self.expression(_NOT if token == "not" else _NEGATE, depth)
            self.steps.append(PREFIXES[token])
        elif token == "(":
            self.expression(0, depth)
            self.expect(")")
        elif category == "number" or token in ("true", "false", "True", "False"):
            number = float(token if category == "number" else token.lower() == "true")
            self.steps.append(Operation(lambda: np.array([number]), 0))
        elif category == "text":
            self.steps.append(Operation(lambda: token[1:-1], 0))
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
        if name not in FUNCTIONS:
            known = suggestion(name, FUNCTIONS) or f" Use one of {', '.join(FUNCTIONS)}."
            raise Refusal(f"there is no function {name[:40]!r}.{known}")
        count, (function, arity) = self.listed(depth), FUNCTIONS[name]
        if count != arity and not 0 < -arity <= count:
            raise Refusal(f"{name}() has {count} argument(s). Give it {abs(arity)}{' or more' * (arity < 0)}.")
        self.steps.append(Operation(function, count))


@lru_cache(4096)
def _steps(text: str) -> tuple[_Step, ...]:
    if len(text) > MAX_LENGTH:
        raise Refusal(f"it is longer than {MAX_LENGTH:,} characters. Split it into several derived features.")
    return tuple(_Parser(text).steps)


def _run(text: str, column: Callable[[str], pa.Array]) -> np.ndarray:
    stack: list[Value] = []
    try:
        with np.errstate(all="ignore"):
            for step in _steps(text):
                if isinstance(step, str):
                    stack.append(Stored(step, column(step)))
                else:
                    first = len(stack) - step.arity
                    stack[first:] = [step.function(*stack[first:])]
        return numeric(stack[0])
    except Refusal as refusal:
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


def extended(batch: Batch, derived: Mapping[str, str]) -> Batch:
    """The batch with these derived columns, made in order, which replace any of the same name."""
    for name, text in derived.items():
        kept = {other: batch.table.column(other) for other in batch.table.schema.names if other != name}
        batch = Batch(pa.record_batch({**kept, name: evaluate(text, batch)}), batch.matrix)
    return batch
