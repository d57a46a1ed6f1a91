"""The course of a search: ask for a batch of trials, run it, and tell its results in order.

What is asked, and what is pruned, follows only from the seed and from earlier batches. So neither the cluster nor a
resume can change it.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from silvics.ensembles.digests import digest
from silvics.ensembles.encoding.target import Target, Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.exact import stream, total
from silvics.ensembles.metrics import Tally, higher_is_better, metric_name
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.settings import Bagging, Boosting
from silvics.ensembles.site import Site, gather
from silvics.ensembles.tuning.findings import Findings, Rule, Score, Trial
from silvics.ensembles.tuning.search import MOST_TRIALS, Search
from silvics.ensembles.tuning.space import GRID_AXES, Range, Space, given_space, own_space

_USUAL_TRIALS = 50
_MOST_GRID_POINTS = 100_000
_FEWEST_LEADERS = 3

Asked = dict[int, dict[str, Any]]
"""The searched parameters of some trials, by number."""


class Agenda:
    """A search, checked against a recipe, with all that was left open decided."""

    def __init__(self, recipe: Recipe, search: Search, rows: int) -> None:
        settings = recipe.settings
        if recipe.params.get("early_stopping"):
            raise InputError("Trials do not stop early, since their rounds are searched. Remove early_stopping.")
        if getattr(recipe.settings, "by_xgboost", False) and not search.folds:
            raise InputError("Only the native engine trains on rows binned once. Remove engine, or search with folds.")
        if search.method == "gp" and not find_spec("torch"):
            raise InputError("Gaussian-process search needs PyTorch. Run `pip install torch`, or use the method tpe.")
        rounds = {"early_stopping": False} if isinstance(settings, Boosting) else {}
        self.recipe, self.search, self.seed = (
            replace(recipe, params=recipe.params | rounds),
            search,
            settings.random_state,
        )
        self.method = search.method or ("random" if search.folds else "tpe")
        self.space = self._space(rows)
        self.count = search.trials or (MOST_TRIALS if search.timeout or self.method == "grid" else _USUAL_TRIALS)
        points = math.prod(math.inf if isinstance(one, Range) else len(one) for one in self.space.values())
        if self.method == "grid" and points > (_MOST_GRID_POINTS if search.trials or search.timeout else MOST_TRIALS):
            raise InputError(f"The grid has {points:,} points, which is too many. Shrink it, or search at random.")
        if points <= self.count:  # any other method would only repeat itself
            self.method, self.count = "grid", int(points)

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

    def rule(self, target: Target, valid: Truth) -> Rule:
        """A loss has no scale of its own, so its margin is a share of the loss of one prediction for all rows."""
        search, classes = self.search, len(target.classes or ())
        metric = metric_name(target, search.metric or ("auc" if classes == 2 else "loss"))
        metric = "mae" if metric == "huber" else metric  # Huber's own threshold is only known after training
        margin = search.tolerance
        if not higher_is_better(metric) and len(valid.y):
            terms = [valid.y == label for label in range(classes)] if classes else [valid.y]
            means = np.array([total(term * valid.weights) for term in terms]) / total(valid.weights)
            constant = np.tile(means, (len(valid.y), 1) if classes else len(valid.y))
            margin *= Tally.of(target, valid, constant, [metric]).metrics().get(metric, 0.0)
        return Rule(metric, margin, isinstance(self.recipe.settings, Bagging), search.pick)

    def findings(self, journal: Mapping[str, Any]) -> Findings:
        trials = sorted(_recorded(journal), key=lambda trial: trial.number)
        return Findings(self.method, self.search.folds, self.recipe.params, journal["rule"], tuple(trials))


def _recorded(journal: Mapping[str, Any]) -> list[Trial]:
    return [value for value in journal.values() if isinstance(value, Trial)]


class Course:
    """One participant's part in one attempt. `told` holds the trials of the batches before this one."""

    def __init__(self, site: Site, agenda: Agenda, rule: Rule) -> None:
        self.site, self.agenda, self.rule = site, agenda, rule
        self.known = {trial.number: trial for trial in _recorded(site.journal)}
        self.began = time.monotonic() - max((trial.ended for trial in self.known.values()), default=0.0)
        self.told: list[Trial] = []
        if site.group.rank == 0 and "rule" not in site.journal:
            site.record("rule", rule)

    def follow(self, run: Callable[[Asked], Sequence[Trial]]) -> None:
        """`run` returns the trials that all participants found time for."""
        count, size = self.agenda.count, self.agenda.search.batch
        for first in range(0, count, size):
            numbers = range(first, min(first + size, count))
            if not self.known.keys() >= set(numbers):
                self.announce()
                asked = gather(self.site.group, self._ask(numbers) if self.site.group.rank == 0 else {})[0]
                self.known |= {trial.number: trial for trial in (run(asked) if asked else ())}
            if not self.known.keys() >= set(numbers):
                return
            self.told += [self.known[number] for number in numbers]
        self.announce()

    def _ask(self, numbers: range) -> Asked:
        from silvics.ensembles.tuning.proposals import propose

        if self.overdue(numbers[0]):
            return {}
        agenda, merits = self.agenda, [self.rule.merit(trial.score) for trial in self.told]
        ordinary = sorted(merits)[len(merits) // 2] if merits else 0.0  # a pruned trial must not look like a good one
        past = [(t.params, min(merit, ordinary) if t.pruned else merit) for t, merit in zip(self.told, merits)]
        seed = stream(agenda.seed, "search", 0 if agenda.method == "grid" else numbers[0]) % 2**32
        proposed = propose(agenda.method, agenda.space, seed, past, len(numbers))
        return {number: params for number, params in zip(numbers, proposed) if number not in self.known}

    def overdue(self, number: int) -> bool:
        """The first trial always runs to its end, so that there is one to pick."""
        return number > 0 and time.monotonic() - self.began >= (self.agenda.search.timeout or math.inf)

    def is_poor(self, steps: Sequence[Score]) -> bool:
        """Whether a trial has overfitted already, or lags all the best trials at this point, and is no top scorer."""
        rule, at, score = self.rule, len(steps) - 1, steps[-1]
        finished = sorted((t for t in self.told if not t.pruned), key=lambda trial: -rule.merit(trial.score))
        if len(finished) < 2 * _FEWEST_LEADERS:
            return False
        leaders = finished[: max(_FEWEST_LEADERS, len(finished) // 4)]
        lags = all(rule.merit(score) < rule.merit(leader.steps[at]) for leader in leaders)
        spoilt = rule.pick == "sweet-spot" and rule.excess(score) > 0 and not all(rule.excess(t.score) for t in leaders)
        return (lags or spoilt) and any(rule.signed(t.steps[at].valid - score.valid) > 0 for t in finished)

    def finish(self, number: int, params: dict[str, Any], steps: Sequence[Score], pruned: bool, records: bool) -> Trial:
        self.known[number] = trial = Trial(number, params, tuple(steps), pruned, time.monotonic() - self.began)
        if records:
            self.site.record(f"trial {number}", trial)
        return trial

    def announce(self) -> None:
        """A search that only time limits counts seconds."""
        search = self.agenda.search
        if search.timeout and self.agenda.count == MOST_TRIALS:
            seconds = math.ceil(search.timeout)
            self.site.announce("seconds of search", min(int(time.monotonic() - self.began), seconds - 1), seconds)
        else:
            self.site.announce("trials", len(self.known), self.agenda.count)
