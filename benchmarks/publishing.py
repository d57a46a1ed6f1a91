"""Publishes from racing processes that are killed at random, then the time to resolve an alias.

python benchmarks/publishing.py [--store URL] [--publishes N]
"""

import argparse
import itertools
import multiprocessing
import random
import tempfile
import time

import numpy as np
import pyarrow as pa
from common import show, timed

import silvics

WRITERS = 8


def publish_share(url, models, operations, done):
    """`done` counts the publishes that have returned, so a restarted writer repeats the one that it was killed in."""
    store = silvics.Store(url)
    while done.value < len(operations):
        operation = operations[done.value]
        version = store.publish("raced", models[operation % len(models)], operation=str(operation))
        if operation % 50 == 0:
            store.promote("raced", version, operation=f"promote {operation}")
        done.value += 1


def race(url, models, publishes, seconds_between_kills):
    """The number of kills."""
    context, rng, kills = multiprocessing.get_context("forkserver"), random.Random(0), 0
    context.set_forkserver_preload(["__main__", "silvics.models", "silvics.ensembles.trees.ensemble"])
    shares = [(range(writer, publishes, WRITERS), context.RawValue("i")) for writer in range(WRITERS)]

    def started(share):
        process = context.Process(target=publish_share, args=(url, models, *share), daemon=True)
        process.start()
        return process

    writers = list(map(started, shares))
    for index in (rng.randrange(WRITERS) for _ in itertools.count()):
        if not any(writer.is_alive() for writer in writers):
            return kills
        time.sleep(rng.expovariate(1 / seconds_between_kills))
        if writers[index].is_alive():
            writers[index].kill()
            writers[index].join()
            writers[index], kills = started(shares[index]), kills + 1


def main(url, publishes, seconds_between_kills):
    rows = pa.table({"x": np.arange(500.0), "y": np.sin(np.arange(500) / 20)})
    models = [silvics.train(rows, "y", params={"n_estimators": rounds}) for rounds in range(1, 8)]
    seconds, kills = timed(lambda: race(url, models, publishes, seconds_between_kills))
    store = silvics.Store(url)
    catalog, (check,) = store.catalog("raced"), store.verify("raced")
    found = {
        int(entry.operation): store.load(catalog.version(entry.version)).fingerprint
        for entry in catalog.entries
        if entry.action == "publish"
    }
    right = sum(found.get(number) == models[number % len(models)].fingerprint for number in range(publishes))
    resolving, _ = timed(lambda: silvics.Store(url).resolve("raced@production"), 5)
    show("publishes", "kills", "seconds", "versions", "with the right model", "problems", "seconds to resolve")
    show(publishes, kills, seconds, len(catalog.versions), right, len(check.problems), resolving)
    assert right == publishes == len(catalog.versions) and not check.problems


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="An empty store. Default: a temporary folder.")
    parser.add_argument("--publishes", type=int, default=1000)
    parser.add_argument("--seconds-between-kills", type=float, default=0.1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(options.store or folder, options.publishes, options.seconds_between_kills)
