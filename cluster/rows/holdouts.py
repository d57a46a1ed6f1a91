"""Setting test rows apart: at random, by key or by time. The choice depends on neither the files nor the cluster."""

import math
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa

from silvics.cluster.compute import Compute
from silvics.cluster.rows.portions import pieces_of, positioned
from silvics.cluster.rows.selection import has_label, joined, labelled_sample, mark
from silvics.cluster.sources.subset import subset
from silvics.ensembles.data import Batch, Source
from silvics.ensembles.encoding.keys import key_hashes
from silvics.ensembles.encoding.kinds import Kind, usable_kind
from silvics.ensembles.encoding.values import numbers
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.site import Piece

_MOST_STRATA = 10_000
_TIMES_SAMPLED = 10_000


def by_key(source: Source, column: str, share: float, seed: int, compute: Compute) -> pa.BooleanArray:
    """The rows whose key hashes into this share, whatever other rows there are. A null key is never held out."""
    return mark(source, [column], partial(_key_held, column, share, stream(seed, "hold-out key")), compute)


def _key_held(column: str, share: float, draws: int, batch: Batch) -> np.ndarray:
    hashes = key_hashes(batch.column(column))
    return (uniforms(draws, hashes) < share) & (hashes != 0)


def by_time(source: Source, column: str, after: float, through: float, compute: Compute) -> pa.BooleanArray:
    """The rows later than `after` and no later than `through`, in the unit of the column's numbers."""
    return mark(source, [column], partial(_is_between, column, after, through), compute)


def between(source: Source, column: str, after: float, through: float, compute: Compute) -> Source:
    """The rows that `by_time` marks, as a source."""
    return subset(source, by_time(source, column, after, through, compute))


def _is_between(column: str, after: float, through: float, batch: Batch) -> np.ndarray:
    times = numbers(batch.column(column)).astype(np.float64, copy=False)
    return (times > after) & (times <= through)


def latest(source: Source, column: str, target: str, compute: Compute) -> float:
    """The last time that has a label, since the newest rows often wait for theirs. Minus infinity if none has."""
    return max(compute.map_pieces(_latest, pieces_of(source, compute), (column, target)), default=-math.inf)


def _latest(shared: tuple[str, str], piece: Piece) -> float:
    (column, target), last = shared, -math.inf
    for _, batch in positioned(piece, [column, target]):
        times = numbers(batch.column(column))
        last = max(last, float(times.max(initial=-np.inf, where=np.isfinite(times) & has_label(target, batch))))
    return last


def time_at(source: Source, column: str, target: str, share: float, compute: Compute) -> float:
    """The time by which this share of the labelled rows have come, but never the last."""
    sample = labelled_sample(source, target, _TIMES_SAMPLED, compute)
    times = np.concatenate([[], *(numbers(batch.column(column)) for batch in sample.batches([column]))])
    if not len(times := np.sort(times[np.isfinite(times)])):
        return 0.0
    wanted, last_earlier = int((len(times) - 1) * share), times.searchsorted(times[-1]) - 1
    return float(times[max(min(wanted, last_earlier), 0)])


def at_random(
    source: Source, target: str, task: str | None, share: float, seed: int, compute: Compute
) -> pa.BooleanArray:
    """This share of each class to within a row, or of all rows for a numeric target.

    Each class's rows are counted off in runs of 1 / share, and one is drawn from each run.
    """
    pieces = pieces_of(source, compute)
    named = task == "classification" or usable_kind(source.schema.field(target).type) is Kind.CATEGORY
    most = _MOST_STRATA if named else 2
    counts = compute.map_pieces(_label_counts, pieces, (target, most))
    totals: Counter[int] = Counter()
    before = {}  # by a piece's start, the rows of each class in the pieces before it
    for piece, counted in zip(pieces, counts):
        before[piece.start] = totals.copy()
        totals.update(counted)
    if task == "regression" or len(totals.keys() - {0}) > most:
        return joined(compute.map_pieces(_drawn_plainly, pieces, (share, seed)))
    return joined(compute.map_pieces(_drawn_by_class, pieces, (target, share, seed, before, totals)))


def _label_counts(shared: tuple[str, int], piece: Piece) -> Counter[int]:
    """Rows by the hash of their label. Counting stops once there are too many labels to be classes."""
    target, most = shared
    counts: Counter[int] = Counter()
    for _, batch in positioned(piece, [target]):
        labels, rows = np.unique(key_hashes(batch.column(target)), return_counts=True)
        counts.update(dict(zip(labels[: most + 2].tolist(), rows.tolist())))
        if len(counts) > most + 1:
            break
    return counts


def _drawn(ranks: np.ndarray, share: float, draws: int) -> np.ndarray:
    """Whether each rank is the one drawn from its run. A rank's run is its product with the share, rounded down."""
    parts = 10**6  # whole millionths keep the runs' bounds exact
    taken = max(1, round(share * parts))
    runs = ranks * taken // parts
    first, beyond = (-(-run * parts // taken) for run in (runs, runs + 1))
    return ranks == first + (uniforms(draws, runs) * (beyond - first)).astype(np.int64)


def _drawn_plainly(shared: tuple[float, int], piece: Piece) -> pa.BooleanArray:
    share, seed = shared
    return pa.array(_drawn(np.arange(piece.source.rows) + piece.start, share, stream(seed, "hold-out rows")))


def _drawn_by_class(shared: tuple[str, float, int, dict[int, Counter[int]], Counter[int]], piece: Piece) -> pa.Array:
    target, share, seed, before, totals = shared
    met, masks = before[piece.start].copy(), []
    for _, batch in positioned(piece, [target]):
        hashes, held = key_hashes(batch.column(target)), np.zeros(len(batch), bool)
        order = np.argsort(hashes, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(hashes[order])) + 1):
            label = int(hashes[rows[0]])
            if totals[label] > 1:  # a class's only row is needed for training
                held[rows] = _drawn(met[label] + np.arange(len(rows)), share, stream(seed, "hold-out rows", label))
            met[label] += len(rows)
        masks.append(pa.array(held))
    return joined(masks)
