"""The flow on real Prefect servers."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import psutil
import pytest
from nights import BY_KEY, day_of, write_days, write_job

from silvics.ensembles.errors import ClusterError, InputError
from silvics.flows import pipeline
from silvics.flows.server import flush, local_server

SILVICS = [sys.executable, "-c", "import sys; from silvics.cli import main; sys.exit(main())"]
SCORING = '[scoring]\npath = "feed"\noutput = "scores/{date:%Y-%m-%d %H%M%S}"\n'
SECRET = "correct-horse-battery"


def ask(address, kind, **query):
    return httpx.post(f"{address}/api/{kind}/filter", json=query, timeout=60).raise_for_status().json()


def eventually(find, seconds=200):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return found


@contextmanager
def started(*arguments, **options):
    with subprocess.Popen([*SILVICS, *map(str, arguments)], text=True, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_run_starts_its_own_server_and_cluster_on_loopback_and_leaves_nothing(tmp_path):
    write_days(tmp_path, range(3))
    path = write_job(tmp_path, BY_KEY + "[gate]\n" + SCORING, cluster="workers = 2")
    hosts, family = set(), set()
    with (
        open(tmp_path / "errors", "w") as errors,
        started("run", path, "--json", "--as-of", day_of(2), stderr=errors) as run,
    ):
        while run.poll() is None:
            try:
                family |= {psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)}
                for connection in (c for member in family if member.is_running() for c in member.net_connections()):
                    hosts |= {end.ip for end in (connection.laddr, connection.raddr) if end}
            except (psutil.NoSuchProcess, psutil.AccessDenied):
                pass
            time.sleep(0.5)
        shown = (tmp_path / "errors").read_text()
        assert run.returncode == 0, shown
        found = json.loads(run.stdout.read())
    assert (found["outcome"], found["backfill"], found["date"]) == ("published", True, "2024-03-03T00:00:00+00:00")
    assert hosts == {"127.0.0.1"} and len(family) >= 5
    assert "Reading" in shown and not re.search(r"Traceback|\| (INFO|WARNING|ERROR)", shown)
    eventually(lambda: not any(member.is_running() and member.status() != "zombie" for member in family), 20)


def test_a_schedule_runs_on_its_own_server_one_run_at_a_time(tmp_path, store):
    write_days(tmp_path, range(3))
    schedule = '[schedule]\ncron = "* * * * * */3"\ntimezone = "Asia/Tokyo"'
    path = write_job(tmp_path, BY_KEY + "[gate]\n" + SCORING + schedule)

    def finished():
        query = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}, "deployment_id": {"is_null_": False}}
        runs = ask(address, "flow_runs", flow_runs=query, sort="START_TIME_ASC")
        return len(runs) >= 2 and runs

    with started("schedule", path, start_new_session=True) as served:
        address = re.fullmatch(r"Prefect's server is at (http://127\.0\.0\.1:\d+)\n", served.stdout.readline())[1]
        runs = eventually(finished)
        os.killpg(served.pid, signal.SIGINT)
        output = served.communicate(timeout=100)[0]
    assert served.returncode == 0 and [run["state_type"] for run in runs[:2]] == ["COMPLETED"] * 2
    assert all(earlier["end_time"] <= later["start_time"] for earlier, later in pairwise(runs))
    assert "promoted" in output and "unchanged" in output and len(store.versions("late")) == 1
    due = datetime.fromisoformat(runs[1]["expected_start_time"]).astimezone(ZoneInfo("Asia/Tokyo"))
    assert (tmp_path / "scores" / f"{due:%Y-%m-%d %H%M%S}" / "_scores.json").exists()
    with pytest.raises(httpx.ConnectError):
        httpx.get(address)


@pytest.fixture(scope="module")
def server():
    """The address of a server that Prefect is configured to use."""
    with local_server(scheduling=False) as address:
        yield address


@pytest.fixture
def job_flow(server):
    from silvics.flows.flow import job_flow

    return job_flow


@pytest.fixture
def job(tmp_path):
    write_days(tmp_path, range(3))
    return str(write_job(tmp_path, BY_KEY + "[gate]\n" + SCORING + "[schedule]\nretry_delay = 1"))


def failing(monkeypatch, *faults):
    """Make scoring raise these faults in turn and then work. Returns the outputs that it is asked for."""
    outputs, score = [], pipeline.score

    def flaky(model, source, output, *arguments, **options):
        outputs.append(output)
        if len(outputs) <= len(faults):
            raise faults[len(outputs) - 1]
        return score(model, source, output, *arguments, **options)

    monkeypatch.setattr(pipeline, "score", flaky)
    return outputs


def test_a_passing_fault_is_retried_with_the_same_date_and_one_version(job_flow, job, store, server, monkeypatch):
    outputs = failing(monkeypatch, ConnectionResetError("the link dropped"))
    outcome = job_flow(job)
    assert (outcome.outcome, outcome.scoring["rows"], outputs) == ("promoted", 1200, outputs[:1] * 2)
    assert [entry.action for entry in store.history("late")] == ["publish", "promote", "note"]
    assert store.lineage("late:1")["flow_run"]["id"] == outcome.run
    artifacts = ask(server, "artifacts", artifacts={"flow_run_id": {"any_": [outcome.run]}})
    (table,) = (json.loads(artifact["data"]) for artifact in artifacts if artifact["key"] == "job-metrics")
    assert (table[0]["model"], table[0]["test auc"]) == ("late:1", outcome.models[0].version.metrics["test"]["auc"])
    assert {(a["description"], a["data"]) for a in artifacts if a["type"] == "progress"} >= {("train late", 100)}


@pytest.mark.parametrize(("fault", "attempts"), [(InputError("bad"), 1), (KeyError("bug"), 1), (ClusterError("x"), 3)])
def test_only_passing_faults_are_retried_and_not_for_ever(job_flow, job, monkeypatch, fault, attempts):
    Path(job).write_text(Path(job).read_text().replace("retry_delay = 1", "retry_delay = 0"))
    outputs = failing(monkeypatch, *[fault] * 9)
    assert job_flow(job, return_state=True).is_failed() and len(outputs) == attempts


def test_no_credential_reaches_prefect_a_log_or_the_store(job_flow, job, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    wrapped = ClusterError("The mirror is down")
    wrapped.__cause__ = OSError(f"signed with {SECRET}")
    failing(monkeypatch, wrapped, RuntimeError(f"refused at s3://me:{SECRET}-2@bucket with key {SECRET}"))
    with pytest.raises(RuntimeError, match=r"refused at s3://bucket with key \*\*\*"):
        job_flow(job)
    flush()
    database = b"".join(file.read_bytes() for file in Path(os.environ["PREFECT_HOME"]).glob("prefect.db*"))
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"refused at s3://bucket" in database
    assert SECRET.encode() not in database + stored + "".join(capfd.readouterr()).encode()


def test_the_flow_runs_inside_a_users_own_and_takes_its_date(job_flow, job):
    from prefect import flow, runtime

    @flow
    def nightly():
        time.sleep(1.1)
        return runtime.flow_run.scheduled_start_time.isoformat(timespec="seconds"), job_flow(job)

    due, outcome = nightly()
    assert (outcome.date, outcome.outcome) == (due, "promoted")


def test_a_run_waits_for_another_of_the_same_job(job_flow, job, store):
    from silvics.flows.locks import alone

    def other_run():
        with alone(os.path.realpath(job), ""):
            holding.set()
            time.sleep(2)
            seen.append(store.names())

    holding, seen = threading.Event(), []
    (other := threading.Thread(target=other_run)).start()
    holding.wait()
    assert job_flow(job).outcome == "promoted"
    other.join()
    assert seen == [[]]


def test_a_deployment_runs_in_a_work_pool_on_its_scheduled_date(job, server, store, tmp_path):
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.states import Scheduled
    from prefect.workers.process import ProcessWorker

    from silvics.flows.flow import deployment

    with get_client(sync_client=True) as client:
        template = ProcessWorker.get_default_base_job_template()
        client.create_work_pool(WorkPoolCreate(name="pool", type="process", base_job_template=template))
        deployed = deployment(job, work_pool="pool").apply()
        assert client.read_deployment(deployed).global_concurrency_limit.limit == 1
        run = client.create_flow_run_from_deployment(
            deployed, state=Scheduled(scheduled_time=datetime(2024, 3, 3, 2, tzinfo=UTC))
        )
        worker = [sys.executable, "-m", "prefect", "worker", "start", "--pool", "pool", "--run-once"]
        subprocess.run(worker, env=os.environ | {"PREFECT_API_URL": f"{server}/api"}, check=True, timeout=200)
        assert client.read_flow_run(run.id).state.is_completed()
    assert store.resolve("late@production").version == 1
    assert os.listdir(tmp_path / "scores") == ["2024-03-03 020000"]
