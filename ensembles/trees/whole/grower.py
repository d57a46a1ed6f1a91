"""One thread's room for growing trees, reused from each tree to the next."""

import numpy as np

from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.lanes import aligned
from silvics.ensembles.trees.trees import Trees
from silvics.ensembles.trees.whole import growth
from silvics.ensembles.trees.whole.cells import LANES
from silvics.ensembles.trees.whole.state import Room, Rows, Rules, Sample


def _most_leaves(rules: Rules, rows: int) -> int:
    return max(1, min(rows // rules.min_leaf, rules.max_leaves or rows, 2 ** min(rules.max_depth, 32)))


def _width(rules: Rules) -> int:
    return rules.classes if rules.classes > 2 else 1


def bytes_to_grow(rules: Rules, rows: int) -> int:
    """About what a grower touches, with its finished tree. Classes become pure long before rows run out."""
    leaves = min(_most_leaves(rules, rows), rows // 2 if rules.classes else rows)
    return 64 * rows + (150 + 8 * _width(rules)) * leaves + (rules.classes + 3) * 256 * LANES * 8


class Grower:
    """For trees on up to `rows` distinct rows."""

    def __init__(self, layout: Layout, rules: Rules, rows: int) -> None:
        self.layout, self.rules = layout, rules
        nodes, channels = 2 * _most_leaves(rules, rows) + 1, max(rules.classes, 2) + 1
        categories = np.where(layout.categorical, layout.sizes - 1, 0).astype(np.int64)
        self._rows = Rows.empty(rows)
        self._nodes, self._gains = np.empty((nodes, 8), np.uint32), np.empty(nodes)
        self._sets = np.empty((nodes, -(-categories.max() // 8)), np.uint8)
        self._queues = np.empty((2, nodes), np.uint32)
        self._room = Room(
            octets=aligned(4 * LANES * (rows + 24), np.uint8),
            cells=aligned(channels * 256 * LANES, np.float64),
            totals=aligned(channels * LANES, np.float64),
            channels=np.zeros(rules.classes, np.int64),
            features=np.empty(0, np.uint32),
            categories=categories,
            constant=np.empty((len(layout), 2), np.int64),
            columns=np.zeros(LANES, np.uint32),
            bounds=aligned((5, LANES), np.uint8),
            places=aligned((LANES + 2, 256), np.uint8),
            notes=aligned((4, 256), np.float64),
        )

    def grow(self, sample: Sample, draws: np.ndarray, features: np.ndarray, key: int) -> Trees:
        """A tree on some features of the sample's rows `draws`, which are sorted uint32 and may repeat."""
        room = self._room._replace(features=features.astype(np.uint32))
        room.constant.fill(-1)
        size, weight = growth.load_rows(draws, sample, self._rows)
        made = growth.grow(
            sample.codes, self._rows, size, weight, self.rules, room, key,
            self._nodes, self._gains, self._sets, self._queues,
        )  # fmt: skip
        return self._read_off(made)

    def _read_off(self, nodes: int) -> Trees:
        features, splits = np.empty(nodes, np.int32), np.empty((3, nodes // 2), np.int64)
        leaves = nodes - nodes // 2
        values, covers, gains = np.zeros((leaves, _width(self.rules))), np.empty(leaves), np.zeros(len(self.layout))
        growth.read_off(self._nodes, self._gains, self._rows, self._queues[0], features, splits, values, covers, gains)
        used, cuts, missing_left = splits
        by_set = self.layout.categorical[used]
        return Trees(
            sizes=np.array([nodes], np.int32),
            outputs=np.zeros(1, np.int32),
            features=features,
            thresholds=np.where(by_set, np.nan, self.layout.thresholds(used, cuts)),
            missing_left=missing_left.astype(bool),
            category_sets=self._sets[cuts[by_set]],
            values=values,
            covers=covers,
            gains=gains,
        )

    def leaves(self, codes: np.ndarray, skipped: np.ndarray) -> np.ndarray:
        """The leaf of the last tree that each row of codes reaches, or -1 where `skipped`."""
        leaves = -skipped.astype(np.int32)
        growth.reach(codes, self._nodes, self._sets, self._room.categories, leaves)
        return leaves
