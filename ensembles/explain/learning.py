"""The learning curve: a loss on a sample, as an ensemble grows."""

import numpy as np

from silvics.ensembles.encoding.target import Truth
from silvics.ensembles.explain.probe import Probe
from silvics.ensembles.metrics import Tally, metric_name
from silvics.ensembles.model import Model
from silvics.ensembles.staged import members_of, staged_predictions
from silvics.ensembles.trees.ensemble import TreeEnsemble

_POINTS, _MOST_LEAVES = 24, 2**23


def curve_metric(model: Model) -> str:
    """A few trees of a forest give probabilities of 0, whose log loss would dwarf the rest of the curve."""
    averaged = isinstance(model.predictor, TreeEnsemble) and model.predictor.link == "shares"
    return "brier" if averaged else metric_name(model.target, "loss")


def curve_members(model: Model) -> list[int]:
    """The sizes at which to measure, closer together at the start. None unless there are several members."""
    count = len(members_of(model.predictor)) if isinstance(model.predictor, TreeEnsemble) else 0
    return sorted({1 + round((count - 1) * (k / _POINTS) ** 2) for k in range(_POINTS + 1)}) if count > 1 else []


def learning_curve(probe: Probe, truth: Truth) -> np.ndarray:
    model, metric = probe.model, curve_metric(probe.model)
    assert isinstance(model.predictor, TreeEnsemble)
    batch = probe.head(max(_MOST_LEAVES // len(model.predictor.trees), 1)).batch
    truth = Truth(truth.y[: len(batch)], truth.weights[: len(batch)])
    stages = staged_predictions(model, batch, curve_members(model))
    return np.array(
        [Tally.of(model.target, truth, so_far, [metric]).metrics().get(metric, np.nan) for so_far, _ in stages]
    )
