"""One small table and a recipe for each tree learner, with every random draw switched on."""

import os
import signal
import time
from dataclasses import dataclass
from functools import cache
from unittest.mock import patch

import dask.config
import numpy as np
import pyarrow as pa
from faults import Slow, Tampered

from silvics.cluster import training
from silvics.cluster.compute import Compute, open_compute
from silvics.cluster.fits import checkpoints
from silvics.cluster.fits.runtime import run
from silvics.cluster.sources import open_source
from silvics.ensembles.recipe import Recipe

LOADING = ("profile", "statistics", "bin")
_DRAWS = {"n_estimators": 16, "max_samples": 0.7, "max_features_per_tree": 0.8}
_STOPPING = {"n_estimators": 60, "early_stopping": True, "n_iter_no_change": 4, "learning_rate": 0.3}
RECIPES = {
    learner: Recipe("y", learner, params, weight="w")
    for learner, params in {
        "boosting": _STOPPING | {"subsample": 0.7, "max_features": 0.7, "max_leaf_nodes": 12},
        "adaboost": {"n_estimators": 16, "max_depth": 2},
        "forest": _DRAWS | {"oob_score": True},
        "extra-trees": _DRAWS,
        "bagging": _DRAWS | {"bootstrap": False},
        "tree": {"max_features": 0.7},
    }.items()
}


@cache
def table(rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, rows))
    kind, shop = rng.integers(0, 5, rows), rng.integers(0, 60, rows)
    chance = 1 / (1 + np.exp(-(2 * a * b + c + (kind == 2) + np.sin(shop))))
    return pa.table(
        {
            "a": a,
            "b": pa.array(b, mask=rng.random(rows) < 0.1),
            "c": c.round(1),
            "kind": [f"kind {k}" for k in kind],
            "shop": [f"shop {k}" for k in shop],
            "w": rng.uniform(0.5, 2, rows),
            "y": rng.random(rows) < chance,
        }
    )


def fit(recipe, data, compute=None, fault=None, **options):
    """With a `fault`, each participant calls it as `Tampered` says."""
    compute = compute or Compute(threads=1)

    def tampered(program, *arguments, **keywords):
        return run(Tampered(program, fault), *arguments, **keywords)

    source = open_source(data, client=compute.client)
    if fault is None:
        return training.train(recipe, source, compute=compute, **options)
    with patch.object(training, "run", tampered):
        return training.train(recipe, source, compute=compute, **options)


@cache
def undisturbed(learner):
    return fit(RECIPES[learner], table(), checkpoints=False)


@dataclass(frozen=True)
class Midway:
    """A fault that sees the stage "training" in place of each learner's own."""

    fault: object

    def __call__(self, rank, stage, done):
        self.fault(rank, stage if stage in (*LOADING, "end") else "training", done)


@dataclass(frozen=True)
class Stepping:
    """A fit that gets a little further on each of these sizes of group, records the step, and waits for the next."""

    fit: object
    sizes: list[int]
    latest_stop: int

    def __call__(self, site):
        step = min(sum(key.startswith("step") for key in site.journal), len(self.sizes) - 1)
        announce, size = site.announce, site.group.size

        def stalling(stage, done, total):
            if stage not in LOADING and done >= min(3 * step + 2, self.latest_stop):
                if site.group.rank == 0 and size == self.sizes[step]:
                    site.record(f"step {step}", size)
                while (step, size) != (len(self.sizes) - 1, self.sizes[-1]):
                    announce("waiting", 0, 1)
                    time.sleep(0.02)
            announce(stage, done, total)

        site.record(f"attempt {len(site.journal)}", None)  # so that any newcomer is worth a restart
        site.announce = stalling
        self.fit(site)


def doomed_client(learner, data, scheduler, folder):
    """The target of a process that is killed once a part of its fit is saved."""

    def die(stage, done, total):
        if any(folder.iterdir()) and stage not in LOADING and done >= min(7, total - 1):
            os.kill(os.getpid(), signal.SIGKILL)

    checkpoints.LONG_SECONDS, checkpoints._TIME_SHARE = 0, 1e6
    with dask.config.set({"silvics.timeouts.answer": 2}), open_compute(scheduler) as compute:
        fit(RECIPES[learner], data, compute, Slow(0.03), watcher=die, checkpoints=folder)
