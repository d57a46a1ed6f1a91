"""Gradient boosting: find where to start and when to stop, and run the rounds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from silvics.ensembles.encoding.design import Encoding
from silvics.ensembles.encoding.folds import UNUSED
from silvics.ensembles.encoding.table import Table
from silvics.ensembles.errors import InputError
from silvics.ensembles.exact import exps, logs
from silvics.ensembles.learners import rounds
from silvics.ensembles.learners.booster import Booster
from silvics.ensembles.learners.defaults import refitted, resolved
from silvics.ensembles.learners.learner import Learnt
from silvics.ensembles.learners.rounds import Round, State, add_round, recorded, resumed, states_of, totals, visit
from silvics.ensembles.learners.stopping import Judge
from silvics.ensembles.losses import loss_of
from silvics.ensembles.metrics import metric_name
from silvics.ensembles.quantiles import Values, quantiles
from silvics.ensembles.settings import Boosting
from silvics.ensembles.site import Group, Site, all_max, all_sum
from silvics.ensembles.threads import Crew
from silvics.ensembles.trees.ensemble import TreeEnsemble
from silvics.ensembles.trees.synced.finished import finished
from silvics.ensembles.trees.trees import Trees

STOPPING, BOOSTING = "stopping", "boosting"


def bytes_per_row(settings: Boosting, features: int) -> int:
    return rounds.bytes_per_row(features)


def train(site: Site, table: Table, settings: Boosting, engine: Callable[..., Any] = Booster) -> None:
    """With early stopping and a refit there are two runs, and the first only counts the rounds."""
    start = site.journal["start"] if "start" in site.journal else starting_point(site.group, table, settings)
    if site.group.rank == 0 and "start" not in site.journal:
        site.record("start", start)
    chosen = settings.model_copy(update=start["params"])
    if chosen.early_stopping:
        stopped = site.journal.get("stopped")
        if stopped is None:
            stopped = run(site, table, chosen, start, STOPPING, chosen.n_estimators or 1, engine)
            if site.group.rank == 0:
                site.record("stopped", stopped)
        if not chosen.refit:
            return
        chosen = chosen.model_copy(update=refitted(settings, chosen, stopped, len(start["base"]), table.summary.rows))
    run(site, table, chosen, start, BOOSTING, chosen.n_estimators or 1, engine)


def run(
    site: Site,
    table: Table,
    settings: Boosting,
    start: Mapping[str, Any],
    stage: str,
    most: int,
    engine: Callable[..., Any] = Booster,
) -> int:
    """Boost for at most so many rounds, going on from those recorded. Returns how many are worth keeping."""
    base, stops = start["base"], stage == STOPPING
    with Crew(site.threads) as crew:
        booster = engine(site, table, crew, settings, len(base), start["heaviest"], stops and not table.has_valid)
        history, judge = resumed(site, booster.states, stage, partial(_reset, base)), None
        if stops:
            target = replace(table.encoding.target, loss_parameter=start["loss_parameter"])
            watched = (target, booster.loss.link, settings.scoring, settings.n_iter_no_change or 1)
            judge = Judge(site.group, booster.states, int(table.has_valid), *watched)
        for number in range(most):
            site.announce(stage, number, most)
            if number < len(history):
                booster.replay(number, history[number])
            else:
                trees = booster.grow(number)
                looks = judge is not None and ((number + 1) % judge.stride == 0 or number in (0, most - 1))
                figures = (judge.measure(),) if judge and looks else ()
                booster.step(booster.states)
                add_round(site, stage, history, Round(trees, figures))
            if judge and judge.satisfied(number + 1, history[number]):
                break
        rounds.settle(crew, booster.states)
        site.announce(stage, number + 1, number + 1)
    return judge.best_rounds if judge else most


def _reset(base: np.ndarray, state: State) -> None:
    state.margins[:] = base[:, None]
    if state.shard.offsets is not None:
        state.margins += state.shard.offsets


def starting_point(group: Group, table: Table, settings: Boosting) -> dict[str, Any]:
    """The best constant margins, the settings as resolved, and what the losses need to know of all rows."""
    target = table.encoding.target
    metric_name(target, settings.scoring)
    (loss, parameter), classes = loss_of(target), len(target.classes or ())
    states = [state for state in states_of(table, classes if classes > 2 else 1) if not state.shard.part]
    heaviest = float(all_max(group, np.array([max((s.shard.weights.max() for s in visit(states)), default=0.0)]))[0])
    sums = totals(group, states, partial(_terms, loss.link, classes), max(classes, 3))
    weight = sum(sums[:classes]) if classes else sums[0]
    if not weight > 0:
        raise InputError("Every row has a weight of zero. Check the weights and class_weight.")
    if classes:
        priors = logs(np.maximum(np.array(sums[:classes]) / weight, 1e-12))
        base = priors if classes > 2 else priors[1:] - priors[0] - sums[2] / weight
    elif loss.link == "exp":
        base = logs(np.array([sums[1] / sums[2]]))
    elif target.loss == "squared_error":
        base = np.array([(sums[1] - sums[2]) / weight])
    else:
        base = quantiles(group, partial(_residuals, states, None), parameter if loss.by_quantile else 0.5, heaviest)
    if table.continued is not None:
        base = np.zeros_like(base)
    parameter = target.loss_parameter
    if target.loss == "huber":
        parameter = float(quantiles(group, partial(_residuals, states, base[0]), settings.quantile, heaviest)[0])
    by_fold = sum((np.bincount(state.shard.folds, minlength=256) for state in visit(states)), np.zeros(256, np.int64))
    params = resolved(settings, table, weight / table.summary.rows, all_sum(group, by_fold)).model_dump()
    return {"base": base, "heaviest": heaviest, "loss_parameter": parameter, "params": params}


def _terms(link: str, classes: int, state: State, rows: slice) -> list[np.ndarray]:
    """The weight of each class, or the weight and weighted target. Third, unless many classes, the weighted offset."""
    shard = state.shard
    y, weights = shard.y[rows], shard.weights[rows].astype(np.float64)
    terms = [weights[y == index] for index in range(classes)] if classes else [weights, weights * y]
    if classes > 2:
        return terms
    if shard.offsets is None:
        return [*terms, weights if link == "exp" else np.empty(0)]
    return [*terms, weights * (exps(shard.offsets[0, rows]) if link == "exp" else shard.offsets[0, rows])]


def _residuals(states: Sequence[State], centre: float | None) -> Iterator[Values]:
    """The target less the offset, or given a centre, its distance from that."""
    for state in visit(states):
        shard = state.shard
        residuals = shard.y if shard.offsets is None else shard.y - shard.offsets[0]
        residuals = residuals if centre is None else np.abs(residuals - centre)
        yield Values(residuals.astype(np.float32), shard.folds != UNUSED, shard.weights)


def assemble(
    journal: Mapping[str, Any], encoding: Encoding, settings: Boosting, finish: Callable[..., Trees] = finished
) -> Learnt:
    start, searched = journal["start"], recorded(journal, STOPPING)
    kept = recorded(journal, BOOSTING) or searched[: journal["stopped"]]
    grown, outputs = [tree for done in kept for tree in done.trees], len(start["base"])
    trees = finish(grown, np.arange(len(grown)) % outputs, encoding.layout)
    predictor = TreeEnsemble(trees, start["base"], loss_of(encoding.target)[0].link)
    params = start["params"] | {"n_estimators": len(kept)}
    if params["refit"]:
        searching = settings.model_copy(update=start["params"])
        params |= refitted(settings, searching, journal["stopped"], outputs, journal["summary"].rows)
    learnt = Learnt(predictor, params, loss_parameter=start["loss_parameter"])
    if not searched:
        return learnt
    metric, looks = (
        metric_name(encoding.target, settings.scoring),
        {n + 1: r.figures[0] for n, r in enumerate(searched) if r.figures},
    )
    curves = {"rounds": np.array(list(looks)), metric: np.array(list(looks.values()))}
    return replace(learnt, curves=curves, metrics={"stopping": {metric: looks[journal["stopped"]]}})
