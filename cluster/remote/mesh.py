"""A group of workers that swap parcels over a link between every two of them.

A parcel travels as the length of its pickle and the number of its large arrays, their lengths, the pickle, and then
the arrays, which are not copied on either side. A plain message is its length and its bytes.
"""

import os
import pickle
import select
import socket
import ssl
import struct
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from silvics.cluster.remote.failures import LinkError
from silvics.cluster.remote.links import GREETING
from silvics.ensembles.threads import Crew

T = TypeVar("T")

_HEADER, _LENGTH = struct.Struct("<QQ"), struct.Struct("<Q")
_EAGER_BYTES = 2**15
"""What is sent before the peer is known to be reading. More could fill its buffer, which TCP takes for a cut link."""
_CHECK_MILLISECONDS = 50
_WAKEFUL_SECONDS = 0.001
"""How long a wait keeps its core. Peers are mostly this close, and waking from sleep costs more than a message."""
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Mesh:
    """`links` are non-blocking sockets by rank. While it waits, it calls `check`, which raises to end the wait.

    Once entered, it has a thread that carries a trade while the caller works.
    """

    def __init__(self, rank: int, links: Mapping[int, socket.socket], check: Callable[[], None]) -> None:
        self.rank, self.size = rank, len(links) + 1
        self.sent_bytes = self.sent_messages = 0
        # Each rank starts with its successor, so that they do not all send to the same one first.
        self._links = {peer: links[peer] for peer in sorted(links, key=lambda peer: (peer - rank) % self.size)}
        self._check, self._courier = check, Crew(2)
        dialled = {peer: link for peer, link in links.items() if peer < rank}
        self._finish([_Transfer(peer, link, [], _greeting()) for peer, link in dialled.items()])

    def __enter__(self) -> "Mesh":
        self._courier.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._courier.__exit__()

    def swap(self, parcels: Sequence[T]) -> list[T]:
        self._check()
        packed: dict[int, list[memoryview]] = {}
        transfers = []
        for peer, link in self._links.items():
            parts = packed.get(id(parcels[peer])) or packed.setdefault(id(parcels[peer]), _pack(parcels[peer]))
            transfers.append(_Transfer(peer, link, parts, _unpack()))
        self._finish(transfers)
        received = list(parcels)
        for transfer in transfers:
            received[transfer.peer] = transfer.parcel
        return received

    def trade(
        self, messages: Sequence[memoryview], rooms: Sequence[memoryview], meanwhile: Callable[[], None] | None = None
    ) -> None:
        self._check()
        links = self._links.items()
        transfers = [_Transfer(peer, link, _framed(messages[peer]), _fill(rooms[peer])) for peer, link in links]
        if meanwhile:
            self._courier.run(lambda thread: self._finish(transfers, 0) if thread else meanwhile(), 2)
        else:
            self._finish(transfers)

    def _finish(self, transfers: list["_Transfer"], wakeful_seconds: float = _WAKEFUL_SECONDS) -> None:
        waiting = {transfer.link.fileno(): transfer for transfer in transfers}
        ready, poll = list(waiting), select.poll()
        for descriptor in waiting:
            poll.register(descriptor)
        while True:
            for descriptor in ready:
                if events := waiting[descriptor].advance():
                    poll.modify(descriptor, events)
                else:
                    poll.unregister(descriptor)
                    sent = waiting.pop(descriptor).sent_bytes
                    self.sent_bytes, self.sent_messages = self.sent_bytes + sent, self.sent_messages + (sent > 0)
            if not waiting:
                return
            ready = [descriptor for descriptor, _ in _events(poll, wakeful_seconds)]
            self._check()


def _events(poll: select.poll, wakeful_seconds: float) -> list[tuple[int, int]]:
    until = time.perf_counter() + wakeful_seconds
    while time.perf_counter() < until:
        if events := poll.poll(0):
            return events
        os.sched_yield()
    return poll.poll(_CHECK_MILLISECONDS)


class _Transfer:
    """One parcel each way over one link. `reader` yields the buffers to fill, and returns what they make."""

    def __init__(
        self, peer: int, link: socket.socket, parts: list[memoryview], reader: Generator[memoryview, None, Any]
    ) -> None:
        self.peer, self.link, self.sent_bytes = peer, link, sum(map(len, parts))
        self.parcel: Any = None
        self._unsent, self._held_back = deque(parts[:1]), parts[1:]
        self._reader = reader
        self._unfilled: memoryview | None = next(reader)

    def advance(self) -> int:
        """Move what can move now, and return the events to wait for."""
        try:
            self._send()
            self._receive()
        except OSError as error:
            raise LinkError(self.peer) from error
        return (0 if self._unfilled is None else select.POLLIN) | (select.POLLOUT if self._unsent else 0)

    def _send(self) -> None:
        try:
            while self._unsent:
                count = self.link.send(self._unsent[0])
                if rest := self._unsent.popleft()[count:]:
                    self._unsent.appendleft(rest)
        except _NOT_YET:
            pass

    def _receive(self) -> None:
        try:
            while self._unfilled is not None:
                if not (count := self.link.recv_into(self._unfilled)):
                    raise ConnectionResetError
                if self._held_back:
                    self._unsent += self._held_back
                    self._held_back = []
                    self._send()
                self._unfilled = self._unfilled[count:] or next(self._reader)
        except _NOT_YET:
            pass
        except StopIteration as finished:
            self._unfilled, self.parcel = None, finished.value


def _pack(parcel: Any) -> list[memoryview]:
    arrays: list[memoryview] = []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        if small := len(view := buffer.raw()) < _EAGER_BYTES:
            return small
        arrays.append(view)
        return False

    body = pickle.dumps(parcel, 5, buffer_callback=in_band)
    head = memoryview(struct.pack(f"<QQ{len(arrays)}Q", len(body), len(arrays), *map(len, arrays)) + body)
    return [part for part in (head[:_EAGER_BYTES], head[_EAGER_BYTES:], *arrays) if part]


def _unpack() -> Generator[memoryview, None, Any]:
    yield (header := memoryview(bytearray(_HEADER.size)))
    size, count = _HEADER.unpack(header)
    yield (head := memoryview(bytearray(8 * count + size)))
    arrays = [np.empty(length, np.uint8).data for length in struct.unpack_from(f"<{count}Q", head)]
    yield from arrays
    return pickle.loads(head[8 * count :], buffers=arrays)


def _framed(message: memoryview) -> list[memoryview]:
    length = _LENGTH.pack(message.nbytes)
    return [memoryview(length + message)] if message.nbytes < _EAGER_BYTES else [memoryview(length), message.cast("B")]


def _fill(room: memoryview) -> Generator[memoryview, None, None]:
    yield (length := memoryview(bytearray(_LENGTH.size)))
    if size := _LENGTH.unpack(length)[0]:
        yield room.cast("B")[:size]


def _greeting() -> Generator[memoryview, None, None]:
    yield memoryview(bytearray(len(GREETING)))
