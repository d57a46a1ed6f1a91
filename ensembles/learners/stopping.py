"""Early stopping on a metric of all participants' held-back rows."""

import math
from collections.abc import Sequence

import numpy as np

from silvics.ensembles.encoding.folds import HELD_BACK
from silvics.ensembles.encoding.target import Target, Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.learners.rounds import Round, State, visit
from silvics.ensembles.metrics import Tally, higher_is_better, metric_name
from silvics.ensembles.site import Group, gather
from silvics.ensembles.trees.links import linked

_LOOKS = 10  # within the patience: a slow run needs no measure at every round


class Judge:
    """Measures the rows of `part` 1, the validation data, or the held-back rows of part 0."""

    def __init__(
        self, group: Group, states: Sequence[State], part: int, target: Target, link: str, scoring: str, patience: int
    ) -> None:
        self.group, self.target, self.link, self.patience = group, target, link, patience
        self.metric, self.stride = metric_name(target, scoring), max(1, patience // _LOOKS)
        self.states = [state for state in states if state.shard.part == part]
        self.rows = [np.flatnonzero(state.shard.folds == HELD_BACK) for state in visit(self.states)]
        self.best, self.best_rounds = -math.inf, 0

    def measure(self) -> float:
        """The metric once the waiting steps are taken."""
        nothing = Truth(np.empty(0), np.empty(0))
        outputs = len(self.target.classes or ()) if self.link == "softmax" else 1
        tallies = (
            []
            if self.states
            else [Tally.of(self.target, nothing, linked(self.link, np.empty((0, outputs))), [self.metric])]
        )
        for state, rows in zip(visit(self.states), self.rows):
            margins = state.margins.take(rows, axis=1) + state.steps.take(rows, axis=1)
            truth = Truth(state.shard.y.take(rows), state.shard.weights.take(rows).astype(np.float64))
            tallies.append(
                Tally.of(self.target, truth, linked(self.link, np.ascontiguousarray(margins.T)), [self.metric])
            )
        metrics = Tally.merged(gather(self.group, Tally.merged(tallies))).metrics()
        if self.metric not in metrics:
            raise InputError(
                f"Early stopping cannot measure {self.metric} on the rows held back for it: they are too few, or too "
                "alike. Raise validation_fraction, pass --valid, or set early_stopping=false."
            )
        return metrics[self.metric]

    def satisfied(self, rounds: int, last: Round) -> bool:
        """Hear of each round in turn, and say whether to stop after it."""
        for value in last.figures:
            signed = value if higher_is_better(self.metric) else -value
            if signed > self.best:
                self.best, self.best_rounds = signed, rounds
        return self.best_rounds > 0 and rounds - self.best_rounds >= self.patience
