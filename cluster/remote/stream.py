"""Messages of any size between the client and a worker, carried in chunks small enough for each to have a deadline."""

import struct
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

import cloudpickle

CHUNK_BYTES = 2**22
_HEADER = struct.Struct("<qQ")
"""A message's tag and length."""


def pack(*items: Any) -> bytes:
    return cloudpickle.dumps(items, protocol=5)


class Outbox:
    def __init__(self) -> None:
        self.size_bytes = 0
        self._parts: deque[memoryview] = deque()
        self._lock = threading.Lock()

    def put(self, tag: int, message: bytes) -> None:
        with self._lock:
            self._parts += [memoryview(_HEADER.pack(tag, len(message))), memoryview(message)]
            self.size_bytes += _HEADER.size + len(message)

    def take(self) -> bytes:
        """The next chunk, which is empty if nothing waits."""
        taken, room = [], CHUNK_BYTES
        with self._lock:
            while self._parts and room:
                part = self._parts.popleft()
                if len(part) > room:
                    self._parts.appendleft(part[room:])
                taken.append(part[:room])
                room -= len(taken[-1])
            self.size_bytes -= CHUNK_BYTES - room
        return b"".join(taken)


class Inbox:
    def __init__(self) -> None:
        self._tag: int | None = None
        self._wanted, self._got = _HEADER.size, bytearray()

    def feed(self, chunk: bytes) -> Iterator[tuple[int, bytearray]]:
        """The messages that this chunk completes."""
        rest = memoryview(chunk)
        while True:
            lacking = self._wanted - len(self._got)
            self._got += rest[:lacking]
            if len(rest) < lacking:
                return
            rest, whole, self._got = rest[lacking:], self._got, bytearray()
            if self._tag is None:
                self._tag, self._wanted = _HEADER.unpack(whole)
            else:
                yield self._tag, whole
                self._tag, self._wanted = None, _HEADER.size
