"""The course of a search: ask for a batch of trials, run it, and tell its results in order.

What is asked, and what is pruned, follows only from the seed and from earlier batches. So neither the cluster nor a
resume can change it.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from silvics.ensembles.site import Site, gather
from silvics.ensembles.tuning.agenda import Agenda, recorded_trials
from silvics.ensembles.tuning.findings import Rule, Score, Trial
from silvics.ensembles.tuning.search import MOST_TRIALS

_FEWEST_LEADERS = 3

Asked = dict[int, dict[str, Any]]
"""The searched parameters of some trials, by number."""


class Course:
    """One participant's part in one attempt. `told` holds the trials of the batches before this one."""

    def __init__(self, site: Site, agenda: Agenda, rule: Rule) -> None:
        self.site, self.agenda, self.rule = site, agenda, rule
        self.known = {trial.number: trial for trial in recorded_trials(site.journal)}
        self.began = time.monotonic() - max((trial.ended for trial in self.known.values()), default=0.0)
        self.told: list[Trial] = []
        if site.group.rank == 0 and "rule" not in site.journal:
            site.record("rule", rule)

    def follow(self, run: Callable[[Asked], Sequence[Trial]]) -> None:
        """`run` returns the trials that all participants found time for."""
        count, size, stated = self.agenda.count, self.agenda.search.batch, self.rule
        for first in range(0, count, size):
            numbers = range(first, min(first + size, count))
            if not self.known.keys() >= set(numbers):
                self.announce()
                asked = gather(self.site.group, self._ask(numbers) if self.site.group.rank == 0 else {})[0]
                self.known |= {trial.number: trial for trial in (run(asked) if asked else ())}
            if not self.known.keys() >= set(numbers):
                return
            self.told += [self.known[number] for number in numbers]
            self.rule = self.agenda.rule_after(stated, self.told)
        self.announce()

    def _ask(self, numbers: range) -> Asked:
        if self.overdue(numbers[0]):
            return {}
        proposed: list[dict[str, Any]] = [{}] if self.agenda.tries_untuned and 0 in numbers else []
        proposed += self._proposed(numbers[0], len(numbers) - len(proposed))
        return {number: params for number, params in zip(numbers, proposed) if number not in self.known}

    def _proposed(self, first: int, count: int) -> list[dict[str, Any]]:
        """For the batch that begins with trial number `first`."""
        agenda, drawn = self.agenda, [trial for trial in self.told if not trial.untuned]
        if agenda.method == "grid":
            return self._grid[len(drawn) :][:count]
        merits = [self.rule.merit(trial.score) for trial in drawn]
        ordinary = sorted(merits)[len(merits) // 2] if merits else 0.0  # a pruned trial must not look like a good one
        past = [(t.params, min(merit, ordinary) if t.pruned else merit) for t, merit in zip(drawn, merits)]
        return agenda.propose(first, past if agenda.method != "random" else [], count)

    @cached_property
    def _grid(self) -> list[dict[str, Any]]:
        return self.agenda.propose(0, [], self.agenda.count - self.agenda.tries_untuned)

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
