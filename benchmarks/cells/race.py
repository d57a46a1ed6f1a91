"""Running a cell's rivals in turn, and choosing the peer that Silvics is held against."""

import ctypes
import gc
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from common import Memory, timed

OURS = "Silvics"
LOSS_SLACK = 1.02  # test losses closer than this count as equal
_TURNS, _SHORT_TURNS = 3, 7
_OUT_OF_THE_RACE = 1.5  # a peer this much slower than the fastest is run only once


class Run(NamedTuple):
    seconds: float
    megabytes: float
    test_loss: Callable[[], float | None]


class Figures(NamedTuple):
    seconds: float  # the median
    megabytes: float  # the highest
    loss: float | None
    runs: int


Rivals = dict[str, Callable[[], Run]]


def here(work: Callable[[], Any], test_loss: Callable[[Any], float | None]) -> Run:
    """Do some work in this process. Its memory is the peak above the level before it."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    memory = Memory([os.getpid()])
    seconds, result = timed(work)
    return Run(seconds, memory.above_idle(), lambda: test_loss(result))


def fastest_peer(figures: Mapping[str, Figures]) -> str:
    """The fastest of the peers that keep the loss: ours, or if none reaches that, the best among them."""
    peers = {name: found for name, found in figures.items() if name != OURS}
    bar = max(figures[OURS].loss or 0, min(found.loss or 0 for found in peers.values())) * LOSS_SLACK
    return min((name for name in peers if (peers[name].loss or 0) <= bar), key=lambda name: peers[name].seconds)


def race(rivals: Rivals, always: tuple[str, ...] = ()) -> dict[str, Figures]:
    """Everybody runs once. Then Silvics, the peers named `always`, and any that could be the fastest take turns.

    A peer that fails is reported, and keeps the runs that it finished.
    """
    samples: dict[str, list[tuple[float, float]]] = defaultdict(list)
    losses = {}

    def take_turn(name: str) -> None:
        try:
            run = rivals[name]()
        except Exception as error:
            if name == OURS:
                raise
            print(f"{name} failed: {error!r}", flush=True)
            return
        samples[name].append((run.seconds, run.megabytes))
        if name not in losses:
            losses[name] = run.test_loss()

    def figures() -> dict[str, Figures]:
        columns = {name: tuple(zip(*runs)) for name, runs in samples.items()}
        return {
            name: Figures(statistics.median(seconds), max(megabytes), losses[name], len(seconds))
            for name, (seconds, megabytes) in columns.items()
        }

    for name in rivals:
        take_turn(name)
    first = figures()
    pace = first[fastest_peer(first)].seconds if len(first) > 1 else first[OURS].seconds
    runners = [name for name in first if name in (OURS, *always) or first[name].seconds <= _OUT_OF_THE_RACE * pace]
    for _ in range((_SHORT_TURNS if pace < 0.3 else _TURNS) - 1):
        for name in runners:
            take_turn(name)
    return figures()
