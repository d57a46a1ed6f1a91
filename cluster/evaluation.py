"""Measuring models on labelled rows: alone, against each other, and member by member."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from silvics.cluster.compute import Compute
from silvics.cluster.predicting import Labelled, Passes, Predicted
from silvics.cluster.rows.portions import shares
from silvics.ensembles.data import Source
from silvics.ensembles.diagnostics import ClassCurves, ClassPlots, ResidualPlots
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.encoding.values import codes
from silvics.ensembles.errors import InputError
from silvics.ensembles.metrics import Tally, higher_is_better, metric_name
from silvics.ensembles.model import Model
from silvics.ensembles.records import record
from silvics.ensembles.site import Piece
from silvics.ensembles.staged import Stages, StageTallies, ensemble_of
from silvics.ensembles.uncertainty import Influence, Scatter

_CLOSE_UPS = 3  # the most passes that look into crowded scores


@record
@dataclass(frozen=True, eq=False)
class Evaluation:
    """Metrics of `rows` rows, with 95% intervals. `rows_left_out` more had no target or no weight.

    `unseen_labels` of the rows have a label that the model does not know. They count as mistakes.
    """

    rows: int
    rows_left_out: int
    unseen_labels: int
    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    plots: ClassPlots | ResidualPlots | None = None

    def as_json(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("rows", "rows_left_out", "unseen_labels")}
        return counts | {"metrics": self.metrics, "intervals": {k: list(v) for k, v in self.intervals.items()}}


@record
@dataclass(frozen=True)
class Gain:
    """How much better the challenger is on a metric, whichever way that runs, with an interval."""

    value: float
    standard_error: float
    low: float
    high: float


@record
@dataclass(frozen=True, eq=False)
class Comparison:
    """`gains` is by metric, `loss` included. It lacks those that the rows do not define, and all for a single group."""

    challenger: Evaluation
    holder: Evaluation
    gains: dict[str, Gain]


def evaluate(
    model: Model, source: Source, compute: Compute, *, key: str | None = None, detail: bool = True
) -> Evaluation:
    """Without `detail` there are no intervals or plots. Intervals treat the rows that share a `key` as one draw."""
    return evaluate_all([model], source, compute, key=key, detail=detail)[0]


def evaluate_all(
    models: Sequence[Model], source: Source, compute: Compute, *, key: str | None = None, detail: bool = True
) -> list[Evaluation]:
    """`evaluate` for several models, reading the rows once for all."""
    passes = Passes(Labelled(models, key), source, compute, several=detail)
    tallies, evaluations = _first_pass(passes, source.rows)
    return _second_pass(passes, tallies, evaluations, paired=False)[0] if detail else evaluations


def compare(
    challenger: Model,
    holder: Model,
    source: Source,
    compute: Compute,
    *,
    key: str | None = None,
    confidence: float = 0.95,
) -> Comparison:
    """A paired comparison on the same rows. Both are measured by the challenger's loss, weights and positive class."""
    passes = Passes(Labelled([challenger, _judged_as(holder, challenger.target)], key), source, compute, several=True)
    (ours, theirs), (scatter,) = _second_pass(passes, *_first_pass(passes, source.rows), paired=True)
    gains = {}
    for name, error in scatter.errors().items():
        value = (ours.metrics[name] - theirs.metrics[name]) * (1 if higher_is_better(name) else -1)
        margin = scatter.reach(confidence) * error
        gains[name] = Gain(value, error, value - margin, value + margin)
    own = metric_name(challenger.target, "loss")
    return Comparison(ours, theirs, gains | ({"loss": gains[own]} if own in gains else {}))


def stages(model: Model, source: Source, compute: Compute, metric: str = "loss") -> Stages:
    """A metric after each member of an ensemble, and for each member alone."""
    labelled, metric = Labelled([model]), metric_name(model.target, metric)
    ensemble_of(model)
    labelled.check(source)
    return reduce(add, compute.map_pieces(_staged, shares(source, compute), (labelled, metric))).stages(metric)


