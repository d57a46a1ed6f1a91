"""A small tree that imitates any model, and how well it does so on rows that it was not grown on."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from silvics.ensembles.encoding.encoder import MOST_CODES, Feature
from silvics.ensembles.encoding.kinds import Kind
from silvics.ensembles.errors import InputError
from silvics.ensembles.explain.outline import Outline, outline
from silvics.ensembles.explain.probe import Probe
from silvics.ensembles.model import Model
from silvics.ensembles.records import record
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.trees import LEAF, Trees

DEPTH, DEEPEST, FEWEST_ROWS = 3, 8, 20
_COLUMNS, _CUTS, _EFFECT_ROWS = 40, 31, 1000
_MISSING, _BINS = MOST_CODES, MOST_CODES + 1
_LEAST_GAIN = 1e-3  # of the variance: a split that explains less is not worth reading


@record
@dataclass(frozen=True, eq=False)
class Surrogate:
    """On `rows` held-out rows: `fidelity` is R² against the model, and `agreement` how often they pick one class."""

    outline: Outline
    rows: int
    fidelity: float
    agreement: float | None


class _Split(NamedTuple):
    gain: float
    feature: int
    left: np.ndarray  # by bin


def surrogate(probe: Probe, depth: int = DEPTH) -> Surrogate:
    """Grown on two thirds of the probe's rows, to imitate the predictions without any offset."""
    model, rows = probe.model, len(probe.batch)
    if not 1 <= depth <= DEEPEST or rows < FEWEST_ROWS:
        raise InputError(f"A surrogate needs {FEWEST_ROWS} rows or more, and a depth from 1 to {DEEPEST}. Give those.")
    predictions = model.predictor.predict(model.encoder, probe.batch, None, probe.threads)
    grown, wanted = 2 * rows // 3, predictions.reshape(rows, -1)
    trees = _Grower(probe, wanted[:grown, 1:] if wanted.shape[1] == 2 else wanted[:grown]).grow(depth)
    predictor = TreeEnsemble(trees, np.zeros(trees.values.shape[1]), "mean" if predictions.ndim == 1 else "shares")
    small = Model(model.encoder, replace(model.target, offset=None), predictor, model.card)
    ours, theirs = small.predict(probe.batch).reshape(rows, -1)[grown:], wanted[grown:]
    missed, spread = np.square(ours - theirs).sum(), np.square(theirs - theirs.mean(axis=0)).sum()
    fidelity = 1 - missed / spread if np.ptp(theirs, axis=0).any() else float(np.allclose(ours, theirs))
    agreement = float(np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1))) if predictions.ndim == 2 else None
    return Surrogate(outline(small), len(theirs), float(fidelity), agreement)


