"""Each row's margin, shared out among the user's columns."""

import logging
from collections.abc import Collection
from functools import cache, cached_property
from typing import Literal

import numpy as np

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding.target import Target
from silvics.ensembles.errors import InputError
from silvics.ensembles.explain import shap
from silvics.ensembles.explain.conditions import classes_of
from silvics.ensembles.explain.shap import BLOCK, MOST_POINTS, Forest, Walk
from silvics.ensembles.lanes import aligned
from silvics.ensembles.model import Model
from silvics.ensembles.threads import spread
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.links import AVERAGED
from silvics.ensembles.trees.trees import LEAF

Method = Literal["shap", "path"]
_MOST_ROWS, _MOST_CELLS = 2048, 2**21  # for a thread at a time
_WORK_A_MINUTE = 2e11
_OF_CLASSES = {"shares": "probability", "logistic": "log-odds", "softmax": "raw score"}


def trees_of(model: Model, wanted: str) -> TreeEnsemble:
    if not isinstance(model.predictor, TreeEnsemble):
        raise InputError(
            f"This {model.card.learner} model has no trees of its own, so it has no {wanted}. "
            "Use permutation importance, dependence or a surrogate tree, which work for any model."
        )
    return model.predictor


def margin_meaning(target: Target, link: str, output: int | None) -> str:
    """In words, for one class or for whichever is named."""
    if target.classes is None:
        return f"{'the log of ' * (link == 'exp')}the predicted {target.name}"
    subject = f"the named {target.name}" if output is None else f"{target.name} = {classes_of(target)[output]}"
    return f"the {_OF_CLASSES[link]} of {subject}"


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(name + "_", taken) if name in taken else name


@cache
def _gauss_rules(most: int) -> np.ndarray:
    rules = np.full((most + 1, 3, MOST_POINTS), 0.5)
    for count in range(1, most + 1):
        roots, weights = np.polynomial.legendre.leggauss(count)
        rules[count, :, :count] = (roots + 1) / 2, weights / 2, weights / (roots - 1)
    return rules


