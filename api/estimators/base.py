"""What every estimator does: turn X and y into a recipe and a source, and predictions into labels."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from silvics.cluster import training
from silvics.cluster.compute import Compute
from silvics.cluster.sources import open_source
from silvics.ensembles.data import Source, matrix_names
from silvics.ensembles.errors import InputError, SilvicsError
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.threads import cores
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.trees import Trees
from silvics.estimators import inputs
from silvics.estimators.parameters import EXTRAS, constructor, declared, documentation, no_such_parameter
from silvics.keywords import KEYWORDS, with_keywords
from silvics.models import Model
from silvics.training import warn_of_data

if TYPE_CHECKING:
    from distributed import Client

_KEYWORDS = KEYWORDS | {
    "categorical": "`categorical_features`",
    "drop": "X without {}",
    "task": "it to an estimator for {}",
    "valid": "`eval_set`",
}


class Estimator(BaseEstimator):
    """A subclass that names its `kind` gets that kind's parameters. After `fit`, `model_` is the `silvics.Model`."""

    _kind: ClassVar[str]
    _classifies: ClassVar[bool]
    _settings: ClassVar[list[str]]
    categorical_features: Any
    n_jobs: int | None
    model_: Model

    def __init_subclass__(cls, kind: str | None = None, **options: Any) -> None:
        if kind:
            parameters = declared(kind, classifies=cls._classifies)
            cls._kind, cls._settings = kind, [name for name in parameters if name not in EXTRAS]
            cls.__init__ = constructor(parameters)  # type: ignore[method-assign]
            cls.__doc__ = f"{cls.__doc__}\n\n{documentation(parameters)}\n"
        super().__init_subclass__(**options)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def set_params(self, **params: Any) -> Self:
        for name in params.keys() - self.get_params(deep=False).keys():
            raise InputError(no_such_parameter(self, name))
        return super().set_params(**params)

    def _threads(self) -> int | None:
        if self.n_jobs is not None and (not isinstance(self.n_jobs, int | np.integer) or self.n_jobs == 0):
            raise InputError(f"n_jobs cannot be {self.n_jobs!r}. Give a number of threads, or -1 for every core.")
        if self.n_jobs is None or self.n_jobs == -1:
            return None
        return int(self.n_jobs if self.n_jobs > 0 else max(1, cores() + 1 + self.n_jobs))

    def _params(self) -> dict[str, Any]:
        params = {name: getattr(self, name) for name in self._settings}
        seed = params["random_state"]
        return params | {"random_state": seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed or 0}

    def _beside(self, recipe: Recipe, y: Any, weights: Any = None, offset: Any = None) -> dict[str, Any]:
        columns = {recipe.target: inputs.targets(y, classifies=self._classifies)}
        for name, values in ((recipe.weight, weights), (recipe.offset, offset)):
            if name and values is not None:
                columns[name] = inputs.vector(values, name)
        return columns

    def _recipe(self, names: list[str], y: Any, weights: Any, offset: Any) -> Recipe:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None. Pass it.")
        target = inputs.free_name(getattr(y, "name", None) if not inputs.is_lazy(y) else None, "target", names)
        return Recipe(
            target,
            self._kind,
            self._params(),
            task="classification" if self._classifies else "regression",
            categorical=inputs.chosen(self.categorical_features, names),
            weight=None if weights is None else inputs.free_name(None, "sample_weight", [*names, target]),
            offset=None if offset is None else inputs.free_name(None, "offset", [*names, target]),
        )

    def _continued(self, recipe: Recipe) -> Recipe | None:
        """The recipe that goes on from an earlier fit, or None if nothing is left to do."""
        return recipe

    def _stopping_rows(self, recipe: Recipe, eval_set: Any, named: bool, **uses: Any) -> Source:
        if isinstance(eval_set, list) and len(eval_set) == 1:
            eval_set = eval_set[0]
        if not isinstance(eval_set, tuple | list) or not 2 <= len(eval_set) <= 4 or isinstance(eval_set[0], tuple):
            raise InputError("eval_set is one set of rows. Give (X, y) or (X, y, sample_weight).")
        X, y, weights, offset = (*eval_set, None, None)[:4]
        if weights is not None and recipe.weight is None:
            raise InputError("eval_set has weights and the training rows have none. Pass sample_weight too.")
        X = X if named and inputs.column_names(X) else inputs.by_position(X, self)
        beside = self._beside(recipe, y, weights, offset)
        return open_source(inputs.without(X, beside), beside=beside, **uses)

    def _fit(
        self, X: Any, y: Any, weights: Any, client: "Client | None", eval_set: Any = None, offset: Any = None
    ) -> Self:
        own_names = inputs.column_names(X)
        X = X if own_names else inputs.by_position(X, self)
        names = own_names or matrix_names(X.shape[1])
        if (recipe := self._continued(self._recipe(names, y, weights, offset))) is None:
            return self
        beside = self._beside(recipe, y, weights, offset)
        uses: dict[str, Any] = {"client": client, "like": recipe.start_from}
        try:
            source = open_source(X, beside=beside, **uses)
            valid = None if eval_set is None else self._stopping_rows(recipe, eval_set, bool(own_names), **uses)
            compute = Compute(client, self._threads())
            self.model_ = Model(training.train(recipe, source, valid, compute=compute, checkpoints=False))
        except SilvicsError as error:
            error.args = (with_keywords(str(error), _KEYWORDS),)
            raise
        warn_of_data(self.model_.plain, _KEYWORDS)
        self.n_features_in_ = len(names)
        if own_names:
            self.feature_names_in_ = np.array(own_names, object)
        elif hasattr(self, "feature_names_in_"):  # an earlier fit's
            del self.feature_names_in_
        if self._classifies:
            dtype = beside[recipe.target].dtype
            self.classes_ = np.array(self.model_.classes, dtype if isinstance(dtype, np.dtype) else None)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, client: "Client | None" = None) -> Self:
        """X is an array, a sparse matrix, or a pandas, Arrow, Polars or Dask table. A `client` fits on its cluster."""
        return self._fit(X, y, sample_weight, client)

    def _matched(self, X: Any) -> Any:
        """Named columns are matched by name if they were named in `fit`, and all others by position."""
        if "model_" not in vars(self):
            check_is_fitted(self)
        named = "feature_names_in_" in vars(self)
        if named and inputs.column_names(X):
            return X
        X = inputs.by_position(X, self)
        if X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} features"
                " as input. Give the columns that it was fitted on."
            )
        return X.rename(columns=dict(zip(X.columns, self.feature_names_in_))) if named and inputs.is_table(X) else X

    def _rows(self, X: Any, offset: Any, beside: dict[str, Any] | None = None) -> Any:
        X, name = self._matched(X), self.model_.plain.target.offset
        if offset is not None:
            if name is None:
                raise InputError("This estimator was fitted without an offset. Pass none here, or fit it with one.")
            beside = {**(beside or {}), name: inputs.vector(offset, name)}
        return open_source(inputs.without(X, beside), like=self.model_.plain, beside=beside) if beside else X

    @property
    def _trees(self) -> Trees:
        check_is_fitted(self)
        return cast(TreeEnsemble, self.model_.plain.predictor).trees

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the gain of all splits."""
        from silvics.ensembles.explain.importance import by_gain

        check_is_fitted(self)
        gains, names = by_gain(self.model_.plain), getattr(self, "feature_names_in_", matrix_names(self.n_features_in_))
        return np.array([gains.get(name, 0.0) for name in names])

    def explain(self, X: Any, *, offset: Any = None, method: Literal["shap", "path"] = "shap") -> Any:
        """A frame of each column's contribution to each row. `model_` has the other ways of explaining."""
        rows = self._rows(X, offset)
        return self.model_.explain(rows, method=method, threads=self._threads())


class Classifier(ClassifierMixin, Estimator):
    _classifies = True

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Probabilities shaped (rows, classes), in the order of `classes_`."""
        rows = self._rows(X, offset)
        return self.model_.predict_proba(rows, threads=self._threads())

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, offset=offset))

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        likeliest = self.predict_proba(X, offset=offset).argmax(axis=1)
        return self.classes_.take(likeliest)


class Regressor(RegressorMixin, Estimator):
    _classifies = False

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        rows = self._rows(X, offset)
        return self.model_.predict(rows, threads=self._threads())
