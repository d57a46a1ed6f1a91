"""What ensembles add to an estimator, and what bagging and boosting add to that."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.metaestimators import available_if

from silvics.ensembles.errors import InputError
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.staged import Stages, staged_predictions
from silvics.estimators import inputs
from silvics.estimators.base import Estimator
from silvics.models import Model

if TYPE_CHECKING:
    from distributed import Client


class Ensemble(Estimator):
    @property
    def n_estimators_(self) -> int:
        """The members that were kept. A round of one tree a class is one member."""
        return int(np.count_nonzero(self._trees.outputs == 0))

    def _staged(self, X: Any, offset: Any) -> Iterator[np.ndarray]:
        rows = self._rows(X, offset)
        for parts in zip(*(staged_predictions(self.model_.plain, batch) for batch in self.model_.batches(rows))):
            yield np.concatenate([together for together, _ in parts])

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """The predictions after each member."""
        for predictions in self._staged(X, offset):
            yield self.classes_.take(predictions.argmax(axis=1)) if self._classifies else predictions

    @available_if(is_classifier)
    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        return self._staged(X, offset)

    def staged_metrics(
        self, X: Any, y: Any, sample_weight: Any = None, *, metric: str = "loss", offset: Any = None
    ) -> Stages:
        """A metric after each member (`together`), and for each one (`alone`)."""
        X, plain = self._matched(X), self.model_.plain
        weight = None if sample_weight is None else inputs.free_name(None, "sample_weight", list(plain.inputs))
        model = Model(replace(plain, target=replace(plain.target, weight=weight)))
        beside = self._beside(Recipe(plain.target.name, weight=weight), y, sample_weight)
        return model.stages(self._rows(X, offset, beside), metric)


class Bagged(Ensemble):
    @property
    def oob_score_(self) -> float:
        """Accuracy, or R², on the rows that each tree did not draw. `model_.metrics` has the other metrics."""
        if "out_of_bag" not in self.model_.metrics:
            raise AttributeError("There is no oob_score_ unless the estimator is fitted with oob_score=True.")
        return self.model_.metrics["out_of_bag"].get("accuracy" if self._classifies else "r2", np.nan)


class Boosted(Ensemble):
    n_estimators: int | None
    warm_start: bool

    @property
    def n_iter_(self) -> int:
        return self.n_estimators_

    def _continued(self, recipe: Recipe) -> Recipe | None:
        if not self.warm_start or not hasattr(self, "model_"):
            return recipe
        more = None if self.n_estimators is None else self.n_estimators - self.n_estimators_
        if more is not None and more < 0:
            raise InputError(f"A warm start cannot remove rounds. Make n_estimators at least {self.n_estimators_}.")
        params = recipe.params | {"n_estimators": more}
        return None if more == 0 else replace(recipe, params=params, start_from=self.model_.plain)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        eval_set: Any = None,
        offset: Any = None,
        client: "Client | None" = None,
    ) -> Self:
        """`eval_set` decides when to stop: `(X, y)`, `(X, y, sample_weight)` or `(X, y, sample_weight, offset)`.

        `offset` is added to each row's margin, and `predict` then needs one too. A `client` fits on its cluster.
        """
        return self._fit(X, y, sample_weight, client, eval_set, offset)
