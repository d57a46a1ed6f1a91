"""An ensemble member by member: the metric after each, and each one's own."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.target import Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.kernels import kernel
from silvics.ensembles.metrics import Tally
from silvics.ensembles.model import Model
from silvics.ensembles.records import record
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.links import linked

_CELLS, _FEWEST_ROWS = 2**22, 1024  # rows are taken a few at a time, since each holds a leaf for every tree


@record
@dataclass(frozen=True, eq=False)
class Stages:
    """`together[k]` is the metric of the first k + 1 members, and `alone[k]` that of member k by itself.

    A member is a tree, or a round of one tree a class. A boosted one by itself is its step from the starting value.
    """

    metric: str
    rows: int
    together: np.ndarray
    alone: np.ndarray

    def as_json(self) -> dict[str, Any]:
        curves = {name: getattr(self, name).tolist() for name in ("together", "alone")}
        return {"metric": self.metric, "rows": self.rows, **curves}


@dataclass(frozen=True, eq=False)
class StageTallies:
    """Mergeable statistics of one metric, for the ensemble after each member and for that member alone."""

    pairs: list[tuple[Tally, Tally]]

    @staticmethod
    def of(model: Model, batch: Batch, truth: Truth, metric: str) -> "StageTallies":
        ensemble = ensemble_of(model)
        step, among = max(_CELLS // len(ensemble.trees), _FEWEST_ROWS), len(members_of(ensemble))

        def tallied(start: int) -> "StageTallies":
            rows = np.arange(start, min(start + step, len(batch)))
            known = truth.take(rows)
            tallies = (
                Tally.of(model.target, known, predictions, [metric], among)
                for pair in staged_predictions(model, batch.take(rows))
                for predictions in pair
            )
            return StageTallies(list(zip(tallies, tallies)))

        return sum(map(tallied, range(step, len(batch), step)), tallied(0))

    def __add__(self, other: "StageTallies") -> "StageTallies":
        return StageTallies([(a + c, b + d) for (a, b), (c, d) in zip(self.pairs, other.pairs)])

    def stages(self, metric: str) -> Stages:
        values = np.array([[tally.metrics().get(metric, np.nan) for tally in pair] for pair in self.pairs])
        if np.isnan(values).any():
            raise InputError(f"These rows do not define the metric {metric!r}. Choose another, or give more rows.")
        return Stages(metric, self.pairs[0][0].rows, values[:, 0].copy(), values[:, 1].copy())


def ensemble_of(model: Model) -> TreeEnsemble:
    if not isinstance(model.predictor, TreeEnsemble) or not len(model.predictor.trees):
        raise InputError("This model has no trees to measure one by one. Evaluate it as a whole.")
    return model.predictor


def members_of(ensemble: TreeEnsemble) -> list[np.ndarray]:
    """The trees of each member. Those of one round add to rising outputs."""
    outputs = ensemble.trees.outputs
    return np.split(np.arange(len(outputs)), np.flatnonzero(np.diff(outputs) <= 0) + 1)


def staged_predictions(
    model: Model, batch: Batch, counts: Collection[int] | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each member in turn, or those at these `counts`: the predictions of the ensemble up to it, and its own."""
    ensemble, offsets = ensemble_of(model), model.offsets(batch)
    trees, leaves = ensemble.trees, ensemble.leaves(model.encoder, batch)
    start = np.tile(ensemble.base, (len(batch), 1)) + (0 if offsets is None else offsets[:, None])
    if ensemble.says is not None and ensemble.link == "median":
        values = trees.values[leaves, 0]
        pairs = zip(start.T + running_medians(values, ensemble.says), start.T + values)
        yield from (pair for count, pair in enumerate(pairs, 1) if counts is None or count in counts)
        return
    margins = start.copy()
    for count, member in enumerate(members_of(ensemble), 1):
        own = start.copy()
        for tree in member:
            outputs = slice(trees.outputs[tree], trees.outputs[tree] + trees.values.shape[1])
            step = trees.values.take(leaves[tree], axis=0)
            margins[:, outputs] += step
            own[:, outputs] += step
        if counts is None or count in counts:
            yield linked(ensemble.link, margins, count), linked(ensemble.link, own)


@kernel
def _median_ranks(ranks: np.ndarray, says: np.ndarray, below: np.ndarray, out: np.ndarray) -> None:
    """`ranks` and `out` are (rows, trees). `below` is a Fenwick tree of the say so far by rank, a power of two long."""
    for row in range(ranks.shape[0]):
        said = 0
        for at in range(below.size):
            below[at] = 0
        for tree in range(says.size):
            said += says[tree]
            at = ranks[row, tree] + 1
            while at < below.size:
                below[at] += says[tree]
                at += at & -at
            rank, wanted, step = 0, (said + 1) >> 1, below.size >> 1
            while step:
                if below[rank + step] < wanted:
                    rank += step
                    wanted -= below[rank]
                step >>= 1
            out[row, tree] = rank


def running_medians(values: np.ndarray, says: np.ndarray) -> np.ndarray:
    """The weighted median of the first k + 1 of these (trees, rows) values, in row k."""
    order = np.argsort(np.ascontiguousarray(values.T), axis=1, kind="stable")
    whole = np.ceil(says / max(says.max(), 1e-300) * 2.0**44).astype(np.int64) + 1  # so that each tree has a say
    found = np.empty_like(order)
    _median_ranks(np.argsort(order, axis=1), whole, np.empty(1 << len(says).bit_length(), np.int64), found)
    return np.take_along_axis(values, np.take_along_axis(order, found, axis=1).T, axis=0)
