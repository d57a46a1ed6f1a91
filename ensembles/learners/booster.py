"""One run of gradient boosting: each round takes gradients, grows a tree for each output, and steps the margins."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from silvics.ensembles.encoding.folds import GAP, HELD_BACK
from silvics.ensembles.encoding.table import Table
from silvics.ensembles.errors import InputError, suggestion
from silvics.ensembles.exact import stream
from silvics.ensembles.learners.rounds import Round, State, settle, states_of, visit
from silvics.ensembles.learners.sampling import draw_features, draw_one_side, draw_rows, gradient_sizes
from silvics.ensembles.learners.sizes import largest_in, sizes_of
from silvics.ensembles.losses import loss_of
from silvics.ensembles.quantiles import Values, quantiles
from silvics.ensembles.settings import Boosting, features_tried
from silvics.ensembles.site import Site
from silvics.ensembles.threads import Crew
from silvics.ensembles.trees.synced.grower import Grower, Sizes
from silvics.ensembles.trees.synced.room import Rules
from silvics.ensembles.trees.synced.state import NO_NODE, SPLIT

_CATEGORY_L2 = 10.0


class Booster:
    """Trains on all rows, or with `holds_back` on all but those kept for stopping. `settings` are resolved."""

    def __init__(
        self, site: Site, table: Table, crew: Crew, settings: Boosting, outputs: int, heaviest: float, holds_back: bool
    ) -> None:
        self.group, self.crew, self.settings, self.heaviest = site.group, crew, settings, heaviest
        self.loss, self.parameter = loss_of(table.encoding.target)
        self.rows, self.outputs, self.states = table.rows, outputs, states_of(table, outputs)
        self.lowest_fold = GAP + 1 if holds_back else HELD_BACK
        self.earlier_rounds = len(table.continued.trees) // outputs if table.continued else 0
        self.monotone, self.usable = constraints(settings, table)
        self.per_tree = features_tried(settings.max_features_per_tree, int(self.usable.sum()))
        assert settings.learning_rate and settings.max_features and settings.subsample
        self.rate, self.share = settings.learning_rate, settings.subsample
        rules = Rules(
            settings.max_depth,
            settings.max_leaf_nodes,
            features_tried(settings.max_features, self.per_tree),
            settings.min_samples_leaf,
            settings.min_hessian_leaf or 0.0,
            settings.min_gain,
            settings.l1_regularization,
            settings.l2_regularization or 0.0,
            _CATEGORY_L2 * (settings.l2_regularization or 0.0),
            self.loss.max_step,
            self.rate,
        )
        self.grower = Grower(site, table, crew, rules, self.monotone)
        self.grower.allow(self.usable)
        self.soloists = self.grower.soloists(site.memory) if outputs >= crew.size else []
        self.training = [
            (state, rows.active) for state, rows in zip(self.states, self.grower.rows) if not state.shard.part
        ]
        self.pairs = [[state.pairs[output] for state in self.states] for output in range(outputs)]
        self._activate(1.0, 0)

    def grow(self, number: int) -> tuple[np.ndarray, ...]:
        """The trees of a round. Their leaf values wait in each state's `steps`."""
        settings, key = self.settings, partial(stream, self.settings.random_state, self.earlier_rounds + number)
        if self.share < 1:
            self._activate(1.0 if settings.sampling == "goss" else self.share, key("rows"))
        if settings.loss == "huber":
            self.parameter = self.residual_quantiles(settings.quantile, absolute=True)[0]
        one_sided = settings.sampling == "goss" and self.share < 1
        if one_sided:
            self._keep_one_side(key("rows"))
        measure = largest_in if one_sided else self._gradients
        sizes = sizes_of(self.group, self.crew, self._swept(), self.outputs, self.rows, measure)
        return self._trees(self.earlier_rounds + number, sizes)

    def step(self, states: Sequence[State]) -> None:
        """Take the waiting leaf values. Training rows add them to their margins on the way to the next gradients."""
        for state in states:
            state.applied, state.pending = state.applied + 1, True
        settle(self.crew, (state for state in states if state.shard.part))

    def replay(self, number: int, done: Round) -> None:
        """Apply a past round to the shards that have not seen it."""
        behind = [at for at, state in enumerate(self.states) if state.applied == number]
        settle(self.crew, (self.states[at] for at in behind))
        for pairs, tree in zip(self.pairs, done.trees):
            self.grower.replay(tree.view(SPLIT), pairs, behind)
        self.step([self.states[at] for at in behind])

    def residual_quantiles(self, share: float, absolute: bool = False, buckets: int = 1) -> np.ndarray:
        """Over the active rows. With several buckets, each row's is in `steps`."""
        settle(self.crew, self.states)

        def parts() -> Iterator[Values]:
            for state, active in self.training:
                residuals = (state.shard.y - state.margins[0]).astype(np.float32)
                leaves = state.steps[0] if buckets > 1 else np.empty(0)
                yield Values(np.abs(residuals) if absolute else residuals, active, state.shard.weights, leaves)
                state.shard.space.rest()

        return quantiles(self.group, parts, share, self.heaviest, buckets)

    def _activate(self, share: float, key: int) -> None:
        for state, active in self.training:
            shard = state.shard
            self.crew.over_rows(
                partial(draw_rows, shard.folds, self.lowest_fold, share, key, shard.start, active), len(shard)
            )
            shard.space.rest()

    def _trees(self, number: int, sizes: Sequence[Sizes]) -> tuple[np.ndarray, ...]:
        """Soloists take as many as they can share evenly, and all threads grow each of the rest together."""
        solos = self.outputs - self.outputs % len(self.soloists) if self.soloists else 0
        trees, waiting = {}, iter(range(solos))

        def grow(grower: Grower, outputs: Iterable[int]) -> None:
            for output in outputs:
                trees[output] = self._tree(grower, number, output, sizes[output])

        if solos:
            self.crew.run(lambda thread: grow(self.soloists[thread], waiting), len(self.soloists))
        grow(self.grower, range(solos, self.outputs))
        return tuple(trees[output].view(np.uint8) for output in range(self.outputs))

    def _tree(self, grower: Grower, number: int, output: int, sizes: Sizes) -> np.ndarray:
        settings, key = self.settings, partial(stream, self.settings.random_state, number)
        exhaustive = number % 3 == 0  # so that a sharp threshold is still found
        grower.rules["cuts"] = 255 if exhaustive else settings.max_cuts or 255
        if settings.max_features_per_tree != 1 or isinstance(settings.max_features_per_tree, int):
            grower.allow(draw_features(self.usable, self.per_tree, key("features", output)))
        tree = grower.grow(self.pairs[output], sizes, key("tree", output))
        return self._with_quantile_leaves(tree) if self.loss.by_quantile else tree

    def _swept(self) -> Iterator[State]:
        """Each training state, for a pass of `_gradients` over all its rows."""
        for state in visit(state for state, _ in self.training):
            yield state
            state.pending = False

    def _gradients(self, state: State, start: int, stop: int) -> np.ndarray:
        largest = np.zeros((self.outputs, 2), np.int32)
        self.loss.gradients(state.truths, self.parameter, state.pending, largest, start, stop)
        return largest

    def _keep_one_side(self, key: int) -> None:
        parts, top, states = [], self.share / 2, [state for state, _ in self.training]
        for state, (_, active) in zip(self._swept(), self.training):
            self.crew.over_rows(partial(self._gradients, state), len(state.shard))
            if "sizes" not in state.shard.held:
                state.shard.held["sizes"] = state.shard.space.empty(len(state.shard), np.float32)
            gradient_sizes(state.pairs, state.shard.held["sizes"])
            parts.append(Values(state.shard.held["sizes"], active, np.empty(0, np.float32)))
        threshold = quantiles(self.group, lambda: (part for _, part in zip(visit(states), parts)), 1 - top)[0]
        for state, part in zip(visit(states), parts):
            draw_one_side(part.values, threshold, top / (1 - top), key, state.shard.start, state.pairs, part.counted)

    def _with_quantile_leaves(self, tree: np.ndarray) -> np.ndarray:
        """Signs chose the splits. Each leaf now steps to the quantile of its rows' residuals."""
        everywhere = range(len(self.states))
        tree["values"] = np.arange(2 * len(tree)).reshape(-1, 2)
        self.grower.replay(tree, self.pairs[0], everywhere)
        values = self.rate * self.residual_quantiles(self.parameter, buckets=2 * len(tree))
        tree["values"] = values.reshape(-1, 2)
        if self.monotone.any():
            _make_monotone(tree, self.grower.features["monotone"][tree["feature"]])
            values = tree["values"].reshape(-1)
        for state in visit(self.states):
            state.steps[0] = values[state.steps[0].astype(np.intp)]
        return tree


