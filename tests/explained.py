"""A table with every kind of column, whose targets follow known causes."""

import numpy as np
import pandas as pd

TARGETS = ("late", "grade", "price", "claims")
FEW = {"n_estimators": 12, "max_depth": 4}


def trips(rows=900, seed=0):
    """`distance` matters most, then `carrier`, `route` and the weekday. `noise` never does."""
    random = np.random.default_rng(seed)
    carrier, route = random.integers(0, 4, rows), random.integers(0, 300, rows)
    frame = pd.DataFrame(
        {
            "distance": random.integers(0, 1000, rows).astype(float),
            "carrier": np.array(["AA", "B6", "DL", "UA"])[carrier],
            "route": [f"r{number}" for number in route],
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 365, rows), "D"),
            "noise": random.normal(size=rows),
            "log_days": np.log(random.integers(1, 5, rows)),
        }
    )
    signal = 3.0 * (frame.distance > 500) + 1.5 * (carrier == 1) + (route % 2) + (frame.when.dt.day_of_week > 4) - 2.5
    signal += random.normal(size=rows) / 3
    frame.loc[random.random(rows) < 0.08, "distance"] = np.nan
    frame.loc[random.random(rows) < 0.05, "carrier"] = None
    grade = np.array(["low", "mid", "top"])[np.digitize(signal, [-1, 1])]
    claims = random.poisson(np.exp(signal / 2 + frame.log_days)).astype(float)
    return frame.assign(late=signal > 0, grade=grade, price=100 + 10 * signal, claims=claims)


def only(frame, target):
    return frame.drop(columns=[name for name in TARGETS if name != target])
