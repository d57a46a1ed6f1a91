"""How much each of the user's columns matters, by three measures. Each gives the columns with the greatest first."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import SupportsFloat

import numpy as np

from silvics.ensembles.encoding.target import Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.explain.contributions import Explainer, Method, trees_of
from silvics.ensembles.explain.probe import Probe, steady_loss
from silvics.ensembles.metrics import measure, metric_name, signed
from silvics.ensembles.model import Model

_FEWEST_ROWS = 100


def _ranked(names: Iterable[str], values: Iterable[SupportsFloat]) -> dict[str, float]:
    return dict(sorted(zip(names, map(float, values)), key=lambda pair: -pair[1]))


def by_gain(model: Model) -> dict[str, float]:
    """Each column's share of the gain of all splits."""
    encoder, gains = model.encoder, trees_of(model, "gains").trees.gains
    sums = np.bincount([feature.column for feature in encoder.features], gains, len(encoder.columns))
    return _ranked((column.name for column in encoder.columns), sums / (sums.sum() or 1.0))


def by_permutation(
    probe: Probe, truth: Truth, columns: Sequence[str], metric: str = "loss", repeats: int = 1
) -> dict[str, float]:
    """How much worse a metric gets when a column is shuffled among the rows. `loss` is the model's steady one."""
    target, rows = probe.model.target, len(probe.batch)
    metric = steady_loss(probe.model) if metric == "loss" else metric_name(target, metric)
    score = partial(measure, target, truth.take(slice(rows)), name=metric)
    if np.isnan(before := score(probe.predictions)):
        raise InputError(f"These rows do not define the metric {metric!r}. Choose another, or give more rows.")
    orders = [np.argsort(uniforms(stream(0, "shuffle", repeat), np.arange(rows))) for repeat in range(repeats)]
    rises = (
        np.mean([signed(metric, before - score(probe.shuffled(name, order))) for order in orders]) for name in columns
    )
    return _ranked(columns, rises)


def by_contribution(probe: Probe, method: Method) -> dict[str, float]:
    """The mean size of a column's contributions, averaged over the classes if there are many."""
    explainer = Explainer(probe.model, method)
    sizes = np.abs(explainer.contributions(probe.batch, probe.threads)).mean(axis=(0, 1))
    return _ranked(explainer.columns, sizes)


def by_affordable_contribution(probe: Probe, work: float) -> tuple[Method, dict[str, float]]:
    """Exact SHAP on as many rows as this much work allows, or path contributions if those are too few."""
    rows = int(work // max(Explainer(probe.model).work, 1))
    if rows < min(_FEWEST_ROWS, len(probe.batch)):
        return "path", by_contribution(probe, "path")
    return "shap", by_contribution(probe.head(rows), "shap")
