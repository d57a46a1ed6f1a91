"""Combining models on selection rows, and measuring the result beside its members on test rows."""

import time
from dataclasses import replace

import numpy as np

from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import Evaluation, compare, evaluate_all
from silvics.cluster.predicting import Labelled
from silvics.cluster.rows.portions import shares
from silvics.cluster.rows.selection import labelled_sample
from silvics.ensembles.card import Lineup, Standing
from silvics.ensembles.combining.choosing import Pool, Sample, judged_by
from silvics.ensembles.combining.selection import SelectionSet
from silvics.ensembles.data import Source
from silvics.ensembles.errors import InputError
from silvics.ensembles.exact import stream, uniforms
from silvics.ensembles.model import Model
from silvics.ensembles.site import Piece

_FEWEST_ROWS = 10


def _sampled(shared: tuple[Model, bool], piece: Piece) -> Sample:
    average, dynamic = shared
    members, parts = average.predictor.members, []  # type: ignore[attr-defined]
    for _, batch, (truth,) in Labelled([average]).batches(piece):
        values = average.encoder.encode(batch) if dynamic else np.empty((0, len(batch)))
        parts.append(Sample(truth, np.stack([member.predict(batch) for member in members]), values))
    return Sample.joined(parts)


def _sample(pool: Pool, source: Source, compute: Compute) -> Sample:
    """In a drawn order, so that ties among neighbours do not favour the start of sorted data."""
    Labelled([pool.average]).check(source)
    pieces = shares(labelled_sample(source, pool.target.name, pool.most_rows, compute), compute)
    parts = compute.map_pieces(_sampled, pieces, (pool.average, pool.method.dynamic))
    if (count := sum(np.count_nonzero(part.truth.weights) for part in parts)) < _FEWEST_ROWS:
        raise InputError(f"Only {count} labelled rows are left to select members by. Give {_FEWEST_ROWS} or more.")
    sample = Sample.joined(parts)
    rows = np.flatnonzero(sample.truth.weights)
    return sample.take(rows[np.argsort(uniforms(stream(0, "selection order"), rows), kind="stable")])


def combine(
    pool: Pool, selection: Source, test: Source, compute: Compute, *, key: str | None = None
) -> tuple[Model, Evaluation]:
    """The model, whose card has its lineup, and its evaluation. No member may have trained on either source's rows."""
    began = time.monotonic()
    sample = _sample(pool, selection, compute)
    weights = pool.choose(sample)
    model, seconds = pool.combined(weights), time.monotonic() - began

    members = [judged_by(member, pool.target) for member in pool.members.values()]
    tested = [found.metrics for found in evaluate_all(members, test, compute, detail=False)]
    best = min(range(len(members)), key=lambda index: pool.cost(tested[index].get(pool.metric, np.nan)))
    paired = compare(model, members[best], test, compute, key=key)

    dynamic = isinstance(weights, SelectionSet)
    portions = [None] * len(members) if isinstance(weights, SelectionSet) else weights.tolist()
    standings = tuple(
        Standing(name, member.card.learner, weight, pool.measure(sample.truth, predictions), metrics)
        for (name, member), weight, predictions, metrics in zip(
            pool.members.items(), portions, sample.predictions, tested
        )
    )
    gain = paired.gains.get(pool.metric)
    interval = (gain.low, gain.value, gain.high) if gain else None
    lineup = Lineup(standings, pool.metric, len(sample.truth.y), dynamic, paired.challenger.rows, best, interval)
    card = replace(model.card, seconds=seconds, metrics={"test": paired.challenger.metrics}, lineup=lineup)
    return replace(model, card=card), paired.challenger
