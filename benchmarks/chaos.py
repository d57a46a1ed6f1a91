"""Seeded fits of every tree learner while workers are killed, frozen, retired and added at random times.

python benchmarks/chaos.py [--first SEED] [--runs COUNT]

The table is small and the fits are slowed, so that faults land in every stage. A frozen worker is dropped after 2 s
rather than 20. The exit status is 0 only if every model equals the one trained undisturbed in this process.
"""

import argparse
import faulthandler
import logging
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import dask.config
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import show
from distributed import Client, LocalCluster
from workers import dense_arrow

from silvics.cluster.compute import Compute
from silvics.cluster.fits.memory import Needs
from silvics.cluster.fits.runtime import run
from silvics.cluster.host import PRELOADED, start_cluster
from silvics.cluster.sources import open_source
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Recipe

FAULTS = ("kill", "freeze", "retire", "add")
LOADING = ("profile", "statistics", "bin")
STAGES = ("start", *LOADING, "training", "end")
PAUSES = dict.fromkeys(LOADING, 0.1) | {"end": 0.3}
HANG_SECONDS = 120
PARAMS = {
    "boosting": {"n_estimators": 20, "early_stopping": True, "learning_rate": 0.5, "subsample": 0.7, "max_depth": 4},
    "adaboost": {"n_estimators": 25, "max_depth": 2},
    "forest": {"n_estimators": 25, "oob_score": True},
    "extra-trees": {"n_estimators": 25},
    "bagging": {"n_estimators": 25, "max_samples": 0.33},
    "tree": {"max_features": 0.5},
}


@cache
def table() -> pa.Table:
    rows = dense_arrow(4000, seed=0).select([*range(6), 28])
    return rows.append_column("shop", pa.array(np.char.mod("%d", np.random.default_rng(0).integers(0, 50, len(rows)))))


@cache
def undisturbed(learner: str) -> str:
    fit = Fit(Recipe("y", learner, PARAMS[learner]), source := open_source(table()))
    return fit.assemble(run(fit, [source], Compute(threads=1))).fingerprint


@dataclass(frozen=True)
class Slowed:
    """A fit that takes about a second, and keeps its stage in a file."""

    fit: Fit
    stage_file: Path

    def __call__(self, site: Any) -> None:
        announce = site.announce

        def slowly(stage: str, done: int, total: int) -> None:
            if site.group.rank == 0:
                with self.stage_file.open("a") as file:
                    print(stage if stage in STAGES else "training", file=file)
            time.sleep(PAUSES.get(stage, 0.6 / max(total, 3)))
            announce(stage, done, total)

        site.announce = slowly
        self.fit(site)
        slowly("end", 1, 1)


def strike(fault: str, cluster: LocalCluster, rng: random.Random) -> int | None:
    """Returns the process that it hit, if any, or 0 if there was none to hit."""
    if fault in ("retire", "add"):
        cluster.scale(max(1, len(cluster.worker_spec) + (1 if fault == "add" else -1)))
        return None
    with suppress(IndexError, ProcessLookupError):
        process = rng.choice(
            [nanny.pid for nanny in list(cluster.workers.values()) if nanny.pid and nanny.worker_address]
        )
        os.kill(process, signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        return process
    return 0


def disturb(fitting: Future, cluster: LocalCluster, stage_file: Path, rng: random.Random) -> list[tuple[str, str]]:
    """Strike up to three times while the fit runs. Frozen workers wake after it, or after 6 s."""
    hits, frozen = [], []
    for _ in range(rng.randint(1, 3)):
        if wait([fitting], rng.uniform(0, 0.8)).done:
            break
        fault, stage = rng.choice(FAULTS), stage_file.read_text().split()[-1]
        if (process := strike(fault, cluster, rng)) != 0:
            hits.append((fault, stage))
            frozen += [process] if fault == "freeze" else []
    wait([fitting], 6)
    for process in frozen:
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGCONT)
    return hits


def trial(seed: int, client: Client, folder: Path) -> tuple[bool, list[tuple[str, str]]]:
    rng, learner = random.Random(seed), list(PARAMS)[seed % len(PARAMS)]
    client.cluster.scale(workers := rng.randint(2, 4))
    while len(client.nthreads()) != workers:
        time.sleep(0.05)
    (stage_file := folder / f"stage-{seed}").write_text("start\n")
    fit = Fit(Recipe("y", learner, PARAMS[learner]), source := open_source(folder / "table.parquet"))
    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(run, Slowed(fit, stage_file), [source], Compute(client), needs=Needs(fit.piece_rows))
        hits = disturb(fitting, client.cluster, stage_file, rng)
    if fitting.exception():
        print(f"Seed {seed} failed after {hits}, with workers {client.nthreads()}.")
    same = fit.assemble(fitting.result()).fingerprint == undisturbed(learner)
    show(seed, learner, workers, ", ".join(map(" in ".join, hits)), "same" if same else "DIFFERENT")
    return same, hits


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--runs", type=int, default=100)
    options, outcomes = parser.parse_args(), []
    logging.getLogger("silvics").setLevel(logging.ERROR)
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    with (
        tempfile.TemporaryDirectory() as folder,
        dask.config.set({"silvics.timeouts.answer": 2}),
        start_cluster(2, [*PRELOADED, "chaos"], threads_per_worker=1, memory_limit="2GB", silence_logs=50) as cluster,
        Client(cluster) as client,
    ):
        pq.write_table(table(), Path(folder, "table.parquet"))
        for seed in range(options.first, options.first + options.runs):
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            outcomes.append(trial(seed, client, Path(folder)))
    counts = Counter(hit for _, hits in outcomes for hit in hits)
    print(f"\n{sum(same for same, _ in outcomes)} of {len(outcomes)} models are the undisturbed one.\n")
    show("Fault", *STAGES)
    show(*["---"] * (1 + len(STAGES)))
    for fault in FAULTS:
        show(fault, *(counts[fault, stage] for stage in STAGES))
    return not all(same for same, _ in outcomes)


if __name__ == "chaos":  # in the process that workers are forked from, so that each has its kernels at once
    list(map(undisturbed, PARAMS))
if __name__ == "__main__":
    sys.exit(main())
