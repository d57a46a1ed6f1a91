"""Tuning, as a job, the command line and the API all do it: search, train the pick, and test it on unseen rows."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from silvics.cluster.compute import Compute
from silvics.cluster.evaluation import Evaluation
from silvics.cluster.tuning import searched
from silvics.ensembles.card import DataSummary
from silvics.ensembles.model import Model
from silvics.ensembles.recipe import Recipe
from silvics.ensembles.site import Watcher
from silvics.ensembles.tuning.findings import Findings
from silvics.ensembles.tuning.search import Search
from silvics.flows import stages
from silvics.flows.split import Split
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
