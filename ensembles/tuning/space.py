"""The values that a search may try: each learner's own space, or the user's."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from silvics.ensembles.errors import InputError
from silvics.ensembles.settings import settings_for

GRID_POINTS, GRID_AXES = 4, 3
"""A grid takes this many values from a range, and the first few parameters of a learner's own space."""
_OF_THE_TASK = ("loss", "quantile", "tweedie_power", "engine", "device")
_OF_STOPPING = ("early_stopping", "scoring", "validation_fraction", "n_iter_no_change", "refit")
_OF_BINNING = ("max_bins", "class_weight")


@dataclass(frozen=True)
class Range:
    """From `low` to `high`, both included: whole numbers if they are."""

    low: float
    high: float
    log: bool = False

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int)

    def tidy(self, value: float) -> float:
        """Three digits read well, and hide the last bits in which one CPU's sampler differs from another's."""
        return round(value) if self.whole else min(max(float(f"{value:.3g}"), self.low), self.high)

    def points(self) -> list[Any]:
        spaced = (np.geomspace if self.log else np.linspace)(self.low, self.high, GRID_POINTS)
        return list(dict.fromkeys(map(self.tidy, spaced.tolist())))


Space = dict[str, Range | list[Any]]


def own_space(kind: str, rows: int) -> Space:
    """From too simple to too flexible for this many rows, with the parameters that matter most first."""
    leaf = Range(1, min(max(rows // 40, 4), 500), log=True)
    forest: Space = {"min_samples_leaf": Range(1, min(leaf.high, 64), log=True), "max_features": Range(0.1, 1.0)}
    drawn: Space = {"max_samples": Range(0.2, 1.0)} if rows <= 1_000_000 else {}
    spaces: dict[str, Space] = {
        "boosting": {
            "learning_rate": Range(0.02, 0.3, log=True),
            "max_leaf_nodes": Range(2, min(max(rows // 200, 16), 256), log=True),
            "n_estimators": Range(50, 800, log=True),
            "min_samples_leaf": leaf,
            "l2_regularization": Range(0.1, 100.0, log=True),
            "max_features": Range(0.2, 1.0),
            "max_cuts": Range(1, 255, log=True),
            "subsample": Range(0.5, 1.0),
        },
        "forest": forest | drawn,
        "extra-trees": forest,
        "bagging": {"min_samples_leaf": forest["min_samples_leaf"], "max_features_per_tree": Range(0.4, 1.0)} | drawn,
        "adaboost": {
            "max_depth": Range(1, 8),
            "learning_rate": Range(0.05, 1.0, log=True),
            "n_estimators": Range(25, 400, log=True),
        },
        "tree": {"max_depth": Range(2, 24, log=True), "min_samples_leaf": leaf},
        "linear": {"l2_regularization": Range(0.001, 10_000.0, log=True)},
    }
    return spaces[kind]


def given_space(kind: str, fixed: Mapping[str, Any], given: Mapping[str, Any], *, rebins: bool) -> Space:
    """Check a user's space. A search that `rebins` the rows for each trial may also vary what decides the bins."""
    space: Space = {}
    for name in sorted(given, key=str):
        if name in fixed:
            raise InputError(f"Parameter {name!r} is both set and searched. Remove one of the two.")
        if name in _OF_STOPPING or (name in _OF_THE_TASK and kind == "boosting"):
            raise InputError(f"Parameter {name!r} decides how trials are run, so it cannot vary. Set it to one value.")
        if name in _OF_BINNING and not rebins:
            raise InputError(f"The rows are binned once, so {name!r} cannot vary. Set it, or search with folds.")
        space[name] = _dimension(kind, name, given[name])
    return space


def _dimension(kind: str, name: str, given: Any) -> Range | list[Any]:
    """A list holds choices. A range is `"low..high"`, or a table of `low`, `high` and perhaps `log`."""
    if isinstance(given, str) and ".." in given:
        given = dict(zip(("low", "high"), map(_number, given.split("..", 1))))
    if isinstance(given, Mapping) and given.keys() - {"log"} == {"low", "high"}:
        return _range(kind, name, **given)
    if not isinstance(given, list | tuple | range | np.ndarray) or not 0 < len(given) <= 10_000:
        raise InputError(f"The space of {name!r} is no range or list. Write one such as '0.01..0.3' or [3, 5, 8].")
    choices = {repr(value): value for value in (_checked(kind, name, value) for value in given)}
    return list(choices.values())


def _number(text: str) -> Any:
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    return text


def _checked(kind: str, name: str, value: Any) -> Any:
    return getattr(settings_for(kind, {name: value}), name)


def _range(kind: str, name: str, low: Any, high: Any, log: Any = None) -> Range:
    ends = [_checked(kind, name, end) for end in (low, high)]
    if not all(type(end) in (int, float) for end in ends) or not ends[0] < ends[1]:
        raise InputError(f"{low!r} to {high!r} is no range of {name!r}. Give two rising numbers, or a list of values.")
    if float in map(type, ends):
        ends = [_checked(kind, name, float(end)) for end in ends]
    if log and ends[0] <= 0:
        raise InputError(f"The range of {name!r} is logarithmic, so it must lie above 0. Raise its low end.")
    return Range(ends[0], ends[1], 0 < 10 * ends[0] <= ends[1] if log is None else bool(log))
