"""Store writers that run in processes of their own, so that they can race and be killed."""

import itertools
import multiprocessing
import os
import signal

from silvics.store import AliasMovedError, Store, backends

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["silvics.ensembles.learners.linear", "silvics.store", "pandas", "pytest", "s3fs"])
KILLED, LOST = -signal.SIGKILL, 3


def die_after(steps, backend):
    """Kill this process once it has made this many changes to the disk, or to S3."""
    count = itertools.count(1)

    def counted(function):
        def step(*arguments, **keywords):
            result = function(*arguments, **keywords)
            if next(count) == steps:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return step

    if isinstance(backend, backends.S3):
        backend._put, backend._files.rm_file = counted(backend._put), counted(backend._files.rm_file)
    else:
        for name in ("mkdir", "fsync", "link", "unlink", "rmdir"):
            setattr(os, name, counted(getattr(os, name)))


def _write(url, environment, calls, steps, barrier):
    os.environ.update(environment)
    store = Store(url)
    if steps:
        die_after(steps, store._backend)
    if barrier:
        barrier.wait()
    try:
        for verb, arguments, keywords in calls:
            getattr(store, verb)(*arguments, **keywords)
    except AliasMovedError:
        os._exit(LOST)


def call(verb, *arguments, **keywords):
    return verb, arguments, keywords


def start(store, calls, *, steps=None, barrier=None):
    process = PROCESSES.Process(target=_write, args=(store.url, dict(os.environ), calls, steps, barrier))
    process.start()
    return process


def finish(process):
    process.join()
    return process.exitcode
