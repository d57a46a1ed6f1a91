"""The predictor of every tree learner."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.encoder import Encoder
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.records import record
from silvics.ensembles.trees.links import AVERAGED, FOR_CLASSES, FOR_NUMBERS, linked, weighted_median
from silvics.ensembles.trees.nodes import Nodes, check_trees, is_array, require
from silvics.ensembles.trees.scorer import Part, Scorer
from silvics.ensembles.trees.trees import Trees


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

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.trees)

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
        out = np.empty((len(self.trees), len(batch)), np.int32)

        def fill(part: Part) -> None:
            out[:, part.rows] = self._scorer.leaves(part)

        self._scorer.each_part(fill, encoder, batch, threads)
        return out

    def margins(self, encoder: Encoder, batch: Batch, offset: np.ndarray | None = None, threads: int = 1) -> np.ndarray:
        """(rows, outputs) float64."""
        return self._scores(lambda margins: margins, encoder, batch, offset, threads)

    def predict(self, encoder: Encoder, batch: Batch, offset: np.ndarray | None, threads: int) -> np.ndarray:
        return self._scores(partial(linked, self.link, members=len(self.trees)), encoder, batch, offset, threads)

    def _scores(
        self,
        finish: Callable[[np.ndarray], np.ndarray],
        encoder: Encoder,
        batch: Batch,
        offset: np.ndarray | None,
        threads: int,
    ) -> np.ndarray:
        """`finish` of the margins, a part at a time, while they are in the cache of the thread that made them."""
        out = np.empty((len(batch), *finish(np.empty((0, len(self.base)))).shape[1:]))

        def fill(part: Part) -> None:
            start = self.base if offset is None else self.base + offset[part.rows, None]
            if self.says is not None and self.link == "median":
                values = self.trees.values[self._scorer.leaves(part), 0]
                out[part.rows] = finish(start + weighted_median(values, self.says)[:, None])
            else:
                out[part.rows] = finish(self._scorer.sums(part, start))

        self._scorer.each_part(fill, encoder, batch, threads)
        return out
