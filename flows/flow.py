"""The Prefect flow around a job. Call `job_flow` from a flow of your own, or deploy it with `deployment`."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from threading import Lock
from typing import Any, TypeVar

from prefect import flow, get_client, get_run_logger, runtime, task
from prefect.artifacts import create_progress_artifact, create_table_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from silvics.ensembles.errors import ClusterError
from silvics.flows.dates import Run, in_seconds, moment
from silvics.flows.job import Job, read_job
from silvics.flows.locks import alone
from silvics.flows.outcome import Outcome
from silvics.flows.pipeline import Observer, run_job
from silvics.flows.reporting import reported
from silvics.flows.secrecy import scrubbed, scrubbed_error
from silvics.flows.summary import render, rows_of
from silvics.reports.progress import Progress
from silvics.reports.text import safe
from silvics.store import StoreUnavailableError

T = TypeVar("T")

terminal: ContextVar[Progress | None] = ContextVar("terminal", default=None)
"""Where the flow also shows its progress, if anywhere."""
_SECONDS_BETWEEN_UPDATES = 3.0


def _guarded(work: Callable[[], T]) -> T:
    """Prefect stores an error's text and logs its causes, so none reaches it unscrubbed."""
    try:
        return work()
    except Exception as error:
        scrubbed_fault = scrubbed_error(error)
    raise scrubbed_fault


def _task(name: str, work: Callable[[], T], **options: Any) -> T:
    """A task with no arguments and no kept result, so that Prefect hashes and stores nothing of the data."""

    @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, **options)
    def step() -> T:
        return _guarded(work)

    return step()


class _Reporter(Observer):
    """Makes each stage a task, with a progress artifact if it counts its work."""

    def __init__(self) -> None:
        self._terminal, self._context = terminal.get(), copy_context()
        self._bar: Any = None
        self._updated = 0.0
        self._turn = Lock()  # a local fit reports from all its threads, and a context admits one

    def stage(self, name: str, work: Callable[[], T]) -> T:
        def reported() -> T:
            self._context, self._bar = copy_context(), None
            result = work()
            if self._bar:
                self._update(100, name)
            return result

        return _task(name, reported)

    def progress(self, stage: str, done: int, total: int) -> None:
        with self._turn:
            if self._terminal:
                self._terminal(stage, done, total)
            if total > 1 and (not self._bar or time.monotonic() - self._updated > _SECONDS_BETWEEN_UPDATES):
                self._context.run(self._update, min(100 * done / total, 100), stage)

    def _update(self, percent: float, stage: str) -> None:
        with suppress(Exception):  # a busy server must not cost a fit
            if self._bar:
                update_progress_artifact(self._bar, percent, description=stage)
            else:
                self._bar = create_progress_artifact(percent, description=stage)
        self._updated = time.monotonic()

    def say(self, text: str) -> None:
        self._context.copy().run(get_run_logger).info("%s", scrubbed(text))
        if self._terminal:
            self._terminal.say(f"\n{text}\n")

    def may_pass(self, _task: Any, _run: Any, state: Any) -> bool:
        """Whether an attempt's fault may pass. Bad input and bugs would only come back."""
        passing = isinstance(state.data, ClusterError | StoreUnavailableError)
        if passing and self._terminal:
            self._terminal.say(f"This attempt failed: {safe(str(state.data))}")
        return passing


def _this_run(job: Job, as_of: str | None) -> Run:
    """Its date is when the outermost flow run was due, which no delay or retry changes."""
    identity, zone = str(runtime.flow_run.id), job.schedule.timezone
    if as_of is not None:
        return Run(identity, moment(as_of, zone), backfill=True)
    with get_client(sync_client=True) as client:
        due = client.read_flow_run(runtime.flow_run.root_flow_run_id).expected_start_time
    assert due is not None
    return Run(identity, moment(due.isoformat(), zone))


def _run(path: str, as_of: str | None, overrides: dict[str, Any]) -> Outcome:
    job, reporter = read_job(path).overridden(**overrides), _Reporter()
    if runtime.deployment.id and not job.store and not os.environ.get("SILVICS_STORE"):
        job = job.overridden(store=os.path.join(os.path.dirname(path), "models"))  # a worker's own folder is temporary
    run, seconds = _this_run(job, as_of), in_seconds(job.schedule.retry_delay)
    with alone(os.path.realpath(path), f"Waiting for another run of {job.name} to finish."):
        outcome = _task(
            job.name,
            lambda: run_job(job, run, reporter),
            retries=job.schedule.retries,
            retry_delay_seconds=[seconds * 2**retry for retry in range(job.schedule.retries)] or None,
            retry_condition_fn=reporter.may_pass,
        )
        if job.report.enabled:
            reporter.progress("writing the report", 0, 1)
            outcome = _task("report", partial(reported, job, run, outcome))
    get_run_logger().info("%s", scrubbed(render(outcome)))
    if outcome.models:
        rows = [row | {"reason": result.decision.reason} for row, result in zip(rows_of(outcome), outcome.models)]
        create_table_artifact(rows, key=re.sub("[^a-z0-9]", "-", f"{job.name.lower()}-metrics"))
    return outcome


def _print_end(flow: Any, flow_run: Any, state: Any) -> None:
    """Nobody is there to print a deployed run's result, so it goes to the output of whatever serves it."""
    if flow_run.deployment_id:
        result = state.result(raise_on_failure=False)
        text = render(result) if isinstance(result, Outcome) else f"Error: {safe(str(result))}"
        print(f"\nRun due at {flow_run.expected_start_time:%Y-%m-%d %H:%M} UTC\n{text}", flush=True)


@flow(name="silvics-job", persist_result=False, on_completion=[_print_end], on_failure=[_print_end])
def job_flow(
    job: str,
    as_of: str | None = None,
    store: str | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    threads: int | None = None,
    memory_limit: str | None = None,
) -> Outcome:
    """Run a job file: read, train, evaluate, publish, gate and score. With `as_of` it backfills, and never promotes.

    The other parameters override the file. Prefect stores them, so keep credentials in the environment.
    """
    cluster = {"scheduler": scheduler, "workers": workers, "threads": threads, "memory_limit": memory_limit}
    return _guarded(lambda: _run(job, as_of, {"store": store, **cluster}))


def deployment(path: str | os.PathLike[str], *, work_pool: str | None = None, **overrides: Any) -> RunnerDeployment:
    """The job on its schedule, one run at a time. Hand it to `prefect.serve`, or with a `work_pool` call its `apply`.

    Each run reads the file afresh, so whoever runs it must see it at the same path.
    """
    job = read_job(path).overridden(**overrides)
    parameters = {name: value for name, value in overrides.items() if value is not None}
    if "store" in parameters or not job.store:
        parameters["store"] = job.open_store().url
    return RunnerDeployment.from_flow(
        job_flow,
        name=job.name,
        schedule=Cron(job.schedule.cron, timezone=job.schedule.timezone) if job.schedule.cron else None,
        concurrency_limit=1,
        parameters={"job": os.path.abspath(path), **parameters},
        work_pool_name=work_pool,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
