"""Global, weighted metrics, from a bounded tally that has the same bits however the rows are cut and merged."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from silvics.ensembles.encoding.target import Target, Truth
from silvics.ensembles.errors import InputError, suggestion
from silvics.ensembles.exact import exact_sum, exps, logs, rounded, total
from silvics.ensembles.ranking import Ranking, Spread, score_keys

RANKED = ("auc", "average_precision")
CLASSIFICATION = (*RANKED, "log_loss", "brier", "accuracy", "f1")
REGRESSION = ("rmse", "mae", "r2")
_OF_LOSS = {
    "log_loss": "log_loss",
    "squared_error": "rmse",
    "absolute_error": "mae",
    "huber": "huber",
    "quantile": "pinball",
    "poisson": "poisson_deviance",
    "gamma": "gamma_deviance",
    "tweedie": "tweedie_deviance",
}
NAMES = tuple(dict.fromkeys(["loss", *CLASSIFICATION, *REGRESSION, *_OF_LOSS.values()]))
_LEAST_PROBABILITY = 2.0**-52

Spreads = dict[tuple[int, bool] | str, Spread]


def higher_is_better(name: str) -> bool:
    return name in (*RANKED, "accuracy", "f1", "r2")


def signed(name: str, value: float) -> float:
    """A metric's value, or a difference of two, turned so that higher is better."""
    return value if higher_is_better(name) else -value


def metric_names(target: Target) -> tuple[str, ...]:
    """The metrics that apply to this target."""
    usual = REGRESSION if target.classes is None else CLASSIFICATION
    return tuple(dict.fromkeys([*usual, _OF_LOSS[target.loss]]))


def metric_name(target: Target, name: str) -> str:
    """Check a user's name for a metric. `loss` stands for the target's own."""
    known = metric_names(target)
    if name == "loss":
        return _OF_LOSS[target.loss]
    if name not in known:
        raise InputError(f"This model has no metric {name!r}.{suggestion(name, known)} Use loss, {', '.join(known)}.")
    return name


def _log_loss(y: np.ndarray, probabilities: np.ndarray, _: Target) -> np.ndarray:
    given = probabilities[np.arange(len(y)), np.maximum(y, 0).astype(np.intp)]
    return -logs(np.maximum(given * (y >= 0), _LEAST_PROBABILITY))


def _brier(y: np.ndarray, probabilities: np.ndarray, _: Target) -> np.ndarray:
    errors = (y < 0) * 1.0
    for label, column in enumerate(probabilities.T):
        errors += np.square(column - (y == label))
    return errors / 2 if probabilities.shape[1] == 2 else errors


def _huber(y: np.ndarray, values: np.ndarray, target: Target) -> np.ndarray:
    errors = np.abs(y - values)
    inner = np.minimum(errors, target.loss_parameter)
    return inner * (errors - inner / 2)


def _pinball(y: np.ndarray, values: np.ndarray, target: Target) -> np.ndarray:
    return (y - values) * (target.loss_parameter - (y < values))


def _poisson(y: np.ndarray, means: np.ndarray, _: Target) -> np.ndarray:
    return np.where(y >= 0, 2 * (y * (logs(y) - logs(means)) - y + means), np.nan)


def _gamma(y: np.ndarray, means: np.ndarray, _: Target) -> np.ndarray:
    return np.where(y > 0, 2 * (logs(means) - logs(y) + y / means - 1), np.nan)


def _tweedie(y: np.ndarray, means: np.ndarray, target: Target) -> np.ndarray:
    one, two = 1 - target.loss_parameter, 2 - target.loss_parameter
    half = y * exps(one * logs(y)) / (one * two) + exps(one * logs(means)) * (means / two - y / one)
    return np.where(y >= 0, 2 * half, np.nan)


