"""Models' predictions beside the truth, over all rows of a source, for those who measure them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from silvics.cluster.compute import Compute
from silvics.cluster.rows.portions import positioned, shares, threads_each
from silvics.ensembles.data import Batch, Source
from silvics.ensembles.encoding.encoder import require_column
from silvics.ensembles.encoding.keys import key_hashes
from silvics.ensembles.encoding.kinds import kind_of
from silvics.ensembles.encoding.target import Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.model import Model
from silvics.ensembles.site import Piece

_KEPT_PREDICTIONS = 2**22


@dataclass(frozen=True, eq=False)
class Predicted:
    """Consecutive rows from position `start`: each model's truth and predictions, and a hash of each row's key."""

    start: int
    truths: list[Truth]
    predictions: list[np.ndarray]
    groups: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Labelled:
    """Reads labelled rows for these models. `key` names a column whose rows go together."""

    models: Sequence[Model]
    key: str | None = None
    threads: int = 1

    def check(self, source: Source) -> None:
        for model in self.models:
            model.check(source.schema, labelled=True)
        if self.key is not None:
            kind_of(self.key, require_column(source.schema, self.key, "It is the key, so add it to the data.").type)
        if not source.rows:
            raise InputError("The data has no rows to evaluate. Give data with rows.")

    def batches(self, piece: Piece) -> Iterator[tuple[int, Batch, list[Truth]]]:
        wanted = [name for model in self.models for name in (*model.inputs, model.target.name, model.target.weight)]
        present = set(piece.source.schema.names)  # the weights are optional
        for start, batch in positioned(
            piece, [name for name in (*wanted, self.key) if name is not None and name in present]
        ):
            yield start, batch, [_truth(model, batch, piece.source, start - piece.start) for model in self.models]

    def predicted(self, piece: Piece) -> Iterator[Predicted]:
        for start, batch, truths in self.batches(piece):
            groups = None if self.key is None else key_hashes(batch.column(self.key))
            yield Predicted(start, truths, [model.predict(batch, self.threads) for model in self.models], groups)


def _truth(model: Model, batch: Batch, source: Source, start: int) -> Truth:
    weighed = model.encoder.extended(batch) if model.target.weight in model.encoder.derived else batch
    return model.target.read(weighed, source, start, unseen=True)


def _listed(labelled: Labelled, piece: Piece) -> list[Predicted]:
    return list(labelled.predicted(piece))


def _summed(shared: tuple[Labelled, Callable[[Predicted], list[Any]]], piece: Piece) -> list[Any]:
    labelled, measure = shared
    return reduce(_added, map(measure, labelled.predicted(piece)))


def _added(first: list[Any], second: list[Any]) -> list[Any]:
    return list(map(add, first, second))


class Passes:
    """Sums measures over all rows. If there will be `several` passes, few predictions are kept rather than repeated."""

    def __init__(self, labelled: Labelled, source: Source, compute: Compute, *, several: bool) -> None:
        labelled.check(source)
        self.compute, self.pieces = compute, shares(source, compute)
        self.labelled = labelled = replace(labelled, threads=threads_each(compute, self.pieces))
        width = sum(1 if model.target.classes is None else len(model.target.classes) for model in labelled.models)
        self.kept: list[Predicted] = []
        if several and source.rows * width <= _KEPT_PREDICTIONS:
            self.kept = [rows for piece in compute.map_pieces(_listed, self.pieces, labelled) for rows in piece]

    def sum(self, measure: Callable[[Predicted], list[Any]]) -> list[Any]:
        """The sum of each item of `measure`, which must be picklable."""
        if self.kept:
            return reduce(_added, map(measure, self.kept))
        return reduce(_added, self.compute.map_pieces(_summed, self.pieces, (self.labelled, measure)))
