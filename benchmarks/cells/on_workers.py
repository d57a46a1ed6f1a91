"""Boosting from Parquet on two single-thread Dask workers, beside the peers' Dask forms."""

from functools import partial
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import lightgbm
import xgboost.dask
from common import timed
from distributed import Client, wait
from workers import plain_cluster, worker_memory

from cells.in_process import frame_loss, train_on_files, write_files
from cells.learners import Boosting, role
from cells.race import OURS, Rivals, Run
from cells.tables import Rows, Table


def _fit(name: str, client: Client, files: str, table: Table, learner: Boosting) -> Any:
    if name == OURS:
        return train_on_files(files, table, learner, client=client)
    wait(frame := dd.read_parquet(files).persist())  # the peers need features and labels in the same partitions
    x, y, parameters = frame.drop(columns="y"), frame["y"], learner.parameters()[name]
    if name != "XGBoost":
        return getattr(lightgbm, f"DaskLGBM{role(table.classes)}")(client=client, **parameters).fit(x, y).to_local()
    fitted = getattr(xgboost.dask, f"DaskXGB{role(table.classes)}")(**parameters).fit(x, y)
    local = getattr(xgboost, f"XGB{role(table.classes)}")()
    local.load_model(fitted.get_booster().save_raw())
    return local


def on_workers(table: Table, learner: Boosting, folder: Path) -> Rivals:
    """Each run gets a new cluster and one small fit first. Memory is the busier worker's peak above that level."""
    train, test = table.load()
    files, few = write_files(train, folder / "rows"), write_files(Rows(train.x[:4000], train.y[:4000]), folder / "few")

    def run(name: str) -> Run:
        with plain_cluster(2, silence_logs=50) as client:
            _fit(name, client, few, table, Boosting(2, depth=2))
            memory = worker_memory(client)
            seconds, model = timed(partial(_fit, name, client, files, table, learner))
            return Run(seconds, memory.above_idle(), partial(frame_loss(table, learner, test), model))

    return {name: partial(run, name) for name in learner.parameters()}
