"""Which rows each tree of a forest draws, and fetching them from the participants that hold them.

The rows that train are numbered by stratum and then by position, and a draw is a list of those numbers. So it depends
only on the seed and the tree, and reaches every row wherever it lies.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numba import uint64

from silvics.ensembles.encoding.table import Shard
from silvics.ensembles.exact import mix, stream, uniforms
from silvics.ensembles.kernels import kernel
from silvics.ensembles.site import Group, gather
from silvics.ensembles.trees.whole.ground import Sample
from silvics.ensembles.trees.whole.state import Bag

BYTES_A_ROW = 4
_LIGHTEST = 2.0**-100  # a lighter row would have no weight as a float32
_MAPPED_CELLS = 1 << 24  # of a shard on disk, read between rests


@kernel(inner=True)
def _below(key: int, index: int, count: int) -> int:
    bits = mix(key, index)
    high, low = (bits >> uint64(32)) * uint64(count), (bits & uint64(0xFFFFFFFF)) * uint64(count)
    return (high + (low >> uint64(32))) >> uint64(32)


@kernel
def _fill_draws(key: int, count: int, draws: np.ndarray) -> None:
    for k in range(uint64(draws.size)):
        draws[k] = _below(key, k, count)


@kernel
def _count_draws(key: int, first: int, wanted: int, bag: Bag) -> int:
    """Fill a bag of zeros that has room for all numbers, and return its size."""
    size = uint64(0)
    for k in range(uint64(wanted)):
        bag.times[_below(key, k, bag.times.size)] += 1
    for number in range(uint64(bag.times.size)):
        times = bag.times[number]
        bag.rows[size], bag.times[size], size = uint64(first) + number, times, size + uint64(times > 0)
    return size


def drawn(key: int, first: int, count: int, wanted: int, replace: bool) -> Bag:
    """`wanted` of the `count` numbers from `first` on, at most about all, in time that follows `wanted`."""
    few = count > 4 * wanted + 256
    if replace and few:
        _fill_draws(key, count, draws := np.empty(wanted, np.uint32))
        numbers, times = np.unique(draws, return_counts=True)
        return Bag(numbers + np.uint32(first), times.astype(np.uint8))
    if replace:
        size = _count_draws(key, first, wanted, bag := Bag(np.empty(count, np.uint32), np.zeros(count, np.uint8)))
        return Bag(bag.rows[:size], bag.times[:size])
    if few:
        pool = drawn(stream(key), first, count, 2 * wanted + 64, replace=True).rows
    else:
        pool = np.arange(first, first + count, dtype=np.uint32)
    if len(pool) > wanted:
        lots = uniforms(key, pool)
        pool = pool[lots <= np.partition(lots, wanted - 1)[wanted - 1]][:wanted]
    return Bag(pool, np.ones(len(pool), np.uint8))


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

    @cached_property
    def _strata(self) -> list[tuple[int, int, int]]:
        return list(zip((np.cumsum(self.counts) - self.counts).tolist(), self.counts.tolist(), self.shares.tolist()))

    def draw(self, tree: int) -> Bag:
        bags = [drawn(stream(self.seed, "bag", tree, s), *own, self.replace) for s, own in enumerate(self._strata)]
        return bags[0] if len(bags) == 1 else Bag._make(map(np.concatenate, zip(*bags)))

    def weighed(self, sample: Sample) -> Sample:
        """Put the weights as trees need them, in place."""
        factors = (self.factors / self.unit)[sample.y.astype(np.intp) if len(self.counts) > 1 else 0]
        np.maximum(sample.weights * factors, _LIGHTEST, out=sample.weights)
        return sample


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
            for shard in self._shards[turn : turn + 1]:
                shard.space.rest()
        return sample

    def _rows(self, turn: int, members: np.ndarray | slice | None) -> Sample | None:
        if turn >= len(self._shards):
            return None
        shard, rows = self._shards[turn], self._holdings[turn].members[members]
        if isinstance(members, slice) and len(rows) == len(shard) and len(self.counts) == 1:
            return Sample(shard.codes, shard.y, shard.weights)
        rows, columns = rows.astype(np.intp), np.empty((self._features, len(rows)), np.uint8)
        step = max(1, _MAPPED_CELLS // len(shard))
        for first in range(0, self._features, step):
            shard.codes[first : first + step].take(rows, 1, columns[first : first + step], "clip")
            shard.space.rest()
        return Sample(columns, shard.y[rows], shard.weights[rows])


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
            whole[..., first:last] = part[..., taken : taken + last - first]
        taken += last - first
