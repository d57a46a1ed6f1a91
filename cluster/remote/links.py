"""Connections between workers.

Dask opens each one, to the port that the worker already has and with the cluster's TLS and TCP time-outs. Its socket is
then taken from the event loop and used by the fit's own thread, which spares each message two changes of thread.
"""

import socket
from typing import Any

from distributed import Worker
from distributed.comm import Comm, connect

from silvics.ensembles.errors import InputError

GREETING = b"!"
"""The accepting side's word that its event loop has let go of the socket, so that nothing sent now is lost to it."""


async def dial(worker: Worker, address: str, **introduction: Any) -> socket.socket:
    protocol = address.split("://")[0]
    if protocol not in ("tcp", "tls", "inproc"):
        raise InputError(f"Workers cannot train together over {protocol}://. Start them with tcp:// or tls://.")
    comm = await connect(address, **worker.connection_args)
    message = {"op": "silvics_link", "reply": False, **introduction}
    if protocol != "inproc":
        await comm.write(message)
        return _take_socket(comm)
    link, end = socket.socketpair()
    link.setblocking(False)
    await comm.write(message | {"end": end})
    await comm.close()
    return link


def accept(comm: Comm, end: socket.socket | None) -> socket.socket:
    """`end` comes from a worker in this same process, where a comm has no socket."""
    link = end or _take_socket(comm)
    link.setblocking(False)
    link.send(GREETING)
    return link


def _take_socket(comm: Any) -> socket.socket:
    link = comm.stream.socket
    comm.stream.close_fd = lambda: None
    comm.abort()
    return link
