"""A bounded sample of a source's rows, brought to this process. It is the same on any cluster."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import sparray

from silvics.cluster.compute import Compute
from silvics.cluster.predicting import Labelled
from silvics.cluster.rows.portions import positioned, shares
from silvics.cluster.sources.schemas import as_type
from silvics.ensembles.data import Batch, Source
from silvics.ensembles.encoding.target import Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.explain.probe import Probe
from silvics.ensembles.model import Model
from silvics.ensembles.site import Piece

ROWS = 3000
_MOST_CELLS, _FEWEST_ROWS = 2**22, 100


class Sample(NamedTuple):
    """Rows in random order, with their truth if labels were asked for."""

    probe: Probe
    truth: Truth


class _Drawn(NamedTuple):
    draws: np.ndarray
    batch: Batch
    truth: Truth


def sample(model: Model, source: Source, compute: Compute, rows: int = ROWS, *, labelled: bool = False) -> Sample:
    """At most this many rows, and fewer of a very wide table. If `labelled`, only those with a target and weight."""
    model.check(source.schema, labelled=labelled)
    if rows < 1 or not source.rows:
        raise InputError("There are no rows to explain the model by. Give data with rows, and ask for 1 or more.")
    rows = min(rows, max(_MOST_CELLS // (len(source.schema) + len(model.encoder.features)), _FEWEST_ROWS))
    drawn = _lowest(compute.map_pieces(_draw, shares(source, compute), (model, labelled, rows)), rows)
    if not len(drawn.draws):
        raise InputError(f"No row has both a value of {model.target.name!r} and a weight. Give labelled data.")
    return Sample(Probe(model, drawn.batch, Compute(None, compute.threads).slots), drawn.truth)


def _draw(shared: tuple[Model, bool, int], piece: Piece) -> _Drawn:
    """The rows with the lowest hashes of their position."""
    (model, labelled, rows), schema = shared, piece.source.schema
    columns = [*model.inputs, model.target.name] if labelled else model.inputs
    kept: list[_Drawn] = []
    unlabelled = (
        (start, batch, [Truth(np.zeros(len(batch)), np.ones(len(batch)))])
        for start, batch in positioned(piece, columns)
    )
    for start, batch, (truth,) in Labelled([model]).batches(piece) if labelled else unlabelled:
        draws = uniforms(stream(0, "sample"), np.arange(start, start + len(batch)))
        bound = kept[0].draws[-1] if kept and len(kept[0].draws) == rows else 1
        chosen = np.flatnonzero((truth.weights > 0) & (draws <= bound))
        chosen = chosen[np.argsort(draws[chosen], kind="stable")[:rows]]
        some = _uniform(batch.take(chosen), columns, schema)
        kept = [_lowest([*kept, _Drawn(draws[chosen], some, Truth(truth.y[chosen], truth.weights[chosen]))], rows)]
    return kept[0]


def _uniform(batch: Batch, columns: Sequence[str], schema: pa.Schema) -> Batch:
    """These columns alone, in one form, since batches may differ in their other columns and in their types."""
    present = set(batch.table.schema.names)
    table = {name: as_type(batch.column(name), schema.field(name).type) for name in columns if name in present}
    return Batch(pa.record_batch(table), batch.matrix.toarray() if isinstance(batch.matrix, sparray) else batch.matrix)


def _lowest(parts: list[_Drawn], rows: int) -> _Drawn:
    if len(parts) == 1:
        return parts[0]
    draws, batches, truths = zip(*parts)
    order = np.argsort(np.concatenate(draws), kind="stable")[:rows]
    matrix = None if batches[0].matrix is None else np.concatenate([batch.matrix for batch in batches])
    batch = Batch(pa.concat_batches([batch.table for batch in batches]), matrix).take(order)
    return _Drawn(np.concatenate(draws)[order], batch, Truth(*(np.concatenate(part)[order] for part in zip(*truths))))
