"""What overlapping the exchange with work saves: boosting on two workers whose link is held to a network's rate.

python benchmarks/slow_links.py 10 2.5 1  # in Gbit/s each way. It needs Linux.
"""

import socket
import statistics
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

from common import show, timed
from workers import BOOSTING, dense_files

from silvics.cluster.compute import open_compute
from silvics.cluster.fits.memory import Needs
from silvics.cluster.fits.runtime import run
from silvics.cluster.sources import open_source
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Recipe

ROWS, ROUNDS, TURNS = 2_000_000, 50, 5
SO_MAX_PACING_RATE = 47


@dataclass(frozen=True)
class Paced:
    """A fit on slow links. Unless it `overlaps`, it sends the same messages, but waits for each before it works."""

    fit: Fit
    gigabits: float
    overlaps: bool

    def __call__(self, site: Any) -> None:
        trade = site.group.trade

        def in_turn(messages: Any, rooms: Any, meanwhile: Any = None) -> None:
            trade(messages, rooms)
            if meanwhile:
                meanwhile()

        for link in site.group._links.values():
            link.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, int(self.gigabits * 1e9 / 8))
        site.group.trade = trade if self.overlaps else in_turn
        self.fit(site)


def main() -> None:
    source = open_source(dense_files(ROWS))
    fit = Fit(Recipe("y", params=BOOSTING | {"n_estimators": ROUNDS}), source)
    show("Gbit/s", "Seconds, waiting", "Seconds, overlapped")
    show(*["---"] * 3)
    with open_compute(workers=2, threads=1) as compute:
        train = partial(run, sources=[source], compute=compute, needs=Needs(fit.piece_rows))
        train(fit)
        for gigabits in map(float, sys.argv[1:]):
            ways = [partial(train, Paced(fit, gigabits, overlaps)) for overlaps in (False, True)]
            turns = [[timed(way)[0] for way in ways] for _ in range(TURNS)]
            show(gigabits, *map(statistics.median, zip(*turns, strict=True)))


if __name__ == "__main__":
    main()
