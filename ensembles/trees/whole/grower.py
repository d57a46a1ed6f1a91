"""One thread's room for growing trees, reused from each tree to the next."""

import numpy as np

from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.lanes import aligned
from silvics.ensembles.trees.trees import Trees
from silvics.ensembles.trees.whole import growth, reading
from silvics.ensembles.trees.whole.categories import MOST_RANKED
from silvics.ensembles.trees.whole.ground import Ground
from silvics.ensembles.trees.whole.search import MOST_COMPARED
from silvics.ensembles.trees.whole.state import HAND, NODE, NUMBERS, PLANE, PLANE_CELLS, Bag, Room, Rows, Rules


def _most_leaves(rules: Rules, rows: int) -> int:
    return max(1, min(rows // rules.min_leaf, rules.max_leaves or rows, 2 ** min(rules.max_depth, 32)))


def _width(rules: Rules) -> int:
    return rules.classes if rules.classes > 2 else 1


def bytes_to_grow(rules: Rules, rows: int) -> int:
    """About what a grower touches, with its finished tree. Classes become pure long before rows run out."""
    leaves = min(_most_leaves(rules, rows), rows // 2 if rules.classes else rows)
    return 58 * rows + (190 + 8 * _width(rules)) * leaves + (rules.classes + 4) * 6 * PLANE_CELLS


class Grower:
    """For trees on up to `rows` distinct rows and so many features, whose weights count in this `unit`."""

    def __init__(self, layout: Layout, rules: Rules, rows: int, features: int, unit: float) -> None:
        self.rules, self._unit = rules, unit
        nodes, planes = 2 * _most_leaves(rules, rows) + 1, (_width(rules) + 1) // 2 + 1
        decks = 1 if rules.tried == features else 8 if features > 256 else 64
        self._rows, self._nodes = Rows.empty(rows), aligned(nodes, NODE)
        self._sets = np.empty((nodes, -(-(layout.sizes[layout.categorical].max(initial=1) - 1) // 8)), np.uint8)
        self._queues = np.empty((3, nodes + 2), np.uint32)
        categories = np.array(layout.categorical)
        ordered = categories & (layout.sizes > 3)
        self._cuts = reading.Cuts(np.array(layout.starts), np.append(layout.edges, [np.inf, np.nan]), categories)
        self._room = Room(
            features=features,
            breadth=int(((layout.sizes + 15) & ~15).mean()),
            most_ranked=MOST_RANKED if ordered.any() and rules.classes <= 2 and not rules.at_random else 0,
            last_deck=decks - 1,
            decks=np.empty(2 * decks * features, np.uint32),
            categories=categories,
            ordered=ordered.view(np.uint8),
            tops=(layout.sizes - 1).astype(np.uint8),
            constant=np.empty((len(layout) + 1, 2), np.uint32),
            drawn=aligned((2, features + HAND), np.int64),
            amounts=aligned((1 + (rules.min_leaf > 1), rows + 8), np.int64),
            planes=np.zeros(planes, PLANE),
            octets=aligned(HAND * (3 + (rows if rules.at_random else MOST_COMPARED)), np.uint8),
            cells=aligned(planes * PLANE_CELLS, np.int64),
            sums=aligned(planes * HAND * (MOST_COMPARED + 2), np.int64),
            places=aligned((4, 256), np.uint8),
            notes=aligned(1024, np.int64),
            slots=np.zeros(1, np.int64),
            runs=np.empty(rows, np.uint16),
            ends=np.empty(2 * planes, np.int64),
            starts=np.empty(2 * planes, np.int64),
        )
        self._room.amounts[1:], self._room.places[NUMBERS] = 1, np.arange(256)

    def grow(self, ground: Ground, bag: Bag, features: np.ndarray, key: int) -> Trees:
        """A tree on a bag of the ground's rows, and on these uint32 features."""
        if ground.rarities.any and len(self._room.slots) <= len(ground.y):
            self._room = self._room._replace(slots=np.zeros(len(ground.y) + 1, np.int64))
        rest = self._rows, self.rules, self._room, key, self._nodes, self._sets, self._queues
        return self._read_off(growth.grow(ground, bag, features, *rest))

    def _read_off(self, nodes: int) -> Trees:
        splits, leaves = nodes // 2, nodes // 2 + 1
        arrays = (np.empty(leaves + 1, kind) for kind in (np.float64, np.bool_, np.float64, np.float64))
        out = reading.Reading._make((np.empty(nodes, np.int32), *arrays, np.zeros(len(self._cuts.categorical))))
        sets = reading.read_off(self._nodes, self._cuts, self._unit, self._queues, out)
        self._leaves, values = self._queues[1, :leaves], out.means[:leaves, None]
        if self.rules.classes > 2:
            reading.share_out(self._nodes, self._leaves, self._rows, values := np.zeros((leaves, self.rules.classes)))
        return Trees(
            sizes=np.array([nodes], np.int32),
            outputs=np.zeros(1, np.int32),
            features=out.features,
            thresholds=out.thresholds[:splits],
            missing_left=out.missing_left[:splits],
            category_sets=self._sets.take(self._queues[2, :sets], axis=0),
            values=values,
            covers=out.covers[:leaves],
            gains=out.gains,
        )

    def leaves(self, columns: np.ndarray, skipped: np.ndarray) -> np.ndarray:
        """The leaf of the last tree that each row of these codes reaches, or -1 where `skipped`."""
        ends, numbers = np.zeros(len(skipped), np.uint32), np.empty(2 * len(self._leaves), np.int32)
        reading.reach(columns, self._nodes, self._sets, self._room.categories, np.flatnonzero(~skipped), ends)
        numbers[self._leaves] = np.arange(len(self._leaves))
        return np.where(skipped, -1, numbers[ends])
