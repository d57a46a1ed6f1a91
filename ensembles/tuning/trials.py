"""One trial on the binned table, trained in steps so that it can be measured, and pruned, on the way."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from silvics.ensembles.encoding.table import Table
from silvics.ensembles.learners import boosting
from silvics.ensembles.learners.defaults import refitted
from silvics.ensembles.learners.learner import Learner
from silvics.ensembles.learners.rounds import State, states_of, visit
from silvics.ensembles.losses import loss_of
from silvics.ensembles.settings import Boosting, Settings
from silvics.ensembles.site import Group, Piece, Space, gather
from silvics.ensembles.trees.links import linked
from silvics.ensembles.tuning.findings import Score
from silvics.ensembles.tuning.gauge import Gauge, Side

_LOOKS = (4, 2)  # a trial that may be pruned is measured after a quarter of its members, and after half

Predictions = list[np.ndarray | None]


@dataclass(eq=False)
class Bench:
    """The site of one trial after another. What a learner records stays among the participants."""

    group: Group
    table: Table
    gauge: Gauge
    memory: int
    pulse: Callable[[], None]
    pieces: Sequence[Piece] = ()
    threads: int = 1
    journal: dict[str, Any] = field(default_factory=dict)
    _fresh: dict[str, Any] = field(default_factory=dict)

    def held(self, piece: Piece) -> dict[str, Any]:
        return self.table.shards[self.pieces.index(piece)].held

    def space(self, piece: Piece, size_bytes: int) -> Space:
        return self.table.shards[self.pieces.index(piece)].space

    def record(self, key: str, value: Any, *, replay: bool = True) -> None:
        self._fresh[key] = value

    def announce(self, stage: str, done: int, total: int) -> None:
        self.pulse()

    def close(self) -> None:
        """A learner's state refers back to its shard, and would outlive the search."""
        for shard in self.table.shards:
            shard.held.clear()

    def scores(self, learner: Learner, settings: Settings, metric: str, looks: bool) -> Iterator[tuple[Score, bool]]:
        """Train, and give the score at each look, with whether the trial is then whole."""
        self.journal = {"summary": self.table.summary}
        for shard in self.table.shards:
            if "state" in shard.held:
                shard.held["state"].stage = ""
        parts = [*(_LOOKS if looks and hasattr(settings, "n_estimators") else ()), 1]
        steps = self._boost(settings, parts) if isinstance(settings, Boosting) else self._fit(learner, settings, parts)
        for part, predictions in zip(parts, steps):
            yield self.gauge.score(self.group, metric, *predictions), part == 1

    def untuned(self, settings: Boosting) -> dict[str, Any]:
        """The parameters of a plain fit's last run, whose rounds it finds by stopping on the validation rows."""
        table = self.table
        start = boosting.starting_point(self.group, table, settings)
        chosen = settings.model_copy(update=start["params"])
        if not chosen.early_stopping:
            return {}
        rounds = boosting.run(self, table, chosen, start, boosting.STOPPING, start["params"]["n_estimators"])
        refit = refitted(settings, chosen, rounds, len(start["base"]), table.summary.rows) if chosen.refit else {}
        return start["params"] | {"n_estimators": rounds, "early_stopping": False} | refit

    def _share(self) -> None:
        for records in gather(self.group, self._fresh):
            self.journal |= records
        self._fresh = {}

    def _boost(self, settings: Boosting, parts: Sequence[int]) -> Iterator[Predictions]:
        """The margins of all rows are at hand, so nothing is scored."""
        table, link = self.table, loss_of(self.table.encoding.target)[0].link
        start = boosting.starting_point(self.group, table, settings)
        settings, states = settings.model_copy(update=start["params"]), states_of(table, len(start["base"]))
        for part in parts:
            boosting.run(self, table, settings, start, boosting.BOOSTING, -(-start["params"]["n_estimators"] // part))
            self._share()
            sides = (self.gauge.train, self.gauge.valid)
            yield [linked(link, _margins(states, side)) if len(side.y) else None for side in sides]

    def _fit(self, learner: Learner, settings: Settings, parts: Sequence[int]) -> Iterator[Predictions]:
        """Each step goes on from the members in the journal."""
        members = getattr(settings, "n_estimators", None)
        for part in parts:
            shorter = settings.model_copy(update={"n_estimators": -(-members // part)}) if members else settings
            learner.train(self, self.table, shorter)
            self._share()
            learnt = learner.assemble(self.journal, self.table.encoding, shorter)
            yield self.gauge.predictions(learnt.predictor, self.threads)


def _margins(states: Sequence[State], side: Side) -> np.ndarray:
    """(rows, outputs)."""
    margins = np.empty((len(side.y), len(states[0].margins)))
    for state in visit(states):
        start = state.shard.start
        within = slice(*side.positions.searchsorted([start, start + len(state.shard)]))
        margins[within] = state.margins.take(side.positions[within] - start, axis=1).T
    return margins
