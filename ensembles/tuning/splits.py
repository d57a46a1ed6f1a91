"""The folds of a K-fold search, by the same rule as early stopping: by key, by time, or else by class at random."""

from typing import NamedTuple

import numpy as np

from silvics.ensembles.data import Source
from silvics.ensembles.encoding.design import Encoding
from silvics.ensembles.encoding.folds import places_of
from silvics.ensembles.encoding.plan import Plan
from silvics.ensembles.encoding.target import Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.exact import stream

Pair = tuple[np.ndarray, np.ndarray]


class Splits(NamedTuple):
    """Each fold's training and validation positions, and the truth of all the rows in them."""

    pairs: list[Pair]
    truth: Truth


def splits_of(source: Source, plan: Plan, encoding: Encoding, count: int) -> Splits:
    target, rule, draws = encoding.target, encoding.folds.rule, stream(encoding.folds.seed, "k folds")
    parts, first = [], 0
    for batch in map(plan.extended, source.batches(plan.reads_for(target.name, target.weight, rule.key, rule.time))):
        places = places_of(rule, draws, batch, np.arange(first, first + len(batch)))
        parts.append((*target.read(batch, source, first, unseen=True), places))
        first += len(batch)
    y, weights, places = map(np.concatenate, zip(*parts))
    used = np.flatnonzero(weights > 0)
    if rule.time is not None:
        masks = _by_time(places[used], count, rule.gap)
    elif rule.key is not None:
        masks = _in_turn(np.unique(places[used], return_inverse=True)[1], count)
    else:
        order = np.lexsort((places[used], y[used] * (target.classes is not None)))
        masks = _in_turn(np.argsort(order), count)
    if not all(train.any() and valid.any() for train, valid in masks):
        raise InputError(f"There are too few rows, keys or times for {count} folds. Use fewer folds, or add data.")
    return Splits([(used[train], used[valid]) for train, valid in masks], Truth(y, weights).take(used))


def _in_turn(ranks: np.ndarray, count: int) -> list[Pair]:
    return [(ranks % count != fold, ranks % count == fold) for fold in range(count)]


def _by_time(times: np.ndarray, count: int, gap: float) -> list[Pair]:
    """Each fold validates on one span of time, and trains on what came more than `gap` before it."""
    cuts = [*np.sort(times)[len(times) * np.arange(1, count + 1) // (count + 1)], np.inf]
    return [(times < cuts[fold] - gap, (times >= cuts[fold]) & (times < cuts[fold + 1])) for fold in range(count)]
