"""The folds of a K-fold search, by the same rule as early stopping: by key, by time, or else by class at random."""

from typing import NamedTuple

import numpy as np

from silvics.ensembles.data import Source
from silvics.ensembles.encoding import values
from silvics.ensembles.encoding.design import Encoding
from silvics.ensembles.encoding.plan import Plan
from silvics.ensembles.encoding.target import Truth
from silvics.ensembles.errors import InputError
from silvics.ensembles.exact import stream, uniforms

Pair = tuple[np.ndarray, np.ndarray]


class Splits(NamedTuple):
    """Each fold's training and validation positions, and the truth of all the rows in them."""

    pairs: list[Pair]
    truth: Truth


def splits_of(source: Source, plan: Plan, encoding: Encoding, count: int) -> Splits:
    target, rule, key = encoding.target, encoding.folds.rule, stream(encoding.folds.seed, "k folds")
    wanted, parts, first = {target.name, target.weight, rule.key, rule.time}, [], 0
    for raw in source.batches([name for name in plan.reads if plan.derived or name in wanted]):
        batch, positions = plan.extended(raw), np.arange(first, first + len(raw))
        if rule.time is not None:
            places = np.nan_to_num(values.numbers(batch.column(rule.time)).astype(np.float64), nan=-np.inf)
        else:
            places = uniforms(key, positions if rule.key is None else values.key_hashes(batch.column(rule.key)))
        parts.append((*target.read(batch, source, first, unseen=True), places))
        first += len(raw)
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
    return Splits([(used[train], used[valid]) for train, valid in masks], Truth(y[used], weights[used]))


def _in_turn(ranks: np.ndarray, count: int) -> list[Pair]:
    return [(ranks % count != fold, ranks % count == fold) for fold in range(count)]


def _by_time(times: np.ndarray, count: int, gap: float) -> list[Pair]:
    """Each fold validates on one span of time, and trains on what came more than `gap` before it."""
    cuts = [*np.sort(times)[len(times) * np.arange(1, count + 1) // (count + 1)], np.inf]
    return [(times < cuts[fold] - gap, (times >= cuts[fold]) & (times < cuts[fold + 1])) for fold in range(count)]
