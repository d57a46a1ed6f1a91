"""The learning curve: a loss on a sample, as an ensemble grows."""

import numpy as np

from silvics.ensembles.encoding.target import Truth
from silvics.ensembles.explain.probe import Probe, steady_loss
from silvics.ensembles.metrics import measure
from silvics.ensembles.model import Model
from silvics.ensembles.staged import members_of, staged_predictions
from silvics.ensembles.trees.ensemble import TreeEnsemble

_POINTS, _MOST_LEAVES = 24, 2**23


def curve_members(model: Model) -> list[int]:
    """The sizes at which to measure, closer together at the start. There are none unless there are several members."""
    count = len(members_of(model.predictor)) if isinstance(model.predictor, TreeEnsemble) else 0
    return sorted({1 + round((count - 1) * (k / _POINTS) ** 2) for k in range(_POINTS + 1)}) if count > 1 else []


def learning_curve(probe: Probe, truth: Truth) -> np.ndarray:
    model, metric = probe.model, steady_loss(probe.model)
    assert isinstance(model.predictor, TreeEnsemble)
    batch = probe.head(max(_MOST_LEAVES // len(model.predictor.trees), 1)).batch
    truth, stages = truth.take(slice(len(batch))), staged_predictions(model, batch, curve_members(model))
    return np.array([measure(model.target, truth, so_far, metric) for so_far, _ in stages])
