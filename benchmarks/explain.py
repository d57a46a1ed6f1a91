"""Exact SHAP values against XGBoost's `pred_contribs` on the very same models, and path contributions.

python benchmarks/explain.py
"""

from functools import partial

import numpy as np
import pandas as pd
import xgboost
from common import THREADS, dense_table, real_sets, show, timed

import silvics


def compare(name: str, model: silvics.Model, rows: pd.DataFrame) -> None:
    """Our times run from the user's frame. XGBoost's start from a ready matrix of encoded features."""
    booster, encoder = model.to_xgboost(), model.plain.encoder
    booster.set_param({"nthread": THREADS})
    matrix = xgboost.DMatrix(model.encode(rows))
    for method in ("shap", "path"):
        model.explain(rows[:8], method=method)
    ours, found = timed(partial(model.explain, rows, threads=THREADS), 3)
    along_path, _ = timed(partial(model.explain, rows, method="path", threads=THREADS), 3)
    theirs, wanted = timed(partial(booster.predict, matrix, pred_contribs=True), 3)
    folding = np.eye(len(encoder.columns) + 1)[[*(feature.column for feature in encoder.features), -1]]
    difference = float(np.abs(found.to_numpy() - (wanted @ folding).reshape(len(rows), -1)).max())
    speeds = (f"{len(rows) / seconds:,.0f}" for seconds in (ours, theirs, along_path))
    show(name, len(rows), *speeds, f"{theirs / ours:.1f}x", f"{difference:.0e}")


def main() -> None:
    x, y = dense_table(50_000)
    table = pd.DataFrame(x, columns=[f"c{index}" for index in range(x.shape[1])]).assign(y=y)
    print("XGBoost", xgboost.__version__)
    show("model", "rows", "SHAP rows/s", "XGBoost rows/s", "path rows/s", "SHAP against XGBoost", "largest difference")
    for depth, rows in ((3, 20_000), (6, 4000), (8, 1024), (12, 256)):
        model = silvics.train(table, "y", params={"n_estimators": 100, "max_depth": depth})
        compare(f"100 trees of depth {depth}", model, table[:rows])
    compare(
        "forest of 10 full trees",
        silvics.train(table.astype({"y": float}), "y", "forest", {"n_estimators": 10}, task="regression"),
        table[:128],
    )
    for entry, train, test in real_sets(["flights_delay"]):
        model = silvics.train(train[::5], entry["target"], params={"n_estimators": 100})
        compare("flights, 100 trees", model, test[:2000])


if __name__ == "__main__":
    main()
