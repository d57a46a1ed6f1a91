"""One run of boosting in XGBoost. A round is kept as a model of its own, in UBJSON."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from math import frexp
from typing import Any

import numpy as np
import xgboost

from silvics.cluster.xgboost.parameters import BINS, Units, parameters
from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.encoding.folds import GAP, HELD_BACK, UNUSED
from silvics.ensembles.encoding.table import Shard, Table
from silvics.ensembles.interchange import ubjson
from silvics.ensembles.learners.booster import constraints
from silvics.ensembles.learners.rounds import Round, State, states_of, visit
from silvics.ensembles.losses import loss_of
from silvics.ensembles.settings import Boosting
from silvics.ensembles.site import Site, all_max
from silvics.ensembles.threads import Crew

_BATCH_CELLS, _WIDEST_RESIDUAL = 1 << 23, 1024
_NUMBERS = np.append(np.nan, np.arange(255)).astype(np.float32)  # what XGBoost sees for each code


class Rounds:
    """Takes the place of the native `Booster`. Margins stay at their start, and `steps` holds all that trees add."""

    def __init__(
        self, site: Site, table: Table, crew: Crew, settings: Boosting, outputs: int, heaviest: float, holds_back: bool
    ) -> None:
        self.site, self.layout, self.outputs = site, table.encoding.layout, outputs
        self.loss, self.states = loss_of(table.encoding.target)[0], states_of(table, outputs)
        self.settings, self.target, self.heaviest = settings, table.encoding.target, heaviest
        self.directions, self.usable = constraints(settings, table)
        lowest, part = GAP + 1 if holds_back else HELD_BACK, int(table.has_valid)
        self.training = self._where(0, lambda folds: (folds >= lowest) & (folds != UNUSED))
        self.watched = self._where(part, lambda folds: folds == HELD_BACK) if holds_back or part else None
        self.earlier: list[np.ndarray] = []

    def replay(self, number: int, done: Round) -> None:
        self.earlier += done.trees

    def grow(self, number: int) -> tuple[np.ndarray, ...]:
        booster, training, watched = self._prepared
        booster.update(training, number)
        if self.watched:
            unit = np.float64(self._units.target)
            steps, first = booster.predict(watched, output_margin=True).reshape(-1, self.outputs), 0
            for state, rows in self.watched:
                state.steps[:, rows], first = steps[first : first + len(rows)].T * unit, first + len(rows)
        return (np.frombuffer(booster[number : number + 1].save_raw("ubj"), np.uint8),)

    def step(self, states: Sequence[State]) -> None:
        """XGBoost keeps its own margins."""

    def _where(self, part: int, chosen: Callable[[np.ndarray], np.ndarray]) -> list[tuple[State, np.ndarray]]:
        states = (state for state in visit(self.states) if state.shard.part == part)
        return [(state, rows) for state in states if len(rows := np.flatnonzero(chosen(state.shard.folds)))]

    @cached_property
    def _units(self) -> Units:
        """Powers of two, so that dividing by them rounds nothing."""
        residuals = (state.shard.y[rows] - state.margins[0, rows] for state, rows in self.training)
        sizes = [np.abs(part).max() for part in residuals if self.loss.link == "identity"]
        widest = all_max(self.site.group, np.array([max(sizes, default=0.0)]))[0] / _WIDEST_RESIDUAL
        return Units(2.0 ** frexp(widest)[1], min(1.0, 2.0 ** frexp(self.heaviest)[1]))

    @cached_property
    def _prepared(self) -> tuple[xgboost.Booster, xgboost.DMatrix, xgboost.DMatrix]:
        """Every worker of a ring makes the same matrices, even of no rows."""
        wanted = parameters(self.settings, self.target, self.directions, self._units) | {"nthread": self.site.threads}
        options: dict[str, Any] = {"max_bin": BINS, "nthread": self.site.threads, "enable_categorical": True}
        training = watched = xgboost.QuantileDMatrix(_Feed(lambda: self._batches(self.training, True)), **options)
        if (rows := self.watched) is not None:
            watched = xgboost.QuantileDMatrix(_Feed(lambda: self._batches(rows, False)), ref=training, **options)
        earlier = bytearray(ubjson.dumps(joined(self.earlier))) if self.earlier else None
        booster = xgboost.Booster(wanted, [training, watched], earlier)
        booster.set_attr(unit=repr(self._units.target))
        return booster, training, watched

    def _batches(self, chosen: list[tuple[State, np.ndarray]], trains: bool) -> Iterator[dict[str, Any]]:
        """Residuals take the place of targets where they can, since float32 would lose a large mean's digits."""
        kinds = {"feature_types": ["c" if categorical else "float" for categorical in self.layout.categorical]}
        if not chosen:
            yield {"data": np.empty((0, len(self.layout)), np.float32), "label": np.empty(0), **kinds}
        step = max(1, _BATCH_CELLS // len(self.layout))
        for state, all_rows in chosen:
            for rows in (all_rows[first : first + step] for first in range(0, len(all_rows), step)):
                codes, y = _codes(state.shard, self.layout, rows), state.shard.y[rows]
                codes[~self.usable], margins = 0, state.margins[:, rows].T * trains
                if self.loss.link == "identity":
                    y, margins = (y - margins[:, 0]) / self._units.target, np.zeros_like(margins)
                data, weights = _NUMBERS[np.ascontiguousarray(codes.T)], state.shard.weights[rows] / self._units.weight
                yield {"data": data, "label": y, "weight": weights, "base_margin": margins, **kinds}
                state.shard.space.rest()


class _Feed(xgboost.DataIter):
    def __init__(self, batches: Callable[[], Iterator[dict[str, Any]]]) -> None:
        super().__init__()
        self._batches = batches
        self.reset()

    def reset(self) -> None:
        self._left = self._batches()

    def next(self, input_data: Callable) -> bool:
        if batch := next(self._left, None):
            input_data(**batch)
        return batch is not None


def _codes(shard: Shard, layout: Layout, rows: np.ndarray) -> np.ndarray:
    """(features, rows), for sorted rows, with the sparse features filled in."""
    codes, cells = np.empty((len(layout), len(rows)), np.uint8), shard.cells
    codes[~layout.sparse], codes[layout.sparse] = shard.codes.take(rows, axis=1), layout.zero_codes[layout.sparse, None]
    inside = np.flatnonzero(np.isin(cells.rows, rows))
    codes[cells.features[inside], np.searchsorted(rows, cells.rows[inside])] = cells.codes[inside]
    return codes


def joined(rounds: Sequence[np.ndarray]) -> dict[str, Any]:
    """The document of one model that has all these rounds."""
    documents = (ubjson.loads(content.tobytes()) for content in rounds)
    first = next(documents)
    forests = [document["learner"]["gradient_booster"]["model"] for document in chain([first], documents)]
    trees = [tree | {"id": number} for number, tree in enumerate(chain(*(forest["trees"] for forest in forests)))]
    whole = forests[0]
    whole["iteration_indptr"] = list(range(0, len(trees) + 1, len(whole["trees"])))
    whole["gbtree_model_param"]["num_trees"] = str(len(trees))
    whole["trees"], whole["tree_info"] = trees, whole["tree_info"] * len(rounds)
    return first
