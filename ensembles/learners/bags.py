"""Which rows each tree of a forest draws, and fetching them from the participants that hold them.

The rows that train are numbered by stratum and then by position, and a draw is a list of those numbers. So it depends
only on the seed and the tree, and reaches every row wherever it lies.
"""

import math
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.encoding.table import Shard
from silvics.ensembles.exact import mix, stream, uniforms
from silvics.ensembles.kernels import kernel
from silvics.ensembles.site import Group, gather
from silvics.ensembles.trees.whole.state import Sample

BYTES_A_ROW = 4
_STRIP = 128  # rows turned together, so that they stay in the cache
_MAPPED_CELLS = 1 << 24  # of a shard on disk, read between rests


@kernel
def _fill_draws(key: int, first: int, count: int, draws: np.ndarray) -> None:
    for k in range(uint64(draws.size)):
        bits = mix(key, k)
        high, low = (bits >> uint64(32)) * uint64(count), (bits & uint64(0xFFFFFFFF)) * uint64(count)
        draws[k] = uint64(first) + ((high + (low >> uint64(32))) >> uint64(32))


def drawn(key: int, first: int, count: int, wanted: int, replace: bool) -> np.ndarray:
    """`wanted` of the `count` numbers from `first` on, as sorted uint32, in time that follows `wanted`."""
    if replace:
        draws = np.empty(wanted, np.uint32)
        _fill_draws(key, first, count, draws)
        draws.sort()
        return draws
    if count <= 4 * wanted + 256:
        pool = np.arange(first, first + count, dtype=np.uint32)
    else:
        pool = distinct(drawn(stream(key), first, count, 2 * wanted + 64, replace=True))
    if len(pool) <= wanted:
        return pool
    lots = uniforms(key, pool)
    return pool[lots <= np.partition(lots, wanted - 1)[wanted - 1]][:wanted]


def distinct(ordered: np.ndarray) -> np.ndarray:
    return ordered[np.append(True, ordered[1:] != ordered[:-1])]


