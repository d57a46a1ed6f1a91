"""The process that holds a local cluster: it prints the scheduler's address, and ends when its input closes."""

import os
import shutil
import signal
import sys
import tempfile

SETTINGS = {
    "distributed.worker.multiprocessing-method": "forkserver",  # import once for all workers and their replacements
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.gil.enabled": False,
}
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}


def serve(folder: str, workers: int, threads: int, memory: int) -> None:
    import dask
    from distributed import LocalCluster
    from distributed.system import MEMORY_LIMIT

    tempfile.tempdir = folder
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # nobody reads what workers print
    dask.config.set(SETTINGS)
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        memory_limit=memory or MEMORY_LIMIT // workers,
        local_directory=folder,
        **LOOPBACK,
    )
    print(cluster.scheduler_address, file=answer, flush=True)
    sys.stdin.read()
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    serve(sys.argv[1], *map(int, sys.argv[2:]))