def _make_monotone(tree: np.ndarray, directions: np.ndarray) -> None:
    """Hold each side of a constrained split to its own side of the middle of their mean values."""
    values, covers, children = tree["values"], tree["covers"], tree["children"]
    inner = list(zip(*np.nonzero(children != NO_NODE)))
    for at, side in reversed(inner):
        below = children[at, side]
        values[at, side] = (values[below] * covers[below]).sum() / covers[below].sum()
    limits = np.tile([-np.inf, np.inf], (len(tree), 1))
    for at, direction in enumerate(directions):
        middle = values[at].clip(*limits[at]).sum() / 2
        for side in range(2):
            bounds = limits[at].copy()
            if direction:
                bounds[int((direction > 0) != side)] = middle
            values[at, side] = values[at, side].clip(*bounds)
            if children[at, side] != NO_NODE:
                limits[children[at, side]] = bounds


def constraints(settings: Boosting, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's direction, and whether trees may use it.

    A constrained date's calendar parts would undo the constraint. A continued model's target means may hold these
    very rows' targets.
    """
    encoder, wanted = table.encoding.encoder, settings.monotonic_cst or {}
    if isinstance(wanted, list):
        if len(wanted) != len(encoder.order):
            raise InputError(
                f"monotonic_cst has {len(wanted)} entries for {len(encoder.order)} columns. Give one for each."
            )
        wanted = dict(zip(encoder.order, wanted))
    columns = {column.name: column for column in encoder.columns}
    for name in (name for name, direction in wanted.items() if direction):
        if name not in columns and name not in encoder.order:
            raise InputError(
                f"monotonic_cst names {name!r}, which is no feature.{suggestion(name, columns)} Correct it."
            )
        if name in columns and columns[name].vocabulary is not None:
            raise InputError(f"monotonic_cst names {name!r}, whose categories have no order. Remove it.")
    directions = np.array([wanted.get(encoder.columns[feature.column].name, 0) for feature in encoder.features])
    roles = np.array([feature.role for feature in encoder.features])
    usable = ((directions == 0) | (roles == "value")) & ((roles != "mean") | (table.continued is None))
    return directions * usable, usable