def _staged(shared: tuple[Labelled, str], piece: Piece) -> StageTallies:
    labelled, metric = shared
    model = labelled.models[0]
    return reduce(add, (StageTallies.of(model, batch, truth, metric) for _, batch, (truth,) in labelled.batches(piece)))


def _judged_as(model: Model, other: Target) -> Model:
    target = model.target
    if target.name != other.name or (target.classes is None) != (other.classes is None):
        raise InputError("The two models predict different things. Compare models with one target and one task.")
    target = replace(target, loss=other.loss, loss_parameter=other.loss_parameter, weight=other.weight)
    if other.classes is not None and (positive := int(codes(other.classes, target.classes)[other.positive])) >= 0:
        target = replace(target, positive=positive)
    return replace(model, target=target)


def _tallied(targets: Sequence[Target], rows: Predicted) -> list[Any]:
    """Each model's tally, then each one's count of unseen labels."""
    tallies = [Tally.of(*of_model) for of_model in zip(targets, rows.truths, rows.predictions)]
    unseen = [np.count_nonzero((truth.y < 0) & (truth.weights > 0)) for truth in rows.truths]
    return [*tallies, np.array(unseen) * [target.classes is not None for target in targets]]


def _close_ups(tallies: Sequence[Tally], rows: Predicted) -> list[Any]:
    return list(map(Tally.close_up, tallies, rows.truths, rows.predictions))


def _first_pass(passes: Passes, rows: int) -> tuple[list[Tally], list[Evaluation]]:
    targets = [model.target for model in passes.labelled.models]
    *tallies, unseen = passes.sum(partial(_tallied, targets))
    for target, tally, strange in zip(targets, tallies, unseen):
        if not tally.rows:
            raise InputError(f"No row has both a value of {target.name!r} and a weight. Give labelled data.")
        if strange == tally.rows:
            raise InputError(f"The model knows none of the labels in {target.name!r}. Spell them as in training.")
    for _ in range(_CLOSE_UPS):
        if any(tally.crowded for tally in tallies):
            tallies = list(map(Tally.refined, tallies, passes.sum(partial(_close_ups, tallies))))
    found = zip(tallies, unseen.tolist())
    return tallies, [Evaluation(tally.rows, rows - tally.rows, strange, tally.metrics()) for tally, strange in found]


def _detailed(influences: Sequence[Influence], paired: bool, rows: Predicted) -> list[Any]:
    """Each model's sample of residuals, then each one's scatter, then if `paired` that of their difference."""
    each = list(zip(influences, rows.truths, rows.predictions))
    samples = [
        ResidualPlots.of(truth, predictions, rows.start, influence.tally.rows) if predictions.ndim == 1 else 0
        for influence, truth, predictions in each
    ]
    moves = [(influence.of(truth, predictions), truth.weights > 0) for influence, truth, predictions in each]
    if paired:
        (ours, counted), (theirs, _) = moves
        moves.append(({name: ours[name] - theirs[name] for name in ours if name in theirs}, counted))
    return [*samples, *(Scatter.of(by_metric, counted, rows.groups) for by_metric, counted in moves)]


def _second_pass(
    passes: Passes, tallies: list[Tally], evaluations: list[Evaluation], *, paired: bool
) -> tuple[list[Evaluation], list[Scatter]]:
    """A row's influence on AUC depends on all other rows, so intervals need the finished tallies."""
    influences = [Influence(model.target, tally) for model, tally in zip(passes.labelled.models, tallies)]
    sums, count = passes.sum(partial(_detailed, influences, paired)), len(tallies)
    detailed = [
        replace(evaluation, intervals=scatter.intervals(evaluation.metrics), plots=sample or class_plots(tally))
        for evaluation, tally, sample, scatter in zip(evaluations, tallies, sums, sums[count:])
    ]
    return detailed, sums[2 * count :]


def class_plots(tally: Tally) -> ClassPlots:
    return ClassPlots(tuple(ClassCurves.of(*pair) for pair in tally.rankings.items()), tally.confusion)