def _cuts(values: np.ndarray, kind: Kind) -> np.ndarray:
    """Round numbers near the quantiles, which read better than any row's own value."""
    present = np.sort(values[np.abs(values) < 1e300])
    if len(distinct := np.unique(present)) <= _CUTS:
        return distinct
    cuts = present[np.arange(1, _CUTS + 1) * len(present) // (_CUTS + 1)]
    width = (cuts[-4] - cuts[3]) or (present[-1] - present[0])
    if kind != Kind.NUMBER and width > 600:
        unit = max(seconds for seconds in (60, 3600, 86_400) if 10 * seconds < width)
        return np.unique(np.round(cuts / unit) * unit)
    digits = 2 - int(np.floor(np.log10(width)))
    digits = min(digits, 0) if (present % 1 == 0).all() else digits
    return np.unique([round(cut, digits) for cut in cuts.tolist()])


def _effect(probe: Probe, name: str) -> float:
    """The mean squared change in the predictions when a column is shuffled, which is twice all that it explains.

    A split that gains more is false: on training rows, target means hold the labels that the model has memorised.
    """
    rows = len(probe.batch)
    return float(np.square(probe.shuffled(name, np.roll(np.arange(rows), 1)) - probe.predictions).sum() / rows)


class _Grower:
    """Least squares on a few thousand binned rows, in NumPy: the engine's growers take seconds to compile."""

    def __init__(self, probe: Probe, wanted: np.ndarray) -> None:
        encoder, names = probe.model.encoder, set(probe.likeliest(_COLUMNS))
        self.features: tuple[Feature, ...] = encoder.features
        self.wanted, self.least_rows = wanted, max(3, len(wanted) // 100)
        self.tried = [k for k, feature in enumerate(self.features) if encoder.columns[feature.column].name in names]
        self.cuts: dict[int, np.ndarray] = {}
        self.bins = np.empty((len(self.tried), len(wanted)), np.int64)
        for place, index in enumerate(self.tried):
            feature, values = self.features[index], probe.encoded[index, : len(wanted)]
            if not feature.categorical:
                kind = encoder.columns[feature.column].kind if feature.role == "value" else Kind.NUMBER
                self.cuts[index] = _cuts(values, kind)
            codes = values if feature.categorical else np.searchsorted(self.cuts[index], values)
            self.bins[place] = np.where(np.isnan(values), _MISSING, codes)
        owners = [encoder.columns[self.features[k].column].name for k in self.tried]
        with_means = {name for name, k in zip(owners, self.tried) if self.features[k].role == "mean"}
        few = probe.head(min(len(wanted), _EFFECT_ROWS))
        effects = {name: _effect(few, name) for name in with_means}
        self.ceilings = np.array([effects.get(name, np.inf) for name in owners]) * len(wanted)

    def grow(self, depth: int) -> Trees:
        least_gain = _LEAST_GAIN * np.square(self.wanted - self.wanted.mean(axis=0)).sum()
        nodes, features, splits, leaves = [(np.arange(len(self.wanted)), 0)], [], [], []
        for rows, level in nodes:  # breadth first, as children join the end
            split = self._best(rows) if level < depth and np.ptp(self.wanted[rows], axis=0).any() else None
            if split is None or not split.gain > least_gain:
                features.append(LEAF)
                leaves.append(rows)
                continue
            left = split.left[self.bins[self.tried.index(split.feature), rows]]
            nodes += [(rows[left], level + 1), (rows[~left], level + 1)]
            features.append(split.feature)
            splits.append(split)
        sets = [split.left for split in splits if split.feature not in self.cuts]
        return Trees(
            sizes=np.array([len(features)], np.int32),
            outputs=np.zeros(1, np.int32),
            features=np.array(features, np.int32),
            thresholds=np.array([self._threshold(split) for split in splits], np.float64),
            missing_left=np.array([split.left[_MISSING] for split in splits], bool),
            category_sets=np.packbits(np.array(sets, bool).reshape(-1, _BINS), axis=1, bitorder="little"),
            values=np.array([self.wanted[rows].mean(axis=0) for rows in leaves]),
            covers=np.array([len(rows) for rows in leaves], np.float64),
            gains=np.zeros(len(self.features)),
        )

    def _threshold(self, split: _Split) -> float:
        if split.feature not in self.cuts:
            return np.nan
        return np.append(self.cuts[split.feature], np.inf)[split.left[:_MISSING].sum() - 1]

    def _best(self, rows: np.ndarray) -> _Split | None:
        """Each feature's bins are lined up twice, with missing values last and first, and cut at the best place."""
        centred, shape = self.wanted[rows] - self.wanted[rows].mean(axis=0), (len(self.tried), _BINS)
        cells = (self.bins[:, rows] + _BINS * np.arange(shape[0])[:, None]).ravel()
        counts = np.bincount(cells, minlength=shape[0] * _BINS).reshape(shape)
        sums = np.array([np.bincount(cells, np.tile(one, shape[0]), counts.size).reshape(shape) for one in centred.T])
        leading = sums[np.square(centred).sum(axis=0).argmax()] / np.maximum(counts, 1)
        numeric = np.array([index in self.cuts for index in self.tried], bool)[:, None]
        lined = np.argsort(np.where(numeric, np.arange(_BINS), np.where(counts, leading, np.inf)), 1, kind="stable")
        best = None
        for order in (lined, np.where(numeric, np.roll(lined, 1, axis=1), lined)) if self.tried else ():
            before = np.take_along_axis(counts, order, 1).cumsum(axis=1)
            squares = np.square(np.take_along_axis(sums, order[None], 2).cumsum(axis=2)).sum(axis=0)
            allowed = (np.minimum(before, len(rows) - before) >= self.least_rows) & ~(numeric & (order == _MISSING))
            gains = np.where(allowed, squares * len(rows) / np.maximum(before * (len(rows) - before), 1), 0)
            gains[gains.max(axis=1) > self.ceilings] = 0
            place, last = np.unravel_index(gains.argmax(), shape)
            if best is None or gains[place, last] > best.gain:
                left = np.isin(np.arange(_BINS), order[place, : last + 1])
                best = _Split(gains[place, last], self.tried[place], left)
        return best
