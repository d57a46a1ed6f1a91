"""Small tables and short ways to fit and score them, for the engine's tests."""

import numpy as np
import pandas as pd
import sites

from silvics.cluster.sources import open_source
from silvics.ensembles.recipe import Recipe

EXACT = {"learning_rate": 0.3, "subsample": 1.0, "max_features": 1.0, "l2_regularization": 1.0, "early_stopping": False}


def mixed(rows, seed=0):
    """Numbers with nulls, few and many categories, mostly-zero columns, and a target of each kind."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    few, many = rng.integers(0, 5, rows), rng.integers(0, 60, rows)
    frame["few"], frame["many"] = [f"f{k}" for k in few], [f"m{k}" for k in many]
    for index in range(18):
        frame[f"rare{index}"] = rng.normal(size=rows).round(1) * (rng.random(rows) < 0.06)
    signal = frame.a * frame.b + np.sin(few) + np.cos(many) + 2 * frame.rare3 + rng.normal(size=rows) / 2
    frame.loc[rng.random(rows) < 0.1, "a"] = np.nan
    targets = {"amount": signal, "count": rng.poisson(np.exp(signal.clip(-3, 3) / 2)), "flag": signal > 0}
    return frame, targets | {"grade": np.array(list("xyz"))[np.digitize(signal, [-0.5, 0.8])]}


def fit(x, y, learner="boosting", *, layout=None, weight=None, offset=None, recipe=None, valid=None, **params):
    beside = {"y": y, "weight": weight, "offset": offset}
    beside = {name: np.asarray(column) for name, column in beside.items() if column is not None}
    roles = {name: name for name in beside if name != "y"}
    valid = valid and open_source(valid[0], beside={"y": valid[1]})
    described = Recipe("y", learner, params, **roles, **(recipe or {}))
    return sites.fit(described, open_source(x, beside=beside), valid=valid, **(layout or {}))


def predict(model, x, **beside):
    source = open_source(x, beside=beside or None)
    return np.concatenate([model.predict(batch) for batch in source.batches(source.schema.names)])
