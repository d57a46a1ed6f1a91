"""A search as it will be run: its method, space and budget, and the rule that its trials are judged by."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from silvics.ensembles.digests import digest
from silvics.ensembles.encoding.target import Target, Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.exact import stream, total
from silvics.ensembles.metrics import higher_is_better, measure, metric_name
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.settings import Bagging, Boosting
from silvics.ensembles.tuning.findings import Findings, Rule, Trial
from silvics.ensembles.tuning.search import MOST_TRIALS, USUAL_TOLERANCE, Search
from silvics.ensembles.tuning.space import GRID_AXES, Range, Space, given_space, own_space

_USUAL_TRIALS = 50
_MOST_GRID_POINTS = 100_000


class Agenda:
    """A search, checked against a recipe, with all that was left open decided.

    A search of the learner's own space `tries_untuned` settings first: a trial that sets no parameter.
    """

    def __init__(self, recipe: Recipe, search: Search, rows: int) -> None:
        _check(recipe, search)
        self.recipe, self.search, self.seed = recipe, search, recipe.settings.random_state
        self.tries_untuned = search.space is None
        rounds_vary = self.tries_untuned and "n_estimators" not in recipe.params
        if isinstance(recipe.settings, Boosting) and not rounds_vary:
            self.recipe = self.recipe_of({"early_stopping": False})
        self.method = search.method or ("random" if search.folds else "tpe")
        self.space = self._space(rows)
        self.count = search.trials or (MOST_TRIALS if search.timeout or self.method == "grid" else _USUAL_TRIALS)
        points = math.prod(math.inf if isinstance(one, Range) else len(one) for one in self.space.values())
        if self.method == "grid" and points > (_MOST_GRID_POINTS if search.trials or search.timeout else MOST_TRIALS):
            raise InputError(f"The grid has {points:,} points, which is too many. Shrink it, or search at random.")
        if (whole := points + self.tries_untuned) <= self.count:  # any other method would only repeat itself
            self.method, self.count = "grid", int(whole)

    def _space(self, rows: int) -> Space:
        kind, fixed, given = self.recipe.learner, self.recipe.params, self.search.space
        if given is None:
            free = [(name, one) for name, one in own_space(kind, rows).items() if name not in fixed]
            space = dict(free[:GRID_AXES] if self.method == "grid" else free)
        else:
            space = given_space(kind, fixed, given, rebins=bool(self.search.folds))
        if not space:
            raise InputError("There is nothing to search: every parameter is set. Free one, or give a space.")
        if self.method == "grid":
            return {name: one.points() if isinstance(one, Range) else one for name, one in space.items()}
        return space

    @property
    def key(self) -> str:
        return digest((self.recipe, self.search.model_dump(exclude={"space"}), repr(self.space)))

    def recipe_of(self, params: Mapping[str, Any]) -> Recipe:
        return replace(self.recipe, params={**self.recipe.params, **params})

    def propose(self, first: int, past: Sequence[tuple[dict[str, Any], float]], count: int) -> list[dict[str, Any]]:
        """Draws for trials from number `first` on. Optuna is slow to import, so only the participant that asks does."""
        from silvics.ensembles.tuning.proposals import propose

        return propose(self.method, self.space, stream(self.seed, "search", first) % 2**32, past, count)

    def rule(self, target: Target, valid: Truth) -> Rule:
        """A loss has no scale of its own, so its margin is a share of the loss of one prediction for all rows."""
        search = self.search
        metric = metric_name(target, search.metric or ("auc" if len(target.classes or ()) == 2 else "loss"))
        metric = "mae" if metric == "huber" else metric  # Huber's own threshold is only known after training
        margin = USUAL_TOLERANCE if search.tolerance is None else search.tolerance
        if not higher_is_better(metric) and len(valid.y):
            margin *= _loss_of_a_constant(target, valid, metric)
        return Rule(metric, margin, isinstance(self.recipe.settings, Bagging), search.pick)

    def rule_after(self, rule: Rule, trials: Sequence[Trial]) -> Rule:
        """A tolerance that the user stated holds, whatever it costs."""
        return rule.widened(trials) if self.search.tolerance is None else rule

    def findings(self, journal: Mapping[str, Any]) -> Findings:
        trials = tuple(sorted(recorded_trials(journal), key=lambda trial: trial.number))
        rule = self.rule_after(journal["rule"], trials)
        return Findings(self.method, self.search.folds, self.recipe.params, rule, trials)


def recorded_trials(journal: Mapping[str, Any]) -> list[Trial]:
    return [value for value in journal.values() if isinstance(value, Trial)]


def _check(recipe: Recipe, search: Search) -> None:
    settings = recipe.settings
    if recipe.params.get("early_stopping"):
        raise InputError("Trials do not stop early, since their rounds are searched. Remove early_stopping.")
    if isinstance(settings, Boosting) and settings.by_xgboost and not search.folds:
        raise InputError("Only the native engine trains on rows binned once. Remove engine, or search with folds.")
    if search.method == "gp" and not find_spec("torch"):
        raise InputError("Gaussian-process search needs PyTorch. Run `pip install torch`, or use the method tpe.")


def _loss_of_a_constant(target: Target, truth: Truth, metric: str) -> float:
    """Of predicting the mean, or each class's share, for every row. It is 0 if these rows do not define the metric."""
    classes, rows = len(target.classes or ()), len(truth.y)
    terms = [truth.y == label for label in range(classes)] if classes else [truth.y]
    means = np.array([total(term * truth.weights) for term in terms]) / total(truth.weights)
    loss = measure(target, truth, np.tile(means, (rows, 1) if classes else rows), metric)
    return 0.0 if math.isnan(loss) else loss
