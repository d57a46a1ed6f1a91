"""A Prefect server on loopback, in a process of its own that ends with its caller."""

import gc
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from silvics.ensembles.errors import SilvicsError

_START_SECONDS, _STOP_SECONDS = 300, 10


@contextmanager
def local_server(*, scheduling: bool, meanwhile: Callable[[], object] = lambda: None) -> Iterator[str]:
    """Start and use a server on the user's Prefect database, and yield its address.

    `scheduling` needs all its services. `meanwhile` is called while it starts.
    """
    import httpx
    from prefect.settings import get_current_settings

    from silvics.flows.locks import alone

    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryFile("w+") as log:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = {
            "DO_NOT_TRACK": "1",
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address,  # or any page in the user's browser could start runs
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(scheduling),
            "PREFECT_SERVER_UI_ENABLED": str(scheduling),
            "PREFECT_SERVER_UI_API_URL": f"{address}/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(get_current_settings().home / "silvics" / "ui"),
        }
        command = [sys.executable, "-P", "-m", __name__, str(listener.fileno()), str(int(scheduling))]
        server = None
        try:
            with alone("server", "Waiting for another Prefect server to start."):  # both might migrate the database
                server = subprocess.Popen(
                    command,
                    env=os.environ | settings,
                    pass_fds=[listener.fileno()],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C is for the caller, which still has a run's end to record
                )
                listener.close()
                meanwhile()
                try:
                    httpx.get(f"{address}/api/health", timeout=_START_SECONDS, trust_env=False).raise_for_status()
                except httpx.HTTPError:
                    log.seek(0)
                    lines = [line for line in log.read().splitlines() if "Error" in line] or ["it did not answer"]
                    raise SilvicsError(
                        f"Prefect's server did not start ({lines[-1][:300]}). Set PREFECT_HOME to a new, writable"
                        " folder, or PREFECT_API_URL to a server."
                    ) from None
            with _in_use(address):
                yield address
        finally:
            if server:
                try:
                    server.communicate(timeout=_STOP_SECONDS)
                except subprocess.TimeoutExpired:
                    server.kill()
                    server.wait()


@contextmanager
def _in_use(address: str) -> Iterator[None]:
    from prefect.settings import PREFECT_API_URL, temporary_settings

    direct = os.environ.get("no_proxy", os.environ.get("NO_PROXY"))
    os.environ["no_proxy"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"  # no proxy can reach it
    with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
        try:
            yield
        finally:
            flush()


def flush() -> None:
    """Send the logs and events that Prefect's client still holds."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=_STOP_SECONDS)
    EventsWorker.drain_all(timeout=_STOP_SECONDS)


def _serve(listener: socket.socket, scheduling: bool) -> None:
    gc.disable()  # loading makes millions of objects and little garbage
    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=not scheduling, final=True), log_level="error"))
    gc.freeze()
    gc.enable()

    def end_with_caller() -> None:
        os.read(sys.stdin.fileno(), 1)
        server.should_exit = True

    threading.Thread(target=end_with_caller, daemon=True).start()
    server.run([listener])
    os._exit(0)  # the services have stopped, and unloading Prefect takes a second


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), bool(int(sys.argv[2])))
