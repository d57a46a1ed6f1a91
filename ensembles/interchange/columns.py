"""The named numeric columns that an exported model takes, in which rounding to float32 changes no split."""

import re
from collections.abc import Iterable

import numpy as np

from silvics.ensembles.data import Batch
from silvics.ensembles.model import Model
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.trees import LEAF, Trees

LARGEST = np.nextafter(np.finfo(np.float32).max, np.float32(0))
"""XGBoost takes no infinity, and a split that sends every number left needs a float32 above them all."""
_NOT_IN_NAMES = str.maketrans("[]<", "()_")


def floor32(values: np.ndarray) -> np.ndarray:
    """The greatest float32 at or below each value, and never above LARGEST."""
    with np.errstate(over="ignore"):
        single = np.minimum(values, LARGEST).astype(np.float32)
        return np.where(single > values, np.nextafter(single, np.float32(-np.inf)), single)


def next32(values: np.ndarray) -> np.ndarray:
    return np.nextafter(values, np.float32(np.inf))


class _Bins:
    """The ranges between one feature's thresholds. They are `coded` by number unless each holds a float32."""

    def __init__(self, thresholds: np.ndarray) -> None:
        self.edges = np.unique(thresholds[thresholds < np.inf])
        tops = floor32(self.edges)
        self.lows, self.highs = np.append(-LARGEST, next32(tops)), np.append(tops, LARGEST)
        self.coded = bool((self.lows > self.highs).any())

    def values(self, values: np.ndarray) -> np.ndarray:
        """Codes, or else the values, of which one that would round into another bin moves to the nearest in its own."""
        codes = np.searchsorted(self.edges, values)
        if self.coded:
            return np.where(np.isnan(values), np.nan, codes)
        with np.errstate(over="ignore"):
            single = values.astype(np.float32)
        inside = np.clip(single, self.lows[codes], self.highs[codes])
        return np.where(inside == single, values, inside)

    def thresholds(self, thresholds: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, thresholds) + 0.5 if self.coded else thresholds


class Columns:
    """A column for each feature, and a last one for any offset. Categories are their codes, and NaN is missing."""

    def __init__(self, model: Model) -> None:
        self.model, features = model, model.encoder.features
        self.names = _names([*(feature.name for feature in features), *filter(None, [model.target.offset])])
        self._bins: dict[int, _Bins] = {}
        if isinstance(model.predictor, TreeEnsemble):
            trees = model.predictor.trees
            self._splits = _splits_by_feature(trees)
            ordered = (index for index, feature in enumerate(features) if not feature.categorical)
            self._bins = {index: _Bins(trees.thresholds[self._splits[index]]) for index in ordered}

    @property
    def coded(self) -> list[str]:
        """The columns that hold bin codes in place of values."""
        return [self.names[index] for index, bins in self._bins.items() if bins.coded]

    def encode(self, batch: Batch) -> np.ndarray:
        """(columns, rows) float64."""
        table, offsets = self.model.encoder.encode(batch), self.model.offsets(batch)
        for index, bins in self._bins.items():
            table[index] = bins.values(table[index])
        return table if offsets is None else np.vstack([table, offsets])

    def thresholds(self, trees: Trees) -> np.ndarray:
        """The thresholds of the model's trees, in terms of these columns."""
        thresholds = trees.thresholds.copy()
        for index, bins in self._bins.items():
            thresholds[self._splits[index]] = bins.thresholds(thresholds[self._splits[index]])
        return thresholds


def _splits_by_feature(trees: Trees) -> list[np.ndarray]:
    features = trees.features[trees.features != LEAF]
    return np.split(np.argsort(features), np.cumsum(np.bincount(features, minlength=len(trees.gains)))[:-1])


def _names(wanted: Iterable[str]) -> list[str]:
    """Distinct, and without the characters that XGBoost refuses or misreads."""
    names: dict[str, None] = {}
    for name in wanted:
        name = re.sub(r"[\x00-\x1f]", " ", name.translate(_NOT_IN_NAMES))
        while name in names:
            name += "_"
        names[name] = None
    return list(names)
