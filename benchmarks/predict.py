"""Scoring beside XGBoost, oneDAL and scikit-learn, each with its own model of equal settings.

python benchmarks/predict.py [CELL]...
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import daal4py
import numpy as np
import pandas as pd
import sklearn.ensemble
import sklearnex.ensemble
import xgboost
from common import THREADS, dense_table, show, signal, timed

import silvics

TRAINING_ROWS = 100_000
Scorers = dict[str, Callable[[], Any]]


def table(rows: int, columns: int, classes: int, missing: float) -> tuple[np.ndarray, np.ndarray]:
    x, y = dense_table(max(rows, TRAINING_ROWS), columns=columns)
    if classes > 2:
        y = np.argsort(np.argsort(signal(x))) * classes // len(x)
    if missing:
        x[np.random.default_rng(2).random(x.shape, np.float32) < missing] = np.nan
    return x, y[:TRAINING_ROWS]


def boosted_pair(x: Any, y: np.ndarray, rounds: int, depth: int | None, leaves: int | None) -> tuple[Any, Any]:
    shared = {"n_estimators": rounds, "learning_rate": 0.1, "n_jobs": THREADS, "subsample": 1.0}
    ours = silvics.GradientBoostingClassifier(
        **shared, max_depth=depth, max_leaf_nodes=leaves, max_features=1.0, min_hessian_leaf=1.0, early_stopping=False
    )
    growth = {"max_depth": 0, "max_leaves": leaves, "grow_policy": "lossguide"} if leaves else {"max_depth": depth}
    return ours.fit(x, y), xgboost.XGBClassifier(**shared, **growth, enable_categorical=True).fit(x, y)


def boosted(
    rows: int, rounds: int, depth: int | None = None, leaves: int | None = None, shape: tuple = (28, 2, 0)
) -> Scorers:
    x, y = table(rows, *shape)
    ours, theirs = boosted_pair(x[:TRAINING_ROWS], y, rounds, depth, leaves)
    converted = daal4py.mb.convert_model(theirs.get_booster())
    models = {"Silvics": ours, "XGBoost": theirs, "oneDAL": converted}
    return {name: partial(model.predict_proba, x[:rows]) for name, model in models.items()}


def from_frame(rows: int) -> Scorers:
    """A third of the columns are categories."""
    x, y = table(rows, 28, 2, 0.1)
    frame = pd.DataFrame(x).add_prefix("f")
    for name in frame.columns[1::3]:
        frame[name] = pd.cut(frame[name], 8, labels=list("dgaehbfc"), ordered=False)
    ours, theirs = boosted_pair(frame[:TRAINING_ROWS], y, 300, None, 31)
    return {
        "Silvics": partial(ours.predict_proba, frame[:rows]),
        "XGBoost": partial(theirs.predict_proba, frame[:rows]),
    }


def forest(rows: int, classes: int) -> Scorers:
    x, y = table(rows, 28, classes, 0)
    homes = {"Silvics": silvics, "scikit-learn": sklearn.ensemble, "oneDAL": sklearnex.ensemble}
    models = {name: home.RandomForestClassifier(n_estimators=20, n_jobs=THREADS) for name, home in homes.items()}
    return {name: partial(model.fit(x[:TRAINING_ROWS], y).predict_proba, x[:rows]) for name, model in models.items()}


CELLS: dict[str, Callable[[], Scorers]] = {
    "depth-8": partial(boosted, 1_000_000, 100, depth=8),
    "depth-4": partial(boosted, 1_000_000, 100, depth=4),
    "depth-12": partial(boosted, 500_000, 100, depth=12),
    "leaves-31": partial(boosted, 200_000, 1000, leaves=31),
    "leaves-255": partial(boosted, 200_000, 200, leaves=255),
    "wide-nulls-classes": partial(boosted, 200_000, 20, depth=6, shape=(200, 5, 0.2)),
    "frame": partial(from_frame, 300_000),
    "one-row": partial(from_frame, 1),
    "forest": partial(forest, 500_000, 2),
    "forest-classes": partial(forest, 200_000, 10),
}

if __name__ == "__main__":
    daal4py.daalinit(THREADS)
    peers = ("XGBoost", "oneDAL", "scikit-learn")
    show("cell", "Silvics ms", *(f"x {peer}" for peer in peers))
    for cell in sys.argv[1:] or CELLS:
        seconds = {name: timed(score, 101 if cell == "one-row" else 3)[0] for name, score in CELLS[cell]().items()}
        show(cell, 1e3 * seconds["Silvics"], *(seconds[k] / seconds["Silvics"] if k in seconds else "-" for k in peers))
