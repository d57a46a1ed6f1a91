import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import dask.config
import faults
import psutil
import pytest
from faults import Counting, Summing, total_of, wait_until

from silvics.cluster.compute import Compute, open_compute
from silvics.cluster.fits.memory import Needs
from silvics.cluster.fits.runtime import run
from silvics.cluster.pieces import split
from silvics.ensembles.errors import ClusterError, InputError

ROWS = Counting(1000)


@pytest.fixture(params=["here", "cluster"])
def compute(request):
    return Compute(threads=3) if request.param == "here" else request.getfixturevalue("cluster")


def test_a_map_is_in_order_and_reports_each_piece_once(compute):
    pieces, heard = split(ROWS, 30), []
    results = compute.map_pieces(total_of, pieces, 3, lambda *done: heard.append(done))
    assert results == [total_of(3, piece) for piece in pieces]
    assert sorted(heard) == list(enumerate(results))
    assert compute.map_pieces(total_of, [], 3) == []


def test_a_map_raises_its_functions_error(compute):
    with pytest.raises(ZeroDivisionError):
        compute.map_pieces(lambda _, piece: 1 // (piece.start - 500), split(ROWS, 100), None)


def test_what_is_shared_is_loaded_once_a_worker(cluster):
    seen = cluster.map_pieces(lambda shared, _: (os.getpid(), id(shared), len(shared)), split(ROWS, 5), bytes(10**7))
    assert len(set(seen)) <= 2 and seen[0][2] == 10**7


def test_a_program_gives_one_answer_anywhere(compute):
    Summing().check(run(Summing(), [ROWS], compute, needs=Needs(piece_rows=300)), ROWS)


def test_a_local_fit_that_cannot_fit_is_refused():
    with open_compute(memory_limit="1GB") as compute, pytest.raises(InputError, match=r"2.0 GB.*--memory-limit"):
        run(Summing(), [ROWS], compute, needs=Needs(least_memory=2 * 10**9))


@pytest.mark.parametrize(
    "flags",
    [
        {"workers": 0},
        {"threads": 0},
        {"memory_limit": "lots"},
        {"memory_limit": "4"},
        {"workers": 1, "memory_limit": "100MB"},
        {"scheduler": "tcp://127.0.0.1:1", "workers": 2},
        {"scheduler": "carrier-pigeon://127.0.0.1:1"},
    ],
)
def test_bad_flags_are_refused(flags):
    with pytest.raises(InputError), open_compute(**flags):
        pass


def test_what_is_not_a_live_client_is_refused(cluster):
    with pytest.raises(InputError, match=r"distributed\.Client, not str"):
        run(Summing(), [ROWS], Compute("tcp://127.0.0.1:8786"))
    with open_compute(cluster.client.scheduler.address) as closed:
        assert closed.slots == 2
    with pytest.raises(ClusterError, match="closed"):
        run(Summing(), [ROWS], closed)


def test_an_absent_scheduler_is_named():
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ClusterError, match=address), open_compute(address):
            pass


def test_a_cluster_needs_no_main_guard_is_private_and_ends_with_its_caller(tmp_path):
    (tmp_path / "script.py").write_text("""
import json, os, sys, psutil, faults
from silvics.cluster.compute import Compute, open_compute
from silvics.cluster.fits.runtime import run

run(faults.Summing(), [faults.Counting(10)], Compute())
imported, before = "dask" in sys.modules, dict(os.environ)
with open_compute(workers=2) as compute:
    run(faults.Summing(), [faults.Counting(10)], compute)
    family = psutil.Process().children(recursive=True)
    hosts = {link.laddr.ip for one in family for link in one.net_connections() if link.status == "LISTEN"}
    print(json.dumps([imported, before == os.environ, list(hosts), [one.pid for one in family]]), flush=True)
    os._exit(0)
""")
    (tmp_path / "scratch").mkdir()
    settings = {"PYTHONPATH": str(Path(faults.__file__).parent), "TMPDIR": str(tmp_path / "scratch")}
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=os.environ | settings, capture_output=True)
    assert done.stderr == b""
    imported_dask, kept_environment, hosts, family = json.loads(done.stdout)
    assert (imported_dask, kept_environment, hosts) == (False, True, ["127.0.0.1"])
    wait_until(
        lambda: {one.info["status"] for one in psutil.process_iter(["status"]) if one.pid in family} <= {"zombie"}
    )
    assert list((tmp_path / "scratch").iterdir()) == []
