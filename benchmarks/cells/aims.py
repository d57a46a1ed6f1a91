"""What each section of the matrix aims for, and whether a cell's figures meet it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cells.race import LOSS_SLACK, OURS, Figures, fastest_peer

FASTEST = "the fastest peer"


class Aim(NamedTuple):
    title: str
    floors: Mapping[str, float] = {}  # the least ratio of any cell, by peer
    mean: float | None = None  # the least geometric mean, against the fastest peer
    seconds: float | None = None  # the most that a cell may take

    def __str__(self) -> str:
        parts = [f"geometric mean {self.mean:g}x"] if self.mean else []
        parts += [f"every cell {floor:g}x {peer}" for peer, floor in self.floors.items()]
        return ", ".join(parts) or f"at most {self.seconds:g} s"

    def ratios(self, figures: Mapping[str, Figures]) -> dict[str, float]:
        """Our speed over that of each peer that the aim names and that ran."""
        peers = {peer: fastest_peer(figures) if peer == FASTEST else peer for peer in self.floors}
        return {key: figures[peer].seconds / figures[OURS].seconds for key, peer in peers.items() if peer in figures}

    def misses(self, figures: Mapping[str, Figures]) -> Iterator[str]:
        ours = figures[OURS]
        for peer, ratio in self.ratios(figures).items():
            if ratio < self.floors[peer]:
                yield f"{ratio:.2f}x {peer}, under {self.floors[peer]:g}x"
        if self.seconds and ours.seconds > self.seconds:
            yield f"{ours.seconds:.3g} s, over {self.seconds:g} s"
        if ours.loss and (excess := ours.loss / figures[peer := fastest_peer(figures)].loss) > LOSS_SLACK:
            yield f"a test loss {excess - 1:.1%} above that of {peer}"


AIMS = {
    "boosting": Aim("Boosting from 100,000 rows", {FASTEST: 1.5}, mean=2.2),
    "small": Aim("Boosting on smaller tables", {FASTEST: 1}),
    "workers": Aim("Boosting from Parquet on two workers", {FASTEST: 3}),
    "forests": Aim("Forests, AdaBoost and single trees", {FASTEST: 2}, mean=5),
    "scoring": Aim("Scoring boosted trees", {"oneDAL": 2, "XGBoost": 4}),
    "forest-scoring": Aim("Scoring deep forests", {"oneDAL": 1.5, "scikit-learn": 5}),
    "one-row": Aim("One row from a frame", {"XGBoost": 2}),
    "small-process": Aim("A small fit as a whole process", {"XGBoost": 1}),
    "help": Aim("Starting the command line", seconds=0.3),
    "compiling": Aim("Compiling for the first fit", seconds=15),
}