class Explainer:
    """Contributions are shaped (rows, outputs, names), and add up to `margins` along their last axis.

    Numbers and two classes have one output, the latter for the positive class. More classes have one each.
    `names` are the model's columns, then any offset, then for a median its distance from the mean, then the base value.
    """

    def __init__(self, model: Model, method: Method = "shap") -> None:
        if method not in ("shap", "path"):
            raise InputError(f"There is no method {method!r}. Use 'shap', or 'path' for deep forests.")
        self.model, self.method, self.ensemble = model, method, trees_of(model, "contributions")
        self.columns = [column.name for column in model.encoder.columns]
        others = ["offset"] * (model.target.offset is not None) + ["median_shift"] * (self.ensemble.link == "median")
        self.names = [*self.columns, *(_unused(name, self.columns) for name in [*others, "base_value"])]
        classes = model.target.classes
        self.classes = classes.to_pylist() if classes is not None and len(classes) > 2 else None

    def meaning(self, output: int) -> str:
        target = self.model.target
        return margin_meaning(target, self.ensemble.link, output if self.classes else target.positive)

    @cached_property
    def work(self) -> int:
        """Of finding one row's exact values."""
        return int(self.ensemble.trees.sizes @ (self._points + 2)) * self.ensemble.trees.values.shape[1]

    def warn_if_slow(self, rows: int) -> None:
        if self.method == "shap" and (minutes := rows * self.work / _WORK_A_MINUTE) > 2:
            logging.getLogger("silvics").warning(
                f"Exact SHAP values for these rows take roughly {minutes:,.0f} minutes of one core. "
                "Path contributions are far cheaper: pass --explain-method path, or method='path'."
            )

    def __reduce__(self) -> tuple[type, tuple[Model, Method]]:
        """What is derived from the trees is larger than they are, so it does not travel to workers."""
        return Explainer, (self.model, self.method)

    def margins(self, batch: Batch, threads: int = 1) -> np.ndarray:
        """(rows, outputs): log-odds, a forest's probabilities, or predictions before any exponential."""
        model, ensemble = self.model, self.ensemble
        sums = ensemble.margins(model.encoder, batch, model.offsets(batch), threads)
        return self._seen(sums / self._members) + self._complement

    def contributions(self, batch: Batch, threads: int = 1) -> np.ndarray:
        model, columns, outputs = self.model, len(self.columns), len(self.ensemble.base)
        out = np.zeros((len(batch), outputs, len(self.names)))
        fitting = _MOST_CELLS // (len(model.encoder.features) + outputs * columns + 1)
        step = BLOCK * max(1, min(_MOST_ROWS, fitting, -(-len(batch) // threads) + BLOCK - 1) // BLOCK)
        forest, used = self._forest

        def fill(start: int) -> None:
            stop = min(start + step, len(batch))
            values = model.encoder.encode(batch.take(np.arange(start, stop)))[used]
            out[start:stop, :, :columns] = self._shared_out(forest, values)

        spread(fill, range(0, len(batch), step), threads)
        if (offsets := model.offsets(batch)) is not None:
            out[:, :, columns] = offsets[:, None]
        out[:, :, -1] = self._base
        if self.ensemble.link == "median":
            out[:, :, -2] = self.margins(batch, threads) - out.sum(axis=2)
        out = self._seen(out)
        out[:, :, -1] += self._complement
        return out

    def _shared_out(self, forest: Forest, values: np.ndarray) -> np.ndarray:
        """(rows, the trees' outputs, columns), from (features in use, rows)."""
        (features, rows), outputs, columns = values.shape, len(self.ensemble.base), len(self.columns)
        blocks = -(-rows // BLOCK)
        tiled, out = (aligned((blocks, *shape, BLOCK), np.float64) for shape in [(features,), (outputs, columns)])
        tiled[:] = np.pad(values, [(0, 0), (0, -rows % BLOCK)]).reshape(features, blocks, BLOCK).swapaxes(0, 1)
        if self.method == "path":
            shap.add_steps(forest, tiled, rows, out)
        else:
            most = int(self._points.max(initial=1))
            walk = Walk.of(int(self._depths.max(initial=0)), features, most)
            shap.add_shap(forest, walk, _gauss_rules(most), self._points, tiled, rows, out)
        return np.moveaxis(out, 3, 1).reshape(blocks * BLOCK, outputs, columns)[:rows]

    def _seen(self, values: np.ndarray) -> np.ndarray:
        """The trees' outputs, on the second axis, as those of the positive class of two."""
        target = self.model.target
        if target.classes is None or len(target.classes) != 2:
            return values
        last = values if values.shape[1] == 1 else values[:, 1:] - values[:, :1]
        return last if target.positive else -last

    @cached_property
    def _complement(self) -> float:
        """Trees hold the probability of the last of two classes, and that of the first is 1 less that."""
        target = self.model.target
        return float(self.ensemble.link == "shares" and len(target.classes or ()) == 2 and not target.positive)

    @cached_property
    def _members(self) -> int:
        return len(self.ensemble.trees) if self.ensemble.link in AVERAGED else 1

    @cached_property
    def _scales(self) -> np.ndarray:
        says = self.ensemble.says
        if says is not None and self.ensemble.link == "median" and says.any():
            return says / says.sum()
        return np.full(len(self.ensemble.trees), 1 / self._members)

    @cached_property
    def _base(self) -> np.ndarray:
        trees, base = self.ensemble.trees, self.ensemble.base / self._members
        means = self.ensemble.nodes.means[trees.starts[:-1]] * self._scales[:, None]
        np.add.at(base, trees.outputs[:, None] + np.arange(means.shape[1]), means)
        return base

    @cached_property
    def _depths(self) -> np.ndarray:
        return self.ensemble.nodes.depths[self.ensemble.trees.starts[1:] - 1].astype(np.int64)

    @cached_property
    def _points(self) -> np.ndarray:
        return np.clip((np.minimum(self._depths, len(self._forest[1])) + 1) // 2, 1, MOST_POINTS)

    @cached_property
    def _forest(self) -> tuple[Forest, np.ndarray]:
        """With the encoded features that it uses."""
        trees, nodes, features = self.ensemble.trees, self.ensemble.nodes, self.model.encoder.features
        in_use = np.bincount(trees.features - LEAF, minlength=len(features) + 1)[1:] > 0
        renumbered = np.append(np.cumsum(in_use) - 1, LEAF).astype(np.int32)[trees.features]
        columns = np.array([feature.column for feature in features], np.int64)[in_use]
        layout = (trees.starts[:-1], trees.outputs, self._scales, renumbered, columns, nodes.lefts, nodes.slots)
        words = np.ascontiguousarray(np.pad(trees.category_sets, [(0, 0), (0, 32)])[:, :32]).view("<u8")
        tests = (nodes.sets, trees.thresholds, trees.missing_left, words)
        arrays = (*layout, *tests, nodes.covers, nodes.means)
        # Loaded arrays are read-only, and a kernel would compile again for those.
        return Forest(*(np.require(array, requirements=["C", "W"]) for array in arrays)), np.flatnonzero(in_use)
