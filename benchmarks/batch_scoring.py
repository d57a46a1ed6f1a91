"""Parquet to Parquet on two single-thread workers, beside `xgboost.dask`, with each worker's peak memory.

python benchmarks/batch_scoring.py [--rows 2000000 20000000] [--only silvics] [--repeats 3] [--folder DIR]
"""

import argparse
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import xgboost
import xgboost.dask
from common import dense_table, show, timed
from distributed import Client

import silvics
from silvics.cluster.compute import open_compute

FILE_ROWS, TRAINING_ROWS = 500_000, 200_000
FEATURES = [f"f{index:02}" for index in range(28)]


def table(rows: int, seed: int) -> pa.Table:
    x, y = dense_table(rows, seed)
    return pa.table({**dict(zip(FEATURES, x.T.copy())), "y": y})


def input_files(folder: Path, rows: int) -> list[str]:
    """Written with Arrow's defaults, and kept for the next run."""
    paths = [folder / "input" / f"part-{index:03}.parquet" for index in range(rows // FILE_ROWS)]
    for index, path in enumerate(paths):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(table(FILE_ROWS, index + 1), folder / "writing")
            (folder / "writing").rename(path)
    return list(map(str, paths))


def ours(training):
    params = {"n_estimators": 100, "max_depth": 8, "learning_rate": 0.1, "subsample": 1.0, "max_features": 1.0}
    model = silvics.train(training, target="y", params=params | {"min_samples_leaf": 1})
    return lambda client, files, output: silvics.score(model, files, output=output, client=client)


def theirs(training):
    params = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1}
    booster = xgboost.train(params, xgboost.QuantileDMatrix(training[FEATURES], training["y"]), 100)

    def score(client, files, output):
        """In place, which is its fastest way. It writes one float32 a row, and counts no nulls or drift."""
        frame = dd.read_parquet(files, columns=FEATURES)
        scores = xgboost.dask.inplace_predict(client, booster, frame).to_frame("probability_1")
        client.compute(scores.to_parquet(output, write_index=False, compute=False)).result()

    return score


def measured(work, output: str, rows: int) -> float:
    seconds, _ = timed(work)
    assert ds.dataset(output).count_rows() == rows
    shutil.rmtree(output)
    return seconds


def peak_megabytes() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) // 1000


def main() -> None:
    tools = {"silvics": ours, "xgboost.dask": theirs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--only", choices=tools)
    parser.add_argument("--folder", type=Path, help="Keep the input here between runs.")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    training = table(TRAINING_ROWS, 0).to_pandas()
    show("Tool", "Rows", "Seconds", "Peak worker MB")
    with tempfile.TemporaryDirectory() as scratch:
        folder, output = options.folder or Path(scratch), f"{scratch}/scores"
        for name in [options.only] if options.only else tools:
            score = tools[name](training)
            with open_compute(workers=2, threads=1) as compute, Client(compute.client.scheduler.address) as client:
                warm_up = input_files(folder, 2 * FILE_ROWS)  # for imports, and the loading of kernels
                measured(partial(score, client, warm_up, output), output, 2 * FILE_ROWS)
                for rows in options.rows:
                    work = partial(score, client, input_files(folder, rows), output)
                    seconds = statistics.median(measured(work, output, rows) for _ in range(options.repeats))
                    show(name, f"{rows:,}", seconds, max(client.run(peak_megabytes).values()))


if __name__ == "__main__":
    main()
