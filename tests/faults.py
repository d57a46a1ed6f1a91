"""Programs, sources and faults for tests of the cluster. They are here so that workers can import them."""

import os
import signal
import subprocess
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from silvics.cluster.fits.spaces import SpillingSpace, resident_bytes
from silvics.ensembles.data import Batch
from silvics.ensembles.site import all_sum, gather

FILE_ROWS = 100


@dataclass(frozen=True)
class Counting:
    """The numbers from `first`, in files of 100."""

    rows: int
    first: int = 0
    fingerprint: str = "counting"
    schema = pa.schema([("n", pa.int64())])

    def batches(self, columns):
        yield Batch(pa.record_batch({"n": np.arange(self.first, self.first + self.rows)}))

    def slice(self, start, stop):
        return replace(self, rows=stop - start, first=self.first + start)

    def origin(self, row):
        return f"file-{(self.first + row) // FILE_ROWS}"


class Poisoned:
    """A source that kills whichever process reads the file whose name ends so."""

    def __init__(self, source, ending):
        self.source, self.ending = source, ending
        self.rows, self.schema, self.fingerprint = source.rows, source.schema, source.fingerprint

    def batches(self, columns):
        if any(self.origin(row).endswith(self.ending) for row in range(self.rows)):
            os.kill(os.getpid(), signal.SIGKILL)
        return self.source.batches(columns)

    def origin(self, row):
        return self.source.origin(row)

    def slice(self, start, stop):
        return Poisoned(self.source.slice(start, stop), self.ending)


def total_of(factor, piece):
    return factor * sum(int(batch.column("n").to_numpy().sum()) for batch in piece.source.batches(["n"]))


@dataclass(frozen=True)
class Summing:
    """Round k records k times the sum of all rows, the size of the group, and how many rows had to be read for it."""

    rounds: int = 10
    pause: float = 0.0

    def __call__(self, site):
        read = sum(self._load(site, piece) for piece in site.pieces)
        total = sum(int(site.held(piece)["n"].sum()) for piece in site.pieces)
        for k in range(sum(key.startswith("round") for key in site.journal), self.rounds):
            site.announce("round", k, self.rounds)
            time.sleep(self.pause)
            sums, read = all_sum(site.group, np.array([k * total, 1, read])), 0
            if site.group.rank == 0:
                site.record(f"round {k}", tuple(sums.tolist()))

    def _load(self, site, piece):
        if "n" in site.held(piece):
            return 0
        numbers = site.space(piece, 8 * piece.source.rows).empty(piece.source.rows, np.int64)
        numbers[:] = np.concatenate([batch.column("n") for batch in piece.source.batches(["n"])])
        site.held(piece)["n"] = numbers
        return len(numbers)

    def check(self, journal, source):
        """Assert the sums, and return each round's group size and rows read."""
        sums, sizes, read = zip(*(journal[f"round {k}"] for k in range(self.rounds)))
        assert list(sums) == [k * sum(range(source.rows)) for k in range(self.rounds)]
        return list(sizes), list(read)


def swap_large(site):
    """Parcels larger than any socket's buffer, and different for each peer, with one participant late."""
    group = site.group
    time.sleep(0.2 * (group.rank == 1))
    received = group.swap([(np.full(1_000_000, 10 * group.rank + peer), "tag") for peer in range(group.size)])
    assert [(set(np.unique(array)), tag) for array, tag in received] == [
        ({10 * peer + group.rank}, "tag") for peer in range(group.size)
    ]
    site.record(f"rank {group.rank}", gather(group, group.rank))


@dataclass(frozen=True)
class Spilled:
    """A program whose every space is on disk."""

    program: object

    def __call__(self, site):
        site.space = lambda piece, size_bytes: SpillingSpace(size_bytes, 0, None)
        self.program(site)


@dataclass(frozen=True)
class Tampered:
    """A program that calls `fault(rank, stage, done)` before each announcement, and with the stage "end" at its end."""

    program: object
    fault: object

    def __call__(self, site):
        announce = site.announce

        def tampered(stage, done, total):
            self.fault(site.group.rank, stage, done)
            announce(stage, done, total)

        site.announce = tampered
        self.program(site)
        self.fault(site.group.rank, "end", 0)


@dataclass(frozen=True)
class Strike:
    """Signal the worker of a rank once, when it gets this far. Its process id is left in `marker`."""

    marker: Path
    stage: str
    done: int = 0
    rank: int = 0
    signal: int = signal.SIGKILL
    after: float = 0.0

    def __call__(self, rank, stage, done):
        if (rank, stage) == (self.rank, self.stage) and done >= self.done and not self.marker.exists():
            self.marker.write_text(str(os.getpid()))
            time.sleep(self.after)
            os.kill(os.getpid(), self.signal)


@dataclass(frozen=True)
class KillAll:
    """Rank 0 kills these processes, itself last, once its records have had time to leave."""

    stage: str
    done: int
    processes: tuple[int, ...]

    def __call__(self, rank, stage, done):
        if (rank, stage) == (0, self.stage) and done >= self.done:
            time.sleep(0.6)
            for process in sorted(self.processes, key=os.getpid().__eq__):
                os.kill(process, signal.SIGKILL)


@dataclass(frozen=True)
class Command:
    """Run a command once, when rank 0 gets this far."""

    marker: Path
    stage: str
    done: int
    command: str

    def __call__(self, rank, stage, done):
        if (rank, stage) == (0, self.stage) and done >= self.done and not self.marker.exists():
            self.marker.touch()
            subprocess.run(self.command, shell=True, check=True)


@dataclass(frozen=True)
class Slow:
    seconds: float
    rank: int = 0

    def __call__(self, rank, stage, done):
        time.sleep(self.seconds * (rank == self.rank))


@dataclass(frozen=True)
class Raise:
    """Raise on rank 1 in round 3, the first `times` that it gets there. `tally` gets a character each time."""

    error: BaseException
    tally: Path
    times: int = 99

    def __call__(self, rank, stage, done):
        if (rank, stage, done) == (1, "round", 3):
            with self.tally.open("a") as file:
                file.write(".")
            if len(self.tally.read_text()) <= self.times:
                raise self.error


def left_behind():
    """Run on a worker: its sessions, its threads of ours, and the bytes in its spaces."""
    from silvics.cluster.remote.session import open_sessions  # not for a local program, which must not import Dask

    return (
        len(open_sessions()),
        sum(thread.name.startswith("silvics") for thread in threading.enumerate()),
        resident_bytes(),
    )


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
