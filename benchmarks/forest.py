"""Forests, extra trees, bagging and single trees beside scikit-learn and oneDAL.

python benchmarks/forest.py [CELL]...        equal settings on synthetic tables
python benchmarks/forest.py real [SET]...    default settings on the real sets
"""

import pickle
import sys
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn.ensemble
import sklearn.tree
import sklearnex.ensemble
from common import THREADS, dense_table, loss, real_sets, show, signal, test_loss, timed

import silvics
from silvics.ensembles import records

TEST_ROWS = 50_000


class Cell(NamedTuple):
    kind: str
    rows: int
    columns: int
    classes: int  # 0 for numbers
    params: dict[str, Any]
    values: str = "dense"


CELLS = {
    "headline": Cell("RandomForest", 500_000, 28, 2, {"n_estimators": 20}),
    "small": Cell("RandomForest", 5_000, 28, 2, {"n_estimators": 100}),
    "narrow": Cell("RandomForest", 200_000, 8, 2, {"n_estimators": 20}),
    "wide": Cell("RandomForest", 20_000, 1_500, 2, {"n_estimators": 20}),
    "shallow": Cell("RandomForest", 200_000, 28, 2, {"n_estimators": 20, "max_depth": 8}),
    "classes": Cell("RandomForest", 50_000, 28, 26, {"n_estimators": 20}),
    "entropy": Cell("RandomForest", 100_000, 28, 2, {"n_estimators": 20, "criterion": "entropy"}),
    "numbers": Cell("RandomForest", 100_000, 28, 0, {"n_estimators": 20, "max_features": 0.33}),
    "few-valued": Cell("RandomForest", 200_000, 28, 2, {"n_estimators": 20}, "few"),
    "sparse": Cell("RandomForest", 30_000, 300, 2, {"n_estimators": 20}, "sparse"),
    "nulls": Cell("RandomForest", 100_000, 28, 2, {"n_estimators": 20}, "nulls"),
    "extra-trees": Cell("ExtraTrees", 200_000, 28, 2, {"n_estimators": 20}),
    "extra-numbers": Cell("ExtraTrees", 50_000, 28, 0, {"n_estimators": 20, "max_features": 1.0}),
    "bagging": Cell("Bagging", 50_000, 28, 2, {"n_estimators": 20}),
    "tree": Cell("DecisionTree", 200_000, 28, 2, {"max_depth": 12}),
}


def table(cell: Cell) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(2)
    x, y = dense_table(cell.rows + TEST_ROWS, columns=cell.columns)
    if cell.classes != 2:
        y = signal(x) + rng.normal(size=len(x)) / 2
        y = np.argsort(np.argsort(y)) * cell.classes // len(y) if cell.classes else y
    if cell.values == "few":
        x = np.rint(x)
    elif cell.values == "sparse":
        x[np.abs(x) < 2] = 0
    elif cell.values == "nulls":
        x[rng.random(x.shape) < 0.3] = np.nan
    return x, y


def rivals(cell: Cell) -> dict[str, Any]:
    """oneDAL runs in its fast mode, on bins, and has no missing values. Its bagging is a forest on all features."""
    role, params = "Classifier" if cell.classes else "Regressor", cell.params | {"random_state": 0}
    name, threads = cell.kind + role, {"n_jobs": THREADS}
    found = {"Silvics": getattr(silvics, name)(**params, **threads)}
    if cell.kind == "DecisionTree":
        found["scikit-learn"] = getattr(sklearn.tree, name)(**params)
        params |= {"n_estimators": 1, "bootstrap": False}
    else:
        found["scikit-learn"] = getattr(sklearn.ensemble, name)(**params, **threads)
    if cell.kind in ("Bagging", "DecisionTree"):
        name, params = "RandomForest" + role, params | {"max_features": 1.0}
    if cell.values != "nulls" and "criterion" not in params:
        found["oneDAL"] = getattr(sklearnex.ensemble, name)(**params, **threads, max_bins=255)
    return found


def equal_settings(names: list[str]) -> None:
    show("cell", "Silvics s", "scikit-learn s", "oneDAL s", "x fastest", "loss", "scikit-learn's", "oneDAL's")
    ratios = []
    for name in names or CELLS:
        cell, seconds, losses = CELLS[name], {}, {}
        x, y = table(cell)
        for rival, estimator in rivals(cell).items():
            estimator.fit(x[:500], y[:500])
            seconds[rival], _ = timed(partial(estimator.fit, x[: cell.rows], y[: cell.rows]))
            losses[rival] = test_loss(estimator, x[cell.rows :], y[cell.rows :])
        ratios.append(min(seconds["scikit-learn"], seconds.get("oneDAL", np.inf)) / seconds["Silvics"])
        order = ("Silvics", "scikit-learn", "oneDAL")
        show(name, *(seconds.get(k, "-") for k in order), ratios[-1], *(losses.get(k, "-") for k in order))
    print(f"Geometric mean {geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


def ordinal(frame: pd.DataFrame) -> pd.DataFrame:
    text = frame.select_dtypes(exclude=["number", "bool"]).columns
    return frame.assign(**{name: frame[name].astype("category").cat.codes for name in text}).astype("float32")


def default_settings(names: list[str]) -> None:
    show("set", "loss", "scikit-learn's", "ratio", "seconds", "scikit-learn's", "stored MB", "share of its pickle")
    ratios, shares = [], []
    for entry, train, test in real_sets(names):
        target, numbers = entry["target"], entry["task"] == "regression"
        task = "regression" if numbers else "classification"
        fit = partial(silvics.train, target=target, model="forest", task=task, categorical=entry["categorical"])
        fit(train.sample(500, random_state=0))
        seconds, model = timed(partial(fit, train))
        predictions = model.predict(test) if numbers else model.predict_proba(test)
        ours = loss(test[target], np.asarray(predictions), None if numbers else model.classes)
        x = ordinal(pd.concat([train, test]).drop(columns=target))
        peer = getattr(sklearn.ensemble, "RandomForestRegressor" if numbers else "RandomForestClassifier")
        peer_seconds, peer = timed(partial(peer(n_jobs=THREADS, random_state=0).fit, x[: len(train)], train[target]))
        theirs, stored = test_loss(peer, x[len(train) :], test[target]), len(records.dumps(model.plain))
        ratios.append(ours / theirs)
        shares.append(stored / len(pickle.dumps(peer)))
        show(entry["name"], ours, theirs, ratios[-1], seconds, peer_seconds, stored / 1e6, shares[-1])
    print(f"Geometric means: loss {geometric_mean(ratios):.3f}, size {geometric_mean(shares):.3f}")


if __name__ == "__main__":
    default_settings(sys.argv[2:]) if sys.argv[1:2] == ["real"] else equal_settings(sys.argv[1:])