@dataclass(frozen=True, eq=False)
class Bagger:
    """Of the `counts[s]` rows in stratum s, each tree draws `shares[s]`."""

    counts: np.ndarray
    shares: np.ndarray
    replace: bool
    seed: int
    heaviest: float

    @staticmethod
    def of(counts: np.ndarray, draws: int, replace: bool, seed: int, heaviest: float) -> "Bagger":
        """In proportion, but a rare stratum gets all its rows, up to a quarter of an equal share."""
        least = np.minimum(counts, max(1, draws // (4 * len(counts))))
        shares = np.maximum(np.rint(counts / counts.sum() * draws).astype(np.int64), least)
        return Bagger(counts, shares, replace, seed, heaviest)

    @property
    def factors(self) -> np.ndarray:
        """The weight of each stratum that undoes their unequal chances."""
        return self.counts / np.maximum(self.shares, 1) * (self.shares.sum() / self.counts.sum())

    @property
    def unit(self) -> float:
        """The power of two in which trees count weight, so that none is above 1."""
        return math.ldexp(1.0, math.frexp(self.heaviest * self.factors.max())[1])

    def draw(self, tree: int) -> np.ndarray:
        strata = zip((np.cumsum(self.counts) - self.counts).tolist(), self.counts.tolist(), self.shares.tolist())
        parts = [drawn(stream(self.seed, "bag", tree, s), *stratum, self.replace) for s, stratum in enumerate(strata)]
        return np.concatenate(parts)

    def weighed(self, sample: Sample) -> Sample:
        """Put the weights as trees need them, in place."""
        weights = sample.weights
        if len(self.counts) > 1:
            weights *= self.factors[sample.y.astype(np.intp)]
        steps = 2.0 ** (52 - int(self.shares.sum()).bit_length())
        weights[:] = np.maximum(np.rint(weights * (steps / self.unit)), 1) / steps
        return sample


@kernel
def _take_rows(columns: np.ndarray, first: int, last: int, rows: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, rows.size, _STRIP):
        for feature in range(uint64(first), uint64(last)):
            for k in range(uint64(start), uint64(min(start + _STRIP, rows.size))):
                out[k, feature] = columns[feature, rows[k]]


class _Holding(NamedTuple):
    """A shard's rows that train, by stratum and then position."""

    members: np.ndarray  # uint32
    counts: np.ndarray  # (strata,) int64
    heaviest: float


def _holding(shard: Shard, strata: int) -> _Holding:
    if "forest" not in shard.held:
        used = np.flatnonzero(shard.weights > 0)
        counts = np.array([len(used)])
        if strata > 1:
            classes = shard.y[used].astype(np.min_scalar_type(strata))
            used, counts = used[np.argsort(classes, kind="stable")], np.bincount(classes, minlength=strata)
        members = shard.space.empty(len(shard), np.uint32)[: len(used)]
        members[:] = used
        shard.held["forest"] = _Holding(members, counts, float(shard.weights.max(initial=0)))
        shard.space.rest()
    return shard.held["forest"]


class Directory:
    """Where every row that trains is held. With more than one stratum, the strata are the classes."""

    def __init__(self, group: Group, shards: list[Shard], features: int, strata: int) -> None:
        self._group, self._shards, self._features = group, shards, features
        self._holdings = [_holding(shard, strata) for shard in shards]
        known = gather(group, [(shard.start, *held[1:]) for shard, held in zip(shards, self._holdings)])
        ordered = sorted((entry for entries in known for entry in entries), key=lambda entry: entry[0])
        counts = np.array([entry[1] for entry in ordered])
        self.counts, self.heaviest = counts.sum(axis=0), max(entry[2] for entry in ordered)
        ends = np.cumsum(counts.T).reshape(strata, -1).T
        bounds = {entry[0]: np.array([end - entry[1], end]) for entry, end in zip(ordered, ends)}
        # A turn is one shard of each participant: the first and last numbers of its strata, or None.
        self._turns = list(zip_longest(*([bounds[entry[0]] for entry in entries] for entries in known)))

    def fetch(self, numbers: np.ndarray | None) -> Sample:
        """The rows of these sorted, distinct numbers, or all. Every participant calls this, each for its own."""
        size = int(self.counts.sum()) if numbers is None else len(numbers)
        sample = Sample.empty(size, self._features)
        for turn, bounds in enumerate(self._turns):
            if numbers is None:
                places, parcels = list(bounds), gather(self._group, self._rows(turn, slice(None)))
            else:
                places = [None if own is None else numbers.searchsorted(own.astype(np.uint32)) for own in bounds]
                asked = self._group.swap([_within(numbers, own, at) for own, at in zip(bounds, places)])
                parcels = self._group.swap([self._rows(turn, members) for members in asked])
            for at, parcel in zip(places, parcels):
                if parcel is not None:
                    _deliver(parcel, at, sample)
        return sample

    def _rows(self, turn: int, members: np.ndarray | slice | None) -> Sample | None:
        if turn >= len(self._shards):
            return None
        shard, rows = self._shards[turn], np.array(self._holdings[turn].members[members])
        codes = np.empty((len(rows), self._features), np.uint8)
        step = max(1, _MAPPED_CELLS // len(shard))
        for first in range(0, self._features, step):
            _take_rows(shard.codes, first, min(first + step, self._features), rows, codes)
            shard.space.rest()
        parcel = Sample(codes, shard.y[rows], shard.weights[rows])
        shard.space.rest()
        return parcel


def _within(numbers: np.ndarray, bounds: np.ndarray | None, places: np.ndarray | None) -> np.ndarray | None:
    """The numbers that a shard holds, as indices of its members."""
    if bounds is None or places is None:
        return None
    shifts = bounds[1] - np.cumsum(bounds[1] - bounds[0])
    return np.concatenate([numbers[first:last] - shift for first, last, shift in zip(*places, shifts.tolist())])


def _deliver(parcel: Sample, places: np.ndarray, sample: Sample) -> None:
    taken = 0
    for first, last in zip(*places):
        for part, whole in zip(parcel, sample):
            whole[first:last] = part[taken : taken + last - first]
        taken += last - first
