"""The runtime alone, under a program whose right answer is plain arithmetic."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.config
import pytest
from distributed import Client, LocalCluster
from distributed.comm import inproc
from faults import Counting, Poisoned, Raise, Strike, Summing, Tampered, left_behind, swap_large, total_of, wait_until

from silvics.cluster.compute import Compute
from silvics.cluster.fits.journal import Journal
from silvics.cluster.fits.memory import Needs
from silvics.cluster.fits.runtime import run
from silvics.cluster.pieces import split
from silvics.cluster.remote import contact
from silvics.ensembles.errors import ClusterError, InputError

ROWS = Counting(1200)


def test_three_workers_share_the_rows_and_report_progress(elastic):
    heard = []
    journal = run(Summing(), [ROWS], elastic.sized(3), watcher=lambda *news: heard.append(news))
    assert Summing().check(journal, ROWS) == ([3] * 10, [1200] + [0] * 9)
    assert heard[0] == ("round", 0, 10)


def test_workers_without_rows_take_part(elastic):
    assert Summing().check(run(Summing(), [Counting(2)], elastic.sized(3)), Counting(2))[0] == [3] * 10


def test_large_parcels_reach_the_right_ranks(elastic):
    assert run(swap_large, [ROWS], elastic.sized(3)) == {f"rank {rank}": [0, 1, 2] for rank in range(3)}


def test_a_loss_costs_only_the_lost_rows_and_no_finished_round(elastic, tmp_path):
    recorded = []
    program = Tampered(Summing(), Strike(tmp_path / "struck", "round", 7, rank=1))
    journal = run(program, [ROWS], elastic.sized(3), journal=Journal(lambda entry: recorded.append(entry.key)))
    sizes, read = Summing().check(journal, ROWS)
    assert recorded == [f"round {k}" for k in range(10)]
    assert (sizes[:7], read[:8]) == ([3] * 7, [1200, 0, 0, 0, 0, 0, 0, 400])


def test_a_frozen_worker_is_dropped_and_cleans_up_when_it_wakes(elastic, impatient, tmp_path):
    strike = Strike(tmp_path / "struck", "round", 4, rank=2, signal=signal.SIGSTOP)
    try:
        journal = run(Tampered(Summing(), strike), [ROWS], elastic.sized(3))
    finally:
        os.kill(int(strike.marker.read_text()), signal.SIGCONT)
    assert Summing().check(journal, ROWS)[0][-1] == 2
    elastic.wait_until_clean()


@pytest.mark.parametrize("error", [InputError("Column 'a' is wrong."), ZeroDivisionError("a bug")])
def test_an_error_is_raised_as_it_is_and_not_retried(elastic, tmp_path, error):
    with pytest.raises(type(error)) as caught:
        run(Tampered(Summing(), Raise(error, tmp_path / "tally")), [ROWS], elastic.sized(3))
    assert (caught.value.args, (tmp_path / "tally").read_text()) == (error.args, ".")
    elastic.wait_until_clean()


def test_an_error_that_may_pass_is_retried_a_few_times(elastic, tmp_path):
    passing, lasting = (Raise(ConnectionError("storage"), tmp_path / str(times), times) for times in (2, 99))
    Summing().check(run(Tampered(Summing(), passing), [ROWS], elastic.sized(3)), ROWS)
    with pytest.raises(ConnectionError, match="storage"):
        run(Tampered(Summing(), lasting), [ROWS], elastic.compute)
    assert len(lasting.tally.read_text()) == 4


def test_a_worker_that_cannot_see_a_file_is_named(elastic, tmp_path):
    unseen = Raise(FileNotFoundError(2, "No such file", "/data/part-3.parquet"), tmp_path / "tally")
    with pytest.raises(InputError, match=r"Worker tcp://\S+ lacks a file: .*/data/part-3.parquet"):
        run(Tampered(Summing(), unseen), [ROWS], elastic.sized(3))


def test_a_worker_with_another_version_is_named(elastic, monkeypatch):
    monkeypatch.setattr(contact, "version", lambda: "99.0")
    with pytest.raises(ClusterError, match=r"Worker tcp://\S+ runs Silvics 0\.\S+, but this client runs 99.0"):
        run(Summing(), [ROWS], elastic.sized(3))


@pytest.mark.parametrize(
    ("needs", "message"),
    [(Needs(least_memory=3 * 10**9), r"3.0 GB of working.*--memory-limit"), (Needs(bytes_per_row=10**13), "spill")],
)
def test_what_cannot_fit_is_refused_at_the_start(elastic, needs, message):
    journal = Journal()
    with pytest.raises(InputError, match=message):
        run(Summing(), [ROWS], elastic.sized(3), needs=needs, journal=journal)
    assert len(journal) == 0


def test_an_interrupt_leaves_nothing_on_the_workers(elastic):
    def interrupt(stage, done, total):
        assert all(
            sessions and threads and held for sessions, threads, held in elastic.client.run(left_behind).values()
        )
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(Summing(10**9), [ROWS], elastic.sized(3), watcher=interrupt)
    elastic.wait_until_clean()


def test_a_dead_client_leaves_nothing_on_the_workers(elastic):
    script = f"""
