"""What the cluster benchmarks share: the dense table as Parquet, plain Dask clusters, and workers' memory."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from common import THREADS, Memory, dense_table
from distributed import Client, LocalCluster

FILE_ROWS = 250_000
BOOSTING = {
    "n_estimators": 100,
    "max_depth": 8,
    "learning_rate": 0.1,
    "subsample": 1.0,
    "max_features": 1.0,
    "min_samples_leaf": 1,
    "min_hessian_leaf": 1.0,
    "l2_regularization": 1.0,
    "early_stopping": False,
}


def dense_arrow(rows: int, seed: int) -> pa.Table:
    x, y = dense_table(rows, seed)
    return pa.table({f"x{column:02}": x[:, column] for column in range(x.shape[1])} | {"y": y})


def dense_files(rows: int) -> list[str]:
    """Files of 250,000 rows, kept in the temporary folder for later runs."""
    folder = Path(tempfile.gettempdir(), "silvics-dense-table")
    folder.mkdir(exist_ok=True)

    def file(number: int) -> str:
        if not (path := folder / f"part-{number:03}.parquet").exists():
            pq.write_table(dense_arrow(FILE_ROWS, seed=number + 1), path.with_suffix(".tmp"))
            path.with_suffix(".tmp").rename(path)
        return str(path)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(file, range(rows // FILE_ROWS)))


@contextmanager
def plain_cluster(workers: int, **options: Any) -> Iterator[Client]:
    """Single-thread workers with Dask's default settings, as a user would start them."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **loopback, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def worker_memory(client: Client) -> Memory:
    return Memory(client.run(os.getpid).values())
