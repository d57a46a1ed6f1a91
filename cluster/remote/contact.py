"""The client's event loop at work: it finds workers, opens a session on each, and keeps talking to them.

Every call has a deadline, so the traffic is also the heartbeat, in both directions.
"""

import asyncio
import itertools
import uuid
from collections.abc import Coroutine
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from distributed import Client
from distributed.protocol import to_serialize

from silvics.cluster.fits.memory import Room
from silvics.cluster.remote.deadlines import Deadlines, how_to_extend, in_time
from silvics.cluster.remote.demand import keep_demand
from silvics.cluster.remote.session import open_session
from silvics.cluster.remote.stream import Inbox, Outbox
from silvics.cluster.version import version
from silvics.ensembles.errors import ClusterError, InputError

PREPARING = -1
"""The tag of a session's first job."""
_ROLL_CALL_SECONDS = 0.25
_PARTING_SECONDS = 2


class Member:
    """A worker, for as long as one session on it lasts. `threads` and `room` are known once it has joined."""

    threads: int
    room: Room

    def __init__(self, address: str, token: str) -> None:
        self.address, self.token, self.abandoned = address, token, 0
        self.outbox, self.has_news = Outbox(), asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def submit(self, tag: int, job: bytes) -> None:
        self.outbox.put(tag, job)
        self._loop.call_soon_threadsafe(self.has_news.set)

    def abandon(self, attempt: int) -> None:
        self.abandoned = attempt
        self._loop.call_soon_threadsafe(self.has_news.set)


class Heard(NamedTuple):
    """A message from a member, or none if it is lost."""

    member: Member
    tag: int = 0
    message: bytearray | None = None


class Contact:
    """What it hears goes to `heard`, as does any error that ends the job."""

    def __init__(self, client: Client, first_job: bytes, threads: int | None, patience: float) -> None:
        self.heard: SimpleQueue[Heard | Exception] = SimpleQueue()
        self.listed: list[str] = []
        """The scheduler's workers at the last roll call."""
        self._client, self._first_job, self._threads, self._patience = client, first_job, threads, patience
        self._job, self._count = uuid.uuid4().hex, itertools.count()
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, rows: int) -> None:
        self._spawn(self._call_rolls())
        self._spawn(keep_demand(self._client, self._job, rows))

    async def stop(self) -> None:
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        if tasks:
            for late in (await asyncio.wait(tasks, timeout=_PARTING_SECONDS))[1]:
                late.cancel()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self.heard.put(error if self._client.status == "running" else _scheduler_lost())

        task = asyncio.create_task(work)
        task.add_done_callback(ended)
        self._tasks.add(task)
        return task

    async def _call_rolls(self) -> None:
        serving: dict[str, asyncio.Task[None]] = {}
        while True:
            try:
                self.listed = sorted(await in_time(scheduler_of(self._client).ncores(), self._patience))
            except OSError:
                raise _scheduler_lost() from None
            for address in serving.keys() - self.listed:
                serving.pop(address).cancel()
            for address in self.listed:
                if address not in serving or serving[address].done():
                    serving[address] = self._spawn(self._serve(Member(address, f"{self._job}-{next(self._count)}")))
            await asyncio.sleep(_ROLL_CALL_SECONDS)

    async def _serve(self, member: Member) -> None:
        talking: list[asyncio.Task[None]] = []
        try:
            with suppress(OSError):
                await self._open(member)
                member.submit(PREPARING, self._first_job)
                talking = [asyncio.create_task(self._push(member)), asyncio.create_task(self._pull(member))]
                await asyncio.gather(*talking)
        finally:
            for task in talking:
                task.cancel()
            self.heard.put(Heard(member))
            if member.address in self.listed:
                with suppress(OSError, ClusterError):
                    await asyncio.wait_for(self._call(member, "silvics_close"), _PARTING_SECONDS)

    async def _open(self, member: Member) -> None:
        scheduler_of(self._client)
        arguments = version(), member.token, self._threads, self._patience
        asking = self._client.run(open_session, *arguments, workers=[member.address], on_error="return")
        found = (await in_time(asking, self._patience))[member.address]
        if isinstance(found, OSError):
            raise found
        if found != version():
            what = f"runs Silvics {found}" if isinstance(found, str) else f"cannot load Silvics ({found})"
            raise ClusterError(
                f"Worker {member.address} {what}, but this client runs {version()}. "
                "Install the same version on the client and every worker, and restart the workers."
            )

    async def _push(self, member: Member) -> None:
        while await member.has_news.wait():
            chunk = member.outbox.take()
            if not member.outbox.size_bytes:
                member.has_news.clear()
            await self._call(member, "silvics_push", chunk=to_serialize(chunk), abandoned=member.abandoned)

    async def _pull(self, member: Member) -> None:
        inbox = Inbox()
        while True:
            for tag, message in inbox.feed((await self._call(member, "silvics_pull"))["chunk"]):
                self.heard.put(Heard(member, tag, message))

    async def _call(self, member: Member, operation: str, **arguments: Any) -> dict[str, Any]:
        message = {"op": operation, "token": member.token, **arguments}
        asking = scheduler_of(self._client).broadcast(msg=message, workers=[member.address], on_error="ignore")
        if (answer := (await in_time(asking, self._patience)).get(member.address)) is None:
            raise ConnectionError("The worker or its session has ended.")
        return answer


def count_threads(client: Client) -> list[int]:
    """Each worker's threads, as things stand."""
    check_client(client)
    try:
        return list(client.sync(client.scheduler.ncores, callback_timeout=Deadlines.configured().answer).values())
    except OSError:
        raise _scheduler_lost() from None


def check_client(client: Client) -> None:
    if not isinstance(client, Client):
        raise InputError(f"`client` must be a distributed.Client, not {type(client).__name__}. Pass Client(address).")
    scheduler_of(client)
    if client.asynchronous:
        raise InputError("An asynchronous Dask client cannot be waited for. Pass one made without `asynchronous`.")


def scheduler_of(client: Client) -> Any:
    if client.status != "running" or client.scheduler is None:
        raise _scheduler_lost()
    return client.scheduler


def _scheduler_lost() -> ClusterError:
    return ClusterError(
        "The Dask scheduler stopped answering, or its client was closed. Connect to a running one and run the same "
        f"command, which goes on from what was saved. {how_to_extend('answer')}"
    )
