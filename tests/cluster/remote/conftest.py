import os
from contextlib import suppress
from unittest.mock import patch

import dask.config
import faults
import pytest
from distributed import Client
from faults import left_behind, wait_until

from silvics.cluster.compute import Compute
from silvics.cluster.host import PRELOADED, SETTINGS, start_cluster


class Elastic:
    """Single-thread worker processes, under nannies that replace those that die."""

    def __init__(self, cluster, client):
        self.cluster, self.client, self.compute = cluster, client, Compute(client)

    def sized(self, workers):
        def settled():
            with suppress(OSError):
                return len(self.client.run(os.getpid)) == workers == len(self.cluster.workers)

        self.cluster.scale(workers)
        wait_until(settled)
        return self.compute

    def stop_replacing(self):
        for nanny in self.cluster.workers.values():
            nanny.close_gracefully()

    def wait_until_clean(self):
        wait_until(lambda: set(self.client.run(left_behind).values()) <= {(0, 0, 0)})


@pytest.fixture(scope="module")
def elastic():
    settings = SETTINGS | {"distributed.comm.timeouts.connect": "5s"}
    with (
        patch.dict(os.environ, PYTHONPATH=os.path.dirname(faults.__file__)),
        dask.config.set(settings),
        start_cluster(0, [*PRELOADED, "pytest", "warm"], threads_per_worker=1, memory_limit="2GB") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield Elastic(cluster, client)


@pytest.fixture
def impatient():
    """A frozen worker is dropped after a few seconds, not twenty."""
    with dask.config.set({"silvics.timeouts.answer": 2}):
        yield
