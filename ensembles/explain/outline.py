"""One tree in words, from which its rules and its picture are made."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.encoder import Column
from silvics.ensembles.encoding.values import codes, numbers
from silvics.ensembles.errors import InputError
from silvics.ensembles.explain.conditions import classes_of, conditions, label
from silvics.ensembles.explain.contributions import margin_meaning, trees_of
from silvics.ensembles.model import Model
from silvics.ensembles.records import record
from silvics.ensembles.trees.links import AVERAGED

_MOST_LETTERS, _BRIEF_LETTERS = 4000, 28


@record
@dataclass(frozen=True)
class Step:
    """A node: the `condition` that leads to it, its `share` of the tree's cover, and its mean value, also in words.

    With many classes, `value` is that of the likeliest, number `output`. A node is `taken` if it is on a row's path,
    and then `found` is what the row holds in the column that was tested. `brief` is the condition with few categories.
    """

    depth: int
    condition: str
    brief: str
    share: float
    value: float
    output: int
    outcome: str
    leaf: bool
    taken: bool = False
    found: str = ""


@record
@dataclass(frozen=True)
class Outline:
    """Steps are depth first, left before right. `meaning` says what the values are."""

    meaning: str
    steps: tuple[Step, ...]


def amount(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if 1000 <= abs(value) < 1e15 else f"{value:{sign}.4g}"


class _Reader:
    def __init__(self, model: Model, index: int) -> None:
        self.model, self.ensemble = model, trees_of(model, "rules")
        self.trees, self.nodes = self.ensemble.trees, self.ensemble.nodes
        if not 0 <= index < len(self.trees):
            raise InputError(f"There is no tree {index}. The model has {len(self.trees):,}, numbered from 0.")
        self.index, self.root = index, int(self.trees.starts[index])
        self.classes = classes_of(model.target)
        self.whole = {c.name for c in model.card.data.columns if not c.nulls} if model.card.data else set()

    @property
    def meaning(self) -> str:
        link, many = self.ensemble.link, len(self.ensemble.base) > 1
        margin = margin_meaning(self.model.target, link, None if many else self.model.target.positive)
        return margin if link in (*AVERAGED, "median") else f"what is added to {margin}"

    def step(self, node: int, depth: int, wordings: tuple[str, str], taken: bool, found: str) -> Step:
        means, link, many = self.nodes.means[node], self.ensemble.link, len(self.ensemble.base) > 1
        value, output = float(means.max()), int(self.trees.outputs[self.index] + means.argmax())
        if self.classes and not many and not self.model.target.positive:
            value = (link == "shares") - value
        text = f"{value:.1%}" if link == "shares" else amount(value, "" if link in ("mean", "median") else "+")
        share = float(self.nodes.covers[node] / (self.nodes.covers[self.root] or 1))
        outcome, leaf = f"{self.classes[output]} {text}" if many else text, bool(self.nodes.lefts[node] < 0)
        return Step(depth, *wordings, share, value, output, outcome, leaf, taken, found)

    def split(self, node: int) -> tuple[str, list[tuple[str, str]]]:
        """The column that a node tests, and for each child its condition in full and in brief."""
        encoder, trees, slot, row = self.model.encoder, self.trees, self.nodes.slots[node], self.nodes.sets[node]
        feature = encoder.features[trees.features[node]]
        column, test = encoder.columns[feature.column], trees.thresholds[slot] if row < 0 else trees.category_sets[row]
        worded = partial(
            conditions, feature, column, test, bool(trees.missing_left[slot]), column.name not in self.whole
        )
        return column.name, list(zip(worded(_MOST_LETTERS), worded(_BRIEF_LETTERS)))

    def path(self, row: Batch) -> set[int]:
        """The nodes from the root to the leaf that the scorer finds for this row."""
        lefts = self.nodes.lefts[self.root : self.trees.starts[self.index + 1]]
        slots = self.nodes.slots[self.root : self.root + len(lefts)]
        leaf = self.ensemble.leaves(self.model.encoder, row)[self.index, 0]
        splits, path = np.flatnonzero(lefts >= 0), [int(np.flatnonzero((lefts < 0) & (slots == leaf))[0])]
        while path[-1]:
            path.append(int(splits[(path[-1] - 1) // 2]))
        return {self.root + node for node in path}


def _is_unknown(column: Column, row: Batch) -> bool:
    array = row.column(column.name)
    return bool(np.isnan(numbers(array)[0]) if column.vocabulary is None else codes(array, column.vocabulary)[0] < 0)


def outline(model: Model, index: int = 0, depth: int | None = None, row: Batch | None = None) -> Outline:
    """A tree down to `depth`. Given one `row`, only the nodes on its path are opened."""
    if depth is not None and depth < 1:
        raise InputError(f"A depth of {depth} shows no split. Ask for 1 or more.")
    reader = _Reader(model, index)
    path, held = (set(), None) if row is None else (reader.path(row), model.encoder.extended(row))
    if held:
        reader.whole -= {column.name for column in model.encoder.columns if _is_unknown(column, held)}
    steps, waiting = [], [(reader.root, 0, ("all rows", "all rows"), "")]
    while waiting:
        node, level, wordings, tested = waiting.pop()
        found = f"{tested} = {label(held.column(tested)[0].as_py())}" if held and level and node in path else ""
        steps.append(step := reader.step(node, level, wordings, node in path, found))
        if not step.leaf and level != depth and (step.taken or not path):
            column, sides = reader.split(node)
            waiting += [(int(reader.nodes.lefts[node]) + side, level + 1, sides[side], column) for side in (1, 0)]
    return Outline(reader.meaning, tuple(steps))