import os, dask, faults
from silvics.cluster.compute import open_compute
from silvics.cluster.fits.runtime import run
with dask.config.set({{"silvics.timeouts.answer": 2}}), open_compute({elastic.cluster.scheduler_address!r}) as compute:
    run(faults.Summing(10**9, 0.01), [faults.Counting(300)], compute, watcher=lambda *_: os._exit(7))
"""
    elastic.sized(3)
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=os.path.dirname(sys.modules["faults"].__file__)).returncode
        == 7
    )
    assert (0, 0, 0) not in elastic.client.run(left_behind).values()
    elastic.wait_until_clean()


def test_a_stalled_program_ends_in_an_error(elastic):
    with dask.config.set({"silvics.timeouts.stall": 0.3}), pytest.raises(ClusterError, match="no progress"):
        run(Summing(1, pause=1.5), [ROWS], elastic.sized(3))


def test_a_file_that_kills_its_readers_is_named(elastic):
    with pytest.raises(ClusterError, match=r"died 4 times while working on file-5\."):
        run(Summing(), [Poisoned(ROWS, "file-5")], elastic.sized(2))


def test_a_map_keeps_its_order_through_a_loss(elastic, tmp_path):
    strike, pieces, heard = Strike(tmp_path / "struck", "piece", 500), split(ROWS, 50), []

    def total(factor, piece):
        strike(0, "piece", piece.start)
        return total_of(factor, piece)

    results = elastic.sized(2).map_pieces(total, pieces, 2, lambda *done: heard.append(done))
    assert strike.marker.exists()
    assert results == [total_of(2, piece) for piece in pieces]
    assert sorted(heard) == list(enumerate(results))


def test_fits_at_once_outnumber_the_threads(elastic):
    compute, program = elastic.sized(2), Summing(50)
    with ThreadPoolExecutor(5) as pool:
        for journal in pool.map(lambda _: run(program, [ROWS], compute), range(5)):
            program.check(journal, ROWS)


def test_it_waits_for_workers_and_follows_their_number(elastic):
    compute, steps = elastic.sized(0), [1, 4, 2]

    def follow(entry):
        if entry.value[1] == steps[0]:
            steps.pop(0)
            if not steps:
                raise KeyboardInterrupt
            elastic.cluster.scale(steps[0])

    threading.Timer(0.5, elastic.cluster.scale, [1]).start()
    journal = Journal(follow)
    with pytest.raises(KeyboardInterrupt):
        run(Summing(3000, 0.02), [ROWS], compute, journal=journal)
    Summing(len(journal)).check(journal.values(), ROWS)


def test_a_wait_for_workers_ends(elastic):
    with dask.config.set({"silvics.timeouts.start": 0.3}), pytest.raises(ClusterError, match=r"No worker.*__START"):
        run(Summing(), [ROWS], elastic.sized(0))


def test_an_adaptive_cluster_grows_for_a_fit_stays_and_then_shrinks(elastic):
    compute, program, many = elastic.sized(0), Summing(40, 0.05), Counting(1_500_000)
    adaptive = elastic.cluster.adapt(minimum=0, maximum=4, interval="50ms", wait_count=1)
    try:
        sizes, _ = program.check(run(program, [many], compute), many)
        assert sizes == sorted(sizes) and sizes[-1] == 2

        wait_until(lambda: not elastic.client.nthreads())
    finally:
        adaptive.stop()


def test_workers_in_this_process(monkeypatch):
    monkeypatch.setattr(inproc.global_manager, "_ip", "127.0.0.1")
    quiet = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=2, processes=False, memory_limit=0, **quiet) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert run(swap_large, [ROWS], Compute(client)) == {"rank 0": [0, 1], "rank 1": [0, 1]}
