"""The predictor of every tree learner."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.records import record
from silvics.ensembles.trees.links import AVERAGED, FOR_CLASSES, FOR_NUMBERS, linked, weighted_median
from silvics.ensembles.trees.nodes import Nodes, check_trees, is_array, require
from silvics.ensembles.trees.trees import LEAF, Trees


@record
@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """A row's margins are `base`, plus its offset, plus its leaves' values, added tree by tree in float64.

    `link` names what turns margins into predictions. Under `median` nothing is added: the margin is the median of the
    trees' values, weighted by `says`.
    """

    trees: Trees
    base: np.ndarray  # (outputs,) float64
    link: str
    says: np.ndarray | None = None  # (trees,) float64

    @cached_property
    def nodes(self) -> Nodes:
        return Nodes.of(self.trees)

    def check(self, encoder: Encoder, target: Target) -> None:
        classes = 0 if target.classes is None else len(target.classes)
        require(self.link in (FOR_CLASSES if classes else FOR_NUMBERS), "the link does not suit the target")
        require(self.link != "logistic" or classes == 2, "the logistic link needs two classes")
        outputs = classes if classes and (self.link == "softmax" or classes != 2) else 1
        require(is_array(self.base, np.float64, 1) and len(self.base) == outputs, "`base` has the wrong type or shape")
        require(np.isfinite(self.base).all(), "`base` is not finite")
        check_trees(self.trees, np.array([feature.categorical for feature in encoder.features], bool), outputs)
        require(len(self.trees) or self.link not in (*AVERAGED, "median"), "there are none to average")
        require(self.says is not None or self.link != "median", "the median needs `says`")
        if self.says is not None:
            require(is_array(self.says, np.float64, 1) and len(self.says) == len(self.trees), "`says` are miscounted")
            require(np.all(np.isfinite(self.says) & (self.says >= 0)), "a say is negative or not finite")

    def leaves(self, encoder: Encoder, batch: Batch, threads: int = 1) -> np.ndarray:
        """(trees, rows) int32: the row of `trees.values` that each row reaches in each tree."""
        trees, nodes, x = self.trees, self.nodes, encoder.encode(batch)
        at = np.repeat(trees.starts[:-1], len(batch))
        active = np.arange(len(at))
        while len(active := active[trees.features[at[active]] != LEAF]):
            node = at[active]
            value, slot = x[trees.features[node], active % len(batch)], nodes.slots[node]
            left = value <= trees.thresholds[slot]
            sets = np.flatnonzero((nodes.sets[node] >= 0) & (value < 8 * trees.category_sets.shape[1]))
            code = value[sets].astype(int)
            left[sets] = trees.category_sets[nodes.sets[node[sets]], code >> 3] >> (code & 7) & 1
            at[active] = nodes.lefts[node] + ~np.where(np.isnan(value), trees.missing_left[slot], left)
        return nodes.slots[at].reshape(len(trees), len(batch))

    def margins(self, encoder: Encoder, batch: Batch, offset: np.ndarray | None = None, threads: int = 1) -> np.ndarray:
        """(rows, outputs) float64."""
        margins = np.tile(self.base, (len(batch), 1)) + (0 if offset is None else offset[:, None])
        leaves, values = self.leaves(encoder, batch, threads), self.trees.values
        if self.says is not None and self.link == "median":
            return margins + weighted_median(values[leaves, 0], self.says)[:, None]
        for output, reached in zip(self.trees.outputs, leaves):
            margins[:, output : output + values.shape[1]] += values[reached]
        return margins

    def predict(self, encoder: Encoder, batch: Batch, offset: np.ndarray | None, threads: int) -> np.ndarray:
        return linked(self.link, self.margins(encoder, batch, offset, threads), len(self.trees))
