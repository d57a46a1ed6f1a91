"""Where work runs: on this process's threads, or on the workers of a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from silvics.ensembles.errors import InputError
from silvics.ensembles.threads import cores

if TYPE_CHECKING:
    from distributed import Client

    from silvics.ensembles.site import Piece

S = TypeVar("S")
R = TypeVar("R")

_LEAST_MEMORY = 400_000_000


@dataclass(frozen=True)
class Compute:
    """Without a client, work runs here and Dask is never imported.

    `threads` is the most that a participant uses, by default all that it has. `memory` is the bytes that this process
    may take for a local fit, by default what the machine has free. Workers have their own limits.
    """

    client: "Client | None" = None
    threads: int | None = None
    memory: int | None = None

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise InputError(f"Work cannot run on {self.threads} threads. Ask for 1 or more.")

    @property
    def slots(self) -> int:
        """How many pieces can be worked on at once, as things stand, and at least one."""
        if self.client is None:
            return self.threads or cores()
        from silvics.cluster.remote.contact import count_threads

        return max(1, sum(min(count, self.threads or count) for count in count_threads(self.client)))

    def map_pieces(
        self,
        function: "Callable[[S, Piece], R]",
        pieces: "Sequence[Piece]",
        shared: S,
        on_done: Callable[[int, R], None] | None = None,
    ) -> list[R]:
        """`function(shared, piece)` for each piece, in order, each on one thread.

        `shared` is sent to each worker and loaded there once. A piece whose worker is lost runs again, perhaps
        beside its first run, so its effects must bear repeating. `on_done` hears each index and result once, on the
        calling thread, as they finish.
        """
        results: dict[int, R] = {}

        def finish(index: int, result: R) -> None:
            results[index] = result
            if on_done:
                on_done(index, result)

        if self.client is not None and pieces:
            from silvics.cluster.remote.mapping import map_on_workers

            map_on_workers(self.client, self.threads, function, pieces, shared, finish)
        elif len(pieces) == 1:
            finish(0, function(shared, pieces[0]))
        else:
            pool = ThreadPoolExecutor(self.threads or cores(), "silvics")
            try:
                running = {pool.submit(function, shared, piece): index for index, piece in enumerate(pieces)}
                for future in as_completed(running):
                    finish(running[future], future.result())
            finally:
                pool.shutdown(cancel_futures=True)
        return [results[index] for index in range(len(pieces))]


@contextmanager
def open_compute(
    scheduler: str | None = None,
    workers: int | None = None,
    threads: int | None = None,
    memory_limit: str | int | None = None,
) -> Iterator[Compute]:
    """Join the cluster at `scheduler`, or start `workers` processes on this machine, or else use this process."""
    memory = None if memory_limit is None else _bytes(memory_limit)
    here = Compute(None, threads, memory)
    if scheduler is not None and (workers is not None or memory is not None):
        raise InputError("An existing cluster has its own workers and memory limits. Pass --scheduler without them.")
    if workers is not None and workers < 1:
        raise InputError(f"A cluster cannot have {workers} workers. Pass --workers 1 or more.")
    if memory is not None and memory < _LEAST_MEMORY:
        raise InputError(
            f"A memory limit of {memory_limit} leaves no room to work in. Give 400MB or more, with its unit."
        )

    if scheduler is not None:
        from silvics.cluster.launch import connect

        with connect(scheduler) as client:
            yield Compute(client, threads)
    elif workers is not None:
        from silvics.cluster.launch import local_cluster

        with local_cluster(workers, threads or max(1, cores() // workers), memory) as client:
            yield Compute(client)
    else:
        yield here


def _bytes(size: str | int) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        return int(TypeAdapter(ByteSize).validate_python(size))
    except ValidationError:
        raise InputError(f"{size!r} is not a memory limit. Give a size with its unit, such as 4GB.") from None
