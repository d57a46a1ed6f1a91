"""What `silvics run` and `silvics schedule` do: find or start a Prefect server, and hand it the job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from silvics.ensembles.errors import ClusterError, InputError
from silvics.flows.dates import moment
from silvics.flows.job import Job, read_job
from silvics.flows.outcome import Outcome
from silvics.flows.secrecy import scrubbed
from silvics.flows.server import local_server
from silvics.reports.progress import Progress


def run(path: str, *, as_of: str | None = None, watcher: Progress | None = None, **overrides: Any) -> Outcome:
    """Run a job once. `overrides` are the flow's `store` and cluster parameters."""
    job = _checked_job(path, overrides)
    if as_of is not None:
        moment(as_of)
    if watcher:
        watcher("starting Prefect", 0, 1)
    with _server(scheduling=False):
        from silvics.flows.flow import job_flow, terminal

        terminal.set(watcher)
        return job_flow.with_options(flow_run_name=job.name)(os.path.abspath(path), as_of, **overrides)


def schedule(path: str, **overrides: Any) -> None:
    """Run a job on its cron until interrupted."""
    job = _checked_job(path, overrides)
    if not job.schedule.cron:
        raise InputError(f'{path} has no schedule. Add [schedule] with a line such as cron = "0 2 * * *".')
    with _server(scheduling=True) as address:
        from prefect import serve

        from silvics.flows.flow import deployment

        os.environ.setdefault("PREFECT_LOGGING_EXTRA_LOGGERS", "silvics")  # so that each run's log has its notices
        served = deployment(path, **overrides)
        if address:  # this process runs one at a time, and a server that is killed would never free its slot
            served.concurrency_limit = None
            print(f"Prefect's server is at {address}")
        when = f"'{job.schedule.cron}' in {job.schedule.timezone}"
        print(f"Running {job.name} on the schedule {when}. Stop with Ctrl-C.", flush=True)
        with suppress(KeyboardInterrupt):
            serve(served, limit=1, print_starting_message=False)


def _checked_job(path: str, overrides: dict[str, Any]) -> Job:
    """Refuse a wrong file or store before Prefect starts."""
    # Prefect's logs still go to its server. It reads this as it is imported, here and in scheduled runs.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    job = read_job(path).overridden(**overrides)
    job.open_store()
    return job


@contextmanager
def _server(*, scheduling: bool) -> Iterator[str | None]:
    """Use the configured server, or start one and yield its address."""
    import httpx
    from prefect import get_client
    from prefect.settings import PREFECT_API_URL

    if url := PREFECT_API_URL.value():
        with get_client(sync_client=True) as client:
            if fault := client.api_healthcheck():
                silent = f"No Prefect server answered at {scrubbed(url)} ({type(fault).__name__})."
                raise ClusterError(f"{silent} Start it, or unset PREFECT_API_URL.")
        try:
            yield None
        except httpx.HTTPError as error:
            failed = scrubbed(f"The Prefect server at {url} failed: {error!r:.200}.")
            raise ClusterError(f"{failed} Check it and your credentials for it.") from None
        return
    with local_server(scheduling=scheduling, meanwhile=lambda: import_module("silvics.flows.flow")) as address:
        yield address