TERMS: dict[str, Callable[[np.ndarray, np.ndarray, Target], np.ndarray]] = {
    "log_loss": _log_loss,
    "brier": _brier,
    "accuracy": lambda y, probabilities, _: (probabilities.argmax(axis=1) == y) * 1.0,
    "rmse": lambda y, values, _: np.square(y - values),
    "r2": lambda y, values, _: np.square(y - values),
    "mae": lambda y, values, _: np.abs(y - values),
    "huber": _huber,
    "pinball": _pinball,
    "poisson_deviance": _poisson,
    "gamma_deviance": _gamma,
    "tweedie_deviance": _tweedie,
}
"""Each row's term, for the metrics that follow from a weighted mean. NaN where a target is outside a loss's range."""


def _product(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rounded products and what the rounding lost (Dekker), so that a target far from zero keeps its variance."""
    a_high, b_high = (scaled - (scaled - x) for x in (a, b) for scaled in [x * (2.0**27 + 1)])
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _moments(y: np.ndarray, weights: np.ndarray | None) -> dict[str, np.ndarray]:
    first = [y] if weights is None else _product(weights, y)
    second = [*_product(first[0], y), *(rest * y for rest in first[1:])]
    return {"y": exact_sum(np.concatenate(first)), "y2": exact_sum(np.concatenate(second))}


def _fraction(cells: np.ndarray) -> Fraction:
    return Fraction(sum(cell << (32 * at) for at, cell in enumerate(cells[:-1].tolist())), 1 << 1074)


def confusion_cells(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Each row's place in the flattened confusion matrix."""
    classes = probabilities.shape[1]
    return np.where(y < 0, classes, y).astype(np.int64) * classes + probabilities.argmax(axis=1)


def _sides(label: int, y: np.ndarray, scores: np.ndarray, weights: np.ndarray | None, limit: int) -> Spreads:
    """Where one class's scores lie: on its own rows, and on the others."""
    keys, rows = score_keys(scores), {(label, hit): np.flatnonzero((y == label) == hit) for hit in (True, False)}
    return {side: Spread.of(keys[at], None if weights is None else weights[at], limit) for side, at in rows.items()}


@dataclass(frozen=True, eq=False)
class Tally:
    """Statistics of the `rows` that have weight. `names` maps each metric, as it was asked for, to its own name.

    `judged` holds the classes that AUC, average precision and F1 are averaged over: the positive one of two, or all.
    """

    names: dict[str, str]
    classes: int
    judged: tuple[int, ...]
    rows: int
    sums: dict[str, np.ndarray]
    spreads: Spreads
    finer: dict[int, Ranking] = field(default_factory=dict)

    @staticmethod
    def of(
        target: Target, truth: Truth, predictions: np.ndarray, names: Iterable[str] | None = None, among: int = 1
    ) -> "Tally":
        """A class index below zero is a label that the model never saw, and so gave no probability.

        A tally that is held `among` many takes less room, by ranking scores on a coarser grid.
        """
        wanted = {name: metric_name(target, name) for name in (metric_names(target) if names is None else names)}
        weights: np.ndarray | None
        y, weights = np.asarray(truth.y, np.float64), truth.weights
        if weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            y, weights, predictions = y[kept], weights[kept], predictions[kept]
        weights = None if weights is None or (weights == 1).all() else weights.astype(np.float64)
        classes = 0 if target.classes is None else len(target.classes)
        judged = (target.positive,) if classes == 2 else tuple(range(classes))
        sums = {"weight": exact_sum(np.array([len(y)]) if weights is None else weights)}
        spreads: Spreads = {}
        own = set(wanted.values())
        with np.errstate(all="ignore"):  # a sum that is not finite leaves its metric out
            for name in own & TERMS.keys():
                terms = TERMS[name](y, predictions, target)
                sums[name] = exact_sum(terms if weights is None else terms * weights)
            if "r2" in own:
                sums |= _moments(y, weights)
        if "f1" in own:
            spreads["confusion"] = Spread.of(confusion_cells(y, predictions), weights, classes * (classes + 1))
        for label in judged if own.intersection(RANKED) else ():
            limit = min(max(2**19 // (classes * among), 2**9), 2**16)
            spreads |= _sides(label, y, predictions[:, label], weights, limit)
        return Tally(wanted, classes, judged, len(y), sums, spreads)

    @staticmethod
    def merged(parts: Sequence["Tally"]) -> "Tally":
        """The tally of all rows of one or more parts with the same metrics."""
        first = parts[0]
        if len(parts) == 1:
            return first
        sums = {name: np.add.reduce([part.sums[name] for part in parts]) for name in first.sums}
        spreads = {name: Spread.merged([part.spreads[name] for part in parts]) for name in first.spreads}
        return replace(first, rows=sum(part.rows for part in parts), sums=sums, spreads=spreads)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally.merged([self, other])

    def metrics(self) -> dict[str, float]:
        """Those that these rows define: AUC needs both sides of a class, and R² a target that varies."""
        values = {asked: self._value(name) for asked, name in self.names.items()} if self.rows else {}
        return {name: value for name, value in values.items() if math.isfinite(value)}

    def _value(self, name: str) -> float:
        if name in RANKED:
            return _average([getattr(ranking, name)() for ranking in self.rankings.values()])
        if name == "f1":
            return _average([2 * self.confusion[label, label] / both for label, both in self.involved.items()])
        if name == "r2":
            return 1 - self.mean(name) / self.variance if self.variance else math.nan
        return math.sqrt(self.mean(name)) if name == "rmse" else self.mean(name)

    @cached_property
    def weight(self) -> float:
        return rounded(self.sums["weight"])

    def mean(self, name: str) -> float:
        """The weighted mean of a metric's terms, or of the target, `y`."""
        return rounded(self.sums[name]) / self.weight

    @cached_property
    def variance(self) -> float:
        if math.isnan(self.mean("y2")):
            return math.nan
        weight, first, second = (_fraction(self.sums[name]) for name in ("weight", "y", "y2"))
        variance = second / weight - (first / weight) ** 2
        return float(variance) if variance * 2**100 > second / weight else 0.0  # all that `_moments` can lose

    @cached_property
    def rankings(self) -> dict[int, Ranking]:
        """For each judged class that has rows on both sides."""
        every = {label: self._ranking(label) for label in self.judged}
        return {label: ranking for label, ranking in every.items() if ranking.defined} | self.finer

    @cached_property
    def crowded(self) -> dict[int, Ranking]:
        """The rankings that a bounded grid leaves in doubt: most scores in a sliver, and many others far from it."""
        rankings = self.rankings if self.names.keys() & RANKED else {}
        return {label: ranking for label, ranking in rankings.items() if ranking.crowded.any()}

    def close_up(self, truth: Truth, predictions: np.ndarray) -> "Tally":
        """Of those among some of this tally's rows that lie in crowded cells. Their sum is for `refined`."""
        spreads: Spreads = {}
        for label, ranking in self.crowded.items():
            scores, limit = predictions[:, label], self.spreads[label, True].limit
            rows = np.flatnonzero(ranking.crowded[ranking.cells(scores)] & (truth.weights > 0))
            spreads |= _sides(label, truth.y[rows], scores[rows], truth.weights[rows], limit)
        return Tally({}, self.classes, tuple(self.crowded), 0, {}, spreads)

    def refined(self, close_up: "Tally") -> "Tally":
        finer = {label: ranking.refined(close_up._ranking(label)) for label, ranking in self.crowded.items()}
        return replace(self, finer=self.finer | finer)

    def _ranking(self, label: int) -> Ranking:
        return Ranking.of(self.spreads[label, True], self.spreads[label, False])

    @cached_property
    def confusion(self) -> np.ndarray:
        """Weight by true class, with unseen labels in a last row, and by predicted class."""
        spread = self.spreads["confusion"]
        return np.bincount(spread.keys, spread.weights.values(), spread.limit).reshape(-1, self.classes)

    @cached_property
    def involved(self) -> dict[int, float]:
        """The true weight plus the predicted weight of each judged class that has any."""
        matrix = self.confusion
        both = {label: total(np.concatenate([matrix[label], matrix[:, label]])) for label in self.judged}
        return {label: weight for label, weight in both.items() if weight}


def measure(target: Target, truth: Truth, predictions: np.ndarray, name: str) -> float:
    """One metric of rows that are all at hand, or NaN if they do not define it."""
    return Tally.of(target, truth, predictions, [name]).metrics().get(name, math.nan)


def _average(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values) if values else math.nan
