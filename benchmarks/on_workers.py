"""Boosting on 2M x 28 from Parquet, on two single-thread workers: time, loss and memory beside the peers' Dask forms.

python benchmarks/on_workers.py [silvics] [xgboost] [lightgbm]

Each library gets a fresh cluster and one small fit first, after which its workers count as idle.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow.parquet as pq
from common import loss, show, timed
from distributed import Client, wait
from workers import BOOSTING, Memory, dense_arrow, dense_files, plain_cluster

Predict = Callable[[Any], np.ndarray]


def silvics(client: Client, files: list[str], rounds: int) -> Predict:
    import silvics

    model = silvics.train(files, "y", params=BOOSTING | {"n_estimators": rounds}, client=client)
    return lambda frame: np.asarray(model.predict_proba(frame))[:, 1]


def columns(files: list[str]) -> tuple[Any, Any]:
    """Persisted as one frame, since the peers need both to have the same partitions."""
    wait(frame := dd.read_parquet(files).persist())
    return frame.drop(columns="y"), frame["y"]


def xgboost(client: Client, files: list[str], rounds: int) -> Predict:
    from xgboost import dask

    settings = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1, "max_bin": 255}
    matrix = dask.DaskQuantileDMatrix(client, *columns(files), max_bin=255)
    return dask.train(client, settings, matrix, rounds)["booster"].inplace_predict


def lightgbm(client: Client, files: list[str], rounds: int) -> Predict:
    from lightgbm import DaskLGBMClassifier

    leaves = {"max_depth": 8, "num_leaves": 256, "min_child_samples": 1, "min_child_weight": 1.0, "reg_lambda": 1.0}
    model = DaskLGBMClassifier(client=client, n_estimators=rounds, learning_rate=0.1, verbose=-1, **leaves)
    return model.fit(*columns(files)).booster_.predict


def main(names: list[str]) -> None:
    files, test = dense_files(2_000_000), dense_arrow(200_000, seed=0).to_pandas()
    show("Library", "Seconds", "Test loss", "Peak MB above idle", "Idle MB")
    show(*["---"] * 5)
    for train in (silvics, xgboost, lightgbm):
        if names and train.__name__ not in names:
            continue
        with plain_cluster(2, silence_logs=40) as client, tempfile.TemporaryDirectory() as folder:
            small = [f"{folder}/{number}.parquet" for number in range(4)]
            for number, path in enumerate(small):
                pq.write_table(dense_arrow(2000, number), path)
            train(client, small, 2)
            memory = Memory(client)
            seconds, predict = timed(partial(train, client, files, 100))
            above_idle = memory.above_idle()
        positive = predict(test.drop(columns="y"))
        test_loss = loss(test["y"], np.column_stack([1 - positive, positive]), [0, 1])
        show(train.__name__, seconds, test_loss, round(above_idle), round(max(memory.idle)))


if __name__ == "__main__":
    main(sys.argv[1:])
