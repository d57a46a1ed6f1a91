"""The process that holds a local cluster: it prints the scheduler's address, and ends when its input closes."""

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Sequence
from multiprocessing import forkserver
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import LocalCluster

PRELOADED = ("pandas", "silvics.cluster.remote.participant", "silvics.cluster.sources", "silvics.ensembles.fitting")
SETTINGS = {
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.deploy.lost-worker-timeout": "24h",  # or a second death 15 s after the first ends the nanny too
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.gil.enabled": False,
}


def start_cluster(workers: int, preloaded: Sequence[str] = PRELOADED, **options: Any) -> "LocalCluster":
    """Workers on loopback. They and their replacements are forked from one process that has done their imports."""
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")  # as Dask's nanny does, but before those imports
    forkserver.set_forkserver_preload(list(preloaded))
    forkserver.ensure_running()

    import dask.config
    from distributed import LocalCluster

    dask.config.set(SETTINGS)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    return LocalCluster(n_workers=workers, **loopback, **options)


def serve(spill: str, sockets: str, workers: int, threads: int, memory: int) -> None:
    tempfile.tempdir = sockets
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # nobody reads what workers print
    try:
        cluster = start_cluster(
            workers, threads_per_worker=threads, memory_limit=memory or 1 / workers, local_directory=spill
        )
        print(cluster.scheduler_address, file=answer, flush=True)
        sys.stdin.read()
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        for folder in (spill, sockets):
            shutil.rmtree(folder, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
