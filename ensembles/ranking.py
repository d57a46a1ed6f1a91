"""Where the scores of a class lie, in bounded space, with the same bits however the rows are cut and merged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from silvics.ensembles.exact import total

_DIGIT_BITS = 30  # leaves an int64 room for 2**33 rows in one cell
_TOLERANCE = 1e-4
_HALF = int(np.float64(0.5).view(np.int64))


@dataclass(frozen=True, eq=False)
class Weights:
    """Sums of weights as integers. `digits`, shaped (2, cells), holds two digits of each, in base 2**30.

    The upper one is the leading digit of the heaviest row, and counts units of 2**`exponent`. Digits lie at fixed
    places and never carry, so dropping the lower ones when a heavier row turns up does not depend on the order.
    """

    exponent: int
    digits: np.ndarray

    @staticmethod
    def of(weights: np.ndarray) -> "Weights":
        """A cell for each row."""
        leading = math.frexp(weights.max(initial=5e-324))[1] - 1
        exponent = leading - (leading + 15) % _DIGIT_BITS  # a weight of 1 sits in the middle of a digit
        units = np.ldexp(weights, _DIGIT_BITS - exponent).astype(np.int64)
        return Weights(exponent, np.stack([units >> _DIGIT_BITS, units & ((1 << _DIGIT_BITS) - 1)]))

    @staticmethod
    def joined(parts: Sequence["Weights"]) -> "Weights":
        """The cells of all parts, side by side."""
        exponent = max(part.exponent for part in parts)
        return Weights(exponent, np.concatenate([part._under(exponent) for part in parts], axis=1))

    def _under(self, exponent: int) -> np.ndarray:
        if exponent == self.exponent:
            return self.digits
        lowered = np.zeros_like(self.digits)
        if exponent == self.exponent + _DIGIT_BITS:
            lowered[1] = self.digits[0]
        return lowered

    def values(self) -> np.ndarray:
        return np.ldexp(self.digits[0] * 2.0**_DIGIT_BITS + self.digits[1], self.exponent - _DIGIT_BITS)


def _firsts(keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys begins."""
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return np.flatnonzero(first)


def _coarsening(keys: np.ndarray, limit: int) -> int:
    """The fewest low bits to drop from sorted keys so that at most `limit` differ."""
    if len(keys) <= limit:
        return 0
    changes = keys[1:] ^ keys[:-1]
    changes.sort()
    return int(changes[-limit]).bit_length()


@dataclass(frozen=True, eq=False)
class Spread:
    """The weight at each integer key. Past `limit` keys it drops their `shift` lowest bits, and no more than it must.

    That shift belongs to the set of all keys, and a part never needs a larger one, so merging is exact.
    """

    keys: np.ndarray
    weights: Weights
    shift: int
    limit: int

    @staticmethod
    def of(keys: np.ndarray, weights: np.ndarray | None, limit: int) -> "Spread":
        if weights is not None:
            order = np.argsort(keys)
            return Spread(keys[order], Weights.of(weights[order]), 0, limit)._packed()
        keys = np.sort(keys)
        shift = _coarsening(keys, limit)
        firsts, one = _firsts(keys >> shift), Weights.of(np.ones(min(len(keys), 1)))
        rows = np.diff(firsts, append=len(keys))
        return Spread(keys[firsts] >> shift, Weights(one.exponent, one.digits * rows), shift, limit)

    @staticmethod
    def merged(parts: Sequence["Spread"]) -> "Spread":
        shift = max(part.shift for part in parts)
        keys = np.concatenate([part.keys >> (shift - part.shift) for part in parts])
        order, weights = np.argsort(keys, kind="stable"), Weights.joined([part.weights for part in parts])
        weights = Weights(weights.exponent, weights.digits.take(order, axis=1))
        return Spread(keys[order], weights, shift, parts[0].limit)._packed()

    def _packed(self) -> "Spread":
        more = _coarsening(self.keys, self.limit)
        firsts = _firsts(self.keys >> more)
        weights = Weights(self.weights.exponent, np.add.reduceat(self.weights.digits, firsts, axis=1))
        return Spread(self.keys[firsts] >> more, weights, self.shift + more, self.limit)


def score_keys(scores: np.ndarray) -> np.ndarray:
    """Integers in the order of these probabilities, which are as fine near 1 as near 0: roughly their log odds."""
    nearer = np.abs(np.minimum(scores, 1 - scores), dtype=np.float64).view(np.int64)
    return np.where(scores > 0.5, 2 * _HALF - nearer, nearer)


@dataclass(frozen=True, eq=False)
class Ranking:
    """The weight of a class's `positives` and `negatives` in each cell of scores, from the highest score down.

    `keys` holds the lowest of each cell. If it is `coarse`, a cell may hold scores that differ.
    """

    keys: np.ndarray
    coarse: bool
    positives: np.ndarray
    negatives: np.ndarray

    @staticmethod
    def of(positives: Spread, negatives: Spread) -> "Ranking":
        shift = max(positives.shift, negatives.shift)
        sides = [(side.keys >> (shift - side.shift), side.weights.values()) for side in (positives, negatives)]
        keys = np.sort(np.concatenate([cells for cells, _ in sides]), kind="stable")
        keys = keys[_firsts(keys)]
        hits, misses = (np.bincount(np.searchsorted(keys, cells), weights, len(keys)) for cells, weights in sides)
        held = np.flatnonzero(hits + misses)[::-1]
        return Ranking(keys[held] << shift, shift > 0, hits[held], misses[held])

    @property
    def defined(self) -> bool:
        return bool(self.positives.any() and self.negatives.any())

    def cells(self, scores: np.ndarray) -> np.ndarray:
        """The cell of each score."""
        return np.searchsorted(-self.keys[:-1], -score_keys(scores))

    def thresholds(self) -> np.ndarray:
        """The lowest score of each cell."""
        nearer = np.minimum(self.keys, 2 * _HALF - self.keys).view(np.float64)
        return np.where(self.keys > _HALF, 1 - nearer, nearer)

    @cached_property
    def crowded(self) -> np.ndarray:
        """Marks cells to look into, if the order within cells could move AUC by more than the tolerance."""
        hits, misses = self.positives / total(self.positives), self.negatives / total(self.negatives)
        doubtful = self.coarse and total(hits * misses) / 2 > _TOLERANCE
        return (hits + misses > 2 * _TOLERANCE) & doubtful  # the other cells can move it by half the tolerance

    def refined(self, finer: "Ranking") -> "Ranking":
        """With the ranking of the crowded cells' rows alone in place of those cells."""
        pairs = (self.keys, finer.keys), (self.positives, finer.positives), (self.negatives, finer.negatives)
        keys, hits, misses = (np.concatenate([own[~self.crowded], new]) for own, new in pairs)
        order = np.argsort(-keys, kind="stable")
        return Ranking(keys[order], finer.coarse, hits[order], misses[order])

    def auc(self) -> float:
        """The chance that a positive outscores a negative, with half for two in one cell."""
        return total(self.negatives * share_above(self.positives)) / total(self.negatives)

    def precisions(self) -> np.ndarray:
        return np.cumsum(self.positives) / np.cumsum(self.positives + self.negatives)

    def average_precision(self) -> float:
        return total(self.positives * self.precisions()) / total(self.positives)


def share_above(weights: np.ndarray) -> np.ndarray:
    """The share of all weight in earlier cells, and half of that in each cell itself."""
    running = np.cumsum(weights)
    return (running - weights / 2) / running[-1]
