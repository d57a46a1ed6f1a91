"""A split on an encoded feature, in the words and units of the user's column."""

import calendar
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from silvics.ensembles.encoding.encoder import Column, Feature
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.encoding.target import Target

_EPOCH = datetime(1970, 1, 1)
_LAST_SECOND = 6e10  # beyond it a count of seconds has no date to be shown as
_FEW_CATEGORIES = 20
_CYCLES = {"month": (1, calendar.month_abbr[1:]), "weekday": (0, calendar.day_abbr[:])}


def label(value: Any) -> str:
    """A category, a class or any other of the user's values."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "missing" if value is None else number(value) if isinstance(value, float) else str(value) or '""'


def classes_of(target: Target) -> list[str]:
    return [] if target.classes is None else list(map(label, target.classes.to_pylist()))


def number(value: float) -> str:
    """With no more digits than its storage had."""
    single = np.float32(value) if abs(value) < 1e38 else np.float32(0)
    return f"{float(str(single)) if float(single) == value and value % 1 else value:.15g}"


def in_units(kind: Kind, value: float) -> str:
    if kind == Kind.NUMBER or abs(value) > _LAST_SECOND:
        return number(value)
    span = timedelta(seconds=value)
    if kind == Kind.DURATION:
        return str(span) if value >= 0 else f"-{-span}"
    return label(_EPOCH + span) if kind == Kind.TIMESTAMP else str(span)


def _by_members(name: str, vocabulary: pa.Array, left: np.ndarray, letters: int) -> tuple[tuple[str, str], bool]:
    """The side with fewer categories lists them, and the other has the rest. With whether all of them fitted."""
    lists_left = bool(2 * left.sum() <= len(left))
    chosen = np.flatnonzero(left == lists_left)
    members = list(map(label, vocabulary.take(chosen[:letters]).to_pylist()))
    fitting = max(1, sum(length <= letters for length in accumulate(len(member) + 2 for member in members)))
    listed = ", ".join(members[:fitting]) + f" and {len(chosen) - fitting:,} more" * (len(chosen) > fitting)
    among, others = f"{name} in {{{listed}}}", f"{name} not in {{{listed}}}"
    if len(chosen) == 1:
        among, others = f"{name} is {listed}", f"{name} is not {listed}"
    return (among, others) if lists_left else (others, among), fitting == len(chosen)


def _by_category(
    feature: Feature, column: Column, test: float | np.ndarray, missing_left: bool, nullable: bool, letters: int
) -> tuple[str, str]:
    """A split on a target mean or a count is shown as the categories that it parts, unless those are too many."""
    name, vocabulary = column.name, column.vocabulary
    assert vocabulary is not None
    if feature.table is None:
        left = np.unpackbits(np.asarray(test), count=len(vocabulary), bitorder="little").view(bool)
    else:
        goes_left = np.where(np.isnan(feature.table), missing_left, feature.table <= test)
        left, missing_left = goes_left[:-1], bool(goes_left[-1])
    if not min(counts := (int(left.sum()), int((~left).sum()))):
        known = f"{name} is known", f"{name} is missing or new"
        return known if counts[0] else known[::-1]
    sides, whole = _by_members(name, vocabulary, left, letters)
    if feature.table is not None and not whole and min(counts) > _FEW_CATEGORIES:
        low, high = (f"{float(test):.6g} ({count:,} categories)" for count in counts)
        sides = f"{feature.name} <= {low}", f"{feature.name} > {high}"
    return _ended(sides, " or missing or new" * nullable, missing_left)


def _ended(sides: tuple[str, str], ending: str, left: bool) -> tuple[str, str]:
    return (sides[0] + ending, sides[1]) if left else (sides[0], sides[1] + ending)


def _by_order(feature: Feature, column: Column, threshold: float) -> tuple[str, str]:
    if feature.role in _CYCLES:
        first, names = _CYCLES[feature.role]
        if 0 < (count := int(np.clip(np.floor(threshold) - first + 1, 0, len(names)))) < len(names):
            left, right = (" to ".join(dict.fromkeys([some[0], some[-1]])) for some in (names[:count], names[count:]))
            return f"{feature.role} of {column.name} is {left}", f"{feature.role} of {column.name} is {right}"
    plain = feature.role == "value"
    name = column.name if plain else f"{feature.role.replace('_', ' ')} of {column.name}"
    bound = in_units(column.kind if plain else Kind.NUMBER, threshold)
    return f"{name} <= {bound}", f"{name} > {bound}"


def conditions(
    feature: Feature, column: Column, test: float | np.ndarray, missing_left: bool, nullable: bool, letters: int
) -> tuple[str, str]:
    """For the left and the right side. `test` is a threshold, or the bits of a set of categories.

    A list of categories is cut after so many `letters`. The way of missing values is shown if the column is `nullable`.
    """
    if column.vocabulary is not None:
        return _by_category(feature, column, test, missing_left, nullable, letters)
    if test >= np.finfo(np.float64).max and not missing_left:
        return f"{column.name} is present", f"{column.name} is missing"
    return _ended(_by_order(feature, column, float(test)), " or missing" * nullable, missing_left)
