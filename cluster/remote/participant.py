"""One worker's part in one attempt at a program."""

import asyncio
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from silvics.cluster.fits.journal import Entry
from silvics.cluster.fits.spaces import SpillingSpace
from silvics.cluster.pieces import Span
from silvics.cluster.remote.failures import LinkError
from silvics.cluster.remote.links import dial
from silvics.cluster.remote.mesh import Mesh
from silvics.cluster.remote.session import Holding, Session
from silvics.ensembles.site import Piece, Space

_ANNOUNCE_SECONDS = 0.1


class Peer(NamedTuple):
    address: str
    token: str
    threads: int
    spans: list[Span]


@dataclass(frozen=True)
class Attempt:
    number: int
    peers: list[Peer]
    memory: int
    journal: Mapping[str, Any]


class Progress(NamedTuple):
    stage: str
    done: int
    total: int


def hold(session: Session, piece: Piece) -> None:
    session.pieces[Span.of(piece)] = Holding(piece, {})


def take_part(session: Session, attempt: Attempt) -> None:
    """Run the session's program. Its links stay open even if it fails, so that no peer blames a link for that."""
    rank = [peer.token for peer in attempt.peers].index(session.token)
    session.keep(attempt.peers[rank].spans)
    for key in [key for key in list(session.links) if key[0] < attempt.number]:
        session.links.pop(key).close()
    with Mesh(rank, _link_up(session, attempt, rank), partial(session.check, attempt.number)) as mesh:
        session.shared(_WorkerSite(session, attempt, mesh))


def _link_up(session: Session, attempt: Attempt, rank: int) -> dict[int, socket.socket]:
    """Dial the lower ranks, and wait for the higher ones."""

    async def call(other: int) -> None:
        peer = attempt.peers[other]
        try:
            link = await dial(session.worker, peer.address, token=peer.token, attempt=attempt.number, rank=rank)
        except OSError as error:
            raise LinkError(other) from error
        session.links[attempt.number, other] = link

    others = [other for other in range(len(attempt.peers)) if other != rank]
    calls = [asyncio.run_coroutine_threadsafe(call(other), session.loop) for other in range(rank)]
    try:
        while not all((attempt.number, other) in session.links for other in others):
            session.check(attempt.number)
            for finished in [call for call in calls if call.done()]:
                finished.result()
            time.sleep(0.002)
    finally:
        for unfinished in calls:
            unfinished.cancel()
    return {other: session.links[attempt.number, other] for other in others}


class _WorkerSite:
    def __init__(self, session: Session, attempt: Attempt, mesh: Mesh) -> None:
        self.group, self.memory, self.journal = mesh, attempt.memory, attempt.journal
        self.address, self.threads = attempt.peers[mesh.rank].address, attempt.peers[mesh.rank].threads
        self.pieces = [holding.piece for holding in session.pieces.values()]
        self._session, self._number = session, attempt.number
        self._stage, self._announced = "", 0.0

    def held(self, piece: Piece) -> dict[str, Any]:
        return self._session.pieces[Span.of(piece)].cache

    def space(self, piece: Piece, size_bytes: int) -> Space:
        return SpillingSpace(size_bytes, self.memory, self._session.worker.local_directory)

    def record(self, key: str, value: Any, *, replay: bool = True) -> None:
        self._session.note(Entry(key, value, replay))
        self._session.check(self._number)

    def announce(self, stage: str, done: int, total: int) -> None:
        self._session.check(self._number)
        now = time.monotonic()
        is_news = stage != self._stage or done == total or now > self._announced + _ANNOUNCE_SECONDS
        if is_news and self.group.rank == 0:
            self._stage, self._announced = stage, now
            self._session.note(Progress(stage, done, total))
