"""Grows one tree after another on all participants' rows, and exchanges what they must agree on."""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from silvics.ensembles.encoding.bins import Layout
from silvics.ensembles.encoding.table import Table
from silvics.ensembles.errors import InputError
from silvics.ensembles.site import Site
from silvics.ensembles.threads import Crew
from silvics.ensembles.trees.synced.exchange import envelopes, post_of
from silvics.ensembles.trees.synced.phases import (
    APPLY,
    BEGIN,
    BUILD,
    CHOOSE,
    OVER,
    PACK,
    PARTITION,
    PLAN,
    SEARCH,
    advance,
)
from silvics.ensembles.trees.synced.room import FINE_BITS, Rules, growth_of, solo_copy, with_stretches
from silvics.ensembles.trees.synced.rows import rows_of, stored_order
from silvics.ensembles.trees.synced.state import NO_ROWS, SPLIT
from silvics.ensembles.trees.synced.tally import PACKED_GRADIENT_BITS, PACKED_HESSIAN_BITS

_BITS = 30  # of a gradient or hessian, at most
_LEAST_PACKED_ROWS = 10_000
_LEAST_SHARED_CELLS = 1 << 15  # a smaller table's tree is grown before a second thread wakes
_MOST_SOLO_CELLS = 1 << 23  # in a larger table, threads lose little by sharing one tree
_NO_PAIRS = np.empty(0, np.float32)


class Sizes(NamedTuple):
    """The largest gradient and hessian on any participant, and their mean sizes in a sample of the rows."""

    gradient: float
    hessian: float
    typical_gradient: float
    typical_hessian: float


