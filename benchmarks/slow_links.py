"""What overlapping the exchange with work saves: boosting on two workers whose link is held to a network's rate.

python benchmarks/slow_links.py 10 2.5 1  # in Gbit/s each way, up to 17. It needs Linux.
"""

import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from common import show, timed
from workers import BOOSTING, dense_files

from silvics.cluster.compute import open_compute
from silvics.cluster.fits.memory import Needs
from silvics.cluster.fits.runtime import run
from silvics.cluster.sources import open_source
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Recipe

ROWS, ROUNDS, TURNS = 2_000_000, 50, 7
SO_MAX_PACING_RATE = 47


@dataclass(frozen=True)
class Paced:
    """A fit on slow links. Unless it `overlaps`, it sends the same messages, but waits for each before it works."""

    fit: Fit
    gigabits: float
    overlaps: bool

    def __call__(self, site: Any) -> None:
        trade, waits = site.group.trade, []

        def timed_trade(messages: Any, rooms: Any, meanwhile: Callable[[], None] | None = None) -> None:
            work = meanwhile and (lambda: waits.append(-timed(meanwhile)[0]))
            waits.append(timed(partial(trade, messages, rooms, work if self.overlaps else None))[0])
            if meanwhile and not self.overlaps:
                meanwhile()

        for link in site.group._links.values():
            link.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, int(self.gigabits * 1e9 / 8))
        site.group.trade = timed_trade
        site.record(f"seconds {site.group.rank}", (timed(partial(self.fit, site))[0], sum(waits)))


def main() -> None:
    source = open_source(dense_files(ROWS))
    fit = Fit(Recipe("y", params=BOOSTING | {"n_estimators": ROUNDS}), source)
    show("Gbit/s", "Seconds in turn", "Of them waiting", "Seconds overlapped", "Of them waiting")
    show(*["---"] * 5)
    with open_compute(workers=2, threads=1) as compute:
        train = partial(run, sources=[source], compute=compute, needs=Needs(fit.piece_rows))
        train(fit)
        for gigabits in map(float, sys.argv[1:]):
            journals = [train(Paced(fit, gigabits, overlaps)) for overlaps in (False, True) * TURNS]
            seconds = np.mean([[journal[f"seconds {rank}"] for rank in (0, 1)] for journal in journals], axis=1)
            show(gigabits, *np.median(seconds.reshape(TURNS, 4), axis=0).tolist())


if __name__ == "__main__":
    main()
