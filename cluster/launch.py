"""Joining a cluster, and starting one on this machine."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from select import select
from typing import TYPE_CHECKING

from silvics.ensembles.errors import ClusterError, InputError

if TYPE_CHECKING:
    from distributed import Client

_START_SECONDS = 300
_LONGEST_SOCKET_FOLDER = 40
"""A Unix socket's whole path must fit in about 100 characters."""


@contextmanager
def connect(address: str) -> Iterator["Client"]:
    """A client that leaves the process's default scheduler alone. Dask's configuration supplies any certificates."""
    from distributed import Client

    try:
        client = Client(address, set_as_default=False)
    except OSError as error:
        raise ClusterError(
            f"No Dask scheduler answered at {address} ({error.__cause__ or error}). Check the address, that it is "
            "running, and any TLS settings."
        ) from None
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The scheduler address {address!r} cannot be used: {error}. Give one like tcp://host:8786, or "
            "tls://host:8786 with certificates under distributed.comm.tls in Dask's configuration."
        ) from None
    try:
        yield client
    finally:
        with suppress(OSError):  # the scheduler may be gone
            client.close(timeout=5)


@contextmanager
def local_cluster(workers: int, threads: int, memory: int | None) -> Iterator["Client"]:
    """Workers on loopback, under a process of their own.

    That process, not the caller's, is what Dask imports again and leaves its variables in. It ends with the caller.
    """
    sizes = [str(workers), str(threads), str(memory or 0)]
    short_path = "/tmp" if len(tempfile.gettempdir()) > _LONGEST_SOCKET_FOLDER else None
    with (
        tempfile.TemporaryDirectory(prefix="silvics-", ignore_cleanup_errors=True) as spill,
        tempfile.TemporaryDirectory(prefix="silvics-", dir=short_path, ignore_cleanup_errors=True) as sockets,
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "silvics.cluster.host", spill, sockets, *sizes],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the caller to handle
        ) as host,
    ):
        try:
            import distributed  # noqa: F401  # while the workers start

            assert host.stdout is not None
            address = host.stdout.readline().strip() if select([host.stdout], [], [], _START_SECONDS)[0] else ""
            if not address:
                log.seek(0)
                reason = (log.read().strip() or "it timed out").splitlines()[-1]
                raise ClusterError(f"The local cluster did not start: {reason}. Try fewer workers or more memory each.")
            with connect(address) as client:
                yield client
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(host.pid, signal.SIGKILL)
