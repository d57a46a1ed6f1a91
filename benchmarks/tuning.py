"""A 50-trial search beside Optuna driving XGBoost and LightGBM through the same trials.

python benchmarks/tuning.py [ROWS [PEER]...]

Silvics searches first, and each peer is then given its 50 settings. Nothing is pruned, so all grow the same rounds.
Every side bins its rows once, and measures each trial's training and validation AUC. A peer runs its trials either in
turn on all threads, or side by side on one each. No trial draws rows, since LightGBM's quantised mode then fails.
"""

import sys
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

import lightgbm
import numpy as np
import optuna
import xgboost
from common import THREADS, dense_table, show, timed

from silvics.cluster.compute import Compute
from silvics.cluster.sources import open_source
from silvics.cluster.tuning import searched
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.tuning.findings import Findings
from silvics.ensembles.tuning.search import Search

TRIALS, VALIDATION_SHARE, LEAST_HESSIAN = 50, 0.15, 5.0
SPACE = {
    "learning_rate": "0.05..0.4",
    "max_leaf_nodes": "8..128",
    "n_estimators": "25..100",
    "l2_regularization": "0.1..100",
    "max_features": "0.5..1.0",
}
Objective = Callable[[dict[str, Any]], tuple[float, float]]


def ours(x: np.ndarray, y: np.ndarray, trials: int) -> Findings:
    search = Search(trials=trials, space=SPACE, prune=False, pick="best")
    with searched(
        Recipe("y", params={"min_hessian_leaf": LEAST_HESSIAN}),
        search,
        open_source(x, beside={"y": y}),
        compute=Compute(None, THREADS),
    ) as findings:
        return findings


def with_xgboost(x: np.ndarray, y: np.ndarray, cut: int, threads: int) -> Objective:
    train = xgboost.QuantileDMatrix(x[:cut], y[:cut], nthread=THREADS)
    valid = xgboost.QuantileDMatrix(x[cut:], y[cut:], ref=train, nthread=THREADS)
    fixed = {"objective": "binary:logistic", "eval_metric": "auc", "grow_policy": "lossguide", "max_depth": 0}
    names = {"max_leaf_nodes": "max_leaves", "l2_regularization": "lambda", "max_features": "colsample_bynode"}

    def objective(params: dict[str, Any]) -> tuple[float, float]:
        own = {names.get(name, name): value for name, value in params.items()}
        rounds = own.pop("n_estimators")
        booster = xgboost.Booster(fixed | own | {"min_child_weight": LEAST_HESSIAN, "nthread": threads}, [train])
        for number in range(rounds):
            booster.update(train, number)
        fitted, validated = (float(booster.eval(rows).rpartition(":")[2]) for rows in (train, valid))
        return fitted, validated

    return objective


def with_lightgbm(x: np.ndarray, y: np.ndarray, cut: int, threads: int, quantised: bool = False) -> Objective:
    fixed = {"objective": "binary", "metric": "auc", "verbosity": -1, "min_data_in_leaf": 1}
    fixed |= {"use_quantized_grad": quantised, "num_threads": threads, "min_sum_hessian_in_leaf": LEAST_HESSIAN}
    train = lightgbm.Dataset(x[:cut], y[:cut], params=fixed).construct()
    valid = lightgbm.Dataset(x[cut:], y[cut:], reference=train).construct()
    names = {"max_leaf_nodes": "num_leaves", "l2_regularization": "lambda_l2", "max_features": "colsample_bynode"}

    def objective(params: dict[str, Any]) -> tuple[float, float]:
        own = {names.get(name, name): value for name, value in params.items()}
        rounds = own.pop("n_estimators")
        booster = lightgbm.Booster(fixed | own, train).add_valid(valid, "valid")
        for _ in range(rounds):
            booster.update()
        return booster.eval_train()[0][2], booster.eval_valid()[0][2]

    return objective


quantised = partial(with_lightgbm, quantised=True)
PEERS = {
    f"{name}-{manner}": (build, jobs)
    for name, build in {"xgboost": with_xgboost, "lightgbm": with_lightgbm, "quantised": quantised}.items()
    for manner, jobs in {"in-turn": 1, "side-by-side": THREADS}.items()
}


def theirs(peer: str, x: np.ndarray, y: np.ndarray, findings: Findings) -> list[float]:
    """The validation scores. Trials that run at once each have binned rows of their own, as the libraries require."""
    build, jobs = PEERS[peer]
    free: SimpleQueue[Objective] = SimpleQueue()
    for _ in range(jobs):
        free.put(build(x, y, round(len(y) * (1 - VALIDATION_SHARE)), THREADS // jobs))

    def objective(trial: optuna.Trial) -> float:
        train, valid = (own := free.get())(findings.trials[trial.number].params)
        free.put(own)
        trial.set_user_attr("train", train)
        return valid

    study = optuna.create_study(direction="maximize")
    study.optimize(objective, TRIALS, n_jobs=jobs)
    return [trial.value for trial in study.trials]


def main(rows: str = "120000", *peers: str) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    x, y = dense_table(int(rows))
    ours(x[:2000], y[:2000], 1)
    seconds, findings = timed(partial(ours, x, y, TRIALS))
    show("search", "seconds", "against Silvics", "best validation AUC", "mean")
    scores = [trial.score.valid for trial in findings.trials]
    show("Silvics", seconds, 1.0, max(scores), float(np.mean(scores)))
    for peer in peers or PEERS:
        taken, scores = timed(partial(theirs, peer, x, y, findings))
        show(peer, taken, taken / seconds, max(scores), float(np.mean(scores)))


if __name__ == "__main__":
    main(*sys.argv[1:])
