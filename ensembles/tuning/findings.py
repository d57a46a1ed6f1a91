"""What a search found: each trial's scores, its zone, and the one to pick."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from silvics.ensembles.metrics import signed
from silvics.ensembles.records import record

UNDERFIT, SWEET_SPOT, OVERFIT = ZONES = ("underfit", "sweet spot", "overfit")
_ERRORS = 1.645  # chance alone widens a gap by more standard errors than this one time in twenty
_LUCKY_LEAD = 0.5  # standard errors: trials err alike on the same rows, but the best of many is also the luckiest


@record
@dataclass(frozen=True)
class Score:
    """The metric on training rows and on validation rows, and the standard error of their difference."""

    train: float
    valid: float
    error: float


@record
@dataclass(frozen=True)
class Trial:
    """`params` are those searched. `steps` has its score at each look, and `ended` the search's seconds by then."""

    number: int
    params: dict[str, Any]
    steps: tuple[Score, ...]
    pruned: bool = False
    ended: float = 0.0

    @property
    def score(self) -> Score:
        return self.steps[-1]

    @property
    def untuned(self) -> bool:
        return not self.params


@record
@dataclass(frozen=True)
class Rule:
    """A gap may be `margin`, in the metric's unit, plus its noise. It is not held against trees that are `averaged`.

    An `untuned_gap` takes the margin's place where keeping to the margin would be worse than not tuning.
    """

    metric: str
    margin: float
    averaged: bool = False
    pick: str = "sweet-spot"
    untuned_gap: float | None = None

    def signed(self, value: float) -> float:
        return signed(self.metric, value)

    def gap(self, score: Score) -> float:
        return self.signed(score.train - score.valid)

    def tolerance(self, score: Score) -> float:
        return (self.untuned_gap or self.margin) + _ERRORS * score.error

    def excess(self, score: Score) -> float:
        """How far the gap is beyond its tolerance."""
        return 0.0 if self.averaged else max(0.0, self.gap(score) - self.tolerance(score))

    def merit(self, score: Score) -> float:
        """What the search climbs. Charging the excess leads it to the edge of the tolerance, where the pick lies."""
        return self.signed(score.valid) - (self.excess(score) if self.pick == "sweet-spot" else 0.0)

    def widened(self, trials: Sequence[Trial]) -> "Rule":
        """This rule if a trial that it allows validates as well as the untuned one, and else one that allows that."""
        untuned = next((trial.score for trial in trials if trial.untuned), None)
        allowed = (trial.score for trial in trials if not trial.pruned and not self.excess(trial.score))
        if untuned is None or any(self.signed(score.valid - untuned.valid) >= 0 for score in allowed):
            return self
        return replace(self, untuned_gap=self.gap(untuned))


@dataclass(frozen=True)
class Findings:
    """`fixed` holds the parameters that all trials share. Pruned trials are classed, but never picked."""

    method: str
    folds: int | None
    fixed: dict[str, Any]
    rule: Rule
    trials: tuple[Trial, ...]

    @cached_property
    def ranked(self) -> list[Trial]:
        """The finished trials by validation score, and among equals by the smaller gap."""
        rule, finished = self.rule, (trial for trial in self.trials if not trial.pruned)
        return sorted(finished, key=lambda trial: (-rule.signed(trial.score.valid), rule.gap(trial.score)))

    @property
    def top(self) -> Trial:
        return self.ranked[0]

    @property
    def untuned(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.untuned), None)

    @cached_property
    def sweet_spot(self) -> Trial | None:
        """The best trial whose gap is within its tolerance, if any is.

        One that needs the untuned trial's gap must also beat that trial by more than chance, or it gains nothing.
        """
        rule, untuned = self.rule, self.untuned
        best = next((trial for trial in self.ranked if not rule.excess(trial.score)), None)
        if best is None or untuned is None or rule.untuned_gap is None:
            return best
        lead = rule.signed(best.score.valid - untuned.score.valid)
        return best if lead > _LUCKY_LEAD * untuned.score.error else untuned

    @cached_property
    def picked(self) -> Trial:
        if self.rule.pick == "best":
            return self.top
        return self.sweet_spot or max(self.ranked, key=lambda trial: self.rule.merit(trial.score))

    @property
    def difference(self) -> float:
        """How much better the top scorer validates than the pick."""
        return abs(self.top.score.valid - self.picked.score.valid)

    def zone(self, trial: Trial) -> str:
        """Within its tolerance, a trial is in the sweet spot if it validates nearly as well as the best there.

        Averaged trees overfit if they validate worse than that although they fit their training rows as well.
        """
        rule, score, best = self.rule, trial.score, (self.sweet_spot or self.picked).score
        if rule.excess(score):
            return OVERFIT
        if self.sweet_spot and rule.signed(best.valid - score.valid) <= rule.tolerance(best) / 2:
            return SWEET_SPOT
        return OVERFIT if rule.averaged and rule.signed(score.train - best.train) >= 0 else UNDERFIT

    def params(self, trial: Trial) -> dict[str, Any]:
        """All that is needed to train it again."""
        return self.fixed | trial.params

    def best(self, count: int) -> list[tuple[int, dict[str, Any]]]:
        """The number and parameters of the best finished trials that differ, best first."""
        distinct: dict[str, Trial] = {}
        for trial in self.ranked:
            distinct.setdefault(repr(sorted(trial.params.items())), trial)
        return [(trial.number, self.params(trial)) for trial in distinct.values()][:count]

    def row(self, trial: Trial) -> dict[str, Any]:
        rule, score = self.rule, trial.score
        return {
            "number": trial.number,
            "train": score.train,
            "valid": score.valid,
            "gap": rule.gap(score),
            "tolerance": None if rule.averaged else rule.tolerance(score),
            "error": score.error,
            "zone": self.zone(trial),
            "pruned": trial.pruned,
            "params": trial.params,
        }

    def as_json(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "folds": self.folds,
            "fixed": self.fixed,
            **asdict(self.rule),
            "qualified": self.sweet_spot is not None,
            "picked": self.row(self.picked),
            "top": self.row(self.top),
            "difference": self.difference,
            "trials": [self.row(trial) for trial in self.trials],
        }

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Findings":
        rule = Rule(data["metric"], data["margin"], data["averaged"], data["pick"], data.get("untuned_gap"))
        trials = (
            Trial(row["number"], row["params"], (Score(row["train"], row["valid"], row["error"]),), row["pruned"])
            for row in data["trials"]
        )
        return Findings(data["method"], data["folds"], data["fixed"], rule, tuple(trials))


def gap_error(valid_error: float, valid_rows: int, train_rows: int) -> float:
    """The training score is taken to be as noisy, row for row, as the validation score."""
    return valid_error * math.sqrt(1 + valid_rows / train_rows)
