"""Tuning, as a job, the command line and the API all do it: search, train the pick, and test it on unseen rows."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import Evaluation
from silvics.cluster.rows.selection import require
from silvics.cluster.tuning import searched
from silvics.ensembles.card import DataSummary
from silvics.ensembles.data import Source
from silvics.ensembles.errors import InputError
from silvics.ensembles.fitting import Fit
from silvics.ensembles.model import Model
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.site import Watcher
from silvics.ensembles.tuning.findings import Findings
from silvics.ensembles.tuning.search import Search
from silvics.flows import stages
from silvics.flows.seen import Seen
from silvics.flows.split import Split, by_latest, by_share, separate
from silvics.reports.search import headline, verdict
from silvics.store import Store, Version

FINDINGS_FILE = "search.json"


class Tuned(NamedTuple):
    """The model's card has its metrics on the training and the test rows."""

    model: Model
    findings: Findings
    test: Evaluation


def tune(
    recipe: Recipe,
    search: Search,
    split: Split,
    *,
    compute: Compute,
    watcher: Watcher | None = None,
    on_summary: Callable[[DataSummary], None] | None = None,
) -> Tuned:
    """The search sees only the split's training rows. The pick then trains on all of those."""
    with searched(recipe, search, split.train, compute=compute, watcher=watcher, on_summary=on_summary) as findings:
        picked = replace(recipe, params=findings.params(findings.picked))
        model, test = stages.train_and_test(picked, split, compute=compute, watcher=watcher)
    return Tuned(stages.measured(model, {}, headline(findings), verdict(findings)), findings, test)


def attachments(findings: Findings) -> dict[str, bytes]:
    """Every trial, and the two plots."""
    from silvics.reports.search_plots import search_plots

    files = {FINDINGS_FILE: json.dumps(findings.as_json(), indent=1, default=str), **search_plots(findings)}
    return {name: text.encode() for name, text in files.items()}


def stored_findings(store: Store, version: Version) -> Findings:
    return Findings.from_json(json.loads(store.read(version, FINDINGS_FILE)))


def set_apart(recipe: Recipe, rows: Source, test: Source | None, share: float, compute: Compute) -> Split:
    """Unless test rows are given, take a share of these by the recipe's rule: the latest, by key, or at random."""
    fit, folding = Fit(recipe, rows), recipe.folding
    if not isinstance(share, float) or not 0 < share < 1:
        raise InputError(f"The share of test rows cannot be {share!r}. Make it more than 0 and less than 1.")
    if test is not None:
        require(test, [name for name in fit.plan.reads if name not in (recipe.weight, folding.time)], "The test")
        split = separate(rows, test)
    elif folding.time is not None:
        split = by_latest(rows, recipe.target, folding.time, share, compute)
    else:
        rule = Seen("key" if folding.key else "random", folding.key or "", share)
        split = by_share(rows, recipe.target, recipe.task, rule, compute)
    if not split.train.rows or not split.test.rows:
        raise InputError(f"The {rows.rows:,} rows leave none to train on, or none to test on. Change the test rows.")
    return replace(split, folding=folding)
