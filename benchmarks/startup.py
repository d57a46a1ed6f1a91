"""Small work, where overhead is all: `--help`, training on 5,000 rows as a whole process, and predicting one row.

python benchmarks/startup.py
"""

import statistics
import subprocess
import sys
import tempfile
from functools import partial

import pandas as pd
import xgboost
from common import THREADS, dense_table, show, timed

import silvics

SILVICS = [sys.executable, "-m", "silvics"]
PEER = f"""
import pandas, xgboost
frame = pandas.read_parquet("rows.parquet")
model = xgboost.XGBClassifier(n_estimators=100, max_depth=6, n_jobs={THREADS})
model.fit(frame.drop(columns="y"), frame["y"]).save_model("model.ubj")
"""


def in_turn(works, repeats):
    """The median seconds of each, after a first call that is not counted."""
    rounds = [[timed(work)[0] for work in works] for _ in range(repeats + 1)]
    return [statistics.median(seconds) for seconds in zip(*rounds[1:])]


def processes(frame):
    with tempfile.TemporaryDirectory() as folder:
        frame.to_parquet(f"{folder}/rows.parquet")

        def process(*command):
            return lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True)

        train = [*SILVICS, "train", "rows.parquet", "--target", "y", "--threads", str(THREADS), "--store", "models"]
        settings = ["n_estimators=100", "max_depth=6", "learning_rate=0.3", "max_features=1.0", "subsample=1.0"]
        alike = process(*train, *(word for setting in settings for word in ("--set", setting)))
        works = [process(*SILVICS, "--help"), alike, process(*train), process(sys.executable, "-c", PEER)]
        helping, ours, defaults, theirs = in_turn(works, 3)
    show("silvics --help, s", helping, "", "")
    show("train 5,000 x 28 at equal settings, s", ours, theirs, theirs / ours)
    show("the same with our defaults, s", defaults, theirs, theirs / defaults)


def one_row(label, features, y):
    settings = {"n_estimators": 100, "max_depth": 6, "n_jobs": THREADS}
    peers = [
        silvics.GradientBoostingClassifier(**settings),
        xgboost.XGBClassifier(**settings, enable_categorical=True),
    ]
    row = features.iloc[[7]]
    ours, theirs = in_turn([partial(model.fit(features, y).predict_proba, row) for model in peers], 500)
    show(f"one row of {label}, ms", ours * 1e3, theirs * 1e3, theirs / ours)


if __name__ == "__main__":
    x, y = dense_table(5000)
    numbers = pd.DataFrame(x).add_prefix("f")
    show("work", "Silvics", "pandas and XGBoost", "speed-up")
    processes(numbers.assign(y=y))
    one_row("28 numbers", numbers, y)
    kinds = {f"c{k}": pd.qcut(x[:, k + 5], 6, labels=list("abcdef")) for k in range(3)}
    one_row("5 numbers and 3 categories", numbers.iloc[:, :5].assign(**kinds), y)
