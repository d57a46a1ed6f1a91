"""Running a program on workers: one attempt after another, each from the journal, until one ends undisturbed."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from silvics.cluster.compute import Compute
from silvics.cluster.fits.journal import Entry, Journal
from silvics.cluster.fits.memory import Needs
from silvics.cluster.pieces import Span, deal
from silvics.cluster.remote.blame import Blame
from silvics.cluster.remote.contact import Member
from silvics.cluster.remote.crew import Crew, Event, log
from silvics.cluster.remote.failures import TRIES, Abandoned, LinkError, worth_retrying
from silvics.cluster.remote.participant import Attempt, Peer, hold, take_part
from silvics.cluster.remote.session import Kind
from silvics.cluster.remote.stream import pack
from silvics.ensembles.data import Source
from silvics.ensembles.site import Program, Watcher

_HOLDING, _TAKING_PART = 1, 2
_GRACE_SECONDS = 3
"""How long the first worker to join waits for the others that the scheduler knows."""
_BENCH_SECONDS = 600
"""How long a worker sits out when it cannot reach its peers."""
_WORTH_A_RESTART = 1.5
"""The growth in threads for which an attempt that has recorded nothing yet starts again."""


def run_on_workers(
    program: Program, sources: Sequence[Source], compute: Compute, needs: Needs, journal: Journal, watcher: Watcher
) -> None:
    assert compute.client is not None
    with Crew(compute.client, program, sum(source.rows for source in sources), compute.threads, 1) as crew:
        driver = _Driver(crew, sources, needs, journal, watcher, Blame(sources, compute))
        while not driver.attempt():
            pass


class _Driver:
    def __init__(
        self, crew: Crew, sources: Sequence[Source], needs: Needs, journal: Journal, watcher: Watcher, blame: Blame
    ) -> None:
        self._crew, self._sources, self._needs, self._journal = crew, sources, needs, journal
        self._watcher, self._blame = watcher, blame
        self._number = self._errors = 0
        self._hands: dict[Member, dict[Span, int]] = {}
        """The pieces that each member holds, with the bytes that each took to send."""
        self._benched_until: dict[Member, float] = {}
        self._broken_links: Counter[Member] = Counter()

    def attempt(self) -> bool:
        """Whether the program ran to its end. Either way, every participant has stopped or is lost."""
        team, recorded = self._muster(), len(self._journal)
        self._begin(team)
        running, setbacks, stopping = set(team), [], False
        while running:
            if event := self._crew.next():
                if event.kind is Kind.NOTE:
                    self._hear(event.value)
                elif event.member in running and (event.kind, event.tag) != (Kind.REPLY, _HOLDING):
                    running.remove(event.member)
                    if event.kind is not Kind.REPLY:
                        setbacks.append(self._survivable(event))
            if not stopping and (setbacks or self._could_grow(team, len(self._journal) > recorded)):
                stopping = True
                for member in running:
                    member.abandon(self._number)
        if len(self._journal) > recorded:
            self._errors = 0
            self._blame.forget()
        self._learn(team, setbacks)
        return not setbacks

    def _muster(self) -> list[Member]:
        if not self._crew.members:
            while not self._crew.members:
                self._crew.next()
            deadline = time.monotonic() + _GRACE_SECONDS
            while not self._crew.members or (not self._crew.complete and time.monotonic() < deadline):
                self._crew.next()
        return self._usable() or self._crew.members[:1]

    def _usable(self) -> list[Member]:
        return [
            member
            for member in self._crew.members
            if member.room.memory >= self._needs.least_memory and self._benched_until.get(member, 0) < time.monotonic()
        ]

    def _could_grow(self, team: list[Member], has_recorded: bool) -> bool:
        growth = sum(member.threads for member in self._usable()) / sum(member.threads for member in team)
        return growth > 1 if has_recorded else growth >= _WORTH_A_RESTART

    def _begin(self, team: list[Member]) -> None:
        rows, held = [source.rows for source in self._sources], {one: list(hand) for one, hand in self._hands.items()}
        most_rows = self._needs.rows_a_piece(min(member.room.memory for member in team))
        dealt = deal(rows, {member: member.threads for member in team}, held, most_rows)
        memory = min(self._hand_over(member, spans) for member, spans in dealt.items())
        self._number += 1
        peers = [Peer(member.address, member.token, member.threads, dealt[member]) for member in team]
        job = pack(take_part, Attempt(self._number, peers, memory, self._journal.replayed()))
        for member in team:
            member.submit(_TAKING_PART, job)

    def _hand_over(self, member: Member, spans: list[Span]) -> int:
        """Send the pieces that the member lacks, and return the memory that it has left for the program."""
        had = self._hands.get(member, {})
        jobs = {span: pack(hold, span.piece(self._sources)) for span in spans if span not in had}
        hand = self._hands[member] = {span: had[span] if span in had else len(jobs[span]) for span in spans}
        # Pieces of a table in memory carry their rows, and one that is arriving is there twice.
        room = replace(member.room, memory=member.room.memory - sum(hand.values()) - max(hand.values(), default=0))
        room.check(self._needs, sum(span.rows for span in spans), f"worker {member.address}")
        for job in jobs.values():
            member.submit(_HOLDING, job)
        return room.memory

    def _hear(self, note: tuple) -> None:
        if isinstance(note, Entry):
            self._journal.add(note)
        else:
            self._watcher(*note)

    def _survivable(self, event: Event) -> Event:
        """Raise a participant's error, unless another attempt could do better."""
        if event.kind is Kind.LOST or isinstance(event.value, Abandoned | LinkError):
            return event
        if event.tag == _TAKING_PART and worth_retrying(event.value) and self._errors + 1 < TRIES:
            return event
        raise event.value

    def _learn(self, team: list[Member], setbacks: list[Event]) -> None:
        errors = [event.value for event in setbacks if event.kind is Kind.FAILURE and worth_retrying(event.value)]
        if errors:
            self._errors += 1
            log.warning(f"Trying again after an error on a worker: {type(errors[0]).__name__}.")
        links = [(team[event.value.args[0]], event.member) for event in setbacks if isinstance(event.value, LinkError)]
        self._bench([ends for ends in links if all(end in self._crew.members for end in ends)])
        lost = [span for event in setbacks if event.kind is Kind.LOST for span in self._hands[event.member]]
        self._hands = {member: hand for member, hand in self._hands.items() if member in self._crew.members}
        self._crew.suspects = self._blame.add(lost)

    def _bench(self, links: list[tuple[Member, Member]]) -> None:
        """Both ends of these links answer the client but not each other. Do without the one that fails most."""
        if ends := [end for link in links for end in link]:
            self._broken_links.update(ends)
            worst = max(ends, key=self._broken_links.__getitem__)
            self._benched_until[worst] = time.monotonic() + _BENCH_SECONDS
            log.warning(f"Worker {worst.address} is cut off from another. Going on without it.")
