"""Whole trees grown side by side: random forests, extra trees, bagging and the single tree."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from queue import SimpleQueue
from threading import Lock
from typing import Any

import numpy as np

from silvics.ensembles.encoding.design import Encoding
from silvics.ensembles.encoding.table import BYTES_A_ROW, Table
from silvics.ensembles.encoding.target import Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.exact import stream
from silvics.ensembles.learners import bags
from silvics.ensembles.learners.bags import Bagger, Directory, distinct, drawn
from silvics.ensembles.learners.learner import Learnt
from silvics.ensembles.metrics import Tally
from silvics.ensembles.settings import Bagging, Forest, Tree, features_tried
from silvics.ensembles.site import Site, all_max
from silvics.ensembles.threads import spread
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.links import linked
from silvics.ensembles.trees.trees import Trees
from silvics.ensembles.trees.whole.ground import Ground, bytes_a_row
from silvics.ensembles.trees.whole.grower import Grower, bytes_to_grow
from silvics.ensembles.trees.whole.rarities import GLANCED_ROWS, RARE_SHARE
from silvics.ensembles.trees.whole.state import Rules

CLASSIC_ROWS = 1_000_000
"""Up to here a tree draws n rows of n. Were it to follow the memory at hand, the cluster would change the model."""

_MOST_LEAF_ROWS = 20
_PEELED_SHARE, _LEAST_PEELED_ROWS = RARE_SHARE / 2, 128  # peeling reads a feature's rare cells in all rows
_OUT_OF_BAG_ROWS, _OUT_OF_BAG_CELLS = 100_000, 1 << 25


def bytes_per_row(settings: Tree, features: int) -> int:
    return bags.BYTES_A_ROW


def _classes(encoding: Encoding) -> int:
    return len(encoding.target.classes or ())


def _resolved(settings: Tree, encoding: Encoding, rows: int) -> dict[str, Any]:
    """The settings that follow from the data."""
    classes, wanted, many = _classes(encoding), settings.model_dump(), isinstance(settings, Bagging)
    draws = settings.max_samples or (min(rows, CLASSIC_ROWS) if many else rows)
    draws = draws if isinstance(draws, int) else max(1, round(draws * rows))
    if draws > rows:
        raise InputError(
            f"Parameter 'max_samples' is {draws:,}, but only {rows:,} rows train. Lower it, or give a share."
        )
    if wanted.get("oob_score") and not wanted["bootstrap"] and draws == rows:
        raise InputError("With every row in every tree, none is out of bag. Set `bootstrap`, or lower `max_samples`.")
    usual = ("sqrt" if classes else 0.5) if isinstance(settings, Forest) else 1.0
    return {
        "criterion": settings.criterion or ("gini" if classes else "squared_error"),
        "max_samples": draws,
        "max_features": settings.max_features or usual,
        "min_samples_leaf": settings.min_samples_leaf or min(math.ceil(rows / CLASSIC_ROWS), _MOST_LEAF_ROWS),
    }


def _as_bagging(settings: Tree, encoding: Encoding, rows: int) -> Bagging:
    """Every kind is bagging with some settings fixed."""
    alone = {"n_estimators": 1, "bootstrap": False}
    return Bagging.model_validate(alone | settings.model_dump() | _resolved(settings, encoding, rows))


def _rules(settings: Bagging, classes: int, features: int, rows: int) -> Rules:
    least = min(settings.min_samples_leaf or 1, 1 << 32)
    return Rules(
        classes=classes,
        entropy=settings.criterion == "entropy",
        at_random=settings.splitter == "random",
        tried=features_tried(settings.max_features or 1.0, features),
        max_depth=settings.max_depth or 1 << 32,
        max_leaves=min(settings.max_leaf_nodes or 0, 1 << 32),
        min_leaf=least,
        min_split=max(min(settings.min_samples_split, 1 << 32), 2 * least),
        min_peeled=1 << 32 if settings.max_leaf_nodes else max(int(_PEELED_SHARE * rows), _LEAST_PEELED_ROWS),
        min_decrease=float(settings.min_impurity_decrease),
    )


def train(site: Site, table: Table, settings: Tree) -> None:
    _Planting(site, table, _as_bagging(settings, table.encoding, table.summary.rows)).run()


class _Planting:
    """One participant's part in one attempt."""

    def __init__(self, site: Site, table: Table, settings: Bagging) -> None:
        self.site, self.table, self.settings, self.layout = site, table, settings, table.encoding.layout
        classes, seed = _classes(table.encoding), settings.random_state
        self.allowed = features_tried(settings.max_features_per_tree, len(self.layout))
        self.rules = _rules(settings, classes, self.allowed, table.summary.rows)
        strata = classes if classes and table.summary.rows > CLASSIC_ROWS else 1
        self.directory = Directory(site.group, table.shards, len(self.layout), strata)
        self.rows = int(self.directory.counts.sum())
        if not self.rows:
            raise InputError("Parameter 'class_weight' leaves no row with any weight. Give some class a weight.")
        draws = min(int(settings.max_samples or 0), self.rows)  # a class of weight 0 does not train
        self.bagger = Bagger.of(self.directory.counts, draws, settings.bootstrap, seed, self.directory.heaviest)
        self.draws = int(self.bagger.shares.sum())
        self.glance = self.directory.fetch(np.arange(0, self.rows, self.rows // GLANCED_ROWS + 1, dtype=np.uint32))
        self.pending = [tree for tree in range(settings.n_estimators) if f"tree {tree}" not in site.journal]
        self.done, self.lock = settings.n_estimators - len(self.pending), Lock()
        self.growers: SimpleQueue[Grower] = SimpleQueue()
        self.watched: tuple[np.ndarray, np.ndarray] | None = None

    def run(self) -> None:
        group = self.site.group
        if not self.pending:
            return
        at_once, replicate = self._afforded()
        threads = min(at_once, self.site.threads, len(self.pending))
        for _ in range(threads):
            self.growers.put(Grower(self.layout, self.rules, self.draws, self.allowed, self.bagger.unit))
        if self.settings.oob_score:
            self._watch()
        step = len(self.pending) if replicate else at_once * group.size
        for first in range(0, len(self.pending), step):
            self._wave(self.pending[first : first + step][group.rank :: group.size], replicate, threads)

    def _afforded(self) -> tuple[int, bool]:
        """How many trees a participant grows at once, and whether each holds all rows. All get the same answer."""
        site, row_bytes = self.site, bytes_a_row(len(self.layout))
        held = sum(map(len, self.table.shards)) * (len(self.layout) + BYTES_A_ROW + bags.BYTES_A_ROW)
        held, threads = all_max(site.group, np.array([held, site.threads])).tolist()
        free = site.memory - min(held, site.memory // 2)
        expected = -math.expm1(-self.draws / self.rows) * self.rows if self.settings.bootstrap else self.draws
        tree = bytes_to_grow(self.rules, int(expected)) + 5 * self.draws
        whole, bag = self.rows * row_bytes, int(expected) * row_bytes
        if tree + bag > site.memory:
            raise InputError(
                f"A tree on {self.draws:,} rows needs about {(tree + bag) >> 20:,} MB, and a worker has "
                f"{site.memory >> 20:,} MB to spare. Lower `max_samples`, or raise --memory-limit."
            )
        if whole + max(whole, tree) <= free and self.draws * len(self.pending) >= self.rows:
            return min(threads, (free - whole) // tree), True
        return max(1, min(threads, free // (tree + 2 * bag))), False

    def _watch(self) -> None:
        """Fetch the rows on which the out-of-bag score is measured."""
        count = min(self.rows, _OUT_OF_BAG_ROWS, _OUT_OF_BAG_CELLS // len(self.layout))
        numbers = drawn(stream(self.settings.random_state, "out of bag"), 0, self.rows, count, replace=False).rows
        sample = self.directory.fetch(numbers)
        self.watched = numbers, sample.columns
        if self.site.group.rank == 0 and "out of bag" not in self.site.journal:
            self.site.record("out of bag", (sample.y, sample.weights.astype(np.float64)), replay=False)

    def _wave(self, trees: Sequence[int], replicate: bool, threads: int) -> None:
        numbers = None
        if not replicate:
            draws = [self.bagger.draw(tree).rows for tree in trees]
            numbers = distinct(np.sort(np.concatenate(draws))) if draws else np.empty(0, np.uint32)
        sample = self.bagger.weighed(self.directory.fetch(numbers))
        self.site.announce("trees", self.done, self.settings.n_estimators)
        if trees:
            ground = Ground.of(sample, self.glance, threads)
            spread(lambda tree: self._plant(tree, ground, numbers), trees, threads)

    def _plant(self, tree: int, ground: Ground, numbers: np.ndarray | None) -> None:
        """Grow and record a tree. The ground holds the rows of these numbers, or all."""
        seed, total, bag = self.settings.random_state, self.settings.n_estimators, self.bagger.draw(tree)
        features = drawn(stream(seed, "features", tree), 0, len(self.layout), self.allowed, replace=False).rows
        placed = bag if numbers is None else bag._replace(rows=numbers.searchsorted(bag.rows).astype(np.uint32))
        grower, leaves = self.growers.get(), None
        try:
            grown = grower.grow(ground, placed, features, stream(seed, "nodes", tree))
            if self.watched is not None:
                watched, columns = self.watched
                leaves = grower.leaves(columns, bag.rows.take(bag.rows.searchsorted(watched), mode="clip") == watched)
        finally:
            self.growers.put(grower)
        if self.settings.voting == "hard" and self.rules.classes:
            grown = replace(grown, values=_votes(grown.values))
        with self.lock:
            self.site.record(f"tree {tree}", (grown, leaves), replay=False)
            self.done = min(self.done + self.site.group.size, total)  # the others keep about the same pace
            self.site.announce("trees", self.done, total)


def _votes(shares: np.ndarray) -> np.ndarray:
    """All of each leaf's share for its first likeliest class."""
    chosen = shares > 0.5 if shares.shape[1] == 1 else np.arange(shares.shape[1]) == shares.argmax(axis=1)[:, None]
    return chosen.astype(np.float64)


def assemble(journal: Mapping[str, Any], encoding: Encoding, settings: Tree) -> Learnt:
    rows, classes = journal["summary"].rows, _classes(encoding)
    params, bagging = _resolved(settings, encoding, rows), _as_bagging(settings, encoding, rows)
    grown = [journal[f"tree {tree}"] for tree in range(bagging.n_estimators)]
    trees = Trees.joined([tree for tree, _ in grown])
    predictor = TreeEnsemble(trees, np.zeros(trees.values.shape[1]), "shares" if classes else "mean")
    notes, metrics = [], {}
    if params["max_samples"] < rows > CLASSIC_ROWS:
        manner = ", by class and reweighted" if classes else ""
        notes.append(f"Each tree drew {params['max_samples']:,} of the {rows:,} rows{manner}. `max_samples` sets this.")
    if bagging.oob_score:
        truth, predictions = _out_of_bag(grown, Truth(*journal["out of bag"]), predictor.link)
        metrics["out_of_bag"] = Tally.of(encoding.target, truth, predictions).metrics()
        if len(predictions) < rows:
            notes.append(f"The out-of-bag score rests on {len(predictions):,} of the {rows:,} rows.")
    return Learnt(predictor, params, metrics, notes=tuple(notes))


def _out_of_bag(grown: Sequence[tuple[Trees, np.ndarray]], truth: Truth, link: str) -> tuple[Truth, np.ndarray]:
    """The watched rows that some tree did not draw, and the mean prediction of such trees."""
    sums, voters = np.zeros((len(truth.y), grown[0][0].values.shape[1])), np.zeros(len(truth.y))
    for tree, leaves in grown:
        out = np.flatnonzero(leaves >= 0)
        sums[out] += tree.values[leaves[out]]
        voters[out] += 1
    kept = voters > 0
    return Truth(truth.y[kept], truth.weights[kept]), linked(link, sums[kept] / voters[kept, None])
