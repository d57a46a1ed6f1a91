"""What a round of boosting (28 columns, depth 8) sends: between workers, and to the client.

python benchmarks/traffic.py

These are counts, so it does not matter that the workers outnumber the cores.
"""

from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
from common import show
from workers import BOOSTING, dense_files

from silvics.cluster.compute import open_compute
from silvics.cluster.fits.memory import Needs
from silvics.cluster.fits.runtime import run
from silvics.cluster.remote.stream import Inbox
from silvics.cluster.sources import open_source
from silvics.ensembles.fitting import Fit
from silvics.ensembles.recipe import Recipe

ROUNDS = 10
CASES = [(2, 500_000), (4, 500_000), (8, 500_000), (16, 500_000), (2, 2_000_000), (16, 2_000_000)]


@dataclass(frozen=True)
class Counted:
    """A fit that records what each worker had sent before its first round and after its last."""

    fit: Fit

    def __call__(self, site: Any) -> None:
        announce, marks = site.announce, []

        def counting(stage: str, done: int, total: int) -> None:
            if stage == "boosting":
                marks.append((site.group.sent_bytes, site.group.sent_messages))
            announce(stage, done, total)

        site.announce = counting
        self.fit(site)
        site.record(f"sent {site.group.rank}", (marks[0], marks[-1]))


def measure(workers: int, rows: int) -> None:
    source, heard, feed = open_source(dense_files(rows)), [], Inbox.feed
    fit = Fit(Recipe("y", params=BOOSTING | {"n_estimators": ROUNDS}), source)

    def counting(inbox: Inbox, chunk: bytes) -> Any:
        heard.append(len(chunk))
        return feed(inbox, chunk)

    with open_compute(workers=workers, threads=1) as compute, patch.object(Inbox, "feed", counting):
        journal = run(Counted(fit), [source], compute, needs=Needs(fit.piece_rows))
    before, after = np.array([journal[f"sent {rank}"] for rank in range(workers)]).transpose(1, 0, 2)
    sent_bytes, messages = (after - before).T / ROUNDS
    kilobytes = [round(count / 1e3) for count in (sent_bytes.mean(), sent_bytes.max(), before[:, 0].mean(), sum(heard))]
    show(workers, f"{rows:,}", *kilobytes[:2], messages.mean(), *kilobytes[2:])


if __name__ == "__main__":
    per_round = "kB a worker a round", "The busiest worker's", "Messages a worker a round"
    show("Workers", "Rows", *per_round, "kB a worker before round 1", "kB to the client in all")
    show(*["---"] * 7)
    for case in CASES:
        measure(*case)
