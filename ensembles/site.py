"""What a fit asks of the place where it runs.

A fit is a `Program` that every participant runs on its own pieces of the rows, in step with the others.
A local fit is the same program with one participant.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from silvics.ensembles.data import Source

T = TypeVar("T")


class Group(Protocol):
    """The participants of one attempt. All of them make the same calls in the same order."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def swap(self, parcels: Sequence[T]) -> list[T]:
        """Send `parcels[k]` to rank k, and return what each rank sent here, by rank.

        The caller may overwrite its arrays once this returns, and must not write to those it receives.
        """

    def trade(
        self, messages: Sequence[memoryview], rooms: Sequence[memoryview], meanwhile: Callable[[], None] | None = None
    ) -> None:
        """A cheaper `swap`: send `messages[k]` to every other rank k, and put its own first in `rooms[k]`.

        `meanwhile` is called while they travel. It must leave the group, the messages and the rooms alone.
        """


class Alone:
    """The group of a single participant."""

    rank = 0
    size = 1

    def swap(self, parcels: Sequence[T]) -> list[T]:
        return list(parcels)

    def trade(
        self, messages: Sequence[memoryview], rooms: Sequence[memoryview], meanwhile: Callable[[], None] | None = None
    ) -> None:
        if meanwhile:
            meanwhile()


class Space(Protocol):
    """Room for the arrays of one piece, in memory or on local disk."""

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray: ...

    def rest(self) -> None:
        """Give back the memory that arrays on disk have taken since the last call. They stay valid."""


@dataclass(frozen=True)
class Piece:
    """Rows `start` to `start + source.rows` of the fit's source number `part`."""

    part: int
    start: int
    source: Source


class Site(Protocol):
    """One participant's view of one attempt. When the cluster changes, the program starts again from `journal`."""

    @property
    def group(self) -> Group: ...

    @property
    def threads(self) -> int: ...

    @property
    def memory(self) -> int:
        """Bytes that the fit may use, the same figure for all participants. Spaces keep at most half in memory."""

    @property
    def pieces(self) -> Sequence[Piece]:
        """This participant's rows, in order. There may be none, and they need not be adjacent."""

    @property
    def journal(self) -> Mapping[str, Any]:
        """What earlier attempts recorded, the same for all participants."""

    def held(self, piece: Piece) -> dict[str, Any]:
        """A cache that lasts across attempts for as long as this participant keeps the piece."""

    def space(self, piece: Piece, size_bytes: int) -> Space:
        """Room for about this many bytes, which lasts as long as the arrays made in it."""

    def record(self, key: str, value: Any, *, replay: bool = True) -> None:
        """Hand a finished result to the client. Without `replay`, later attempts see the key with None.

        One participant's records arrive in order. Raises if the attempt has been abandoned.
        """

    def announce(self, stage: str, done: int, total: int) -> None:
        """Report progress, cheaply. Raises if the attempt has been abandoned."""


Program = Callable[[Site], None]
Watcher = Callable[[str, int, int], None]
"""Hears a fit's announcements on the client."""


def gather(group: Group, parcel: T) -> list[T]:
    """Every participant's parcel, by rank."""
    return group.swap([parcel] * group.size)


def all_sum(group: Group, counts: np.ndarray) -> np.ndarray:
    """The sum of every participant's integers, which no order of addition can change."""
    return counts if group.size == 1 else np.sum(gather(group, counts), axis=0)


def all_max(group: Group, values: np.ndarray) -> np.ndarray:
    return values if group.size == 1 else np.max(gather(group, values), axis=0)
