"""Each library's estimator for the same settings, and the loss by which they are compared."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import daal4py.sklearn.ensemble
import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.ensemble
import sklearn.tree
import sklearnex.ensemble
import xgboost
from common import THREADS, loss

import silvics
from cells.race import OURS
from cells.tables import Rows


class Entrant(NamedTuple):
    estimator: Any
    plain: bool = False  # it gets `Rows.plain`, which is made before the clock starts

    def x(self, rows: Rows) -> Any:
        return rows.plain if self.plain else rows.x


def role(classes: int) -> str:
    return "Classifier" if classes else "Regressor"


@dataclass(frozen=True)
class Boosting:
    """A rate of 0.1, 255 bins, an L2 of 1, a hessian of 1 in each leaf, and no sampling."""

    rounds: int = 100
    depth: int | None = None
    leaves: int | None = None

    def __str__(self) -> str:
        return f"{self.rounds:,} rounds, " + (f"depth {self.depth}" if self.depth else f"{self.leaves} leaves")

    def parameters(self) -> dict[str, dict[str, Any]]:
        """For the libraries that also run on Dask or as a script."""
        shared = {"n_estimators": self.rounds, "learning_rate": 0.1}
        limit = {"max_depth": self.depth} if self.depth else {"max_leaf_nodes": self.leaves}
        peers = shared | {"reg_lambda": 1, "min_child_weight": 1, "max_bin": 255}
        growth = {"max_leaves": self.leaves, "grow_policy": "lossguide"} if self.leaves else {}
        light = peers | {"max_depth": self.depth or -1, "num_leaves": self.leaves or 2**self.depth}
        light |= {"min_child_samples": 1, "verbose": -1}
        return {
            OURS: shared | limit | {"min_hessian_leaf": 1.0},
            "XGBoost": peers | growth | {"max_depth": self.depth or 0, "enable_categorical": True},
            "LightGBM": light,
            "Quantised": light | {"use_quantized_grad": True},
        }

    def entrants(self, train: Rows, classes: int) -> dict[str, Entrant]:
        homes = {OURS: (silvics, "GradientBoosting"), "XGBoost": (xgboost, "XGB")}
        found = {}
        for name, parameters in self.parameters().items():
            home, prefix = homes.get(name, (lightgbm, "LGBM"))
            found[name] = Entrant(getattr(home, prefix + role(classes))(**parameters, n_jobs=THREADS))
        histograms = getattr(sklearn.ensemble, f"HistGradientBoosting{role(classes)}")(
            max_iter=self.rounds,
            max_depth=self.depth,
            max_leaf_nodes=self.leaves,
            l2_regularization=1,
            early_stopping=False,
        )
        found["scikit-learn"] = Entrant(histograms, scipy.sparse.issparse(train.x) or _most_categories(train.x) > 255)
        if self.depth:  # oneDAL does not grow leaf by leaf
            onedal = getattr(daal4py.sklearn.ensemble, f"GBTDAAL{role(classes)}")(
                max_iterations=self.rounds, max_tree_depth=self.depth, shrinkage=0.1, max_bins=255, random_state=0
            )
            found["oneDAL"] = Entrant(onedal, plain=True)
        return found

    def loss(self, estimator: Any, x: Any, y: np.ndarray, classes: int) -> float:
        return loss(y, estimator.predict_proba(x), range(classes)) if classes else loss(y, estimator.predict(x))


def _most_categories(x: Any) -> int:
    return max(x.select_dtypes("category").nunique(), default=0) if isinstance(x, pd.DataFrame) else 0


@dataclass(frozen=True)
class Forest:
    """scikit-learn's defaults. oneDAL runs on bins, its fast mode, and its bagging is a forest on all features."""

    kind: str = "RandomForest"
    trees: int = 20
    params: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        names = {"RandomForest": "trees", "ExtraTrees": "extra trees", "Bagging": "bagged trees"}
        grown = "one tree" if self.kind == "DecisionTree" else f"{self.trees} {names[self.kind]}"
        return ", ".join([grown, *(f"`{name}={value}`" for name, value in self.params.items())])

    def entrants(self, train: Rows, classes: int) -> dict[str, Entrant]:
        name, single = self.kind + role(classes), self.kind == "DecisionTree"
        params = self.params | {"random_state": 0} | ({} if single else {"n_estimators": self.trees})
        threaded = params | {"n_jobs": THREADS}
        theirs = getattr(sklearn.tree, name)(**params) if single else getattr(sklearn.ensemble, name)(**threaded)
        found = {OURS: Entrant(getattr(silvics, name)(**threaded)), "scikit-learn": Entrant(theirs, plain=True)}
        if self.kind == "RandomForest" and "max_depth" in params and classes in (0, 2):
            found |= self._from_boosters(train.x.shape[1], classes)
        if self.kind in ("Bagging", "DecisionTree"):
            name, threaded = "RandomForest" + role(classes), threaded | {"max_features": 1.0}
            threaded |= {"n_estimators": 1, "bootstrap": False} if single else {}
        if "criterion" not in params:
            found["oneDAL"] = Entrant(getattr(sklearnex.ensemble, name)(**threaded, max_bins=255), plain=True)
        return found

    def _from_boosters(self, columns: int, classes: int) -> dict[str, Entrant]:
        """The boosting libraries' forest modes, which need a limit on depth and draw rows without replacement."""
        depth, share = self.params["max_depth"], self.params.get("max_features", columns**-0.5 if classes else 1.0)
        shared = {"n_estimators": self.trees, "max_depth": depth, "subsample": 0.632, "n_jobs": THREADS}
        light = {"boosting_type": "rf", "num_leaves": 2**depth, "subsample_freq": 1, "feature_fraction_bynode": share}
        forests = {
            "XGBoost": getattr(xgboost, f"XGBRF{role(classes)}")(**shared, colsample_bynode=share),
            "LightGBM": getattr(lightgbm, f"LGBM{role(classes)}")(**shared, **light, verbose=-1),
        }
        return {name: Entrant(forest, plain=True) for name, forest in forests.items()}

    def loss(self, estimator: Any, x: Any, y: np.ndarray, classes: int) -> float:
        """Brier's score, since a forest's log loss depends mostly on where its zeros are clipped."""
        if not classes:
            return loss(y, estimator.predict(x))
        return float(np.square(estimator.predict_proba(x) - np.eye(classes)[y]).sum(axis=1).mean())


@dataclass(frozen=True)
class AdaBoost:
    rounds: int
    depth: int

    def __str__(self) -> str:
        return f"AdaBoost, {self.rounds} rounds, depth {self.depth}"

    def entrants(self, train: Rows, classes: int) -> dict[str, Entrant]:
        name, tree = f"AdaBoost{role(classes)}", getattr(sklearn.tree, f"DecisionTree{role(classes)}")
        theirs = getattr(sklearn.ensemble, name)(tree(max_depth=self.depth), n_estimators=self.rounds, random_state=0)
        ours = getattr(silvics, name)(n_estimators=self.rounds, max_depth=self.depth, n_jobs=THREADS)
        return {OURS: Entrant(ours), "scikit-learn": Entrant(theirs, plain=True)}

    def loss(self, estimator: Any, x: Any, y: np.ndarray, classes: int) -> float:
        """The share of mistakes, since the libraries turn votes into probabilities differently."""
        return float(np.mean(estimator.predict(x) != y)) if classes else loss(y, estimator.predict(x))


Learner = Boosting | Forest | AdaBoost
