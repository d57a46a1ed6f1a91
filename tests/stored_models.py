"""A small stored model of each kind, with its scores, which every later release must open and reproduce.

Run this file once for each release, and commit the folder that it writes. Never change an earlier release's folder.
"""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import silvics

RELEASES = Path(__file__).parent / "store" / "releases"
FEW = {"n_estimators": 4, "max_depth": 3}
KINDS = {
    "boosting": FEW,
    "forest": FEW,
    "extra-trees": FEW,
    "bagging": FEW,
    "adaboost": FEW,
    "tree": {"max_depth": 4},
    "linear": {},
}
TARGETS = ("late", "grade", "price")


def sample_rows(rows, seed=0):
    """Every kind of column, and the `TARGETS`: two classes, three classes and a number."""
    rng = np.random.default_rng(seed)
    size, count, colour, shop = rng.normal(size=rows), *(rng.integers(0, n, rows) for n in (9, 4, 40))
    signal = size + count / 4 + (colour == 2) + shop % 3 / 2 + rng.normal(size=rows) / 3
    return pa.table(
        {
            "size": pa.array(size, mask=rng.random(rows) < 0.1),
            "count": count,
            "colour": np.array(["red", "green", "blue", "grey"])[colour],
            "shop": [f"shop {number}" for number in shop],
            "day": np.datetime64("2024-01-01") + rng.integers(0, 365, rows),
            "late": signal > 2,
            "grade": np.array(["low", "middle", "high"])[np.digitize(signal, [1, 2.5])],
            "price": signal * 10,
        }
    )


def scores(model, rows):
    return model.predict(rows) if model.classes is None else model.predict_proba(rows)


def trained(kind, target):
    others = [name for name in TARGETS if name != target]
    return silvics.train(sample_rows(600), target, kind, KINDS[kind], drop=others, derived={"each": "size / count"})


def write(folder):
    shutil.rmtree(folder, ignore_errors=True)
    store, rows, expected = silvics.Store(folder / "store", who="release"), sample_rows(20, seed=1), {}
    for kind in KINDS:
        for target in TARGETS:
            version = store.publish(kind, model := trained(kind, target))
            expected[str(version)] = scores(model, rows).tolist()
        store.promote(kind, 1)
    pq.write_table(rows, folder / "rows.parquet")
    pq.write_table(pa.table(expected), folder / "scores.parquet")


if __name__ == "__main__":
    write(RELEASES / silvics.__version__)
