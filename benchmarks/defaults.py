"""Boosting with default settings on the real sets: test loss against the peers' best, and time against CatBoost.

    python benchmarks/defaults.py [SET ...]

The peers' losses come from the sets' manifest. CatBoost is timed here, with its defaults and native categories.
It is stopped after a minute, so where it shows 60 seconds or more, our share of its time is an upper bound.
"""

import sys
import time
from statistics import geometric_mean

import catboost
import pandas as pd
from common import THREADS, loss, real_sets, show, timed

import silvics


class Deadline:
    def __init__(self) -> None:
        self.end = time.perf_counter() + 60

    def after_iteration(self, _: object) -> bool:
        return time.perf_counter() < self.end


def ours(entry: dict, train: pd.DataFrame) -> silvics.Model:
    task = "regression" if entry["task"] == "regression" else "classification"
    return silvics.train(train, target=entry["target"], task=task, categorical=entry["categorical"])


def catboost_seconds(entry: dict, train: pd.DataFrame) -> float:
    x, y = train.drop(columns=entry["target"]), train[entry["target"]]
    categories = [name for name in x if name in entry["categorical"] or not pd.api.types.is_numeric_dtype(x[name])]
    x = x.assign(**{name: x[name].astype(object).fillna("").astype(str) for name in categories})
    kind = catboost.CatBoostRegressor if entry["task"] == "regression" else catboost.CatBoostClassifier
    peer = kind(cat_features=categories, thread_count=THREADS, verbose=False, allow_writing_files=False)
    return timed(lambda: peer.fit(x, y, callbacks=[Deadline()]))[0]


def main(names: list[str]) -> None:
    show("Set", "Test loss", "Over the best peer's", "Seconds", "CatBoost's", "Share")
    losses, shares = [], []
    for entry, train, test in real_sets(names):
        ours(entry, train.sample(1000, random_state=0))  # loads the kernels
        seconds, model = timed(lambda entry=entry, train=train: ours(entry, train))
        y = test[entry["target"]]
        found = (
            loss(y, model.predict(test)) if model.classes is None else loss(y, model.predict_proba(test), model.classes)
        )
        losses.append(found / min(entry["peers"][peer]["loss"] for peer in ("xgboost", "lightgbm", "catboost")))
        shares.append(seconds / (theirs := catboost_seconds(entry, train)))
        show(entry["name"], found, losses[-1], seconds, theirs, shares[-1])
    show("Geometric mean", "", geometric_mean(losses), "", "", geometric_mean(shares))


if __name__ == "__main__":
    main(sys.argv[1:])
