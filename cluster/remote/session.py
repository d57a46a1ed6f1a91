"""A worker's side of one client's job: its threads, its state, and a lease that ends both if the client goes quiet.

The client pushes jobs and pulls replies through the scheduler, so it need not be able to reach the workers.
"""

import asyncio
import gc
import pickle
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from queue import SimpleQueue
from typing import Any, NamedTuple

from distributed import Worker
from distributed.comm import Comm
from distributed.core import Status
from distributed.protocol import to_serialize

from silvics.cluster.fits.heap import warm_heap
from silvics.cluster.fits.memory import Room
from silvics.cluster.pieces import Span
from silvics.cluster.remote.deadlines import BEAT_SECONDS
from silvics.cluster.remote.failures import Abandoned, portable
from silvics.cluster.remote.links import accept
from silvics.cluster.remote.stream import CHUNK_BYTES, Inbox, Outbox, pack
from silvics.cluster.version import version
from silvics.ensembles.site import Piece

_BATCH_SECONDS = 0.2
"""How long notes gather before they leave. It grows to a beat as a job goes on, since each pull delays the work."""
_BACKLOG_BYTES = 2**25

_sessions: dict[str, "Session"] = {}


class Kind(Enum):
    """What the client hears of a worker."""

    REPLY = auto()
    FAILURE = auto()
    NOTE = auto()
    JOINED = auto()
    LOST = auto()


class Holding(NamedTuple):
    piece: Piece
    cache: dict[str, Any]


class Session:
    """Jobs are `function(session, *arguments)`. They start in order, on threads that take none of Dask's task slots."""

    def __init__(self, worker: Worker, token: str, threads: int, patience: float) -> None:
        self.worker, self.token, self.patience = worker, token, patience
        self.loop = asyncio.get_running_loop()
        self._opened = self.loop.time()
        self.shared: Any = None
        self.pieces: dict[Span, Holding] = {}
        self.links: dict[tuple[int, int], socket.socket] = {}
        """By attempt and peer's rank."""
        self.abandoned = 0
        """The number of the last attempt that is to stop."""
        self.closed = False
        self._inbox, self._outbox = Inbox(), Outbox()
        self._jobs: SimpleQueue[tuple[int, bytearray] | None] = SimpleQueue()
        self._urgent, self._quiet_beats, self._had_failure = asyncio.Event(), 0, False
        self._threads = [threading.Thread(target=self._work, name="silvics", daemon=True) for _ in range(threads)]
        self._thread = threading.Thread(target=self._live, name="silvics", daemon=True)
        self._thread.start()
        self._lease = asyncio.create_task(self._expire(patience + 5 * BEAT_SECONDS))

    def check(self, attempt: int) -> None:
        if self.closed or attempt <= self.abandoned:
            raise Abandoned

    def keep(self, spans: Sequence[Span]) -> None:
        """Free all other pieces. Their caches are emptied, since what is in one may refer back to it."""
        for span in self.pieces.keys() - spans:
            self.pieces[span].cache.clear()
        self.pieces = {span: self.pieces[span] for span in spans}

    def note(self, value: Any) -> None:
        """Tell the client something. It waits only while the client is far behind."""
        while self._outbox.size_bytes > _BACKLOG_BYTES and not self.closed:
            time.sleep(0.01)
        self._post(0, pack(Kind.NOTE, value), urgent=False)

    def push(self, chunk: bytes, abandoned: int) -> None:
        self.abandoned = abandoned
        for job in self._inbox.feed(chunk):
            self._jobs.put(job)

    async def pull(self) -> bytes:
        self._quiet_beats = 0
        seconds = min(max(_BATCH_SECONDS, (self.loop.time() - self._opened) / 4), BEAT_SECONDS)
        for _ in range(round(BEAT_SECONDS / seconds)):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._urgent.wait(), seconds)
            if self._outbox.size_bytes or self._urgent.is_set():
                break
        chunk = self._outbox.take()
        if not self._outbox.size_bytes:
            self._urgent.clear()
        return chunk

    def close(self) -> None:
        if _sessions.pop(self.token, None):
            self.closed = True
            self._urgent.set()
            self._lease.cancel()
            for _ in self._threads:
                self._jobs.put(None)

    async def ended(self) -> None:
        """Give the threads a moment to leave, so that the next job finds the memory free."""
        for _ in range(200):
            if self._thread.is_alive():
                await asyncio.sleep(0.005)

    async def _expire(self, seconds: float) -> None:
        """Counts beats rather than reading the clock, so a pause of this process is not held against the client."""
        try:
            while self._quiet_beats * BEAT_SECONDS < seconds and self.worker.status is not Status.closed:
                await asyncio.sleep(BEAT_SECONDS)
                self._quiet_beats += 1
        finally:
            self.close()

    def _live(self) -> None:
        with warm_heap():
            for thread in self._threads:
                thread.start()
            for thread in self._threads:
                thread.join()
            for link in self.links.values():
                link.close()
            self.shared, self._outbox = None, Outbox()
            self.keep([])
            if self._had_failure:
                gc.collect()  # a traceback ties the frames it passed, and their arrays, into cycles

    def _work(self) -> None:
        while job := self._jobs.get():
            if not self.closed:
                self._post(job[0], self._reply(job[1]), urgent=True)
            del job

    def _reply(self, job: bytearray) -> bytes:
        try:
            function, *arguments = pickle.loads(job)
            job.clear()
            return pack(Kind.REPLY, function(self, *arguments))
        except BaseException as error:
            self._had_failure = True
            return pack(Kind.FAILURE, portable(error, self.worker.address))

    def _post(self, tag: int, message: bytes, *, urgent: bool) -> None:
        self._outbox.put(tag, message)
        if not self.closed and (urgent or self._outbox.size_bytes >= CHUNK_BYTES):
            self.loop.call_soon_threadsafe(self._urgent.set)


def open_session(wanted_version: str, token: str, threads: int | None, patience: float, dask_worker: Worker) -> str:
    """Return this worker's version, having opened a session if it is the wanted one.

    A token is `<client's job>-<count>`, and replaces the job's earlier session on this worker.
    """
    if version() == wanted_version:
        dask_worker.handlers.update(silvics_push=_push, silvics_pull=_pull, silvics_close=_close, silvics_link=_link)
        for earlier in open_sessions():
            if earlier.worker is dask_worker and earlier.token.split("-")[0] == token.split("-")[0]:
                earlier.close()
        count = min(dask_worker.state.nthreads, threads or dask_worker.state.nthreads)
        _sessions[token] = Session(dask_worker, token, count, patience)
    return version()


def open_sessions() -> list[Session]:
    return list(_sessions.values())


def prepare(session: Session, shared: Any) -> tuple[int, Room]:
    """The first job of a session. It returns the worker's threads and room, with `shared` loaded."""
    session.shared, worker = shared, session.worker
    return worker.state.nthreads, Room.measure(worker.memory_manager.memory_limit, worker.local_directory)


def _push(token: str, chunk: bytes, abandoned: int) -> dict[str, Any] | None:
    if token not in _sessions:
        return None
    _sessions[token].push(chunk, abandoned)
    return {}


async def _pull(token: str) -> dict[str, Any] | None:
    return {"chunk": to_serialize(await _sessions[token].pull())} if token in _sessions else None


async def _close(token: str) -> None:
    if session := _sessions.get(token):
        session.close()
        await session.ended()


def _link(comm: Comm, token: str, attempt: int, rank: int, end: socket.socket | None = None) -> None:
    link = accept(comm, end)
    if token in _sessions:
        _sessions[token].links[attempt, rank] = link
    else:
        link.close()
