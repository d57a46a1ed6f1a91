"""All that a report shows of a model on some rows. It holds aggregates alone, so it can be stored with the model."""

import time
from dataclasses import dataclass, field, replace

import numpy as np

from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import Evaluation, class_plots
from silvics.cluster.rows.sampling import Sample, sample
from silvics.ensembles.data import Batch, Source
from silvics.ensembles.diagnostics import ClassPlots, ResidualGrid, ResidualPlots
from silvics.ensembles.explain import importance
from silvics.ensembles.explain.dependence import Dependence, dependence
from silvics.ensembles.explain.learning import curve_members, learning_curve
from silvics.ensembles.explain.surrogate import FEWEST_ROWS, Surrogate, surrogate
from silvics.ensembles.metrics import Tally, measure
from silvics.ensembles.model import Model
from silvics.ensembles.records import record
from silvics.ensembles.trees.ensemble import TreeEnsemble

STUDY_FILE = "study.silvics"
_SHUFFLED_COLUMNS, _SHUFFLED_ROWS = 40, 2000
_VARIED_COLUMNS, _VARIED_ROWS = 6, 150
_SHAP_ROWS, _SHAP_WORK = 512, 3e8


@record
@dataclass(frozen=True, eq=False)
class Study:
    """`split` names the rows, of which `rows` were sampled. Any `evaluation` is of them all, and has no plots itself.

    `importance` is by measure: permutation, and shap or path. `learning` has the `members`, then a curve by split.
    """

    split: str
    rows: int
    evaluation: Evaluation | None
    plots: ClassPlots | ResidualGrid
    rows_a_second: int
    importance: dict[str, dict[str, float]] = field(default_factory=dict)
    dependences: tuple[Dependence, ...] = ()
    surrogate: Surrogate | None = None
    learning: dict[str, np.ndarray] = field(default_factory=dict)


def study(
    model: Model,
    source: Source,
    split: str,
    compute: Compute,
    *,
    evaluation: Evaluation | None = None,
    training: Source | None = None,
    refitted: Model | None = None,
) -> Study:
    """Given its `training` rows, the learning curve shows those too. A `refitted` model is the one to be explained.

    Whatever needs the truth is still measured on `model`, which has not seen the rows.
    """
    samples = {split: sample(model, source, compute, labelled=True)}
    probe, truth = samples[split]
    members = curve_members(model)
    if training is not None and members:
        samples = {"train": sample(model, training, compute, labelled=True), **samples}
    learning = {name: learning_curve(*rows) for name, rows in samples.items() if members}
    measures = {}
    if not np.isnan(measure(model.target, truth, probe.predictions, "loss")):
        columns = probe.likeliest(_SHUFFLED_COLUMNS)
        measures["permutation"] = importance.by_permutation(probe.head(_SHUFFLED_ROWS), truth, columns)
    plots = plots_of(evaluation) if evaluation else _sampled_plots(samples[split])
    if refitted is not None and refitted is not model:
        probe = sample(refitted, source, compute).probe
    if isinstance(probe.model.predictor, TreeEnsemble):
        method, sizes = importance.by_affordable_contribution(probe.head(_SHAP_ROWS), _SHAP_WORK)
        measures[method] = sizes
    leading = list(next(reversed(measures.values()), ()))[:_VARIED_COLUMNS]
    return Study(
        split=split,
        rows=len(truth.y),
        evaluation=evaluation and replace(evaluation, plots=None),
        plots=plots,
        rows_a_second=rows_a_second(probe.model, probe.batch),
        importance=measures,
        dependences=tuple(dependence(probe, name, rows=_VARIED_ROWS) for name in leading),
        surrogate=surrogate(probe) if len(probe.batch) >= FEWEST_ROWS else None,
        learning={"members": np.array(members), **learning} if members else {},
    )


def plots_of(evaluation: Evaluation) -> ClassPlots | ResidualGrid:
    assert evaluation.plots is not None
    return ResidualGrid.of(evaluation.plots) if isinstance(evaluation.plots, ResidualPlots) else evaluation.plots


def _sampled_plots(rows: Sample) -> ClassPlots | ResidualGrid:
    probe, truth = rows
    if probe.model.target.classes is None:
        return ResidualGrid.of(ResidualPlots(truth.y, probe.predictions, truth.weights))
    return class_plots(Tally.of(probe.model.target, truth, probe.predictions, ["auc", "f1"]))


def rows_a_second(model: Model, batch: Batch) -> int:
    """On one thread, without reading. The better of two leaves out what a first call compiles."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        model.predict(batch)
        seconds.append(time.perf_counter() - start)
    return round(len(batch) / min(seconds))
