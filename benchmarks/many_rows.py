"""Fits on 28 columns and many rows, from Parquet, on two single-thread workers.

python benchmarks/many_rows.py boosting 2 20                            # time against rows, in millions
python benchmarks/many_rows.py forest 50 --memory-limit 1GB --trees 10  # beyond memory
"""

import argparse
import os
from functools import partial

import numpy as np
from common import loss, show, timed
from workers import BOOSTING, dense_arrow, dense_files, plain_cluster, worker_memory

import silvics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("learner", choices=["boosting", "forest"])
    parser.add_argument("millions", type=int, nargs="+")
    parser.add_argument("--memory-limit", default="8GB")
    parser.add_argument("--trees", type=int, default=100)
    options = parser.parse_args()
    params = (BOOSTING if options.learner == "boosting" else {}) | {"n_estimators": options.trees}
    test = dense_arrow(100_000, seed=0)
    show("Rows", "Seconds", "Test loss", "Peak MB of a worker", "Workers restarted")
    show(*["---"] * 5)
    with plain_cluster(2, memory_limit=options.memory_limit) as client:
        silvics.train(test[:5000], "y", options.learner, params | {"n_estimators": 2}, client=client)
        for millions in options.millions:
            files, memory = dense_files(millions * 10**6), worker_memory(client)
            seconds, model = timed(partial(silvics.train, files, "y", options.learner, params, client=client))
            restarted = len(set(memory.processes) - set(client.run(os.getpid).values()))
            peak = "unknown" if restarted else round(max(memory.peaks()))
            show(
                f"{millions}M", seconds, loss(test["y"], np.asarray(model.predict_proba(test)), [0, 1]), peak, restarted
            )


if __name__ == "__main__":
    main()
