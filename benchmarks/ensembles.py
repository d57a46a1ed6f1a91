"""Ensembles of strong models.

python benchmarks/ensembles.py speed [ROWS]     dynamic selection scoring Parquet, against its members alone
python benchmarks/ensembles.py loss [SET ...]   each method's test loss on the real sets, against the best member's
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import THREADS, dense_table, loss, real_sets, show, timed

import silvics
from silvics.ensembles.combining.method import FOR_CLASSES, FOR_NUMBERS, METHODS, MOST_ROWS, STATIC

KINDS = ("boosting", "forest", "extra-trees", "linear")


def frame_of(rows, seed):
    """28 numbers, of which one is often missing and four are made into categories."""
    x, y = dense_table(rows, seed)
    frame = pd.DataFrame(x).add_prefix("c").assign(y=y)
    for name in ("c1", "c2", "c3", "c5"):
        frame[name] = pd.cut(frame[name], np.linspace(-7, 7, 30), labels=[f"k{k}" for k in range(29)])
    return frame.assign(c6=frame.c6.mask(frame.c7 > 1))


def speed(rows="1000000"):
    train, held = frame_of(50_000, 0), frame_of(2 * MOST_ROWS, 1)
    shapes = {"boosting": {"n_estimators": 100, "max_depth": 8}, "linear": {}}
    params = {kind: shapes.get(kind, {"n_estimators": 50, "min_samples_leaf": 5}) for kind in KINDS}
    members = [silvics.train(train, "y", kind, params[kind], threads=THREADS) for kind in KINDS]
    cases = [("best", {"size": len(KINDS)}), *((method, {}) for method in FOR_CLASSES)]
    show("method", "selection rows", f"seconds for {int(rows):,} rows")
    with tempfile.TemporaryDirectory() as folder:
        data, scores = Path(folder, "rows.parquet"), Path(folder, "scores")
        frame_of(int(rows), 2).to_parquet(data, row_group_size=125_000)
        for method, options in [*cases, ("knora-union", {"max_rows": MOST_ROWS})]:
            model = silvics.combine(members, held, method, **options, threads=THREADS)
            model.predict(held[:100])
            seconds, _ = timed(lambda m=model: silvics.score(m, data, scores, overwrite=True, threads=THREADS))
            show(method, model.params.get("max_rows", "none"), seconds)


def losses(*names):
    """Members train on 80% of the training rows, and the rest select. Each figure is a share of the best member's."""
    show("set", "best member", "its loss", *METHODS)
    ratios = {method: [] for method in METHODS}
    for entry, rows, test in real_sets(names):
        target, held = entry["target"], np.random.default_rng(1).random(len(rows)) < 0.2
        task = "regression" if entry["task"] == "regression" else "classification"
        options = {"task": task, "categorical": entry["categorical"], "threads": THREADS}
        members = {kind: silvics.train(rows[~held], target, kind, **options) for kind in KINDS}

        def measured(model, test=test, target=target):
            return loss(test[target], (model.predict_proba if model.classes else model.predict)(test), model.classes)

        least, best = min((measured(model), kind) for kind, model in members.items())
        found = {
            method: measured(silvics.combine(members, rows[held], method, test=test, threads=THREADS)) / least
            for method in (*STATIC, *(FOR_NUMBERS if task == "regression" else FOR_CLASSES))
        }
        for method, ratio in found.items():
            ratios[method].append(ratio)
        show(entry["name"], best, least, *(f"{found[method]:.3f}" if method in found else "" for method in METHODS))
    show("geometric mean", "", "", *(f"{statistics.geometric_mean(own):.3f}" if own else "" for own in ratios.values()))


if __name__ == "__main__":
    {"speed": speed, "loss": losses}[sys.argv[1]](*sys.argv[2:])
