"""What boosting and AdaBoost share: rounds in sequence, and per-row state that is only a cache of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile
from typing import Any

import numpy as np

from silvics.ensembles.encoding.table import Shard, Table
from silvics.ensembles.exact import SUM_CELLS, exact_sum, rounded
from silvics.ensembles.losses import Truths, add_steps
from silvics.ensembles.records import record
from silvics.ensembles.site import Group, Site, all_sum, gather
from silvics.ensembles.threads import Crew
from silvics.ensembles.trees.synced.rows import panel_shape

_CHUNK_ROWS = 1 << 17


@record
@dataclass(frozen=True, eq=False)
class Round:
    """A tree for each output, each as the bytes of its splits, and whatever figures the learner keeps with them."""

    trees: tuple[np.ndarray, ...]
    figures: tuple[float, ...] = ()


@dataclass(eq=False)
class State:
    """A shard's margins after the first `applied` rounds of `history`, which is that of `stage`.

    `pairs` holds gradients and hessians until a tree is grown on them, and then, seen as `steps`, its leaf values.
    Those of the last round may be `pending`: counted as applied, but left for the next pass over the rows to add.
    """

    shard: Shard
    margins: np.ndarray  # (outputs, rows) float64
    pairs: np.ndarray  # (outputs, 2 * rows) float32
    stage: str = ""
    history: list[Round] = field(default_factory=list)
    applied: int = 0
    pending: bool = False

    @property
    def steps(self) -> np.ndarray:
        return self.pairs.view(np.float64)

    @property
    def truths(self) -> Truths:
        return Truths(self.margins, self.shard.y, self.shard.weights, self.pairs)


def bytes_per_row(features: int) -> int:
    """For one output: the codes again by row, the order, the margin, the pair and two flags."""
    panels, width = panel_shape(features)
    return panels * width + 20


def states_of(table: Table, outputs: int) -> list[State]:
    for shard in table.shards:
        if "state" not in shard.held or len(shard.held["state"].margins) != outputs:
            margins = shard.space.empty((outputs, len(shard)), np.float64)
            shard.held["state"] = State(shard, margins, shard.space.empty((outputs, 2 * len(shard)), np.float32))
    return [shard.held["state"] for shard in table.shards]


def visit(states: Iterable[State]) -> Iterator[State]:
    """Each state in turn. One that lives on disk gives back its memory before the next is touched."""
    for state in states:
        yield state
        state.shard.space.rest()


def settle(crew: Crew, states: Iterable[State]) -> None:
    """Bring the margins up to date."""
    for state in visit(state for state in states if state.pending):
        crew.over_rows(partial(add_steps, state.truths), len(state.shard), len(state.margins))
        state.pending = False


def recorded(journal: Mapping[str, Any], stage: str) -> list[Round]:
    return [journal[key] for key in takewhile(journal.__contains__, (f"{stage} {number}" for number in count()))]


def resumed(site: Site, states: Sequence[State], stage: str, reset: Callable[[State], None]) -> list[Round]:
    """The rounds so far. A survivor may know some that never reached the journal, and shares them with the others."""
    history = recorded(site.journal, stage)
    known = max((state.history for state in states if state.stage == stage), key=len, default=[])
    for later in max(gather(site.group, known[len(history) :]), key=len):
        add_round(site, stage, history, later)
    for state in visit(states):
        if state.stage != stage:
            reset(state)
            state.stage, state.applied, state.pending = stage, 0, False
        state.history = history
    return history


def add_round(site: Site, stage: str, history: list[Round], done: Round) -> None:
    history.append(done)
    if site.group.rank == 0:
        site.record(f"{stage} {len(history) - 1}", done)


def totals(
    group: Group, states: Iterable[State], terms: Callable[[State, slice], Iterable[np.ndarray]], size: int
) -> list[float]:
    """The exact global sums of the `size` arrays that `terms` gives for some rows."""
    cells = np.zeros((size, SUM_CELLS), np.int64)
    for state in visit(states):
        for rows in chunks(state):
            cells += [exact_sum(term) for term in terms(state, rows)]
    return [rounded(total) for total in all_sum(group, cells)]


def chunks(state: State) -> list[slice]:
    """Runs of rows whose temporaries stay small."""
    return [slice(start, start + _CHUNK_ROWS) for start in range(0, len(state.shard), _CHUNK_ROWS)]
