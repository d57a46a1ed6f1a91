"""The default forest on the real sets, beside scikit-learn's: test loss, time and stored size.

python benchmarks/default_forest.py [SET]...
"""

import pickle
import sys
from functools import partial
from statistics import geometric_mean

import numpy as np
import pandas as pd
import sklearn.ensemble
from common import THREADS, loss, ordinal, real_sets, show, timed

import silvics
from silvics.ensembles import records


def main(names: list[str]) -> None:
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
        predictions = (peer.predict if numbers else peer.predict_proba)(x[len(train) :])
        theirs = loss(test[target], predictions, None if numbers else peer.classes_)
        stored = len(records.dumps(model.plain))
        ratios.append(ours / theirs)
        shares.append(stored / len(pickle.dumps(peer)))
        show(entry["name"], ours, theirs, ratios[-1], seconds, peer_seconds, stored / 1e6, shares[-1])
    print(f"Geometric means: loss {geometric_mean(ratios):.3f}, size {geometric_mean(shares):.3f}")


if __name__ == "__main__":
    main(sys.argv[1:])
