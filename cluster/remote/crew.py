"""The workers that serve one job, as the client's calling thread sees them."""

import asyncio
import logging
import pickle
import time
from collections.abc import Coroutine
from concurrent.futures import wait
from queue import Empty
from typing import Any, NamedTuple, cast

from distributed import Client

from silvics.cluster.remote.contact import PREPARING, Contact, Heard, Member, check_client, scheduler_of
from silvics.cluster.remote.deadlines import Deadlines, how_to_extend
from silvics.cluster.remote.session import Kind, prepare
from silvics.cluster.remote.stream import pack
from silvics.ensembles.errors import ClusterError

_TICK_SECONDS = 0.1
_LOOP_SECONDS = 10
_PATIENT_SECONDS = 3
"""How long it waits for a worker before it says so."""

log = logging.getLogger("silvics")


class Event(NamedTuple):
    kind: Kind
    member: Member
    tag: int = 0
    value: Any = None


class Crew:
    """Each worker loads `shared` before it joins, and runs up to `jobs_at_once` jobs, or one a thread.

    `rows` tells an adaptive cluster how large the job is. `suspects` is added to the error if all workers are lost.
    """

    def __init__(self, client: Client, shared: Any, rows: int, threads: int | None, jobs_at_once: int | None) -> None:
        check_client(client)
        self.members: list[Member] = []
        self.suspects = ""
        self._client, self._rows, self._threads = client, rows, threads
        self._loop = cast(Any, client.loop).asyncio_loop
        self._deadlines = Deadlines.configured()
        self._contact = Contact(client, pack(prepare, shared), jobs_at_once, self._deadlines.answer)
        self._idle_seconds, self._ever_joined = 0.0, False

    def __enter__(self) -> "Crew":
        self._on_loop(self._contact.start(self._rows))
        return self

    def __exit__(self, *_: object) -> None:
        self._on_loop(self._contact.stop())

    @property
    def complete(self) -> bool:
        """Whether every worker that the scheduler knows has joined."""
        return {member.address for member in self.members} >= set(self._contact.listed)

    def next(self) -> Event | None:
        """The next event, or None after a moment without one. Raises when a deadline passes."""
        began = time.monotonic()
        try:
            heard = self._contact.heard.get(timeout=_TICK_SECONDS)
        except Empty:
            self._wait(min(time.monotonic() - began, 10 * _TICK_SECONDS))  # a suspended client has not been waiting
            return None
        if isinstance(heard, Exception):
            raise heard
        if event := self._interpret(heard):
            self._idle_seconds = 0.0
        return event

    def _interpret(self, heard: Heard) -> Event | None:
        member, tag, message = heard
        if message is None:
            if member not in self.members:
                return None
            self.members.remove(member)
            log.warning(f"Lost worker {member.address}. Its work goes to the others.")
            return Event(Kind.LOST, member)
        kind, value = pickle.loads(message)
        if tag != PREPARING:
            return Event(kind, member, tag, value)
        if kind is Kind.FAILURE:
            raise value
        threads, member.room = value
        member.threads = min(threads, self._threads or threads)
        self.members.append(member)
        self._ever_joined = True
        return Event(Kind.JOINED, member)

    def _wait(self, seconds: float) -> None:
        scheduler_of(self._client)
        before, self._idle_seconds = self._idle_seconds, self._idle_seconds + seconds
        name = "stall" if self.members else "replace" if self._ever_joined else "start"
        limit = getattr(self._deadlines, name)
        if before < _PATIENT_SECONDS <= self._idle_seconds and not self.members and not self._contact.listed:
            log.warning(f"The cluster has no workers. Waiting up to {limit:g} s for one.")
        if self._idle_seconds > limit:
            cause = {
                "stall": f"The workers answer but have made no progress for {limit:g} s. Check their storage and logs",
                "replace": f"All workers were lost, and none came in {limit:g} s.{self.suspects} Start some",
                "start": f"No worker joined the cluster in {limit:g} s. Start some",
            }[name]
            raise ClusterError(
                f"{cause}, then run the same command, which goes on from what was saved. {how_to_extend(name)}"
            )

    def _on_loop(self, work: Coroutine[Any, Any, None]) -> None:
        """If the client has closed meanwhile, the workers' leases run out instead."""
        if self._loop.is_running():
            wait([asyncio.run_coroutine_threadsafe(work, self._loop)], _LOOP_SECONDS)
        else:
            work.close()
