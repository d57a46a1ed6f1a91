"""Partial dependence: the mean prediction if every row held the same value in one column."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.kinds import Kind, check_kind, usable_kind
from silvics.ensembles.errors import InputError
from silvics.ensembles.explain.probe import Probe, shown
from silvics.ensembles.model import Model
from silvics.ensembles.records import record

_POINTS, _CATEGORIES = 16, 10
_CELLS = 2**22


@record
@dataclass(frozen=True, eq=False)
class Dependence:
    """`means` is (values, outputs): of the prediction, the positive class's probability, or that of each class.

    A null among the `values` stands for a missing value. They rise if they are `ordered`.
    """

    column: str
    ordered: bool
    values: pa.Array
    means: np.ndarray


def output_names(model: Model) -> list[str]:
    """Of a dependence's outputs, as scoring names them."""
    if (classes := model.target.classes) is None:
        return ["prediction"]
    names = [f"probability_{label}" for label in classes.to_pylist()]
    return [names[model.target.positive]] if len(names) == 2 else names


def dependence(probe: Probe, name: str, grid: Iterable[Any] | None = None, rows: int | None = None) -> Dependence:
    """Averaged over the first `rows`. The default grid has quantiles or the commonest categories, from all rows."""
    array = values.canonical(probe.column(name))
    column = next((column for column in probe.model.encoder.columns if column.name == name), None)
    vocabulary = None if column is None else column.vocabulary
    kind = column.kind if column else usable_kind(array.type) or Kind.NUMBER
    if grid is not None:
        chosen = _given(name, grid, kind, vocabulary)
    else:
        places = _commonest(array, vocabulary) if kind == Kind.CATEGORY else _quantiles(array)
        chosen = array.take(pa.array([*places.tolist(), *[None] * bool(array.null_count)], pa.int64()))
    count = min(rows or len(array), len(array))
    step = max(1, _CELLS // (count * (len(probe.model.inputs) + len(probe.model.target.classes or ()) + 1)))
    means = [shown(probe.model, probe.predictions[:0])]
    for start in range(0, len(chosen), step):
        some = np.arange(start, min(start + step, len(chosen)))
        predictions = probe.varied(name, chosen.take(some.repeat(count)), np.tile(np.arange(count), len(some)))
        means.append(shown(probe.model, predictions).reshape(len(some), count, -1).mean(axis=1))
    ordered = kind != Kind.CATEGORY and not pa.types.is_boolean(chosen.type)
    return Dependence(name, ordered, chosen, np.concatenate(means))


def _given(name: str, grid: Iterable[Any], kind: Kind, vocabulary: pa.Array | None) -> pa.Array:
    try:
        array = pa.array([grid] if isinstance(grid, str) else list(grid), from_pandas=True)
    except (pa.ArrowException, TypeError):
        raise InputError(f"The values to try for {name!r} are not a list of one kind. Give such a list.") from None
    check_kind(name, array.type, kind, vocabulary)
    return values.canonical(array)


def _quantiles(array: pa.Array) -> np.ndarray:
    """A row for each distinct value if they are few, or else for each quantile."""
    numbers = values.numbers(array)
    finite = np.flatnonzero(np.isfinite(numbers))
    places = finite[np.argsort(numbers[finite], kind="stable")]
    if len(np.unique(numbers[places])) > _POINTS:
        quantiles = places[(np.linspace(0.02, 0.98, _POINTS) * len(places)).astype(int)]
        varies = numbers[quantiles[0]] < numbers[quantiles[-1]]  # a column of nearly one value also gets its ends
        places = quantiles if varies else np.r_[places[0], quantiles, places[-1]]
    return places[np.unique(numbers[places], return_index=True)[1]]


def _commonest(array: pa.Array, vocabulary: pa.Array | None) -> np.ndarray:
    """A row for each of the commonest categories that the model knows."""
    codes = values.codes(array, values.distinct([array]) if vocabulary is None else vocabulary)
    found, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
    return firsts[found >= 0][np.argsort(-counts[found >= 0], kind="stable")[:_CATEGORIES]]