class Grower:
    """With several `planes`, each row adds to the plane of its class, and a leaf's value is its heaviest class."""

    def __init__(
        self, site: Site, table: Table, crew: Crew, rules: Rules, monotone: np.ndarray | None = None, planes: int = 1
    ) -> None:
        layout, self.group, self.crew, self.shards = table.encoding.layout, site.group, crew, table.shards
        self.order = stored_order(layout)
        self.growing = [at for at, shard in enumerate(self.shards) if shard.part == 0]
        self.alone = self.group.size == len(self.growing) == 1
        cells = sum(len(self.shards[at]) for at in self.growing) * len(layout)
        self.threads = crew.size if cells >= _LEAST_SHARED_CELLS else 1
        self.growth = growth_of(layout, table.summary.rows, site.memory, self.threads, rules, planes, self.alone)
        self.rules, self.features = self.growth.rules[0], self.growth.features
        if monotone is not None:
            self.features["monotone"], self.rules["constrained"] = monotone[self.order], monotone.any()
        self.rows = [rows_of(shard, layout, crew, len(self.growth.nodes), planes) for shard in self.shards]
        self.hessian_bits = min(_BITS, 62 - table.summary.rows.bit_length() - int(self.rules["count_bits"]))
        self.may_pack = planes == 1 and table.summary.rows >= _LEAST_PACKED_ROWS
        # Each participant searches the features in an even share of the cells.
        starts = self.growth.first_cells[:-1].astype(np.int64)
        cuts = np.searchsorted(starts, starts[-1] * np.arange(self.group.size + 1) / self.group.size)
        first, last = cuts[self.group.rank : self.group.rank + 2].tolist()
        self.growth = with_stretches(self.growth, first, last, self.rows[self.growing[0]] if self.alone else None)
        self.post = post_of(self.group.rank, starts[cuts], self.growth.histograms, len(self.growth.jobs))
        self.allow(np.ones(len(layout), bool))

    def soloists(self, memory: int) -> list["Grower"]:
        """A grower for each thread, where trees are small enough to be grown sooner side by side. Otherwise none."""
        cells = sum(map(len, self.shards)) * len(self.features)
        size = sum(array.nbytes for array in self.growth)
        size += sum(rows.order.nbytes + rows.places.nbytes for rows in self.rows)
        if not self.alone or self.threads == 1 or cells > _MOST_SOLO_CELLS or self.threads * size > memory // 8:
            return []
        soloists = [copy.copy(self) for _ in range(self.threads)]
        for solo in soloists:
            solo.threads, solo.growth = 1, solo_copy(self.growth)
            solo.rules, solo.features = solo.growth.rules[0], solo.growth.features
            solo.rows = [
                rows._replace(order=rows.order.copy(), places=rows.places.copy(), bounds=rows.bounds.copy())
                for rows in self.rows
            ]
            solo.post = post_of(0, self.post.shares, solo.growth.histograms, len(solo.growth.jobs))
        return soloists

    def allow(self, features: np.ndarray) -> None:
        """Let later trees use only these features."""
        self.features["allowed"], self.rules["allowed"] = features[self.order], features.sum()

    def grow(self, pairs: Sequence[np.ndarray], sizes: Sizes, key: int) -> np.ndarray:
        """Grow a tree on the active rows, and return its splits.

        `pairs` holds each shard's float32 gradients and hessians in turn, and each pair is replaced by its row's leaf
        value, as a float64. Sums are in units that follow the largest size. Few bits are enough on a large table,
        unless its typical size is so far below the largest that it would drown in the rounding.
        """
        if not (sizes.gradient < 1e38 and sizes.hessian < 1e38):
            raise InputError("Training diverged: a gradient overflowed. Lower learning_rate, or rescale the target.")
        packs = (
            self.may_pack
            and sizes.gradient <= 256 * sizes.typical_gradient
            and sizes.hessian <= 64 * sizes.typical_hessian
        )
        gradient_bits, hessian_bits = (PACKED_GRADIENT_BITS, PACKED_HESSIAN_BITS) if packs else (_BITS, _BITS)
        self.rules["gradient_unit"] = _unit(sizes.gradient, gradient_bits)
        self.rules["hessian_unit"] = _unit(sizes.hessian, min(hessian_bits, self.hessian_bits))
        self.rules["packed"], self.rules["dithered"] = packs, self.hessian_bits < min(hessian_bits, FINE_BITS)
        self.rules["key"], self.rules["replaying"] = key, False
        if self.alone:
            self._advance(BEGIN, APPLY, self.growing[0], pairs)
        else:
            self._grow_in_steps(pairs)
        tree = self.growth.tree[: self.growth.progress[0]["size"]].view(np.uint8).copy().view(SPLIT)
        self.replay(tree, pairs, [at for at, shard in enumerate(self.shards) if shard.part])
        return tree

    def replay(self, tree: np.ndarray, pairs: Sequence[np.ndarray], shards: Sequence[int]) -> None:
        """Write a finished tree's leaf values over the pairs of these shards."""
        for at in shards:
            progress = self.growth.progress[0]
            self.growth.tree[: len(tree)], self.rules["replaying"] = tree, True
            progress["size"], progress["nodes"] = len(tree), 1
            self._advance(PARTITION, PARTITION, at, pairs)
            self._advance(APPLY, APPLY, at, pairs)

    def _grow_in_steps(self, pairs: Sequence[np.ndarray]) -> None:
        """Python is slow once kernels have emptied the cache, so a step of one wave on one shard is only two calls.

        Only the last shard is built a wave at a time, so that a table on disk is not read twice.
        """
        group, progress, post, phase = self.group, self.growth.progress[0], self.post, BEGIN
        offers = [offered.view(np.int64).data for offered in post.offers]

        def run(wave: int, first: int, last: int, shard: int | None = None) -> None:
            progress["skipped"] = ~(1 << wave)
            self._advance(first, last, shard, pairs)
            progress["skipped"] = 0

        while True:
            last = self.growing[-1] if self.growing else None
            for at in self.growing[:-1]:
                self._advance(phase, BUILD, at, pairs)
                phase = PARTITION if progress["jobs"] else APPLY
            if last is None:
                self._advance(phase, BUILD)
                post.halves[self.growth.nodes["slot"][self.growth.jobs["built"][: progress["jobs"]]]] = 0
                phase = PACK
            run(0, phase, PACK, last)
            if not (jobs := int(progress["jobs"])):
                return
            if progress["waves"] == 1:
                group.trade(*envelopes(post, 0))
                self._advance(SEARCH, CHOOSE)
            else:
                group.trade(*envelopes(post, 0), partial(run, 1, PARTITION, PACK, last))
                group.trade(*envelopes(post, 1), partial(run, 0, SEARCH, SEARCH))
                run(1, SEARCH, CHOOSE)
            group.trade([offers[post.rank][: 2 * jobs * SPLIT.itemsize // 8]] * len(offers), offers)
            self.growing.reverse()  # the threads are still at the last shard, and so is the cache
            phase = PLAN

    def _advance(self, first: int, last: int, shard: int | None = None, pairs: Sequence[np.ndarray] = ()) -> None:
        """The other threads stay in the kernel until the shard changes, since waking them can take a step's time."""
        growth, crew, tickets = self.growth, self.crew, self.growth.tickets
        rows, own = (NO_ROWS, _NO_PAIRS) if shard is None else (self.rows[shard], pairs[shard])
        arguments = (first, last, growth, rows, own.view(np.int32), self.post)
        if self.threads > 1 and crew.errand is not own and (shard is not None or crew.errand is None):
            crew.muster()
            tickets[OVER] = 0
            crew.send(lambda thread: advance(thread, *arguments), self.threads, own, partial(tickets.put, OVER, 1))
        advance(0, *arguments)
        if shard is not None:
            self.shards[shard].space.rest()


def blank_call() -> tuple[Any, ...]:
    """The tree kernel, and arguments of its types."""
    layout = Layout(np.zeros(2, np.int64), np.empty(0), np.zeros(1, bool), np.zeros(1, bool))
    growth = growth_of(layout, 1, 0, 1, Rules(1, None, 1), 1, True)
    post = post_of(0, np.arange(2), growth.histograms, 1)
    return advance, 0, BEGIN, APPLY, growth, NO_ROWS, _NO_PAIRS.view(np.int32), post


def _unit(largest: float, bits: int) -> float:
    """The least power of two that counts `largest` in so many bits, within what a float32 can scale by."""
    return math.ldexp(1, max(math.frexp(math.nextafter(largest, 0))[1] - bits, -126))
