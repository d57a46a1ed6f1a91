"""The binned table as trials see it. Rows keep their positions, so a trial is the same on any form of it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from silvics.ensembles.encoding.cells import Cells
from silvics.ensembles.encoding.folds import UNUSED
from silvics.ensembles.encoding.table import Shard, Table
from silvics.ensembles.site import Group, Space, gather
from silvics.ensembles.tuning.gauge import trains


class _Memory:
    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        return np.empty(shape, dtype)

    def rest(self) -> None:
        pass


def _twin(shard: Shard, space: Space) -> Shard:
    """The same rows, with no learner's state."""
    twin = replace(shard, space=space, held={})
    twin.cells = shard.cells
    return twin


def as_binned(table: Table) -> Table:
    """The same rows and folds, for a fit whose state must not outlast it."""
    return replace(table, shards=[_twin(shard, shard.space) for shard in table.shards])


def for_training(table: Table, trained_rows: int) -> Table:
    """The rows that are held back stay in place with no weight, so boosting keeps their margins as it goes."""
    table = as_binned(table)
    for shard in table.shards:
        kept, weights, folds = trains(shard), shard.weights, shard.folds
        shard.weights, shard.folds = (shard.space.empty(len(shard), array.dtype) for array in (weights, folds))
        shard.weights[:], shard.folds[:] = weights * kept, np.where(kept, folds, UNUSED)
        shard.space.rest()
    return replace(table, summary=replace(table.summary, rows=trained_rows))


def copies(group: Group, table: Table, count: int) -> list[Table]:
    """All participants' rows as one shard in memory, shared by this many tables that each hold their own state."""
    parcels = gather(group, [_twin(shard, _Memory()) for shard in table.shards])
    shards = sorted((shard for parcel in parcels for shard in parcel), key=lambda shard: shard.start)
    whole = _joined(shards, len(table.encoding.layout))
    return [replace(table, shards=[_twin(whole, whole.space)]) for _ in range(count)]


def _joined(shards: Sequence[Shard], features: int) -> Shard:
    def along_rows(name: str) -> np.ndarray:
        return np.concatenate([getattr(shard, name) for shard in shards], axis=-1)

    arrays = {name: along_rows(name) for name in ("codes", "y", "weights", "folds")}
    offsets = None if shards[0].offsets is None else along_rows("offsets")
    whole = Shard(0, 0, _Memory(), offsets=offsets, held={}, **arrays)
    placed = [shard.cells._replace(rows=shard.cells.rows + np.int32(shard.start)) for shard in shards]
    whole.cells = Cells.joined([cells for cells in placed if len(cells.codes)], features, whole.space)
    return whole
