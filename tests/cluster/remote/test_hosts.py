"""Dask's own commands on separate hosts, under TLS. The hosts are network namespaces with no way out."""

import os
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import recipes
from distributed.security import Security
from recipes import RECIPES, table, undisturbed

SCHEDULER = "tls://192.0.2.1:8786"
CLIENT = """
import pathlib, sys, recipes
from faults import Command
from silvics.cluster.compute import open_compute

folder, workers, command = pathlib.Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
with open_compute(sys.argv[4]) as compute:
    compute.client.wait_for_workers(workers, timeout=120)
    for learner in sys.argv[5:]:
        fault = recipes.Midway(Command(folder / "done", "training", 7, command))
        print(recipes.fit(recipes.RECIPES[learner], folder.parent / "data", compute, fault).fingerprint)
"""


class Hosts:
    """Host 1 has the scheduler, the client and a bridge. Each other host hangs on that by its link `port<host>`."""

    def __init__(self, folder):
        self.folder, self.prefix, self.made, self.processes = folder, f"silvics-{uuid.uuid4().hex[:8]}", [], {}
        security = Security.temporary()
        (folder / "tls.pem").write_text(security.tls_client_cert + security.tls_client_key)
        tls = ["CA_FILE", *(f"{role}__CERT" for role in ("CLIENT", "SCHEDULER", "WORKER"))]
        self.settings = os.environ | {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(folder / "tls.pem") for name in tls}
        self.settings |= {
            "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",
            "DASK_SILVICS__TIMEOUTS__ANSWER": "4s",
            "DASK_TEMPORARY_DIRECTORY": str(folder),
            "PYTHONPATH": os.path.dirname(recipes.__file__),
            "SILVICS_CHECKPOINTS": str(folder / "saved"),
        }

    def ip(self, host, words):
        return f"ip -n {self.prefix}-{host} {words}"

    def add(self, host):
        subprocess.run(["ip", "netns", "add", f"{self.prefix}-{host}"], check=True, capture_output=True)
        self.made.append(host)
        wire = f"link add port{host} up master net type veth peer name net netns {self.prefix}-{host}"
        steps = [self.ip(1, "link add net type bridge" if host == 1 else wire), self.ip(host, "link set lo up")]
        steps += [self.ip(host, f"address add 192.0.2.{host}/24 dev net"), self.ip(host, "link set net up")]
        subprocess.run(" && ".join(steps), shell=True, check=True, capture_output=True)

    def start(self, host, before="true"):
        self.stop(host)
        role = "scheduler" if host == 1 else f"worker {SCHEDULER} --nthreads {host % 2 + 1}"
        options = f"--host 192.0.2.{host} --protocol tls --no-dashboard --dashboard-address 127.0.0.1:0"
        command = self._on(host, "sh", "-c", f"{before} && exec {sys.executable} -m dask {role} {options}")
        with (self.folder / f"{host}.log").open("a") as log:
            self.processes[host] = subprocess.Popen(
                command, env=self.settings, cwd=self.folder, stderr=log, start_new_session=True
            )

    def stop(self, host):
        if process := self.processes.pop(host, None):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def train(self, *learners, workers, midway="true"):
        (run := self.folder / uuid.uuid4().hex).mkdir()
        return self.client("-c", CLIENT, str(run), str(workers), midway, SCHEDULER, *learners)

    def client(self, *arguments):
        command = self._on(1, sys.executable, *arguments)
        return subprocess.run(command, env=self.settings, cwd=self.folder, capture_output=True, text=True, timeout=240)

    def close(self):
        for host in self.made:
            self.stop(host)
            subprocess.run(["ip", "netns", "delete", f"{self.prefix}-{host}"], check=True)

    def _on(self, host, *command):
        return ["ip", "netns", "exec", f"{self.prefix}-{host}", *command]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    if not shutil.which("ip"):
        pytest.skip("needs iproute2")
    hosts = Hosts(tmp_path_factory.mktemp("hosts"))
    try:
        try:
            for host in range(1, 5):
                hosts.add(host)
        except subprocess.CalledProcessError:
            pytest.skip("network namespaces are not allowed here")
        (hosts.folder / "data").mkdir()
        pq.write_table(table(), hosts.folder / "data" / "part-0.parquet")
        for learner in RECIPES:
            undisturbed(learner)  # compiles here, rather than on every host at once
        for host in range(1, 5):
            hosts.start(host)
        yield hosts
    finally:
        hosts.close()


def fingerprints(*learners):
    return [undisturbed(learner).fingerprint for learner in learners]


def test_every_learner_under_tls(hosts):
    done = hosts.train(*RECIPES, workers=3)
    assert done.stdout.split() == fingerprints(*RECIPES), done.stderr


def test_large_parcels_under_tls(hosts):
    script = f"""
import faults
from silvics.cluster import compute
from silvics.cluster.fits import runtime
with compute.open_compute({SCHEDULER!r}) as cluster:
    cluster.client.wait_for_workers(3, timeout=120)
    print(len(runtime.run(faults.swap_large, [faults.Counting(3)], cluster)))
"""
    assert hosts.client("-c", script).stdout == "3\n"


def test_a_cut_between_two_workers_that_both_still_answer(hosts):
    isolate = " && ".join(hosts.ip(1, f"link set port{host} type bridge_slave isolated on") for host in (2, 3))
    done = hosts.train("boosting", workers=3, midway=isolate)
    subprocess.run(isolate.replace(" on", " off"), shell=True, check=True)
    assert done.stdout.split() == fingerprints("boosting"), done.stderr
    assert "is cut off from another" in done.stderr


def test_a_cut_of_a_whole_host_then_of_the_scheduler_and_a_resume(hosts):
    done = hosts.train("adaboost", workers=3, midway=hosts.ip(1, "link set port4 down"))
    assert done.stdout.split() == fingerprints("adaboost"), done.stderr
    assert "Lost worker tls://192.0.2.4" in done.stderr

    done = hosts.train("boosting", workers=2, midway=f"sleep 1 && kill -9 {hosts.processes[1].pid}")
    assert "ClusterError: The Dask" in done.stderr and "scheduler" in done.stderr.splitlines()[-1]
    for host in (3, 4):
        hosts.stop(host)
    for host in (1, 2):
        hosts.start(host)
    done = hosts.train("boosting", workers=1)
    assert done.stdout.split() == fingerprints("boosting") and "Resuming" in done.stderr


@pytest.mark.parametrize("flaw", ["files", "version", "absent"])
def test_a_worker_that_differs_from_the_client_is_named(hosts, flaw):
    other = Path(hosts.folder, "other", "silvics-0.0.1.dist-info")
    other.mkdir(parents=True, exist_ok=True)
    (other / "METADATA").write_text("Name: silvics\nVersion: 0.0.1\n")
    (other / "silvics.py").touch()  # hides the package
    before, message = {
        "files": (f"mount -t tmpfs none {hosts.folder}/data", f"lacks a file: {hosts.folder}/data/part-0.parquet"),
        "absent": (f"export PYTHONPATH={other}", "cannot load Silvics"),
        "version": (f"export PYTHONPATH={other.parent}", "runs Silvics 0.0.1"),
    }[flaw]
    hosts.stop(4)
    hosts.stop(2)
    hosts.start(3, before)
    done = hosts.client("-m", "silvics", "train", "data", "--target", "y", "--scheduler", SCHEDULER)
    assert done.returncode != 0 and "Traceback" not in done.stderr and not (hosts.folder / "models" / "y").exists()
    assert "Worker tls://192.0.2.3" in done.stderr and message in " ".join(done.stderr.split())
