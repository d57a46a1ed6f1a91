"""Choosing rows by their values, in one parallel pass over the columns that decide it."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from silvics.cluster.compute import Compute
from silvics.cluster.rows.portions import pieces_of, positioned
from silvics.cluster.sources.subset import rows_at, subset
from silvics.ensembles.data import Batch, Source
from silvics.ensembles.encoding.expressions import columns_of, evaluate
from silvics.ensembles.encoding.kinds import check_readable
from silvics.ensembles.encoding.values import canonical
from silvics.ensembles.errors import InputError, suggestion
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.site import Piece

_SEES_NULLS = re.compile(r"\b(is_missing|coalesce)\s*\(")


def require(source: Source, columns: Sequence[str], user: str) -> None:
    """Refuse data that lacks a column which `user` needs."""
    names = source.schema.names
    for name in columns:
        if name not in names:
            raise InputError(f"{user} needs a column {name!r}, which the data lacks.{suggestion(name, names)}")
        check_readable(source.schema.field(name))


def joined(masks: Sequence[pa.BooleanArray]) -> pa.BooleanArray:
    return pa.concat_arrays([pa.array([], pa.bool_()), *masks])


def mark(source: Source, columns: Sequence[str], test: Callable[[Batch], np.ndarray], compute: Compute) -> pa.Array:
    """Whether each row passes a test, which must be picklable."""
    return joined(compute.map_pieces(_marked, pieces_of(source, compute), (columns, test)))


def _marked(shared: tuple[Sequence[str], Callable[[Batch], np.ndarray]], piece: Piece) -> pa.BooleanArray:
    columns, test = shared
    return joined([pa.array(test(batch)) for _, batch in positioned(piece, columns)])


def has_label(target: str, batch: Batch) -> np.ndarray:
    return canonical(batch.column(target)).is_valid().to_numpy(zero_copy_only=False)


def labelled_sample(source: Source, target: str, most: int, compute: Compute) -> Source:
    """The rows that have a label, or if they are too many, one from each of `most` equal runs of them."""
    source = subset(source, mark(source, [target], partial(has_label, target), compute))
    if source.rows <= most:
        return source
    bounds, draws = np.arange(most + 1) * source.rows // most, uniforms(stream(0, "selection"), np.arange(most))
    return rows_at(source, bounds[:-1] + (draws * np.diff(bounds)).astype(np.int64))


def filtered(source: Source, conditions: Sequence[str], compute: Compute) -> Source:
    """The rows where every condition is true. One that is missing is not true."""
    if not conditions:
        return source
    columns = [name for condition in conditions for name in columns_of(condition)]
    require(source, columns, "The filter")
    return subset(source, mark(source, columns, partial(_holds, conditions), compute))


def _holds(conditions: Sequence[str], batch: Batch) -> np.ndarray:
    return np.all([np.abs(evaluate(condition, batch)) > 0 for condition in conditions], axis=0)


def may_pass(conditions: Sequence[str], partitions: pa.Table) -> np.ndarray:
    """Whether each file could hold a row that passes, given its partition values.

    Other columns stand in as nulls, which leave unknown whatever they could change, unless a condition looks for nulls.
    """
    possible = np.ones(partitions.num_rows, bool)
    for condition in conditions:
        names = columns_of(condition)
        known = {name: partitions[name].combine_chunks() for name in names if name in partitions.column_names}
        if known and (len(known) == len(names) or not _SEES_NULLS.search(condition)):
            columns = {name: known.get(name, pa.nulls(len(possible))) for name in names}
            possible &= evaluate(condition, Batch(pa.record_batch(columns))) != 0
    return possible
