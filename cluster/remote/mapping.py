"""A function over pieces, on whichever workers there are."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from distributed import Client

from silvics.cluster.pieces import origins
from silvics.cluster.remote.contact import Member
from silvics.cluster.remote.crew import Crew, Event
from silvics.cluster.remote.failures import TRIES, worth_retrying
from silvics.cluster.remote.session import Kind, Session
from silvics.cluster.remote.stream import pack
from silvics.ensembles.errors import ClusterError
from silvics.ensembles.site import Piece

_AHEAD = 2
"""Pieces handed out for each thread, so that none waits for a reply's round trip."""


def map_on_workers(
    client: Client,
    threads: int | None,
    function: Callable[[Any, Piece], Any],
    pieces: Sequence[Piece],
    shared: Any,
    finish: Callable[[int, Any], None],
) -> None:
    with Crew(client, (function, shared), sum(piece.source.rows for piece in pieces), threads, threads) as crew:
        dispatcher, left = _Dispatcher(crew, pieces), len(pieces)
        while left:
            if event := crew.next():
                dispatcher.hear(event)
                dispatcher.hand_out()
                if event.kind is Kind.REPLY:
                    finish(event.tag, event.value)
                    left -= 1


def _apply(session: Session, piece: Piece) -> Any:
    function, shared = session.shared
    return function(shared, piece)


class _Dispatcher:
    """A piece that has failed once runs alone on its worker, so that the next failure is known to be its own."""

    def __init__(self, crew: Crew, pieces: Sequence[Piece]) -> None:
        self._crew, self._pieces = crew, pieces
        self._waiting = deque(range(len(pieces)))
        self._given: dict[Member, list[int]] = defaultdict(list)
        self._failures: Counter[int] = Counter()

    def hear(self, event: Event) -> None:
        given = self._given[event.member]
        if event.kind is Kind.REPLY:
            given.remove(event.tag)
        elif event.kind is Kind.FAILURE:
            given.remove(event.tag)
            self._failures[event.tag] += 1
            if not worth_retrying(event.value) or self._failures[event.tag] >= TRIES:
                raise event.value
            self._waiting.append(event.tag)
        elif event.kind is Kind.LOST:
            self._waiting.extendleft(reversed(self._given.pop(event.member)))
            for index in given[: event.member.threads]:
                self._blame(index)

    def hand_out(self) -> None:
        members = self._crew.members
        while self._waiting and (free := [member for member in members if self._can_take(member, self._waiting[0])]):
            member, index = min(free, key=lambda one: len(self._given[one]) / one.threads), self._waiting.popleft()
            self._given[member].append(index)
            member.submit(index, pack(_apply, self._pieces[index]))

    def _can_take(self, member: Member, index: int) -> bool:
        given = self._given[member]
        if any(self._failures[other] for other in (index, *given)):
            return not given
        # The last pieces are not queued behind others, since another worker may be free first.
        plenty = len(self._waiting) > sum(one.threads for one in self._crew.members) and self._crew.complete
        return len(given) < member.threads * (_AHEAD if plenty else 1)

    def _blame(self, index: int) -> None:
        self._failures[index] += 1
        where = origins(self._pieces[index].source)
        if self._failures[index] > 1:
            self._crew.suspects = f" They were working on {where}."
        if self._failures[index] >= TRIES:
            raise ClusterError(
                f"Workers died {TRIES} times while working on {where}. Check that the data is sound and look in "
                "the workers' logs; if they ran out of memory, raise --memory-limit."
            )
