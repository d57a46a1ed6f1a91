"""Boosting through the estimators, beside XGBoost, LightGBM and scikit-learn, at equal settings on two threads.

    python benchmarks/boosting.py [--repeats N] [--seed N] [CELL]...

Binning is included. A peer counts as the fastest only if its test loss is within 0.5% of the best peer's, or no worse
than ours. Memory is the peak above the level before the fit.
"""

import argparse
import warnings
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.ensemble
import xgboost
from common import THREADS, dense_table, peak_megabytes, show, signal, test_loss, timed

import silvics

TEST_ROWS = 100_000
LEVELS = {"max_depth": 8}


class Cell(NamedTuple):
    rows: int
    columns: int = 28
    shape: dict[str, int] = LEVELS
    classes: int = 2  # 0 for numbers
    values: str = "dense"
    rounds: int = 100


CELLS = {
    "headline": Cell(2_000_000),
    "mixed": Cell(100_000, 200, {"max_depth": 6}, 5, "mixed", 20),
    "depth-4": Cell(500_000, shape={"max_depth": 4}),
    "depth-12": Cell(200_000, shape={"max_depth": 12}, rounds=50),
    "31-leaves": Cell(300_000, shape={"max_leaf_nodes": 31}),
    "255-leaves": Cell(200_000, shape={"max_leaf_nodes": 255}),
    "narrow": Cell(500_000, 8, classes=0),
    "wide": Cell(20_000, 1_500, {"max_depth": 6}, rounds=20),
    "few-valued": Cell(300_000, 60, values="few"),
    "sparse": Cell(100_000, 1_000, {"max_depth": 6}, values="sparse", rounds=50),
    "26-classes": Cell(100_000, 16, {"max_depth": 6}, 26, rounds=10),
    "small": Cell(5_000, shape={"max_leaf_nodes": 31}),
    "small-levels": Cell(20_000, shape={"max_depth": 6}, classes=0),
}


def table(cell: Cell, seed: int) -> tuple[Any, np.ndarray]:
    rng, rows = np.random.default_rng(seed + 2), cell.rows + min(TEST_ROWS, 10**7 // cell.columns)
    x, y = dense_table(rows, seed, cell.columns)
    if cell.classes != 2:
        y = signal(x) + rng.normal(size=rows) / 2
        y = np.argsort(np.argsort(y)) * cell.classes // rows if cell.classes else y
    if cell.values == "few":
        return np.rint(x), y
    if cell.values == "sparse":
        return scipy.sparse.csr_matrix(x * (np.abs(x) > 2.3)), y
    if cell.values == "mixed":  # a tenth of the columns are categories, and a fifth of the other cells are null
        categories = {
            f"x{at}": pd.Categorical((x[:, at] * 3).clip(-9, 9).astype(int).astype(str))
            for at in range(1, cell.columns, 10)
        }
        x[rng.random(x.shape) < 0.2] = np.nan
        return pd.DataFrame(x).add_prefix("x").assign(**categories), y
    return x, y


def rivals(cell: Cell) -> dict[str, Any]:
    """Rate 0.1, 255 bins, L2 of 1, a hessian of 1 in each leaf, and no sampling."""
    role, depth, leaves = (
        "Classifier" if cell.classes else "Regressor",
        *map(cell.shape.get, ("max_depth", "max_leaf_nodes")),
    )
    shared = {"n_estimators": cell.rounds, "learning_rate": 0.1, "n_jobs": THREADS}
    limits = {"reg_lambda": 1, "min_child_weight": 1, "max_bin": 255}
    light = (
        shared
        | limits
        | {"max_depth": depth or -1, "num_leaves": leaves or 2**depth, "min_child_samples": 1, "verbose": -1}
    )
    growth = {"max_depth": depth or 0, "max_leaves": leaves or 0, "grow_policy": "lossguide" if leaves else "depthwise"}
    found = {
        "Silvics": getattr(silvics, f"GradientBoosting{role}")(**shared, **cell.shape, min_hessian_leaf=1.0),
        "XGBoost": getattr(xgboost, f"XGB{role}")(**shared, **limits, **growth, enable_categorical=True),
        "LightGBM": getattr(lightgbm, f"LGBM{role}")(**light),
        "quantised": getattr(lightgbm, f"LGBM{role}")(**light, use_quantized_grad=True),
    }
    if cell.values != "sparse":
        found["scikit-learn"] = getattr(sklearn.ensemble, f"HistGradientBoosting{role}")(
            max_iter=cell.rounds, max_depth=depth, max_leaf_nodes=leaves, l2_regularization=1, early_stopping=False
        )
    return found


def measure(name: str, repeats: int, seed: int) -> float:
    cell, seconds, losses, memory = CELLS[name], {}, {}, {}
    x, y = table(cell, seed)
    for rival, estimator in rivals(cell).items():
        if rival == "Silvics":
            estimator.fit(x[:1000], y[:1000])  # loads the kernels
        with peak_megabytes(memory, rival):
            seconds[rival], _ = timed(
                partial(estimator.fit, x[: cell.rows], y[: cell.rows]), max(repeats, 100_000 // cell.rows // 4)
            )
        losses[rival] = test_loss(estimator, x[cell.rows :], y[cell.rows :])
    ours, our_loss = seconds.pop("Silvics"), losses.pop("Silvics")
    best = min(
        (rival for rival in seconds if losses[rival] <= max(our_loss, 1.005 * min(losses.values()))), key=seconds.get
    )
    times = (seconds.get(rival, "-") for rival in ("XGBoost", "LightGBM", "quantised", "scikit-learn"))
    show(name, ours, *times, best, seconds[best] / ours, our_loss / losses[best], memory["Silvics"], memory[best])
    return seconds[best] / ours


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", metavar="CELL", help=", ".join(CELLS))
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    show(
        "Cell",
        "Silvics s",
        "XGBoost",
        "LightGBM",
        "quantised",
        "scikit-learn",
        "Fastest",
        "Ratio",
        "Loss over its",
        "MB",
        "Its MB",
    )
    ratios = [measure(name, options.repeats, options.seed) for name in options.cells or CELLS]
    print(f"Geometric mean {geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")
