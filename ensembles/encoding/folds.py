"""Which rows are held back for stopping, and whose targets may inform a row's target statistics."""

from dataclasses import dataclass

import numpy as np

from silvics.ensembles.data import Batch
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.keys import key_hashes
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.recipe import Folding
from silvics.ensembles.records import record

HELD_BACK, GAP = 0, 1
"""Two folds that train only once stopping is done. The others follow, in order of time if time is the rule."""
UNUSED = 255
"""In place of a fold, for a row with no target or no weight."""
_RANDOM_FOLDS, _TIME_FOLDS = 5, 10


@record
@dataclass(frozen=True, eq=False)
class Folds:
    """A row's time, or else a draw keyed by its key or position, falls between two `cuts`."""

    rule: Folding
    seed: int
    held_back: float
    cuts: np.ndarray

    @staticmethod
    def of(rule: Folding, seed: int, held_back: float, sample: Batch) -> "Folds":
        if rule.time is None:
            shares = np.append(np.arange(1, _RANDOM_FOLDS + 1) / _RANDOM_FOLDS, 1)
            return Folds(rule, seed, held_back, (1 - held_back) * shares)
        times = np.sort(_times(rule.time, sample))
        shares = (1 - held_back) * np.arange(1, _TIME_FOLDS + 1) / _TIME_FOLDS
        cuts = times[(shares * len(times)).astype(int)]
        return Folds(rule, seed, held_back, np.append(np.minimum(cuts, cuts[-1] - rule.gap), cuts[-1]))

    def __len__(self) -> int:
        return len(self.cuts) + 1

    def of_rows(self, batch: Batch, positions: np.ndarray) -> np.ndarray:
        places = places_of(self.rule, stream(self.seed, "folds"), batch, positions)
        passed = np.zeros(len(places), np.uint8)
        for cut in self.cuts:
            passed += places >= cut
        return np.array([*range(2, len(self)), GAP, HELD_BACK], np.uint8).take(passed)

    def informs(self) -> np.ndarray:
        """(folds, folds) bool: whether a row of the first fold may learn from the targets of the second."""
        if self.rule.time is None:
            return ~np.eye(len(self), dtype=bool)
        when = np.array([len(self), len(self), *range(2, len(self))])
        return when[:, None] > when[None, :]


def places_of(rule: Folding, draws: int, batch: Batch, positions: np.ndarray) -> np.ndarray:
    """What rows are cut into folds by: their time, or else the stream of `draws` at their key or position."""
    if rule.time is not None:
        return _times(rule.time, batch)
    return uniforms(draws, positions if rule.key is None else key_hashes(batch.column(rule.key)))


def _times(column: str, batch: Batch) -> np.ndarray:
    """A row with no time counts as the earliest."""
    times = values.numbers(batch.column(column)).astype(np.float64)
    return np.where(np.isnan(times), -np.inf, times)
