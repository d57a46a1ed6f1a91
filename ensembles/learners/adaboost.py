"""AdaBoost by reweighting: SAMME for classes, and Drucker's R2 for numbers.

A state's margins hold the rows' weights, and a round's figures are its tree's say, the largest error and the total
weight before the round. So replaying a round needs nothing from other participants.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from silvics.ensembles.encoding.design import Encoding
from silvics.ensembles.encoding.table import Table
from silvics.ensembles.exact import exps, logs, stream
from silvics.ensembles.learners import rounds
from silvics.ensembles.learners.learner import Learnt
from silvics.ensembles.learners.rounds import Round, State, add_round, chunks, recorded, resumed, totals, visit
from silvics.ensembles.learners.sizes import largest_in, sizes_of
from silvics.ensembles.settings import AdaBoost
from silvics.ensembles.site import Site, all_max
from silvics.ensembles.threads import Crew
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.synced.finished import finished
from silvics.ensembles.trees.synced.grower import Grower
from silvics.ensembles.trees.synced.room import Rules
from silvics.ensembles.trees.synced.state import SPLIT

_STAGE = "boosting"
_PERFECT = 1e-10  # an error this small counts as none, and bounds the tree's say


def bytes_per_row(settings: AdaBoost, features: int) -> int:
    return rounds.bytes_per_row(features)


def _depth(settings: AdaBoost, classes: int) -> int:
    """By default just deep enough to name every class."""
    return settings.max_depth or ((classes - 1).bit_length() if classes else 3)


class _Reweighter:
    def __init__(self, site: Site, table: Table, crew: Crew, settings: AdaBoost) -> None:
        self.group, self.crew, self.settings, self.rows = site.group, crew, settings, table.rows
        self.classes, self.states = len(table.encoding.target.classes or ()), rounds.states_of(table, 1)
        rules = Rules(_depth(settings, self.classes), None, len(table.encoding.layout), settings.min_samples_leaf)
        self.grower = Grower(site, table, crew, rules, planes=self.classes if self.classes > 2 else 1)
        self.pairs = [state.pairs[0] for state in self.states]
        for state, rows in zip(visit(self.states), self.grower.rows):
            np.greater(state.shard.weights, 0, out=rows.active)
        weight, total = totals(self.group, self.states, _weighted_targets, 2)
        self.centre = 0.0 if self.classes else total / weight

    def grow(self, number: int) -> Round:
        sizes = sizes_of(self.group, self.crew, visit(self.states), 1, self.rows, self._gradients)[0]
        tree = self.grower.grow(self.pairs, sizes, stream(self.settings.random_state, number))
        worst = 1.0
        if not self.classes:
            local = [self._errors(state, rows).max() for state in visit(self.states) for rows in chunks(state)]
            worst = float(all_max(self.group, np.array([max(local, default=0.0)]))[0]) or 1.0

        def terms(state: State, rows: slice) -> list[np.ndarray]:
            return [state.margins[0, rows], state.margins[0, rows] * self._losses(state, rows, worst)]

        weight, wrong = totals(self.group, self.states, terms, 2)
        error = min(max(wrong / weight, _PERFECT), 1 - _PERFECT)
        say = self.settings.learning_rate * float(logs((1 - error) / error * max(self.classes - 1, 1)))
        return Round((tree.view(np.uint8),), (say, worst, weight, error))

    def reweight(self, states: list[State], done: Round) -> None:
        """Rows that the tree got right shrink by its say, which is the same as growing the others."""
        say, worst, weight, _ = done.figures
        for state in visit(states):
            for rows in chunks(state):
                losses = self._losses(state, rows, worst)
                if self.classes:
                    state.margins[0, rows] *= (exps(np.array([-say, 0.0])) / weight).take(losses.view(np.uint8))
                else:
                    state.margins[0, rows] *= exps((losses - 1) * say) / weight
            state.applied += 1

    def _gradients(self, state: State, start: int, stop: int) -> np.ndarray:
        """Splits on these reduce weighted Gini impurity, or squared error."""
        rows = slice(start, stop)
        weights, y, pairs = state.margins[0, rows], state.shard.y[rows], state.pairs.reshape(-1, 2)[rows]
        pairs[:, 0] = weights if self.classes > 2 else weights * (1 - 2 * y if self.classes else self.centre - y)
        pairs[:, 1] = weights
        return largest_in(state, start, stop)

    def _errors(self, state: State, rows: slice) -> np.ndarray:
        return np.abs(state.steps[0, rows] + self.centre - state.shard.y[rows]) * (state.shard.weights[rows] > 0)

    def _losses(self, state: State, rows: slice, worst: float) -> np.ndarray:
        """Each row's loss under the latest tree, from 0 to 1. For classes it is a bool."""
        if self.classes:
            votes = state.steps[0, rows]
            return (votes if self.classes > 2 else votes > 0) != state.shard.y[rows]
        errors, loss = self._errors(state, rows) / worst, self.settings.loss
        return errors if loss == "linear" else errors * errors if loss == "square" else 1 - exps(-errors)


def _weighted_targets(state: State, rows: slice) -> list[np.ndarray]:
    return [state.shard.weights[rows], state.shard.weights[rows] * state.shard.y[rows]]


def _reset(state: State) -> None:
    state.margins[0] = state.shard.weights


def train(site: Site, table: Table, settings: AdaBoost) -> None:
    with Crew(site.threads) as crew:
        learner = _Reweighter(site, table, crew, settings)
        if site.group.rank == 0 and "centre" not in site.journal:
            site.record("centre", learner.centre)
        history = resumed(site, learner.states, _STAGE, _reset)
        for number in range(settings.n_estimators):
            site.announce(_STAGE, number, settings.n_estimators)
            if number < len(history):
                done, behind = history[number], [at for at, s in enumerate(learner.states) if s.applied == number]
                learner.grower.replay(done.trees[0].view(SPLIT), learner.pairs, behind)
                learner.reweight([learner.states[at] for at in behind], done)
            else:
                learner.reweight(learner.states, done := learner.grow(number))
                add_round(site, _STAGE, history, done)
            if done.figures[0] <= 0 or done.figures[3] <= _PERFECT:
                break
        site.announce(_STAGE, number + 1, number + 1)


def assemble(journal: Mapping[str, Any], encoding: Encoding, settings: AdaBoost) -> Learnt:
    """A useless tree is dropped, unless it is the only one. Classes' margins are the says of the trees that vote so."""
    history, classes = recorded(journal, _STAGE), len(encoding.target.classes or ())
    kept = [done for done in history if done.figures[0] > 0] or history
    says = np.array([max(done.figures[0], _PERFECT) for done in kept])
    trees = finished([done.trees[0] for done in kept], np.zeros(len(kept)), encoding.layout)
    by_leaf = np.repeat(says, (trees.sizes + 1) // 2)[:, None]
    if classes > 2:
        values, link = by_leaf * (trees.values == np.arange(classes)), "softmax"
    elif classes:
        values, link = np.where(trees.values > 0, by_leaf, -by_leaf), "logistic"
    else:
        values, link = trees.values + journal["centre"], "median"
    predictor = TreeEnsemble(replace(trees, values=values), np.zeros(values.shape[1]), link, says)
    curves = {"rounds": np.arange(1, len(kept) + 1), "weighted_error": np.array([done.figures[3] for done in kept])}
    return Learnt(predictor, {"max_depth": _depth(settings, classes), "n_estimators": len(kept)}, curves=curves)
